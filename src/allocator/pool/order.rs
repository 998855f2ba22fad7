//! What a heap knows of its stream, and how it proves that the stream is done with its free ranges.
//!
//! # Invariant
//!
//! A stream that is promised to live is fenced only when somebody wants the heap's ranges. Any
//! other may be destroyed at any moment, so each free on it renews `last`, which is then always
//! behind the work on all free ranges. The free ranges of a graph pool's heap are used by its
//! graphs alone, and are done when that pool is gone.

use std::sync::Arc;

use super::heap::Claim;
use super::seat::Seat;
use crate::allocator::detours;
use crate::allocator::fence::Fence;
use crate::allocator::graphs::GraphPool;
use crate::allocator::memory::DeviceMemory;
use crate::allocator::object::Object;
use crate::allocator::stream::{Stream, StreamId};
use crate::error::{Error, Result};

pub(super) struct StreamOrder {
    /// The object of the attachment that promises the stream, or 0.
    attachment: usize,
    promised: bool,
    /// Whether each call has to ask the driver about a capture, although the stream is promised.
    detects_capture: bool,
    /// `None` while the heap is spare.
    pub(super) id: Option<StreamId>,
    pub(super) stream: Stream,
    /// Set for a heap that serves captures. It never touches its stream.
    pub(super) graph: Option<Arc<GraphPool>>,
    last: Option<Arc<Fence>>,
    /// The heap's count of frees when `last` was recorded on a promised stream.
    fenced_frees: usize,
}

/// What stands between a heap's free ranges and everybody else.
pub(super) enum Barrier {
    /// The fence to wait for, if any.
    Known(Option<Arc<Fence>>),
    /// The stream is capturing and cannot be fenced, or a graph may still use the ranges.
    Unknown,
}

impl StreamOrder {
    /// `frees` is the heap's count so far.
    pub(super) fn new(seat: &Seat, frees: usize) -> Self {
        Self {
            attachment: 0,
            promised: seat.id.is_everlasting(),
            detects_capture: false,
            id: Some(seat.id),
            stream: seat.stream,
            graph: seat.graph.clone(),
            last: None,
            fenced_frees: frees,
        }
    }

    #[inline(always)]
    pub(super) fn admits(&self, claim: Claim) -> bool {
        match claim {
            Claim::Unwatched(object) => self.attachment == object && !self.detects_capture,
            Claim::Attachment(object) => self.attachment == object,
            Claim::Stream(id) => self.id == Some(id),
        }
    }

    /// Whether the stream is promised to live and, if one is given, is that stream.
    #[inline(always)]
    pub(super) fn is_promised(&self, stream: Option<Stream>) -> bool {
        self.promised && stream.is_none_or(|stream| stream == self.stream)
    }

    /// Whether a free on `stream`, or else on the heap's own, needs no word from the driver.
    #[inline(always)]
    pub(super) fn frees_blindly(&self, stream: Option<Stream>) -> bool {
        self.is_promised(stream) && !self.detects_capture
    }

    /// Whether the promised stream may be capturing, as far as we were told.
    pub(super) fn is_watched(&self) -> bool {
        self.promised && (self.detects_capture || detours::is_capture_announced())
    }

    pub(super) fn attach(&mut self, object: Object) {
        (self.attachment, self.promised, self.detects_capture) = (object.0, true, object.detects_capture());
    }

    /// Records the last event, which also covers the work on blocks that are still live.
    pub(super) fn detach(&mut self) -> Result<()> {
        self.last = Fence::record_last(self.stream)?;
        (self.attachment, self.detects_capture) = (0, false);
        self.promised = self.id.is_some_and(StreamId::is_everlasting);
        Ok(())
    }

    /// Orders a free on `stream`, or else on the heap's own, and adds what the block has to wait for:
    /// another stream, or a graph that is being captured.
    pub(super) fn before_free(&mut self, stream: Option<Stream>, fences: &mut Vec<Arc<Fence>>) -> Result<()> {
        if self.is_watched() {
            fences.extend(DeviceMemory::of(self.stream.device).graphs.hold(self.stream, None)?);
        }
        match stream {
            _ if self.is_promised(stream) || self.graph.is_some() => {}
            Some(stream) if stream != self.stream => fences.push(Fence::behind(stream, None)?),
            Some(stream) if stream.identify()? == self.id => Fence::renew(&mut self.last, stream)?,
            Some(stream) => {
                let held = DeviceMemory::of(stream.device).graphs.hold_as(stream, self.id, None)?;
                fences.push(held.map_or_else(|| Fence::behind(stream, None), Ok)?);
            }
            // Unlike a created stream, a thread's own can be reached without being passed.
            None if matches!(self.id, Some(StreamId::PerThread(_))) => {
                match Fence::behind(self.stream, None)? {
                    stand_in if stand_in.is_stand_in() => fences.push(stand_in),
                    fence => self.last = Some(fence),
                }
            }
            None => {}
        }
        Ok(())
    }

    /// A fence behind all the work that the heap can know of.
    pub(super) fn fence_now(&self) -> Result<Option<Arc<Fence>>> {
        if self.promised { Fence::record(self.stream).map(Some) } else { Ok(self.last.clone()) }
    }

    /// Whether `barrier` would have to record an event.
    pub(super) fn is_unfenced(&self, frees: usize) -> bool {
        self.promised && frees != self.fenced_frees
    }

    /// `frees` is the heap's count of frees.
    pub(super) fn barrier(&mut self, frees: usize) -> Result<Barrier> {
        if self.serves_graphs() {
            return Ok(Barrier::Unknown);
        }
        if self.is_unfenced(frees) {
            let Some(fence) = Fence::try_record(self.stream)? else { return Ok(Barrier::Unknown) };
            (self.last, self.fenced_frees) = (Some(fence), frees);
        }
        self.last.take_if(|fence| fence.was_seen_done());
        Ok(Barrier::Known(self.last.clone()))
    }

    /// Makes the stream wait for other streams' fences, so that the heap can own their ranges.
    /// Only inside a call that has a claim on the heap.
    pub(super) fn follow(&mut self, fences: &[Arc<Fence>]) -> Result<()> {
        let refusal = || Error::out_of_memory("during a capture no stream can be made to wait for memory");
        if self.stream.device.is_capturing(self.stream.raw)? {
            return Err(refusal());
        }
        fences.iter().try_for_each(|fence| fence.precede(self.stream))?;
        // Whoever gets those ranges next must be behind these waits as well.
        self.last = Some(Fence::try_record(self.stream)?.ok_or_else(refusal)?);
        Ok(())
    }

    /// Makes the next barrier lie behind the work now on the stream, although nothing was freed. Only
    /// inside a call that has a claim on the heap.
    pub(super) fn cover_earlier_work(&mut self) -> Result<()> {
        if self.promised {
            // No count of frees is ever this high.
            self.fenced_frees = usize::MAX;
            return Ok(());
        }
        Fence::renew(&mut self.last, self.stream)
    }

    fn serves_graphs(&self) -> bool {
        self.graph.as_ref().is_some_and(|pool| !pool.is_gone())
    }

    /// Forgets an unpromised stream if its last work is done.
    pub(super) fn try_forget(&mut self) -> Result<bool> {
        if self.promised
            || self.serves_graphs()
            || !self.last.as_ref().map_or(Ok(true), |fence| fence.is_done())?
        {
            return Ok(false);
        }
        (self.id, self.graph, self.last) = (None, None, None);
        Ok(true)
    }
}

//! One thread's chunks, kept apart by the stream that uses them.
//!
//! # Invariant
//!
//! A chunk serves one *lane*, that is one runtime on one attachment's stream, so a freed block can be
//! used again at once. It changes lanes only when it is empty and a fence behind its old stream is done.

use std::sync::Arc;

use crate::books::blocks::Wish;
use crate::books::ledger::Counters;
use crate::books::object::{Object, not_attached};
use crate::books::stock::Allocation;
use crate::device::{Address, Lookout, RawStream};
use crate::error::Result;
use crate::order::{Fence, Runtime, Stamp, Urgency, Vouch, device_fence, graphs};
use crate::placement::{Buddy, Slab};

/// The object of a lane that serves nobody any more.
const CLOSED: usize = 0;

struct Lane {
    object: usize,
    runtime: Runtime,
    vouch: Arc<Vouch>,
    /// Of its chunks' life.
    lookout: Lookout,
    buddy: Buddy,
    /// By the buddy index's chunk numbers.
    chunks: Slab<Allocation>,
}

/// Where a block lies.
pub(super) struct Spot {
    lane: u32,
    offset: usize,
    size: usize,
}

/// An empty chunk, and the fence behind its last use.
pub(super) type Loose = (Allocation, Option<Arc<Fence>>);

pub(super) struct Lanes {
    lanes: Slab<Lane>,
    loose: Vec<Loose>,
    chunk_len: usize,
}

impl Lanes {
    pub(super) fn new(chunk_len: usize) -> Self {
        Self { lanes: Slab::default(), loose: Vec::new(), chunk_len }
    }

    /// Takes a block from the chunks that the attachment's lane already has.
    pub(super) fn take(&mut self, object: usize, wish: Wish) -> Option<Spot> {
        let Wish { size, hint, runtime } = wish;
        let number = self.find(object, runtime).filter(|_| (1..=self.chunk_len).contains(&size))?;
        let Lane { vouch, buddy, chunks, .. } = &mut self.lanes[number];
        if !vouch.holds() {
            return None;
        }
        let hinted = hint.and_then(|hint| {
            let (chunk, allocation) = chunks.iter().find(|(_, chunk)| chunk.range().contains(&hint))?;
            Some(chunk as usize * self.chunk_len + (hint - allocation.range().start))
        });
        let offset = hinted.filter(|&offset| buddy.take_at(offset, size)).or_else(|| buddy.take(size))?;
        Some(Spot { lane: number, offset, size })
    }

    /// Like `take`, but may give the lane a chunk: the `fresh` one, or one that another has left.
    pub(super) fn take_or_refill(
        &mut self,
        object: usize,
        vouch: &Arc<Vouch>,
        fresh: Option<Allocation>,
        wish: Wish,
    ) -> Result<Option<Spot>> {
        let has_fresh = fresh.is_some();
        self.loose.extend(fresh.map(|chunk| (chunk, None)));
        if !vouch.holds() {
            return Err(not_attached());
        }
        if let Some(spot) = self.take(object, wish) {
            return Ok(Some(spot));
        }
        if !has_fresh {
            // Each working lane keeps one, so that streams which take turns do not trade it for ever.
            self.loosen(|lane| usize::from(lane.object != CLOSED && lane.vouch.holds()))?;
        }
        let Some(chunk) = self.take_loose()? else { return Ok(None) };
        let runtime = wish.runtime;
        let number = self.find(object, runtime).unwrap_or_else(|| {
            let (vouch, buddy, lookout) =
                (Arc::clone(vouch), Buddy::new(self.chunk_len), vouch.promise.stream.device.lookout());
            self.lanes.insert(Lane { object, runtime, vouch, lookout, buddy, chunks: Slab::default() })
        });
        let lane = &mut self.lanes[number];
        lane.buddy.add_chunk(lane.chunks.insert(chunk));
        Ok(self.take(object, wish))
    }

    pub(super) fn give_back(&mut self, spot: Spot) {
        self.lanes[spot.lane].buddy.give_back(spot.offset, spot.size);
    }

    pub(super) fn address(&self, spot: &Spot) -> Address {
        let chunk = &self.lanes[spot.lane].chunks[(spot.offset >> self.chunk_len.ilog2()) as u32];
        chunk.range().start + (spot.offset & (self.chunk_len - 1))
    }

    pub(super) fn vouch(&self, spot: &Spot) -> &Vouch {
        &self.lanes[spot.lane].vouch
    }

    pub(super) fn detects_capture(&self, spot: &Spot) -> bool {
        Object(self.lanes[spot.lane].object).detects_capture()
    }

    /// Whether the warm path may use the spot: its memory is still there, and its stream is not capturing.
    pub(super) fn glance(&self, spot: &Spot, counters: &Counters) -> bool {
        let Lane { vouch, lookout, .. } = &self.lanes[spot.lane];
        let stream = vouch.promise.stream;
        // The thread's own stream can be asked only under its device's context.
        let is_running =
            || stream.raw != RawStream::PER_THREAD && counters.glanced(lookout.sees_running(stream.raw));
        vouch.covers(stream)
            && (stream.device.is_host()
                || (counters.glanced(lookout.sees_same_life())
                    && (!self.detects_capture(spot) || stream.raw == RawStream::LEGACY || is_running())))
    }

    /// For a new thread, to which the per-thread handle means another stream. No block may be live.
    pub(super) fn close_per_thread_lanes(&mut self) {
        for number in Vec::from_iter(self.lanes.iter().map(|(number, _)| number)) {
            let lane = &mut self.lanes[number];
            if lane.vouch.promise.stream.raw == RawStream::PER_THREAD {
                lane.object = CLOSED;
            }
        }
    }

    /// How many chunks it has, and how many of them are empty.
    pub(super) fn count_chunks(&self) -> (usize, usize) {
        self.lanes.iter().fold((self.loose.len(), self.loose.len()), |(all, empty), (_, lane)| {
            (all + lane.chunks.iter().count(), empty + lane.buddy.empty_chunks())
        })
    }

    /// Gives up at most `count` empty chunks.
    pub(super) fn give_up(&mut self, count: usize) -> Result<Vec<Loose>> {
        self.loosen(|_| 0)?;
        Ok(self.loose.drain(..count.min(self.loose.len())).collect())
    }

    /// Gives up all chunks. No block may be left.
    pub(super) fn take_chunks(&mut self) -> Vec<Allocation> {
        let mut chunks: Vec<_> = self.loose.drain(..).map(|(chunk, _)| chunk).collect();
        for number in Vec::from_iter(self.lanes.iter().map(|(number, _)| number)) {
            let mut lane = self.lanes.remove(number);
            chunks.extend(
                std::iter::from_fn(|| lane.buddy.remove_empty_chunk()).map(|chunk| lane.chunks.remove(chunk)),
            );
        }
        chunks
    }

    fn find(&self, object: usize, runtime: Runtime) -> Option<u32> {
        self.lanes
            .iter()
            .find(|(_, lane)| lane.object == object && lane.runtime == runtime)
            .map(|(number, _)| number)
    }

    /// The newest loose chunk whose work is done.
    fn take_loose(&mut self) -> Result<Option<Allocation>> {
        for at in (0..self.loose.len()).rev() {
            if self.loose[at].1.as_ref().map_or(Ok(true), |fence| fence.is_done())? {
                return Ok(Some(self.loose.remove(at).0));
            }
        }
        Ok(None)
    }

    /// Takes out of each lane its empty chunks, but for as many as it may `keep`.
    fn loosen(&mut self, keep: impl Fn(&Lane) -> usize) -> Result<()> {
        for number in Vec::from_iter(self.lanes.iter().map(|(number, _)| number)) {
            let lane = &mut self.lanes[number];
            let surplus = lane.buddy.empty_chunks().saturating_sub(keep(lane));
            if surplus == 0 || lane.vouch.promise.is_capturing()? {
                continue;
            }
            let fence = Some(match lane.runtime.shares_blocks() {
                true => device_fence(lane.vouch.promise.stream.device, Stamp::now(), Urgency::Soon),
                false => graphs::soon(&lane.vouch.promise)?,
            });
            for chunk in std::iter::from_fn(|| lane.buddy.remove_empty_chunk()).take(surplus) {
                self.loose.push((lane.chunks.remove(chunk), fence.clone()));
            }
            if lane.chunks.is_empty() {
                self.lanes.remove(number);
            }
        }
        Ok(())
    }
}

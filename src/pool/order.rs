//! What a heap knows of its stream, and how it proves that the work on its free ranges has ended.
//!
//! # Invariant
//!
//! The work on a heap's free ranges was queued before `freed_at`, or lies ahead of `last`.
//!
//! A *lazy* heap only notes the time of a free, and gets its fences when somebody wants its ranges. That
//! takes a stream that is promised to live, or a runtime, whose frees name no live stream anyway. Any
//! other stream may be destroyed at any moment, so each free on it renews `last`. The free ranges of a
//! graph pool's heap are also used by its graphs, until that pool is gone.

use std::sync::Arc;

use super::seat::{Claim, Passed, Seat, Tenant};
use crate::books::ledger::Counters;
use crate::books::object::Object;
use crate::books::tag::TagId;
use crate::config::AllocatorKind;
use crate::device::{self, Lookout, RawStream};
use crate::error::{Error, Result};
use crate::order::graphs::{self, GraphPool, PastCaptures};
use crate::order::{
    After, Fence, Fences, Promise, Runtime, Stamp, Stream, StreamId, Urgency, device_fence, runtime_streams,
};
use crate::{detours, registry};

#[repr(C)]
pub(super) struct StreamOrder {
    /// The object of the attachment that keeps the stream alive for as long as this is not 0.
    attachment: usize,
    freed_at: Stamp,
    is_lazy: bool,
    /// Whether a free needs no more than the warm path does.
    frees_warm: bool,
    /// Whether the pool wants to hear of each free.
    are_frees_watched: bool,
    /// Whether a call has to ask the driver about a capture, although the stream is known.
    detects_capture: bool,
    /// Whether a reset of the device would destroy the heap's memory.
    pub(super) has_segments: bool,
    tag: TagId,
    /// The number by which a call may pass the stream's device.
    device: Option<i32>,
    /// As of a generation of the registry: if the stream's requests go to the pool and the heap is no graph's,
    /// its runtime and the stream's own tag.
    route: (u64, Option<(Runtime, TagId)>),
    /// Of the life in which the heap last got memory or an attachment.
    lookout: Lookout,
    pub(super) stream: Stream,
    /// `None` while the heap is spare.
    pub(super) tenant: Option<Tenant>,
    /// Set for a heap that serves captures. It never touches its stream.
    pub(super) graph: Option<Arc<GraphPool>>,
    /// It may have ended.
    pub(super) promise: Option<Arc<Promise>>,
    last: Option<Arc<Fence>>,
    /// Those from before a runtime's heap had its first block.
    past_captures: PastCaptures,
}

impl StreamOrder {
    pub(super) fn new(seat: &Seat) -> Self {
        let Tenant { stream: id, runtime } = seat.tenant;
        let is_lazy = id.is_everlasting() || runtime != Runtime::Program;
        let Stream { device, raw, .. } = seat.stream;
        let is_gpu = !device.is_host() && device::get_gpu(device.ordinal()).is_ok();
        let is_cpu = raw == RawStream::CPU && runtime == Runtime::Program;
        let mut order = Self {
            attachment: 0,
            freed_at: Stamp::NEVER,
            is_lazy,
            frees_warm: false,
            are_frees_watched: false,
            detects_capture: runtime != Runtime::Program && seat.stream.can_capture(),
            has_segments: false,
            tag: seat.tag,
            device: is_gpu.then(|| device.ordinal()).or(is_cpu.then_some(-1)),
            route: (0, None),
            lookout: Lookout::CAREFREE,
            stream: seat.stream,
            tenant: Some(seat.tenant),
            graph: seat.graph.clone(),
            promise: Promise::on(seat.stream)
                .filter(|promise| seat.graph.is_some() || promise.id.is_none_or(|known| known == id)),
            last: None,
            past_captures: match runtime.shares_blocks() && seat.graph.is_none() {
                true => graphs::past_captures(seat.stream.device),
                false => PastCaptures::default(),
            },
        };
        order.choose_path_of_frees();
        order
    }

    pub(super) fn watch_frees(&mut self, are_watched: bool) {
        self.are_frees_watched = are_watched;
        self.choose_path_of_frees();
    }

    fn choose_path_of_frees(&mut self) {
        // PyTorch announces its own captures. Its frees also come after a reset has destroyed its streams.
        let needs_no_promise =
            self.id().is_some_and(StreamId::is_everlasting) || self.runtime() == Runtime::Torch;
        self.frees_warm =
            !self.are_frees_watched && self.graph.is_none() && (self.attachment != 0 || needs_no_promise);
    }

    fn runtime(&self) -> Runtime {
        self.tenant.map_or(Runtime::Program, |tenant| tenant.runtime)
    }

    fn id(&self) -> Option<StreamId> {
        self.tenant.map(|tenant| tenant.stream)
    }

    #[inline(always)]
    pub(super) fn admits(&mut self, claim: Claim) -> bool {
        match claim {
            Claim::Unwatched(object) | Claim::Attachment(object) => self.attachment == object,
            Claim::Handle(stream, runtime, scope) => {
                let is_alive = match runtime {
                    Runtime::Program => self.is_kept_by_program(),
                    _ => self.promise.as_ref().is_some_and(|promise| promise.holds()),
                };
                let fits =
                    |(served, usual): (Runtime, TagId), tag| served == runtime && tag == usual.unless(scope);
                is_alive && self.answers_to(stream) && self.route().is_some_and(|route| fits(route, self.tag))
            }
            Claim::Stream(tenant) => self.tenant == Some(tenant),
        }
    }

    /// Whether the stream lives, and no call needs to ask the driver which one its handle means.
    #[inline(always)]
    pub(super) fn is_kept_by_program(&self) -> bool {
        self.attachment != 0 || self.stream.raw == RawStream::CPU
    }

    #[inline(always)]
    pub(super) fn answers_to(&self, stream: Passed) -> bool {
        self.stream.raw == stream.raw && (stream.device.is_none() || stream.device == self.device)
    }

    #[inline(always)]
    fn route(&mut self) -> Option<(Runtime, TagId)> {
        if self.route.0 != registry::generation() {
            self.ask_registry();
        }
        self.route.1
    }

    #[cold]
    #[inline(never)]
    fn ask_registry(&mut self) {
        let generation = registry::generation();
        let tag = registry::get(self.stream.raw).map_or(Some(TagId::of_process()), |entry| {
            let is_pooled = entry.is_built_in && Object(entry.callbacks.object).is(AllocatorKind::Pool);
            is_pooled.then_some(TagId(entry.tag))
        });
        self.route = (generation, tag.filter(|_| self.graph.is_none()).map(|tag| (self.runtime(), tag)));
    }

    /// The warm path's only driver calls. True if the heap's memory is still there, and its stream is not
    /// capturing or need not be asked. A stream `may_be_reset` unless the caller is using it.
    #[inline(always)]
    pub(super) fn glance(&self, asks_stream: bool, may_be_reset: bool, counters: &Counters) -> bool {
        let asks_stream = asks_stream && self.detects_capture;
        (!(self.has_segments || (asks_stream && may_be_reset))
            || counters.glanced(self.lookout.sees_same_life()))
            && (!asks_stream || counters.glanced(self.lookout.sees_running(self.stream.raw)))
    }

    /// The warm path's part of a free on the heap's own stream. False if it is not enough.
    #[inline(always)]
    pub(super) fn try_note_free(&mut self, is_stream_passed: bool, counters: &Counters) -> bool {
        let is_enough = self.frees_warm && self.glance(self.attachment != 0, !is_stream_passed, counters);
        if is_enough {
            self.freed_at = Stamp::now();
        }
        is_enough
    }

    /// Whether `stream` is the heap's own, and will be fenced when that is needed.
    #[inline(always)]
    pub(super) fn covers(&self, stream: Stream) -> bool {
        self.is_lazy
            && stream == self.stream
            && (self.attachment != 0 || self.promise.as_ref().is_some_and(|promise| promise.holds()))
    }

    /// Whether an attached stream may be capturing, as far as we were told.
    pub(super) fn is_watched(&self) -> bool {
        self.detects_capture || detours::is_capture_announced()
    }

    /// Whether all work on the heap's blocks, live ones too, is on streams that can be fenced.
    pub(super) fn knows_all_work(&self) -> bool {
        self.is_lazy && self.graph.is_none()
    }

    pub(super) fn attach(&mut self, object: Object, promise: &Arc<Promise>) {
        (self.attachment, self.is_lazy) = (object.0, true);
        self.choose_path_of_frees();
        self.detects_capture = object.detects_capture() && self.stream.can_capture();
        self.promise = Some(Arc::clone(promise));
        if self.detects_capture && !self.has_segments {
            self.lookout = self.stream.device.lookout();
        }
    }

    /// Notes the kind of memory that the heap is about to get.
    pub(super) fn note_memory(&mut self, is_paged: bool) {
        self.has_segments = !is_paged && !self.stream.device.is_host();
        if self.has_segments || (self.detects_capture && !self.lookout.is_set()) {
            self.lookout = self.stream.device.lookout();
        }
    }

    /// The promise's last fence must follow. It also covers the work on blocks that are still live.
    pub(super) fn detach(&mut self) {
        (self.attachment, self.is_lazy) = (0, self.id().is_some_and(StreamId::is_everlasting));
        self.choose_path_of_frees();
        (self.detects_capture, self.freed_at) = (false, Stamp::now());
    }

    /// For a stream that is about to be destroyed. Its last fence also covers the blocks that are still live.
    pub(super) fn end_stream(&mut self, closed: &Arc<Promise>) {
        self.promise = Some(Arc::clone(closed));
        if !self.is_lazy {
            self.freed_at = Stamp::now();
        }
    }

    /// Orders a free, and adds what the block has to wait for: another stream, or a graph that is being
    /// captured.
    pub(super) fn before_free(&mut self, after: After, fences: &mut Vec<Arc<Fence>>) -> Result<()> {
        let (own, id, named) = (self.stream, self.id(), after.named());
        match named {
            _ if matches!(after, After::Device | After::Nothing) => {}
            // The caller has fenced what else may use a graph's block.
            _ if self.graph.is_some() => {
                if self.is_lazy || named.is_none() {
                    self.freed_at = Stamp::now();
                }
            }
            _ if self.is_lazy => {
                if self.is_watched() {
                    fences.extend(graphs::hold_unnamed(own, id)?);
                }
                let other = named.filter(|&stream| !self.covers(stream));
                fences.extend(other.map(|stream| graphs::behind(stream, None)).transpose()?);
                self.freed_at = Stamp::now();
                if self.runtime() == Runtime::Ort && self.promise.is_none() {
                    // Whoever runs short next then gets the proof before it borrows.
                    device_fence(own.device, self.freed_at, Urgency::Soon);
                }
            }
            Some(stream) if stream != own => fences.push(graphs::behind(stream, None)?),
            Some(stream) if stream.identify()? == id => Fence::renew(&mut self.last, stream)?,
            Some(stream) => {
                fences.push(graphs::hold_as(stream, id)?.map_or_else(|| graphs::behind(stream, None), Ok)?);
            }
            // Unlike a created stream, a thread's own can be reached without being passed.
            None if own.raw == RawStream::PER_THREAD => match graphs::behind(own, None)? {
                stand_in if stand_in.is_stand_in() => fences.push(stand_in),
                fence => self.last = Some(fence),
            },
            None => {
                fences.extend(graphs::hold_unnamed(own, id)?);
                fences.push(match &self.promise {
                    Some(promise) => graphs::behind_promised(promise, None)?,
                    None => device_fence(own.device, Stamp::now(), Urgency::Soon),
                });
            }
        }
        Ok(())
    }

    /// How many events `barrier` would record.
    pub(super) fn events_for_barrier(&self) -> usize {
        match &self.promise {
            _ if self.freed_at == Stamp::NEVER => 0,
            _ if self.runtime().shares_blocks() => {
                runtime_streams::events_since(self.runtime(), self.stream.device, self.freed_at)
            }
            promise => promise.as_ref().is_some_and(|promise| !promise.is_fenced_since(self.freed_at)).into(),
        }
    }

    /// Whether a graph may use the heap's free ranges.
    pub(super) fn is_kept_for_graphs(&self) -> bool {
        // Streams that come and go would each leave a cache behind, for as long as an old graph lives.
        let past = if self.is_stream_lasting() { PastCaptures::default() } else { self.past_captures };
        self.serves_graphs() || graphs::may_use_cache_of(self.runtime(), self.stream, past)
    }

    /// What stands between the heap's free ranges and everybody else, apart from a runtime's graphs. `None`
    /// if a stream is capturing and cannot be fenced, or the heap's own graph pool lives.
    pub(super) fn barrier(&mut self) -> Result<Option<Fences>> {
        self.barrier_sparing_legacy(false)
    }

    /// Like `barrier`, while the pool has room. CuPy's streams are blocking ones, and an event on the legacy
    /// stream would make them wait for each other.
    pub(super) fn barrier_without_ties(&mut self) -> Result<Option<Fences>> {
        self.barrier_sparing_legacy(self.runtime() == Runtime::Cupy && self.stream.raw != RawStream::LEGACY)
    }

    fn barrier_sparing_legacy(&mut self, is_legacy_spared: bool) -> Result<Option<Fences>> {
        if self.serves_graphs() {
            return Ok(None);
        }
        let Some(mut fences) = self.fences_since(self.freed_at, is_legacy_spared)? else { return Ok(None) };
        if fences.is_empty() {
            self.freed_at = Stamp::NEVER;
        }
        self.last.take_if(|fence| fence.was_seen_done());
        self.last.iter().for_each(|last| fences.push(self.id(), Arc::clone(last)));
        Ok(Some(fences))
    }

    /// Fences behind all the work that the heap can know of, also on its live blocks.
    pub(super) fn fence_now(&self) -> Result<Vec<Arc<Fence>>> {
        let fences =
            self.fences_since(if self.knows_all_work() { Stamp::now() } else { self.freed_at }, false)?;
        let fences = fences.ok_or_else(|| self.stream.capturing())?;
        Ok(fences.ahead_of(None).chain(&self.last).cloned().collect())
    }

    fn fences_since(&self, stamp: Stamp, is_legacy_spared: bool) -> Result<Option<Fences>> {
        let (device, mut fences) = (self.stream.device, Fences::default());
        let own = match &self.promise {
            _ if stamp == Stamp::NEVER => return Ok(Some(fences)),
            _ if self.runtime().shares_blocks() => {
                return runtime_streams::fences_since(self.runtime(), device, stamp, is_legacy_spared);
            }
            Some(promise) => promise.fence_since(stamp, Urgency::Soon)?,
            None => Some(device_fence(device, stamp, Urgency::Soon)),
        };
        Ok(own.map(|own| fences.push(self.id(), own)).map(|()| fences))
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

    /// Makes the next barrier lie behind the work queued so far, although nothing was freed. Only
    /// inside a call that has a claim on the heap.
    pub(super) fn cover_earlier_work(&mut self) -> Result<()> {
        if self.is_lazy {
            self.freed_at = Stamp::now();
            return Ok(());
        }
        Fence::renew(&mut self.last, self.stream)
    }

    fn serves_graphs(&self) -> bool {
        self.graph.as_ref().is_some_and(|pool| !pool.is_gone())
    }

    /// Whether the heap will be told of its stream's end. A thread's own stream ends without a word.
    pub(super) fn is_stream_lasting(&self) -> bool {
        self.graph.is_none() && self.covers(self.stream) && self.stream.raw != RawStream::PER_THREAD
    }

    /// Forgets a stream that may be gone, if its last work is done.
    pub(super) fn try_forget(&mut self) -> Result<bool> {
        self.last.take_if(|fence| fence.was_seen_done());
        if self.is_stream_lasting()
            || !self.barrier()?.map_or(Ok(false), |fences| fences.are_done_for(None))?
        {
            return Ok(false);
        }
        (self.tenant, self.graph, self.promise, self.last, self.freed_at) =
            (None, None, None, None, Stamp::NEVER);
        Ok(true)
    }
}

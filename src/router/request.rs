//! Sends an allocation to the built-in allocator that an object names.

use std::sync::Arc;

use super::attachment::{self, Terms};
use super::explanation::explain;
use super::memory::DeviceMemory;
use super::reset::notice_reset;
use super::{caches, pinned, pooled, relief, shortage, startup, watchers};
use crate::books::Books;
use crate::books::blocks::{self, Block, Origin, Wish};
use crate::books::object::{Object, not_attached};
use crate::books::tag::TagId;
use crate::config::{AllocatorKind, MemoryKind};
use crate::detours;
use crate::device::{self, Address, RawStream};
use crate::error::{Cause, Error, Result};
use crate::insight;
use crate::order::graphs::GraphPool;
use crate::order::{Runtime, Stream, graphs, runtime_streams, uses};
use crate::placement::{ALIGNMENT, MAX_LEN};
use crate::plain::{direct, local};
use crate::pool::{self, Claim, Heap, Seat};
use crate::registry::{self, Entry};

/// The warm allocation. `None` means only that [`allocate`] must decide.
#[inline(always)]
pub(super) fn try_allocate(object: usize, size: usize) -> Option<Block> {
    match Heap::numbered(object) {
        Some(heap) if !detours::any() => heap.try_allocate_warm(Claim::Unwatched(object), size),
        Some(heap) => try_in_scope(heap, object, size),
        None => try_local(Object(object), None, size),
    }
}

#[inline(never)]
fn try_in_scope(usual: &'static Heap, object: usize, size: usize) -> Option<Block> {
    if detours::any_but_tag_scopes() {
        return None;
    }
    scoped_heap(usual, object)?.try_allocate_warm(Claim::Unwatched(object), size)
}

#[inline(always)]
fn scoped_heap(usual: &'static Heap, object: usize) -> Option<&'static Heap> {
    let tag = usual.tag.unless_scoped();
    if tag == usual.tag { Some(usual) } else { pool::recent_heap(object, tag) }
}

/// `special` is the stream that the object's special handle, if it has one, means in this call.
#[inline(never)]
fn try_local(object: Object, special: Option<Stream>, size: usize) -> Option<Block> {
    let is_plain = object.is(AllocatorKind::ThreadLocal)
        && object.special_handle().is_some() == special.is_some()
        && !(object.is_tagged() || detours::any_but_tag_scopes())
        && TagId::NONE.unless_scoped() == TagId::NONE;
    is_plain.then(|| local::try_allocate(object, special, size))?
}

/// Allocates from an attachment. `stream` is its stream, if the caller knows it.
pub(crate) fn allocate(object: usize, stream: Option<Stream>, wish: Wish) -> Result<Block> {
    let object = Object(object);
    let outcome = match detours::is_observed() {
        true => observed_from_attachment(object, stream, wish),
        false => from_attachment(object, stream, wish),
    };
    let quieten =
        |error: Error| if object.is_quiet() && error.is_out_of_memory() { error.quiet() } else { error };
    outcome.inspect(note_peaks).map_err(quieten)
}

/// Like [`allocate`], but uses the pool if the attachment has just ended, or was a parent process's.
pub(crate) fn allocate_or_fall_back(object: usize, stream: Stream, wish: Wish) -> Result<Block> {
    let local =
        (wish.runtime == Runtime::Program).then(|| try_local(Object(object), None, wish.size)).flatten();
    let block = match local.map_or_else(|| allocate(object, Some(stream), wish), Ok) {
        Err(error) if error.cause() == Cause::NotAttached => return allocate_unattached(stream, None, wish),
        outcome => outcome?,
    };
    remember_heap(&block, stream, wish.runtime);
    Ok(block)
}

/// The warm path looks for a heap under the scope's tag, and knows neither the stream's nor the process's.
fn remember_heap(block: &Block, stream: Stream, runtime: Runtime) {
    if let Some(heap) = blocks::find(block.handle()).and_then(|block| Heap::numbered(block.heap_number())) {
        pool::remember_on(stream, runtime, TagId::NONE.unless_scoped(), heap);
    }
}

/// Allocates from the pool for a stream that has no allocator, with the tag of the entry `like`, if any.
pub(crate) fn allocate_unattached(stream: Stream, like: Option<Entry>, wish: Wish) -> Result<Block> {
    let tag = tag_like(like);
    let block = match detours::is_observed() {
        true => observed_unattached(stream, tag, wish),
        false => from_pool(stream, tag, wish),
    }?;
    note_peaks(&block);
    if tag != TagId::NONE {
        remember_heap(&block, stream, wish.runtime);
    }
    Ok(block)
}

/// Like [`allocate_unattached`], from the stream's part of a graph pool, whether or not it is capturing.
pub(crate) fn allocate_in_graph(
    stream: Stream,
    like: Option<Entry>,
    graph: &Arc<GraphPool>,
    wish: Wish,
) -> Result<Block> {
    let tag = tag_like(like).unless_scoped();
    let seat = Seat::in_graph(stream, wish.runtime, tag, Arc::clone(graph));
    let allocate = |size, _| from_seat(&seat, Claim::Stream(seat.tenant), None, Wish { size, ..wish });
    let outcome = match detours::is_observed() {
        true => insight::allocate((wish.size, None), || Some(Origin { stream, tag }), allocate),
        false => allocate(wish.size, None),
    };
    outcome.inspect(note_peaks)
}

fn tag_like(entry: Option<Entry>) -> TagId {
    entry.map_or_else(TagId::of_process, |entry| TagId(entry.tag))
}

/// Whether a block from the allocator of this entry may lie in bytes that earlier work of its stream still uses.
pub(crate) fn reuses_memory(entry: Option<Entry>) -> bool {
    let reuses = |object: Object| object.is(AllocatorKind::Pool) || object.is(AllocatorKind::ThreadLocal);
    entry.is_none_or(|entry| entry.is_built_in && reuses(Object(entry.callbacks.object)))
}

fn note_peaks(block: &Block) {
    let block = blocks::find(block.handle()).expect("it was just issued");
    let (owner, tag) = (block.owner(), block.owner().tag_of(block));
    owner.share().note_peak();
    if tag != TagId::NONE {
        Books::of(owner.device()).accounts.of(tag).inspect(|account| account.note_peak());
    }
}

#[inline(never)]
fn observed_unattached(stream: Stream, tag: TagId, wish: Wish) -> Result<Block> {
    let origin = || Some(Origin { stream, tag: tag.unless_scoped() });
    insight::allocate((wish.size, None), origin, |size, _| from_pool(stream, tag, Wish { size, ..wish }))
}

#[inline(never)]
fn observed_from_attachment(object: Object, stream: Option<Stream>, wish: Wish) -> Result<Block> {
    let allocate = |size, hint: Option<Address>| {
        let is_plain = hint.is_none() && wish.runtime == Runtime::Program && detours::is_only_recording();
        let heap =
            Heap::numbered(object.0).filter(|_| is_plain).and_then(|usual| scoped_heap(usual, object.0));
        let warm = heap.and_then(|heap| heap.try_allocate(Claim::Unwatched(object.0), size));
        warm.map_or_else(|| from_attachment(object, stream, Wish { size, hint, ..wish }), Ok)
    };
    insight::allocate((wish.size, wish.hint), || attachment::origin(object, stream), allocate)
}

#[inline]
fn from_pool(stream: Stream, tag: TagId, wish: Wish) -> Result<Block> {
    if wish.runtime.shares_blocks() && !stream.is_everlasting() {
        // Starting afresh forgets the runtime's streams, so it comes before this one is noted.
        notice_reset(stream.device);
    }
    let seat = Seat::on(stream, wish.runtime, tag.unless_scoped())?;
    from_seat(&seat, Claim::Stream(seat.tenant), None, wish)
}

/// `heap` is the seat's, if the caller knows it and it cannot go to another stream.
#[inline]
fn from_seat(seat: &Seat, claim: Claim, heap: Option<&'static Heap>, wish: Wish) -> Result<Block> {
    let Wish { size, hint, .. } = wish;
    let likely =
        heap.or_else(|| seat.recent_heap(claim)).filter(|heap| hint.is_none() && seat.is_known_to(heap));
    let block = match likely.and_then(|heap| heap.try_allocate(claim, size)) {
        Some(block) => block,
        None => {
            seat.graph.iter().for_each(|pool| pool.joins.lock().catch_up(seat.stream));
            checked(seat.stream, seat.tag, size, || pooled::allocate(seat, claim, wish))?
        }
    };
    seat.graph.iter().for_each(|pool| pool.joins.lock().note_birth(block.address()));
    Ok(block)
}

fn from_attachment(object: Object, stream: Option<Stream>, wish: Wish) -> Result<Block> {
    let is_pooled = object.is(AllocatorKind::Pool);
    let Some(raw) = object.special_handle() else {
        if !is_pooled {
            return from_unpooled(object, None, wish);
        }
        let usual = Heap::numbered(object.0).ok_or_else(not_attached)?;
        if let Some(stream) = stream.filter(|_| wish.runtime != Runtime::Program) {
            return from_pool(stream, usual.tag, wish);
        }
        let seat = usual.seat_for(object.0)?;
        let claim =
            if seat.graph.is_some() { Claim::Stream(seat.tenant) } else { Claim::Attachment(object.0) };
        let is_usual = seat.graph.is_none() && seat.tag == usual.tag;
        return from_seat(&seat, claim, is_usual.then_some(usual), wish);
    };
    let entry =
        registry::get(raw).filter(|entry| entry.callbacks.object == object.0).ok_or_else(not_attached)?;
    let here = || device::default_stream(None, raw).map(|(device, raw)| Stream::new(device, raw));
    let stream = stream.map_or_else(here, Ok)?;
    // A chunk is kept for one stream, and no later call can tell a green context's from another's.
    if is_pooled || (stream.raw == RawStream::GREEN_DEFAULT && object.is(AllocatorKind::ThreadLocal)) {
        from_pool(stream, TagId(entry.tag), wish)
    } else {
        from_unpooled(object, Some(stream), wish)
    }
}

fn from_unpooled(object: Object, special: Option<Stream>, wish: Wish) -> Result<Block> {
    let Wish { size, hint, runtime } = wish;
    if let Some(block) =
        (hint.is_none() && runtime == Runtime::Program).then(|| try_local(object, special, size)).flatten()
    {
        return Ok(block);
    }
    let Terms { vouch, tag, memory: kind, tally } = attachment::terms(object, special)?;
    let (promise, tag) = (&vouch.promise, tag.unless_scoped());
    let (memory, is_local) = (DeviceMemory::of(promise.stream.device), object.is(AllocatorKind::ThreadLocal));
    let is_watched = object.detects_capture() || detours::is_capture_announced();
    if runtime.shares_blocks() {
        runtime_streams::note_use(runtime, promise.stream)?;
    }
    // Work from before the capture may still be using a chunk, so a graph gets the pool's memory.
    if is_watched
        && is_local
        && let Some(graph) = promise.touch(|stream| graphs::pool_on(stream, runtime))?.flatten()
    {
        let seat = Seat::in_graph(promise.stream, runtime, tag, graph);
        return from_seat(&seat, Claim::Stream(seat.tenant), None, wish);
    }
    let hold = (is_watched && !is_local).then(|| promise.touch(|stream| graphs::hold(stream, None)));
    let hold = hold.transpose()?.flatten().flatten();
    let attempt = || match is_local {
        true => local::allocate(object.0, vouch.clone(), wish),
        false => direct::allocate(vouch.clone(), tally.clone(), kind, size),
    };
    let allocate = || {
        memory.prove_pending()?;
        memory.finish_due()?;
        if kind == MemoryKind::PinnedHost {
            return attempt();
        }
        caches::enforce_limit(memory, size)?;
        relief::with_room(memory, size, attempt)
    };
    let account = memory.accounts.of(tag).filter(|_| kind == MemoryKind::Device);
    let block = match account {
        _ if object.is(AllocatorKind::PinnedPool) => pinned::allocate(&vouch, size),
        Some(account) => checked(promise.stream, tag, size, || account.spend_unpooled(tag, size, allocate)),
        None => checked(promise.stream, tag, size, allocate),
    }?;
    if let Some(stand_in) = hold {
        uses::hold(block.address(), stand_in);
        blocks::find(block.handle()).expect("it was just issued").involve();
    }
    Ok(block)
}

/// Keeps absurd sizes from `allocate`, and deals with it when memory runs out.
#[inline(never)]
fn checked(stream: Stream, tag: TagId, size: usize, allocate: impl Fn() -> Result<Block>) -> Result<Block> {
    if size.checked_next_multiple_of(ALIGNMENT).is_none() {
        return Err(Error::invalid(format!(
            "the size {size} overflows when it is rounded up to {ALIGNMENT} bytes"
        )));
    }
    let memory = DeviceMemory::of(stream.device);
    if size > MAX_LEN {
        return Err(explain(memory, tag, size, Error::out_of_memory("no device is that large")));
    }
    watchers::report_use();
    startup::start(memory)?;
    shortage::overcome(memory, tag, size, allocate)
}

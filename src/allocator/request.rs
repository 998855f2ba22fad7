//! Sends an allocation to the built-in allocator that an object names.

use super::attachment::{self, Terms, not_attached};
use super::blocks::{self, Block};
use super::insight::{self, Origin};
use super::memory::DeviceMemory;
use super::object::Object;
use super::pool::{self, Claim, Heap, Seat};
use super::stream::{Stream, StreamId};
use super::tag::TagId;
use super::{detours, direct, local, shortage, startup, uses};
use crate::config::{AllocatorKind, MemoryKind};
use crate::device::{self, Address, Device, RawStream};
use crate::error::{Error, Result};
use crate::placement::{ALIGNMENT, MAX_LEN};
use crate::registry;

/// The warm allocation. `None` means only that [`allocate`] must decide.
#[inline(always)]
pub(crate) fn try_allocate(object: usize, size: usize) -> Option<Block> {
    match Heap::numbered(object) {
        Some(heap) if !detours::any() => heap.try_allocate(Claim::Unwatched(object), size),
        Some(heap) => try_in_scope(heap, object, size),
        None => try_local(Object(object), None, size),
    }
}

/// The warm allocation on a device's legacy stream, which has no allocator and cannot be captured.
#[inline(always)]
pub(crate) fn try_allocate_on_legacy(device: Device, size: usize) -> Option<Block> {
    if detours::any_but_tag_scopes() {
        return None;
    }
    let (stream, id) = (Stream::new(device, RawStream::LEGACY), StreamId::Legacy);
    let seat = Seat { stream, id, tag: TagId::NONE.unless_scoped(), graph: None };
    seat.recent_heap(Claim::Stream(id))?.try_allocate(Claim::Stream(id), size)
}

#[inline(never)]
fn try_in_scope(usual: &'static Heap, object: usize, size: usize) -> Option<Block> {
    if detours::any_but_tag_scopes() {
        return None;
    }
    try_scoped_heap(usual, object, size)
}

#[inline(always)]
fn try_scoped_heap(usual: &'static Heap, object: usize, size: usize) -> Option<Block> {
    let tag = usual.tag.unless_scoped();
    let heap = if tag == usual.tag { usual } else { pool::recent_heap(object, tag)? };
    heap.try_allocate(Claim::Unwatched(object), size)
}

/// `special` is the stream that the object's special handle, if it has one, means in this call.
#[inline(never)]
fn try_local(object: Object, special: Option<Stream>, size: usize) -> Option<Block> {
    let is_plain = object.is(AllocatorKind::ThreadLocal)
        && object.special_handle().is_some() == special.is_some()
        && !(object.is_tagged() || object.detects_capture() || detours::any_but_tag_scopes())
        && TagId::NONE.unless_scoped() == TagId::NONE;
    is_plain.then(|| local::try_allocate(object.0, special, size))?
}

/// Allocates `size` bytes, which are not 0, from an attachment, at `hint` if that is free.
/// `stream` is its stream, if the caller knows it.
pub(super) fn allocate(
    object: usize,
    stream: Option<Stream>,
    size: usize,
    hint: Option<Address>,
) -> Result<Block> {
    let object = Object(object);
    let outcome = match detours::is_observed() {
        true => observed_from_attachment(object, stream, size, hint),
        false => from_attachment(object, stream, size, hint),
    };
    outcome.map_err(|error| if object.is_quiet() && error.is_out_of_memory() { error.quiet() } else { error })
}

/// Like [`allocate`], but uses the pool if the attachment has just ended, or was a parent process's.
pub(crate) fn allocate_or_fall_back(object: usize, stream: Stream, size: usize) -> Result<Block> {
    match allocate(object, Some(stream), size, None) {
        Err(error) if error == not_attached() => allocate_unattached(stream, size),
        outcome => outcome,
    }
}

/// Allocates `size` bytes, which are not 0, from the pool of a stream that has no allocator.
pub(crate) fn allocate_unattached(stream: Stream, size: usize) -> Result<Block> {
    if detours::is_observed() {
        return observed_unattached(stream, size);
    }
    from_pool(stream, TagId::NONE, size, None)
}

#[inline(never)]
fn observed_unattached(stream: Stream, size: usize) -> Result<Block> {
    let origin = || Some(Origin { stream, tag: TagId::NONE.unless_scoped() });
    insight::allocate((size, None), origin, |size, _| from_pool(stream, TagId::NONE, size, None))
}

#[inline(never)]
fn observed_from_attachment(
    object: Object,
    stream: Option<Stream>,
    size: usize,
    hint: Option<Address>,
) -> Result<Block> {
    let allocate = |size, hint: Option<Address>| {
        let usual = Heap::numbered(object.0).filter(|_| hint.is_none() && detours::is_only_recording());
        let warm = usual.and_then(|usual| try_scoped_heap(usual, object.0, size));
        warm.map_or_else(|| from_attachment(object, stream, size, hint), Ok)
    };
    insight::allocate((size, hint), || attachment::origin(object, stream), allocate)
}

#[inline]
fn from_pool(stream: Stream, tag: TagId, size: usize, hint: Option<Address>) -> Result<Block> {
    let seat = Seat::on(stream, tag.unless_scoped())?;
    from_seat(&seat, Claim::Stream(seat.id), None, size, hint)
}

/// `heap` is the seat's, if the caller knows it and it cannot go to another stream.
#[inline]
fn from_seat(
    seat: &Seat,
    claim: Claim,
    heap: Option<&'static Heap>,
    size: usize,
    hint: Option<Address>,
) -> Result<Block> {
    let likely = heap.or_else(|| seat.recent_heap(claim)).filter(|_| hint.is_none());
    match likely.and_then(|heap| heap.try_allocate(claim, size)) {
        Some(block) => Ok(block),
        None => checked(seat.stream, seat.tag, size, || seat.allocate(claim, size, hint)),
    }
}

fn from_attachment(
    object: Object,
    stream: Option<Stream>,
    size: usize,
    hint: Option<Address>,
) -> Result<Block> {
    let is_pooled = object.is(AllocatorKind::Pool);
    let Some(raw) = object.special_handle() else {
        if !is_pooled {
            return from_unpooled(object, None, size, hint);
        }
        let usual = Heap::numbered(object.0).ok_or_else(not_attached)?;
        let seat = usual.seat_for(object.0)?;
        let claim = if seat.graph.is_some() { Claim::Stream(seat.id) } else { Claim::Attachment(object.0) };
        let is_usual = seat.graph.is_none() && seat.tag == usual.tag;
        return from_seat(&seat, claim, is_usual.then_some(usual), size, hint);
    };
    let entry =
        registry::get(raw).filter(|entry| entry.callbacks.object == object.0).ok_or_else(not_attached)?;
    let stream = stream.map_or_else(|| device::current().map(|device| Stream::new(device, raw)), Ok)?;
    if is_pooled {
        from_pool(stream, TagId(entry.tag), size, hint)
    } else {
        from_unpooled(object, Some(stream), size, hint)
    }
}

fn from_unpooled(
    object: Object,
    special: Option<Stream>,
    size: usize,
    hint: Option<Address>,
) -> Result<Block> {
    if hint.is_none()
        && let Some(block) = try_local(object, special, size)
    {
        return Ok(block);
    }
    let Terms { stream: promise, tag, memory: kind, tally } = attachment::terms(object, special)?;
    let (stream, tag) = (promise.stream, tag.unless_scoped());
    let (memory, is_local) = (DeviceMemory::of(stream.device), object.is(AllocatorKind::ThreadLocal));
    let is_watched = object.detects_capture() || detours::is_capture_announced();
    // Work from before the capture may still be using a chunk, so a graph gets the pool's memory.
    if is_watched
        && is_local
        && let Some(graph) = promise.touch(|stream| memory.graphs.pool_on(stream))?
    {
        let seat = Seat::in_graph(stream, tag, graph);
        return from_seat(&seat, Claim::Stream(seat.id), None, size, hint);
    }
    let hold = if is_watched { promise.touch(|stream| memory.graphs.hold(stream, None))? } else { None };
    let allocate = || match is_local {
        true => local::allocate(object.0, promise.clone(), size, hint),
        false => direct::allocate(promise.clone(), tally.clone(), kind, size),
    };
    let account = memory.accounts.of(tag).filter(|_| kind == MemoryKind::Device);
    let block = checked(stream, tag, size, || match account {
        Some(account) => account.spend_unpooled(tag, size, allocate),
        None => allocate(),
    })?;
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
        return Err(shortage::explain(memory, tag, size, Error::out_of_memory("no device is that large")));
    }
    startup::start(memory)?;
    shortage::overcome(memory, tag, size, allocate)
}

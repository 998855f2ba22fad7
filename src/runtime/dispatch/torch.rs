//! Requests from PyTorch, whose streams are promised to live.
//!
//! A stream is attached to the pool when it is first seen, so the warm path makes no driver call.
//! Once it has been detached it may be gone, although PyTorch still names it in frees.

use super::pointers::{self, Owned};
use super::{Place, current_gpu, slots};
use crate::allocator::{self, blocks};
use crate::device::{self, Address, RawStream};
use crate::error::Result;
use crate::registry::{self, Entry};

/// The warm allocation. `None` means only that [`allocate`] must decide.
#[inline(always)]
pub(crate) fn try_allocate(size: usize, device: i32, stream: usize) -> Option<Address> {
    let device = device::get_gpu(device).ok()?;
    let raw = if stream == 0 { RawStream::LEGACY } else { RawStream(stream) };
    let block = match registry::get(raw) {
        Some(Entry { callbacks, is_built_in: true, attached_on: Some(on), .. })
            if device::same(on, device) =>
        {
            allocator::try_allocate(callbacks.object, size)
        }
        None if raw == RawStream::LEGACY => allocator::try_allocate_on_legacy(device, size),
        _ => None,
    };
    block.map(pointers::insert_built_in)
}

/// The warm free. False means that nothing was done, and that [`free`] must decide.
#[inline(always)]
pub(crate) fn try_free(address: Address) -> bool {
    slots::find(address).is_some_and(|handle| allocator::try_free(handle, None))
}

pub(crate) fn allocate(size: usize, device: i32, stream: usize) -> Result<Address> {
    if size == 0 {
        return Ok(0);
    }
    let place = on_gpu(device, stream)?;
    if is_unknown(stream) {
        adopt(place)?;
    }
    super::allocate(size, place)
}

pub(crate) fn free(address: Address, device: i32, stream: usize) -> Result<()> {
    // Only a user's allocator, which has replaced the attachment, leaves the pool unaware that
    // the stream lives. That allocator's own blocks need nothing of the stream.
    match registry::get(RawStream(stream)) {
        Some(Entry { attached_on: None, .. })
            if !RawStream(stream).is_special() && !super::is_users(address) =>
        {
            super::free(address, Place::OnDevice { device, stream })
        }
        _ => super::free_on_own_stream(address),
    }
}

/// Ignores a pointer that is not ours, such as one that came through DLPack.
pub(crate) fn record_stream(address: Address, stream: usize) -> Result<()> {
    let device = match pointers::get(address) {
        Some(Owned::BuiltIn(handle)) => blocks::find(handle).map(blocks::Found::device),
        Some(Owned::User(block)) => Some(block.stream.device),
        None => None,
    };
    let Some(device) = device.filter(|device| !device.is_host()) else { return Ok(()) };
    if stream == 0 || RawStream(stream).is_special() {
        // PyTorch does not say whose default stream it means.
        let on = |device| super::record_stream(address, Place::OnDevice { device, stream });
        return on(device.ordinal()).and_then(|()| on(current_gpu()?));
    }
    super::record_stream(address, stream)?;
    if is_unknown(stream) { adopt(stream.into()) } else { Ok(()) }
}

/// The start and size of the block that holds `address`.
pub(crate) fn block_around(address: Address) -> Option<(Address, usize)> {
    let block = slots::find(address).and_then(blocks::find).or_else(|| blocks::find_around(address))?;
    Some((block.address(), block.size()))
}

/// Lets go of a stream that is about to be destroyed, also for the blocks that were recorded on it.
pub(crate) fn detach(stream: usize) -> Result<()> {
    let raw = RawStream(stream);
    if raw.is_special() || registry::get(raw).is_none() {
        return Ok(());
    }
    allocator::end_attachment(Place::Stream(stream).resolve()?.0.device, raw)
}

/// Unlike other callers, PyTorch never means the CPU.
pub(crate) fn on_gpu(device: i32, stream: usize) -> Result<Place> {
    device::get_gpu(device).map(|_| Place::OnDevice { device, stream })
}

fn is_unknown(stream: usize) -> bool {
    stream != 0 && !RawStream(stream).is_special() && registry::get(RawStream(stream)).is_none()
}

fn adopt(place: Place) -> Result<()> {
    allocator::attach_if_vacant(place.resolve()?.0)
}

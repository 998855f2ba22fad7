//! Requests from PyTorch.
//!
//! It passes a block's stream to the free too, but an external stream may be gone by then. So no free
//! touches the stream that it names.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Place, current_gpu, pointers, slots, warm};
use crate::books::blocks::{self, Wish};
use crate::books::scope::{self, Scope};
use crate::device::{self, Address, Device, RawStream};
use crate::error::{Result, retry_after, unless_shutdown};
use crate::order::graphs::{self, GraphPoolId};
use crate::order::{Runtime, Stream};
use crate::pool::Passed;
use crate::router;
use crate::stacks::torch_callers::is_torch_allocating_for_all;

/// PyTorch skips a hook that is not set, and then nothing tells us which streams have used a block.
static HAS_HOOKS: AtomicBool = AtomicBool::new(false);
static HAS_ALLOCATED: AtomicBool = AtomicBool::new(false);

pub(crate) fn note_hooks() {
    HAS_HOOKS.store(true, Relaxed);
}

pub(crate) fn has_hooks() -> bool {
    HAS_HOOKS.load(Relaxed)
}

/// Whether the program may have recorded a stream on a tensor without our hearing of it.
pub(crate) fn may_hide_records() -> bool {
    HAS_ALLOCATED.load(Relaxed) && !has_hooks()
}

/// The warm allocation. `None` means only that [`allocate`] must decide.
#[inline(always)]
pub(crate) fn try_allocate(size: usize, device: i32, stream: usize) -> Option<Address> {
    let raw = Some(RawStream(stream.max(RawStream::LEGACY.0))).filter(|&raw| raw != RawStream::PER_THREAD)?;
    warm::allocate(Runtime::Torch, size, Passed { raw, device: Some(device) })
}

/// The warm free. False means that nothing was done, and that [`free`] must decide.
#[inline(always)]
pub(crate) fn try_free(address: Address) -> bool {
    has_hooks() && warm::free(address, None)
}

pub(crate) fn allocate(size: usize, device: i32, stream: usize) -> Result<Address> {
    if size == 0 {
        return Ok(0);
    }
    HAS_ALLOCATED.store(true, Relaxed);
    let place = on_gpu(device, stream)?;
    in_own_scope(place, || super::allocate_for(Runtime::Torch, size, place))
}

/// Runs a request, outside the present model if PyTorch keeps the block for all models.
pub(crate) fn in_own_scope<T>(place: Place, request: impl FnOnce() -> Result<T>) -> Result<T> {
    let is_capturing = || {
        let ask = |(stream, _): (Stream, _)| {
            stream.can_capture() && stream.device.is_capturing(stream.raw) != Ok(false)
        };
        place.resolve().is_ok_and(ask)
    };
    if scope::may_sleep(is_capturing) && is_torch_allocating_for_all() {
        return Scope::outside_models().around(request)?;
    }
    request()
}

pub(crate) fn free(address: Address) -> Result<()> {
    if has_hooks() { super::free_surely_on_own_stream(address) } else { super::leave_to_device(address) }
}

/// A segment outlasts the capture in which it is made, so it must not lie in that graph's memory. But one that
/// is for a pool of graphs may share the memory of that pool, its `home`.
pub(crate) fn allocate_lasting_segment(
    size: usize,
    device: i32,
    stream: usize,
    home: GraphPoolId,
) -> Result<Address> {
    if size == 0 {
        return Ok(0);
    }
    let (place, wish) = (on_gpu(device, stream)?, |runtime| Wish { size, hint: None, runtime });
    let (stream, entry) = place.resolve()?;
    let is_capturing = graphs::pool_on(stream, Runtime::Torch)?.is_some();
    let attempt = || match graphs::announced(stream.device, home) {
        Some(home) => router::allocate_in_graph(stream, entry, &home, wish(Runtime::Torch))
            .map(pointers::insert_built_in),
        None if is_capturing => super::allocate_on_idle_stream(stream.device, entry, wish(Runtime::Program)),
        None => super::allocate(size, place),
    };
    // This is when PyTorch's own allocator gives up what its graphs may still use.
    let surrender = || Ok(!is_capturing && router::surrender_kept_caches(stream.device, Runtime::Torch)?);
    in_own_scope(place, || retry_after(attempt(), surrender, attempt))
}

/// PyTorch's allocator frees a segment when it wants the driver to have the memory, for its own next
/// request or for another program's.
pub(crate) fn free_segment(address: Address, release: fn(Device) -> Result<()>) -> Result<()> {
    let device = super::device_of(address);
    super::free_after_device(address)?;
    device.map_or(Ok(()), |device| unless_shutdown(release(device)))
}

/// Ignores a pointer that is not ours, such as one that came through DLPack.
pub(crate) fn record_stream(address: Address, stream: usize) -> Result<()> {
    let Some(device) = super::device_of(address).filter(|device| !device.is_host()) else { return Ok(()) };
    if stream == 0 || RawStream(stream).is_special() {
        // PyTorch does not say whose default stream it means.
        let on = |device| super::record_stream(address, Place::OnDevice { device, stream }, Runtime::Torch);
        return on(device.ordinal()).and_then(|()| on(current_gpu()?));
    }
    super::record_stream(address, stream, Runtime::Torch)
}

/// The start and size of the block that holds `address`.
pub(crate) fn block_around(address: Address) -> Option<(Address, usize)> {
    let block = slots::find(address).map(|(_, block)| block).or_else(|| blocks::find_around(address))?;
    Some((block.address(), block.size()))
}

/// Unlike other callers, PyTorch never means the CPU.
pub(crate) fn on_gpu(device: i32, stream: usize) -> Result<Place> {
    device::get_gpu(device).map(|_| Place::OnDevice { device, stream })
}

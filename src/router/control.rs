//! What a program asks of a device's memory as a whole: trims, waits, captures, and how much there is.

use std::sync::atomic::Ordering::Relaxed;

use super::memory::DeviceMemory;
use super::startup::used_devices;
use super::{caches, models, neighbours, user};
use crate::books::Patience;
use crate::device::callback::check_outside;
use crate::device::{self, Device};
use crate::error::{Error, Result};
use crate::order::graphs::{self, GraphPoolId};
use crate::order::release::{self, Kind};
use crate::order::{self, Runtime, Stamp, Urgency, device_fence, known_work, whole_device};
use crate::plain::user::run_delayed_frees;
use crate::pool::pinned;

/// Waits for earlier frees on a device, then releases idle memory until at most `keep` bytes of it
/// are left, and does the same in the pinned pool. Returns the bytes that went back to the device.
pub fn trim(device: i32, keep: usize) -> Result<usize> {
    check_outside()?;
    // CuPy has no other way to ask for the caches that it keeps for graphs.
    let released = trim_for(&[Runtime::Cupy, Runtime::Ort], device::get(device)?, keep)?;
    pinned::trim(keep)?;
    order::tidy(device::get(device)?);
    Ok(released)
}

/// Like [`trim`] for the device alone, and includes what these runtimes keep for their graphs.
pub(crate) fn trim_for(runtimes: &[Runtime], device: Device, keep: usize) -> Result<usize> {
    let memory = DeviceMemory::of(device);
    release::wait_for_prompt_releases(device);
    user::finish_delayed_on(device)?;
    let mut released = caches::trim(memory, keep, Patience::Wait)?;
    if memory.pool.surrender_kept_caches(runtimes)? | models::tidy(memory) {
        released += caches::trim(memory, keep, Patience::Wait)?;
    }
    Ok(released)
}

/// Lets all others have what a runtime keeps for its graphs, and says whether there was any.
pub(crate) fn surrender_kept_caches(device: Device, runtime: Runtime) -> Result<bool> {
    DeviceMemory::of(device).pool.surrender_kept_caches(&[runtime])
}

/// Gives the device's idle memory to the driver once the work so far has ended, for an allocator that
/// expects to find what it has just freed there. No lock may be held.
pub(crate) fn release_soon(device: Device) -> Result<()> {
    /// Its next request may come before that, so with less room than this many times the bytes, we wait.
    const ROOM: usize = 8;
    let memory = DeviceMemory::of(device);
    if memory.free_on_device()? / ROOM < memory.ledger.pending.load(Relaxed) {
        return release_now(device);
    }
    let fence = device_fence(device, Stamp::now(), Urgency::Soon);
    if whole_device::prove(device, Urgency::Soon)? && fence.can_be_awaited() {
        // On an idle device the memory should be gone by the return, and its event takes a moment.
        if !fence.is_done()? {
            std::thread::sleep(known_work::EVENT_PATIENCE);
        }
        // What cannot be released then stays in the cache.
        let trim = move || drop(caches::trim(memory, 0, Patience::None));
        release::release_after(device, vec![fence], Kind::Careful, Box::new(trim));
    }
    Ok(())
}

/// Like [`release_soon`], and waits for it.
pub(crate) fn release_now(device: Device) -> Result<()> {
    caches::trim(DeviceMemory::of(device), 0, Patience::Wait).map(drop)
}

/// Announces that this thread is about to capture a graph, whose memory comes from the pool `id`.
pub(crate) fn begin_capture(device: Device, id: GraphPoolId, announcer: Runtime) {
    let memory = DeviceMemory::of(device);
    // A capturing stream cannot be fenced, so this is the last chance to free its cache for the
    // graph. If it fails, the graph just gets other memory.
    let _ = memory.catch_up().and_then(|()| memory.pool.fence_heaps());
    graphs::begin_capture(device, id, announcer);
}

pub(crate) fn end_capture(device: Device, id: GraphPoolId) -> Result<()> {
    graphs::end_capture(device, id)?;
    // What cannot be finished now is finished at the next miss.
    let _ = DeviceMemory::of(device).finish_pooled();
    Ok(())
}

/// Ends the captures that a runtime has announced on this thread.
pub(crate) fn abandon_captures(announcer: Runtime) -> Result<()> {
    DeviceMemory::all().map(|memory| memory.device).try_for_each(|device| {
        graphs::own_announcements(device, announcer).into_iter().try_for_each(|id| end_capture(device, id))
    })
}

/// Finishes the frees whose streams have caught up. A failure leaves them pending.
pub(crate) fn run_due_frees(device: Device) {
    run_delayed_frees();
    let memory = DeviceMemory::of(device);
    let _ = memory.finish_due().and_then(|_| memory.pool.leave_headroom());
}

/// Likewise for the pools' blocks alone.
pub(crate) fn finish_frees(device: Device) {
    let memory = DeviceMemory::of(device);
    let _ = memory.finish_pooled().and_then(|()| memory.pool.leave_headroom());
}

/// A device as the pool's users should see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryInfo {
    /// The bytes that the pool could still add. Its idle memory is not among them, but that of its group's other
    /// members is.
    pub free: usize,
    /// The lowest of the device's memory, `limit` and `group_limit`.
    pub total: usize,
}

/// How much memory a device has for this process, and how much of that is free.
pub fn memory_info(device: i32) -> Result<MemoryInfo> {
    let memory = DeviceMemory::of(device::get(device)?);
    neighbours::join(memory)?;
    let free = neighbours::free_memory(memory)?;
    let group_limit = memory.ledger.grants.standing()?.map(|standing| standing.limit());
    let total = [memory.ledger.limit_setting(), group_limit]
        .into_iter()
        .flatten()
        .fold(memory.capacity(), usize::min);
    // The pool grows by whole pages.
    let room = memory.ledger.room_within_limit() / memory.page * memory.page;
    Ok(MemoryInfo { free: free.min(room).min(total), total })
}

/// Waits for all work on a device, unless that would spoil a capture.
pub(crate) fn synchronize(device: Device) -> Result<()> {
    if whole_device::wait(device)? {
        return Ok(());
    }
    let message =
        "a graph is being captured, and waiting for its device would spoil it; try again afterwards";
    Err(Error::not_supported(message).quiet())
}

/// Keeps one device's allocators within a share of its memory, beside the process's limit.
pub(crate) fn limit_to_share(device: Device, share: f64) -> Result<()> {
    if !(0.0..=1.0).contains(&share) {
        return Err(Error::invalid(format!("the fraction {share} is not from 0 to 1")));
    }
    let memory = DeviceMemory::of(device);
    memory.ledger.limit_to_share(share);
    caches::shrink_to_limit(memory)
}

/// Empties the cache of each GPU that has been used, at a runtime's request. Goes on after a failure, and
/// reports the first.
pub(crate) fn trim_gpus_for(runtime: Runtime) -> Result<()> {
    let empty = |memory: &DeviceMemory| {
        // The runtime's own allocator would call `cudaFree`, which waits for other libraries' streams too.
        if memory.ledger.idle() >= memory.page {
            whole_device::wait(memory.device)?;
        }
        trim_for(&[runtime], memory.device, 0).map(drop)
    };
    used_devices().filter(|memory| !memory.device.is_host()).map(empty).fold(Ok(()), Result::and)
}

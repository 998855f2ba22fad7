//! Device and pinned host memory, one driver allocation per request.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::lifetime::Lifetime;
use super::pending::PendingWork;
use super::remains::Remnant;
use super::{after_synchronize, log_failed_release, registered};
use crate::device::{self, Address, Device, MemoryInfo, Residence};
use crate::error::{Error, Result};
use crate::order::release::{self, Kind};
use crate::placement::{ALIGNMENT, Ranges};
use crate::process::PerProcess;
use crate::router;
use crate::sync::{Mutex, MutexGuard};

/// The page size in CANN's contracts, whatever the machine's.
pub(crate) const HOST_PAGE: usize = 4096;

/// Beyond this, a request waits for earlier frees. On a device that is never idle, they would otherwise keep
/// the machine's memory pinned until none is left.
const MOST_PINNED_BACKLOG: usize = 1 << 30;

/// The pinned bytes that were freed and are not back yet.
static PINNED_BACKLOG: PerProcess<AtomicUsize> = PerProcess::new(AtomicUsize::default);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    Device,
    PinnedHost,
}

/// One of the driver's.
#[derive(Clone, Copy)]
struct Allocation {
    lifetime: Lifetime,
    space: Space,
    base: Address,
    /// Where the program's bytes start. `None` once they are freed, and only wait for earlier work.
    start: Option<Address>,
}

/// Each from its base to the end of the program's bytes.
static ALLOCATIONS: PerProcess<Mutex<Ranges<Allocation>>> = PerProcess::new(Mutex::default);

/// The table, with no allocation in `range` that a reset has destroyed.
fn live_in(range: &Range<Address>) -> MutexGuard<'static, Ranges<Allocation>> {
    let mut allocations = ALLOCATIONS.get().lock();
    while let Some((dead, &last)) =
        allocations.last_overlapping(range).filter(|(_, last)| last.lifetime.is_over())
    {
        allocations.remove(dead.start);
        last.start.inspect(|&start| Remnant::Allocation(start).leave());
    }
    allocations
}

fn live_at(address: Address) -> MutexGuard<'static, Ranges<Allocation>> {
    live_in(&(address..address.saturating_add(1)))
}

impl Allocation {
    fn new(device: Device, space: Space, size: usize) -> Result<Self> {
        let base = match space {
            Space::Device => with_room(device, size, || device.allocate(size))?,
            Space::PinnedHost => allocate_pinned(device, size)?,
        };
        Ok(Self { lifetime: Lifetime::begin(device), space, base, start: None })
    }

    /// No lock may be held.
    fn free_after(self, size: usize, work: PendingWork) {
        let Self { lifetime: Lifetime { device, life }, space, base, .. } = self;
        let free = move || {
            let mut allocations = ALLOCATIONS.get().lock();
            if allocations.starting_at(base).is_some_and(|(_, listed)| listed.lifetime.life == life) {
                allocations.remove(base);
            }
            drop(allocations);
            let free =
                move || if space == Space::Device { device.free(base) } else { device.free_pinned(base) };
            log_failed_release("memory", device::free_or_keep(device, life, free));
        };
        match space {
            Space::Device => work.then_free(device, Kind::DriverFree, Box::new(free)),
            Space::PinnedHost => free_pinned_after(work, device, size, free),
        }
    }
}

/// No lock may be held.
pub(crate) fn allocate_pinned(device: Device, size: usize) -> Result<Address> {
    if PINNED_BACKLOG.get().load(Relaxed) > MOST_PINNED_BACKLOG {
        router::wait_for_all_releases()?;
    }
    with_room(device::host(), size, || device.allocate_pinned(size))
}

/// No lock may be held.
pub(crate) fn free_pinned_after(
    work: PendingWork,
    device: Device,
    size: usize,
    free: impl FnOnce() + Send + 'static,
) {
    PINNED_BACKLOG.get().fetch_add(size, Relaxed);
    let free = move || {
        free();
        PINNED_BACKLOG.get().fetch_sub(size, Relaxed);
    };
    work.then_free(device, Kind::PinnedFree, Box::new(free));
}

/// Makes an allocation of `size` bytes on `device`, and makes room for it if need be.
pub(crate) fn with_room<T>(device: Device, size: usize, allocate: impl Fn() -> Result<T>) -> Result<T> {
    let attempt = || {
        // The host would promise any amount, and kill the process when it is touched.
        if device.is_host() && size > device.memory_info()?.free {
            return Err(Error::out_of_memory("the machine's memory is used up"));
        }
        allocate()
    };
    let outcome = router::with_room_outside(device, size, attempt);
    outcome.map_err(|error| match device.memory_info() {
        Ok(MemoryInfo { free, total }) if error.is_out_of_memory() => Error::out_of_memory(format!(
            "cannot allocate {size} bytes on device {}, where {free} of {total} are free: {error}; \
             free memory or ask for less",
            device.ordinal()
        )),
        _ => error,
    })
}

pub(crate) fn too_large(size: usize) -> Error {
    Error::invalid(format!("a size of {size} bytes overflows when it is rounded up"))
}

pub(crate) fn span(address: Address, size: usize) -> Result<Range<Address>> {
    let end = address.checked_add(size);
    Ok(address
        ..end.ok_or_else(|| {
            Error::refused(format!("{size} bytes at {address:#x} overflow the address space"))
        })?)
}

/// Pinned memory is aligned to a page, so that it can be registered. No address is given out while the
/// program may still free a dead allocation by it.
pub(crate) fn allocate(device: Device, space: Space, size: usize) -> Result<Address> {
    let (alignment, step) = if space == Space::PinnedHost { (HOST_PAGE, HOST_PAGE) } else { (1, ALIGNMENT) };
    let mut padding = 0;
    loop {
        let padded = size.checked_add(padding).ok_or_else(|| too_large(size))?;
        let allocation = Allocation::new(device, space, padded)?;
        let base = allocation.base;
        let mut allocations = live_in(&(base..base + padded));
        let mut start = base.next_multiple_of(alignment);
        while Remnant::Allocation(start).is_left() {
            start += step;
        }
        if start - base <= padding {
            allocations.insert(base..start + size, Allocation { start: Some(start), ..allocation });
            drop(allocations);
            registered::forget(&(base..base + padded));
            return Ok(start);
        }
        drop(allocations);
        padding = (start - base).max(2 * padding);
        allocation.free_after(padded, PendingWork::surely_around(device));
    }
}

/// Returns at once. The memory goes back when the work queued so far has ended.
pub(crate) fn free(address: Address, space: Space) -> Result<()> {
    free_behind(address, space, PendingWork::around)
}

/// An allocation that a reset has destroyed is only forgotten.
fn free_behind(address: Address, space: Space, work_on: fn(Device) -> Result<PendingWork>) -> Result<()> {
    let mut allocations = live_at(address);
    if Remnant::Allocation(address).clear() {
        return Ok(());
    }
    let (range, allocation) = starting_at(&allocations, address, space)?;
    allocations.insert(range.clone(), Allocation { start: None, ..allocation });
    drop(allocations);

    match work_on(allocation.lifetime.device) {
        Ok(work) => {
            registered::forget(&range);
            allocation.free_after(range.len(), work);
        }
        Err(error) if error.is_shutdown() => {}
        Err(error) => {
            ALLOCATIONS.get().lock().insert(range, allocation);
            return Err(error);
        }
    }
    Ok(())
}

/// Waits for the work queued so far, so that the memory is back on return, unless a capture is in the way.
pub(crate) fn free_after_waiting(address: Address, space: Space) -> Result<()> {
    free_behind(address, space, |device| {
        let rest = PendingWork::around(device)?.wait_if_possible()?;
        after_synchronize(device);
        Ok(rest)
    })
}

fn starting_at(
    allocations: &Ranges<Allocation>,
    address: Address,
    space: Space,
) -> Result<(Range<Address>, Allocation)> {
    let (made_by, other_free) = match space {
        Space::Device => ("aclrtMalloc", "aclrtFreeHost"),
        Space::PinnedHost => ("aclrtMallocHost", "aclrtFree"),
    };
    let found = allocations.holding(address).and_then(|(range, found)| Some((found.start?, range, *found)));
    let fault = match found.filter(|&(start, ..)| start <= address) {
        None => format!("did not come from {made_by} in this process, or was already freed"),
        Some((start, ..)) if start != address => format!("lies inside the allocation at {start:#x}"),
        Some((.., found)) if found.space != space => format!("did not come from {made_by}; use {other_free}"),
        Some((_, range, found)) => return Ok((range, found)),
    };
    Err(Error::refused(format!("{address:#x} {fault}")))
}

fn live_holding(address: Address) -> Option<(Range<Address>, Allocation)> {
    let (range, allocation) = live_at(address).holding(address).map(|(range, found)| (range, *found))?;
    Some((allocation.start.filter(|&start| start <= address)?..range.end, allocation))
}

/// The allocation that holds `address`, if there is one.
pub(crate) fn holding(address: Address) -> Option<(Range<Address>, Residence)> {
    live_holding(address).map(|(range, allocation)| match allocation.space {
        Space::Device => (range, Residence::Device(allocation.lifetime.device)),
        Space::PinnedHost => (range, Residence::Pinned),
    })
}

/// How long memory that `device` can use lasts. `None` if no reset destroys it.
pub(crate) fn lifetime_of(device: Device, address: Address) -> Option<Lifetime> {
    match live_holding(address) {
        Some((_, allocation)) => Some(allocation.lifetime),
        // In doubt it counts as destroyed, which harms no later allocation.
        None => device.keeper_of(address).unwrap_or(Some(device)).map(Lifetime::begin),
    }
}

/// For a range that starts in no live allocation: whether the driver would take part of it for memory
/// that the program may use, although it is freed or only padding.
pub(crate) fn is_withheld(range: &Range<Address>) -> bool {
    live_in(range).last_overlapping(range).is_some()
}

pub(crate) fn memory_info(device: Device) -> Result<MemoryInfo> {
    release::run_due_releases();
    device.memory_info()
}

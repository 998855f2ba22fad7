//! The one place that makes room for a refused request and tries it again.

use std::thread;
use std::time::Duration;

use super::caches::trim;
use super::memory::DeviceMemory;
use super::neighbours::{self, Errand, Need};
use crate::books::Patience;
use crate::books::ledger::device_is_full;
use crate::device::{self, Device};
use crate::error::{Result, is_refusal, retry_after};
use crate::order::{Urgency, release, whole_device};

/// How often a refused request makes room again because other threads got in its way. The pause for
/// one that is still giving memory back grows by a step each round.
const RELIEF_ROUNDS: u32 = 64;
const RELIEF_PAUSE_STEP: Duration = Duration::from_micros(200);

/// Runs `attempt`, which takes `size` more live bytes, and makes room for it if that could help. No lock may
/// be held.
pub(super) fn with_room<T>(memory: &DeviceMemory, size: usize, attempt: impl Fn() -> Result<T>) -> Result<T> {
    let (reserved, outcome) = (memory.ledger.reserved(), attempt());
    if is_refusal(&outcome) {
        check_hope(memory, size)?;
    }
    let outcome = make_room(memory, outcome, attempt)?;
    if memory.ledger.reserved() > reserved {
        // It has succeeded, whether or not the cache can make up for it.
        let _ = memory.pool.check_headroom();
    }
    Ok(outcome)
}

/// Likewise for memory that is not entered in the books, and so knows no limit.
pub(super) fn with_room_outside<T>(
    device: Device,
    size: usize,
    attempt: impl Fn() -> Result<T>,
) -> Result<T> {
    let memory = DeviceMemory::of(device);
    let alone = || {
        let outcome = attempt();
        if !is_refusal(&outcome) || size > device.total_memory() || is_too_full(memory, size)? {
            return outcome;
        }
        make_room(memory, retry_after(outcome, wait_for_all_releases, &attempt), &attempt)
    };
    let outcome = alone();
    // The host's memory is not the group's to give, and a process that cannot join has nobody to ask.
    if !is_refusal(&outcome) || device.is_host() || neighbours::join(memory).is_err() {
        return outcome;
    }
    Errand::new(memory, Need::Outside(size)).retry(outcome, &alone)
}

/// Pinned memory is the host's, whichever device's streams it waits for. Says whether there were any.
pub(crate) fn wait_for_all_releases() -> Result<bool> {
    (0..device::count()? as i32)
        .try_fold(false, |any, ordinal| Ok(release::wait_for_releases(device::get(ordinal)?) | any))
}

/// Refuses a request that all idle memory could not serve, so that nothing is waited for or given up in vain.
pub(super) fn check_hope(memory: &DeviceMemory, size: usize) -> Result<()> {
    memory.check_feasible(size)?;
    if is_too_full(memory, size)? { Err(device_is_full()) } else { Ok(()) }
}

fn is_too_full(memory: &DeviceMemory, size: usize) -> Result<bool> {
    // The free figure of a device that shares the host's memory leaves out what the system would reclaim.
    if memory.device.shares_host_memory() || release::has_releases_on(memory.device) {
        return Ok(false);
    }
    // What fails again stays kept.
    let _ = device::retry_releases(memory.device);
    // Other threads may grow or trim meanwhile, and then the hopeful reading counts.
    let (idle_before, free) = (memory.ledger.idle(), memory.free_on_device()?);
    // The driver rounds up each plain allocation that is on its way back.
    let rounding = memory.things_in_transit() * memory.page;
    Ok(size > free + idle_before.max(memory.ledger.idle()) + rounding)
}

/// While `outcome` is a refusal, makes room, cheapest first, and tries again. No lock may be held.
pub(super) fn make_room<T>(
    memory: &DeviceMemory,
    mut outcome: Result<T>,
    attempt: impl Fn() -> Result<T>,
) -> Result<T> {
    if !is_refusal(&outcome) {
        return outcome;
    }
    whole_device::prove(memory.device, Urgency::WhenShort)?;
    for fence in memory.pending.fences(|_| true) {
        if is_refusal(&outcome) && !fence.was_seen_done() && fence.can_be_awaited() {
            fence.wait()?;
            memory.finish_due()?;
            outcome = attempt();
        }
    }
    if is_refusal(&outcome) {
        trim(memory, 0, Patience::None)?;
        outcome = attempt();
    }
    for round in 1..=RELIEF_ROUNDS {
        if !is_refusal(&outcome) {
            break;
        }
        let frees = memory.ledger.usage().frees;
        release::wait_for_releases(memory.device);
        trim(memory, 0, Patience::Wait)?;
        let missed_some = memory.things_in_transit() > memory.pending.held_by_graphs();
        outcome = attempt();
        // A refusal is final only if no other thread has left idle memory behind the trim's back.
        if !missed_some && memory.ledger.usage().frees == frees {
            break;
        }
        if missed_some && is_refusal(&outcome) {
            thread::sleep(RELIEF_PAUSE_STEP * round);
        }
    }
    outcome
}

//! Gives idle memory back to the driver.

use super::memory::DeviceMemory;
use super::reset::notice_reset;
use crate::books::Patience;
use crate::device;
use crate::error::Result;
use crate::insight::debug;
use crate::order::{self, Urgency, graphs, whole_device};

fn settle(memory: &DeviceMemory, patience: Patience) -> Result<usize> {
    let from_quarantine = debug::release_built_in(memory, patience);
    if patience == Patience::Wait {
        graphs::settle(memory.device)?;
        whole_device::wait_for_all(&memory.pending.fences(|_| true))?;
    }
    Ok(from_quarantine + memory.finish_due()?)
}

/// Releases idle memory until at most `keep` bytes of it are left, and returns the bytes
/// released. No lock may be held.
pub(super) fn trim(memory: &DeviceMemory, keep: usize, patience: Patience) -> Result<usize> {
    notice_reset(memory.device);
    let excess = || memory.ledger.idle().saturating_sub(keep);
    let retried = device::retry_releases(memory.device);
    let mut released = settle(memory, patience)?;
    if excess() > 0 {
        released += memory.locals.release(excess())? + settle(memory, patience)?;
    }
    if excess() > 0 || keep == 0 {
        released += memory.pool.release(excess(), patience)?;
    }
    order::tidy(memory.device);
    retried.map(|bytes| bytes + released)
}

/// Releases what it can, without waiting, of the memory above a limit that was lowered.
pub(super) fn shrink_to_limit(memory: &DeviceMemory) -> Result<()> {
    match memory.ledger.limit().filter(|&limit| memory.ledger.reserved() > limit) {
        Some(limit) => {
            whole_device::prove(memory.device, Urgency::Soon)?;
            trim(memory, limit.saturating_sub(memory.ledger.usage().resident()), Patience::None).map(drop)
        }
        None => Ok(()),
    }
}

/// Keeps a cache that is over the limit from serving more than the limit allows.
pub(super) fn enforce_limit(memory: &DeviceMemory, size: usize) -> Result<()> {
    if memory.ledger.limit().is_some_and(|limit| memory.ledger.reserved() > limit) {
        memory.check_feasible(size)?;
        shrink_to_limit(memory)?;
    }
    Ok(())
}

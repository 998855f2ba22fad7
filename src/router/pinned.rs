//! Requests to the pinned pool. The device's pressure callbacks and caches have no part in them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::memory::DeviceMemory;
use super::{idle, startup, watchers};
use crate::books::blocks::Block;
use crate::device::{self, Address, Device};
use crate::error::{Result, is_refusal, retry_after};
use crate::order::Vouch;
use crate::pool::pinned;

/// For an attachment.
pub(super) fn allocate(vouch: &Arc<Vouch>, size: usize) -> Result<Block> {
    let memory = DeviceMemory::of(vouch.promise.stream.device);
    watchers::report_use();
    startup::start(memory)?;
    memory.catch_up()?;
    let outcome = with_room(|| pinned::allocate(Arc::clone(vouch), size));
    memory.ledger.failed.fetch_add(is_refusal(&outcome).into(), Relaxed);
    outcome
}

/// For a runtime. It is no use of the device, whose floors stay unmapped.
pub(crate) fn lend_pinned(device: Device, size: usize) -> Result<Address> {
    with_room(|| pinned::lend(device, size)).inspect(|_| idle::watch())
}

/// The backups of blocks that were freed since, or of a sleep that failed, may be what a request lacks.
fn with_room<T>(attempt: impl Fn() -> Result<T>) -> Result<T> {
    let forget_backups = || {
        let pieces = pinned::figures().pieces;
        for memory in DeviceMemory::all() {
            memory.pool.forget_freed_sleepers();
            // What fails again stays kept.
            let _ = device::retry_releases(memory.device);
        }
        Ok(pinned::figures().pieces.lost() > pieces.lost())
    };
    retry_after(attempt(), forget_backups, &attempt)
}

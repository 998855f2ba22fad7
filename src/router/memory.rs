//! A device's built-in allocators, and the frees that they have yet to finish.

use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use crate::books::Books;
use crate::device::{Device, PerDevice};
use crate::error::Result;
use crate::order::{Urgency, graphs, whole_device};
use crate::plain::local::Locals;
use crate::pool::Pool;
use crate::sync::Mutex;

/// Idle memory that only the whole device can prove is left alone up to this much, or up to the peak.
const UNPROVEN_ALLOWANCE: usize = 512 << 20;

static DEVICES: PerDevice<DeviceMemory> = PerDevice::new();

pub(super) struct DeviceMemory {
    books: &'static Books,
    pub(super) pool: &'static Pool,
    pub(super) locals: &'static Locals,
    /// The resets of the device that have been dealt with, and the lock under which that is done.
    pub(super) resets: (AtomicU32, Mutex<()>),
    /// Whether what follows from the device's first use is done.
    pub(super) has_started: AtomicBool,
}

impl Deref for DeviceMemory {
    type Target = Books;

    fn deref(&self) -> &Books {
        self.books
    }
}

impl DeviceMemory {
    pub(super) fn of(device: Device) -> &'static Self {
        DEVICES.get_or(device, || {
            let (resets, has_started) = Default::default();
            Self {
                books: Books::of(device),
                pool: Pool::of(device),
                locals: Locals::of(device),
                resets,
                has_started,
            }
        })
    }

    /// The devices that have been used so far.
    pub(super) fn all() -> impl Iterator<Item = &'static Self> {
        DEVICES.all()
    }

    /// Like [`Books::finish_pending`], and gives up the memory of threads that have ended.
    pub(super) fn finish_due(&self) -> Result<usize> {
        let finished = self.finish_pending();
        if !self.locals.has_orphans() {
            return finished;
        }
        [finished, self.locals.release_orphans(), self.finish_pending()].into_iter().sum()
    }

    /// Gives the pools back the blocks whose work has ended. No lock may be held.
    pub(super) fn catch_up(&self) -> Result<()> {
        self.prove_pending().and_then(|()| self.finish_pooled())
    }

    /// Gets the device's proof, if idle memory waits for one. No lock may be held.
    pub(super) fn prove_pending(&self) -> Result<()> {
        let allowance = || UNPROVEN_ALLOWANCE.max(self.ledger.peak_live.bytes());
        if !whole_device::prove_if_due(self.device)? && self.ledger.pending.load(Relaxed) > allowance() {
            // These frees stand for `cudaFree`, and this driver leaves no way round its wait.
            whole_device::wait(self.device)?;
        }
        if self.ledger.reserved() > allowance().saturating_mul(2) {
            whole_device::prove(self.device, Urgency::WhenShort)?;
        }
        // A block may be recorded on another device's stream, and no request may ever come there.
        for other in self.pending.other_devices(self.device) {
            // That device's trouble only keeps the block pending.
            let _ = graphs::advance(other).and_then(|()| whole_device::prove_if_due(other));
        }
        Ok(())
    }
}

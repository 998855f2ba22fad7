//! A copy of some device memory, kept in the host's.

use std::cell::Cell;
use std::ops::Range;

use super::unfreed::keep_until_copied;
use super::{Address, Device, Transfer};
use crate::error::Result;
use crate::placement::overlap;

/// Short enough to reuse the host memory of backups of other sizes, and long enough for a copy's full speed.
pub(crate) const PART_LEN: usize = 32 << 20;

/// Host memory that is its holder's alone, and that one copy can reach.
pub(crate) trait HostBytes: Send + 'static {
    fn start(&self) -> Address;
}

pub(crate) struct Backup<Bytes: HostBytes> {
    device: Device,
    parts: Vec<(Range<Address>, Bytes)>,
    /// Whether a copy may be running.
    is_unsettled: Cell<bool>,
}

impl<Bytes: HostBytes> Backup<Bytes> {
    /// The ranges must be mapped, with no work pending. Waits for the copies, so no lock may be held.
    pub(crate) fn save(
        device: Device,
        ranges: &[Range<Address>],
        obtain: impl Fn(usize) -> Result<Bytes>,
    ) -> Result<Self> {
        let cut = |range: &Range<Address>| {
            let end = range.end;
            range.clone().step_by(PART_LEN).map(move |start| start..end.min(start + PART_LEN))
        };
        let parts = ranges.iter().flat_map(cut).map(|part| obtain(part.len()).map(|bytes| (part, bytes)));
        let backup = Self { device, parts: parts.collect::<Result<_>>()?, is_unsettled: Cell::new(false) };
        for (part, bytes) in &backup.parts {
            backup.start(Transfer::linear(bytes.start(), part.start, part.len()))?;
        }
        backup.settle().map(|()| backup)
    }

    /// Starts to put back the bytes that lie in the `mapped` runs, and returns how many. `settle` must follow.
    pub(crate) fn start_restoring(&self, mapped: &[Range<Address>]) -> Result<usize> {
        let mut restored = 0;
        for (part, bytes) in &self.parts {
            for wanted in mapped.iter().map(|run| overlap(run, part)).filter(|wanted| !wanted.is_empty()) {
                let saved = bytes.start() + (wanted.start - part.start);
                self.start(Transfer::linear(wanted.start, saved, wanted.len()))?;
                restored += wanted.len();
            }
        }
        Ok(restored)
    }

    fn start(&self, transfer: Transfer) -> Result<()> {
        self.is_unsettled.set(true);
        // SAFETY: the caller vouches for the device's range until `settle`, and the host's bytes are ours alone.
        unsafe { self.device.start_copy(transfer) }
    }

    pub(crate) fn len(&self) -> usize {
        self.parts.iter().map(|(part, _)| part.len()).sum()
    }

    /// Gives up the parts that lie outside these runs.
    pub(crate) fn keep_only(&mut self, runs: &[Range<Address>]) {
        if !self.is_unsettled.get() {
            self.parts.retain(|(part, _)| runs.iter().any(|run| !overlap(run, part).is_empty()));
        }
    }

    /// Makes sure that no copy is running, after which the ranges may be used or unmapped.
    pub(crate) fn settle(&self) -> Result<()> {
        if self.is_unsettled.get() {
            self.device.finish_copies()?;
            self.is_unsettled.set(false);
        }
        Ok(())
    }
}

impl<Bytes: HostBytes> Drop for Backup<Bytes> {
    fn drop(&mut self) {
        if self.settle().is_err() {
            keep_until_copied(self.device, std::mem::take(&mut self.parts));
        }
    }
}

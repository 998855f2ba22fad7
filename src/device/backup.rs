//! A copy of some device memory, kept in the host's.

use std::cell::Cell;
use std::ops::Range;

use super::{Address, Device, Transfer, free_or_keep_pinned};
use crate::error::Result;
use crate::placement::overlap;

pub(crate) struct Backup {
    device: Device,
    ranges: Vec<Range<Address>>,
    /// Pinned, with the ranges' bytes one after the other and one to spare. 0 if there are none.
    bytes: Address,
    len: usize,
    /// Whether a copy that has failed may still be running.
    is_unsettled: Cell<bool>,
}

impl Backup {
    /// The ranges must be mapped, with no work pending. Waits for the copies,
    /// so no lock may be held.
    pub(crate) fn save(device: Device, ranges: Vec<Range<Address>>) -> Result<Self> {
        let len: usize = ranges.iter().map(Range::len).sum();
        let bytes = if len == 0 { 0 } else { device.allocate_pinned(len + 1)? };
        let backup = Self { device, ranges, bytes, len, is_unsettled: Cell::new(false) };
        let save = |on_device, saved, len| Transfer::linear(saved, on_device, len);
        backup.copy(std::slice::from_ref(&(0..usize::MAX)), save).map(|()| backup)
    }

    /// Puts back the bytes that lie in the `mapped` runs.
    pub(crate) fn restore(&self, mapped: &[Range<Address>]) -> Result<()> {
        self.copy(mapped, Transfer::linear).inspect_err(|_| self.is_unsettled.set(true))
    }

    /// Makes sure that no copy is running, after which the ranges may be unmapped.
    pub(crate) fn settle(&self) -> Result<()> {
        if self.is_unsettled.get() {
            // SAFETY: this is the spare byte. The fill queues behind the copies, and is waited for.
            unsafe { self.device.fill(self.bytes + self.len, 1, 0, None) }?;
            self.is_unsettled.set(false);
        }
        Ok(())
    }

    fn copy(
        &self,
        wanted: &[Range<Address>],
        transfer: impl Fn(Address, Address, usize) -> Transfer,
    ) -> Result<()> {
        let mut saved = self.bytes;
        for range in &self.ranges {
            for part in wanted.iter().map(|run| overlap(run, range)).filter(|part| !part.is_empty()) {
                let transfer = transfer(part.start, saved + (part.start - range.start), part.len());
                // SAFETY: the caller vouches for the range, and the pinned bytes are ours alone.
                unsafe { self.device.copy(transfer, None) }?;
            }
            saved += range.len();
        }
        Ok(())
    }
}

/// May wait for all work on the device, so no lock may be held.
impl Drop for Backup {
    fn drop(&mut self) {
        if self.bytes != 0 {
            // A failure is for the next trim to report.
            let _ = free_or_keep_pinned(self.device, self.bytes);
        }
    }
}

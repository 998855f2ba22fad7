//! A copy of some device memory, kept in the host's.
//!
//! It is not pinned. Pinning takes longer than the copies that it speeds up, and the driver waits for
//! every stream before it lets pinned memory go.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ops::Range;

use super::{Address, Device, Transfer, host_room};
use crate::error::{Error, Result};
use crate::placement::overlap;

pub(crate) struct Backup {
    device: Device,
    ranges: Vec<Range<Address>>,
    /// Its capacity holds the ranges' bytes, one after the other, from `start` on.
    bytes: Vec<MaybeUninit<u8>>,
    start: Address,
    /// Whether a copy that has failed may still be running.
    is_unsettled: Cell<bool>,
}

impl Backup {
    /// The ranges must be mapped, with no work pending. Waits for the copies, so no lock may be held.
    pub(crate) fn save(device: Device, ranges: Vec<Range<Address>>) -> Result<Self> {
        let (len, mut bytes) = (ranges.iter().map(Range::len).sum(), Vec::new());
        if host_room::available().is_some_and(|available| len > available)
            || bytes.try_reserve_exact(len).is_err()
        {
            return Err(Error::out_of_memory(format!("the host has no room for {len} sleeping bytes")));
        }
        let start = bytes.as_mut_ptr() as Address;
        let backup = Self { device, ranges, bytes, start, is_unsettled: Cell::new(false) };
        let save = |on_device, saved, len| Transfer::linear(saved, on_device, len);
        backup.copy(std::slice::from_ref(&(0..usize::MAX)), save).map(|()| backup)
    }

    /// Puts back the bytes that lie in the `mapped` runs.
    pub(crate) fn restore(&self, mapped: &[Range<Address>]) -> Result<()> {
        self.copy(mapped, Transfer::linear)
    }

    /// Makes sure that no copy is running, after which the ranges may be unmapped.
    pub(crate) fn settle(&self) -> Result<()> {
        if self.is_unsettled.get() {
            self.device.finish_copies()?;
            self.is_unsettled.set(false);
        }
        Ok(())
    }

    fn copy(
        &self,
        wanted: &[Range<Address>],
        transfer: impl Fn(Address, Address, usize) -> Transfer,
    ) -> Result<()> {
        let mut saved = self.start;
        for range in &self.ranges {
            for part in wanted.iter().map(|run| overlap(run, range)).filter(|part| !part.is_empty()) {
                let transfer = transfer(part.start, saved + (part.start - range.start), part.len());
                // SAFETY: the caller vouches for the range, and the host's bytes are ours alone.
                unsafe { self.device.copy(transfer, None) }.inspect_err(|_| self.is_unsettled.set(true))?;
            }
            saved += range.len();
        }
        Ok(())
    }
}

impl Drop for Backup {
    fn drop(&mut self) {
        if self.settle().is_err() {
            // A copy may still be writing there.
            std::mem::forget(std::mem::take(&mut self.bytes));
        }
    }
}

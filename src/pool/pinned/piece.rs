//! The ownership of some of the pinned pool's bytes.

use std::sync::Arc;

use super::shelf::{Need, Purpose};
use super::{store, supply};
use crate::device::backup::HostBytes;
use crate::device::{self, Address, Device};
use crate::error::{Error, ErrorCode, Result};
use crate::order::Fence;
use crate::placement::{MAX_LEN, Range};
use crate::pool::plan::pinning;
use crate::process;

/// Bytes within one pinned range, with undefined contents and no work pending. They outlast a reset of the
/// device, which only unpins them.
///
/// Dropping it returns them at once and with no driver call, so no copy may be running then.
pub(crate) struct Piece {
    range: Range,
    epoch: u32,
}

impl Piece {
    /// For a backup, which no forked child gets. Where the driver cannot pin our pages, it lies in pageable
    /// ones. No lock may be held.
    pub(crate) fn new(device: Device, len: usize) -> Result<Self> {
        match Self::obtain(device, len, Purpose::Backup) {
            Err(error) if error.code() == ErrorCode::NOT_SUPPORTED => {
                Self::obtain(device::host(), len, Purpose::Backup)
            }
            outcome => outcome,
        }
    }

    pub(super) fn obtain(device: Device, size: usize, purpose: Purpose) -> Result<Self> {
        let obtain = || {
            if size > MAX_LEN {
                return Err(Error::out_of_memory("no host is that large"));
            }
            let len = size.max(1).next_multiple_of(pinning::alignment(size));
            let start = supply::obtain(Need { device, len, purpose })?;
            Ok(Self { range: start..start + len, epoch: process::epoch() })
        };
        obtain().map_err(|error| if error.is_out_of_memory() { supply::explain(size, &error) } else { error })
    }

    pub(crate) fn address(&self) -> Address {
        self.range.start
    }

    pub(super) fn range(&self) -> Range {
        self.range.clone()
    }

    /// Returns the bytes once the fences are done.
    pub(super) fn drop_after(self, fences: Vec<Arc<Fence>>) {
        store::give_back_after(fences, self.range());
        std::mem::forget(self);
    }
}

impl HostBytes for Piece {
    fn start(&self) -> Address {
        self.address()
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        // A forked child has a pool of its own.
        if self.epoch == process::epoch() {
            store::shelf().give_back(self.range());
        }
    }
}

//! The part of a back end through which memory reaches other processes.

use std::os::fd::{BorrowedFd, OwnedFd};

use super::values::{Address, PhysicalHandle};
use crate::error::{Error, Result};
use crate::placement::Range;

/// CUDA's name for one whole allocation, which holds for as long as its owner keeps that.
pub(crate) type LegacyHandle = [u8; 64];

/// What another process needs in order to reach an allocation.
pub(crate) enum ExportedAllocation {
    /// For `import_handle`, with this size. The allocation lies at its start.
    File(OwnedFd, usize),
    Legacy(LegacyHandle),
}

/// Under the rules of [`super::Backend`]. Exported memory lives until the last descriptor, handle and
/// mapping of it is gone, in whichever process.
///
/// The host moves the bytes at their first export. Its own copies and fills lose nothing by that, but the
/// program's code must not be writing them.
pub(crate) trait Exports {
    /// Whether handles can be exported.
    fn can_export(&self) -> bool {
        false
    }
    /// For a lasting handle. On a GPU every handle is one.
    fn export_handle(&self, _handle: PhysicalHandle) -> Result<OwnedFd> {
        Err(cannot_export())
    }
    /// A lasting handle of `size` bytes. The descriptor may be closed afterwards.
    fn import_handle(&self, _file: BorrowedFd, _size: usize) -> Result<PhysicalHandle> {
        Err(cannot_export())
    }
    /// For an address within what `allocate` has given. Also returns all of that allocation.
    fn export_allocation(&self, _address: Address) -> Result<(Range, ExportedAllocation)> {
        Err(cannot_export())
    }
    /// For another process's allocation. A reset of this device closes it.
    fn open_legacy(&self, _handle: &LegacyHandle) -> Result<Address> {
        Err(cannot_export())
    }
    /// No work may be pending on it.
    fn close_legacy(&self, _address: Address) -> Result<()> {
        Err(cannot_export())
    }
    /// For mapped bytes that stay read-only. Where the CPU can reach them, forked children keep them, and the fault
    /// of a write names the key.
    fn seal(&self, _bytes: Range, _key: &str) {}
    /// Before such bytes are unmapped.
    fn unseal(&self, _start: Address) {}
}

pub(crate) fn cannot_export() -> Error {
    Error::not_supported("this device cannot share memory between processes in this way")
}

//! Which of this process's pages other processes have mapped.
//!
//! A lease is a lock on those addresses in an empty file. It travels with a descriptor, and the receiver keeps it
//! alive by mapping that. So it takes no descriptor on either side, and the kernel ends it with its holder.

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::null_mut;

use once_cell::race::OnceBox;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::device::Address;
use crate::error::{Error, ErrorCode, Result};
use crate::group::system;
use crate::placement::Range;
use crate::process::PerProcess;

static LOCKS: PerProcess<OnceBox<OwnedFd>> = PerProcess::new(OnceBox::new);

fn bytes(range: &Range) -> std::ops::Range<u64> {
    range.start as u64..range.end as u64
}

/// A descriptor for [`Lease::keep`].
pub(crate) fn grant(ranges: &[Range]) -> Result<OwnedFd> {
    let grant = || {
        let create = || memfd_create(c"aclalloc-leases", MemfdFlags::CLOEXEC).map(Box::new);
        let locks = LOCKS.get().get_or_try_init(create)?;
        // Locks belong to an opening of the file, which a copy of the descriptor would share.
        let lease = File::open(format!("/proc/self/fd/{}", locks.as_raw_fd()))?;
        ranges.iter().try_for_each(|range| system::share(&lease, bytes(range))).map(|()| lease.into())
    };
    grant().map_err(failure)
}

/// In doubt it is.
pub(crate) fn is_leased(range: &Range) -> bool {
    LOCKS.get().get().is_some_and(|locks| system::is_locked_by_another(locks, bytes(range)).unwrap_or(true))
}

/// Dropping it ends the lease. A forked child does not inherit it.
pub(crate) struct Lease(Address);

#[allow(unsafe_code, reason = "a mapping that nothing reads or writes")]
impl Lease {
    pub(crate) fn keep(file: BorrowedFd) -> Result<Self> {
        // SAFETY: without `MAP_FIXED` nothing is replaced, and the advice is for the new page alone.
        unsafe {
            let page = libc::mmap(null_mut(), 1, libc::PROT_NONE, libc::MAP_PRIVATE, file.as_raw_fd(), 0);
            if page == libc::MAP_FAILED {
                return Err(failure(io::Error::last_os_error()));
            }
            libc::madvise(page, 1, libc::MADV_DONTFORK);
            Ok(Self(page as Address))
        }
    }
}

#[allow(unsafe_code, reason = "as above")]
impl Drop for Lease {
    fn drop(&mut self) {
        // SAFETY: the page is this value's.
        unsafe { libc::munmap(self.0 as *mut c_void, 1) };
    }
}

fn failure(error: io::Error) -> Error {
    Error::new(ErrorCode::FAILURE, format!("the pages cannot be marked as another process's too: {error}"))
}

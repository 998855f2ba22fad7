//! The system calls behind the host's memory.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;

use crate::device::Address;
use crate::error::{Error, ErrorCode, Result};
use crate::process::off_the_streams;

/// Private, so that a forked child cannot write into its parent; untouched pages cost nothing.
const ANONYMOUS: c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
const NO_FILE: (c_int, usize) = (-1, 0);
/// Bytes move to a file in pieces of this size, and a piece of zeros takes no memory there.
static ZEROS: [u8; 64 << 10] = [0; _];

pub(super) const READ_WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;

pub(in crate::device) fn page_size() -> usize {
    // SAFETY: `sysconf` only reads a setting.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

pub(super) fn installed_memory() -> usize {
    // SAFETY: `sysconf` only reads a setting.
    usize::try_from(unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) }).unwrap_or(0).saturating_mul(page_size())
}

/// False if the kernel says that part of the range is not mapped.
pub(super) fn is_mapped(address: Address, size: usize) -> bool {
    let lead = address % page_size();
    // SAFETY: with `MS_ASYNC` the call only checks the range.
    let synced =
        unsafe { libc::msync((address - lead) as *mut c_void, size.saturating_add(lead), libc::MS_ASYNC) };
    synced == 0 || io::Error::last_os_error().raw_os_error() != Some(libc::ENOMEM)
}

/// Maps fresh pages wherever there is room.
pub(super) fn map_anywhere(size: usize, protection: c_int) -> Result<Address> {
    // SAFETY: without `MAP_FIXED` nothing is replaced.
    unsafe { map(0, size, protection, ANONYMOUS, NO_FILE) }
}

/// Reserves inaccessible addresses, at `hint` if that is not 0 and is free. All are page multiples.
pub(super) fn reserve(size: usize, alignment: usize, hint: Address) -> Result<Address> {
    if hint != 0 && hint.is_multiple_of(alignment) {
        // SAFETY: without `MAP_FIXED` nothing is replaced, and only the new range is unmapped.
        unsafe {
            match map(hint, size, libc::PROT_NONE, ANONYMOUS, NO_FILE)? {
                start if start == hint => return Ok(start),
                elsewhere => unmap(elsewhere, size)?,
            }
        }
    }
    let padded = size.saturating_add(alignment);
    let start = map_anywhere(padded, libc::PROT_NONE)?;
    let aligned = start.next_multiple_of(alignment);
    for (from, to) in [(start, aligned), (aligned + size, start + padded)] {
        if from < to {
            // SAFETY: the margin was mapped just now. If it stays, only addresses are lost.
            let _ = unsafe { unmap(from, to - from) };
        }
    }
    Ok(aligned)
}

/// Drops the pages of a range and keeps its addresses.
///
/// # Safety
/// The caller owns the range, and nothing uses it.
pub(super) unsafe fn discard(address: Address, size: usize) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { map(address, size, libc::PROT_NONE, ANONYMOUS | libc::MAP_FIXED, NO_FILE) }.map(drop)
}

/// Gives the whole pages of a range back to the system, and keeps them accessible.
///
/// # Safety
/// The caller owns the range, and nothing uses it.
pub(super) unsafe fn forget_contents(address: Address, size: usize) {
    let page = page_size();
    let pages = address.next_multiple_of(page)..(address + size) / page * page;
    if !pages.is_empty() {
        // SAFETY: the caller's promise. If the system declines, the pages merely stay.
        unsafe { libc::madvise(pages.start as *mut c_void, pages.len(), libc::MADV_DONTNEED) };
    }
}

/// # Safety
/// The caller owns the range, and nothing uses it in a way that `protection` forbids.
pub(super) unsafe fn protect(address: Address, size: usize, protection: c_int) -> Result<()> {
    // SAFETY: the caller's promise.
    check("mprotect", size, unsafe { libc::mprotect(address as *mut c_void, size, protection) } == 0)
}

/// # Safety
/// The caller owns the range, and nothing uses it.
pub(super) unsafe fn unmap(address: Address, size: usize) -> Result<()> {
    // SAFETY: the caller's promise.
    check("munmap", size, unsafe { libc::munmap(address as *mut c_void, size) } == 0)
}

/// # Safety
/// With `MAP_FIXED`, the caller owns the range, and nothing uses it.
unsafe fn map(
    address: Address,
    size: usize,
    protection: c_int,
    flags: c_int,
    (file, offset): (c_int, usize),
) -> Result<Address> {
    // SAFETY: the caller's promise.
    let mapped =
        unsafe { libc::mmap(address as *mut c_void, size, protection, flags, file, offset as libc::off_t) };
    check("mmap", size, mapped != libc::MAP_FAILED).map(|()| mapped as Address)
}

/// A sparse file in memory, whose pages outlive their mappings.
pub(super) struct PageFile {
    file: File,
    length: usize,
}

impl PageFile {
    pub(super) fn new() -> Result<Self> {
        // SAFETY: the name is a terminated string.
        let file = unsafe { libc::memfd_create(c"aclalloc".as_ptr(), libc::MFD_CLOEXEC) };
        check("memfd_create", 0, file >= 0)?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        let file = off_the_streams(unsafe { File::from_raw_fd(file) });
        Ok(Self { file: file.map_err(|reason| failure("dup", 0, reason))?, length: 0 })
    }

    pub(super) fn with_length(length: usize) -> Result<Self> {
        let mut file = Self::new()?;
        file.extend(length).map(|_| file)
    }

    /// For another process's. Pages beyond a file's end would fault.
    pub(super) fn import(file: BorrowedFd, length: usize) -> Result<Self> {
        let file = File::from(file.try_clone_to_owned().map_err(|reason| failure("dup", length, reason))?);
        match file.metadata().is_ok_and(|found| found.len() == length as u64) {
            true => Ok(Self { file, length }),
            false => Err(Error::refused(format!("what was received is not host memory of {length} bytes"))),
        }
    }

    pub(super) fn export(&self) -> Result<(OwnedFd, usize)> {
        let file = self.file.try_clone().map_err(|reason| failure("dup", self.length, reason))?;
        Ok((file.into(), self.length))
    }

    /// The file must hold only zeros there.
    fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let pieces = (offset..).step_by(ZEROS.len()).zip(bytes.chunks(ZEROS.len()));
        pieces.filter(|(_, piece)| **piece != ZEROS[..piece.len()]).try_for_each(|(at, piece)| {
            self.file.write_all_at(piece, at as u64).map_err(|reason| failure("pwrite", piece.len(), reason))
        })
    }

    /// Copies a part into a new file.
    pub(super) fn copy_of(&self, offset: usize, size: usize) -> Result<Self> {
        let (copy, mut piece, mut at) = (Self::with_length(size)?, vec![0; ZEROS.len()], offset);
        loop {
            // SAFETY: the file is ours, and nothing else uses its position.
            let next = unsafe { libc::lseek(self.file.as_raw_fd(), at as libc::off_t, libc::SEEK_DATA) };
            if next < 0 && io::Error::last_os_error().raw_os_error() == Some(libc::ENXIO) {
                return Ok(copy);
            }
            check("lseek", size, next >= 0)?;
            at = next as usize;
            let piece = &mut piece[..ZEROS.len().min((offset + size).saturating_sub(at))];
            if piece.is_empty() {
                return Ok(copy);
            }
            self.file.read_exact_at(piece, at as u64).map_err(|reason| failure("pread", size, reason))?;
            copy.write(at - offset, piece)?;
            at += piece.len();
        }
    }

    /// Moves readable and writable bytes to the start of a new file, and leaves them at their address.
    ///
    /// # Safety
    /// The caller owns the range, and nothing writes it.
    pub(super) unsafe fn take_over(address: Address, size: usize, length: usize) -> Result<Self> {
        let file = Self::with_length(length)?;
        // SAFETY: the caller's promise.
        unsafe {
            file.write(0, std::slice::from_raw_parts(address as *const u8, size))?;
            file.map(address, size, 0, READ_WRITE).map(|()| file)
        }
    }

    /// Adds untouched pages at the end, and returns their offset.
    pub(super) fn extend(&mut self, size: usize) -> Result<usize> {
        let length = self.length.saturating_add(size);
        check(
            "ftruncate",
            size,
            // SAFETY: the file is ours, and only grows.
            unsafe { libc::ftruncate(self.file.as_raw_fd(), length as libc::off_t) } == 0,
        )?;
        Ok(std::mem::replace(&mut self.length, length))
    }

    pub(super) fn discard(&self, offset: usize, size: usize) -> Result<()> {
        let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        // SAFETY: the file is ours.
        let punched = unsafe {
            libc::fallocate(self.file.as_raw_fd(), mode, offset as libc::off_t, size as libc::off_t)
        };
        check("fallocate", size, punched == 0)
    }

    /// Maps part of the file. A forked child does not get it, since its writes would reach the parent.
    ///
    /// # Safety
    /// The caller owns the range, and nothing uses it unless the file has the same bytes.
    pub(super) unsafe fn map(
        &self,
        address: Address,
        size: usize,
        offset: usize,
        protection: c_int,
    ) -> Result<()> {
        let flags = libc::MAP_SHARED | libc::MAP_FIXED;
        // SAFETY: the caller's promise.
        unsafe {
            map(address, size, protection, flags, (self.file.as_raw_fd(), offset))?;
            check("madvise", size, libc::madvise(address as *mut c_void, size, libc::MADV_DONTFORK) == 0)
                .or_else(|error| discard(address, size).and(Err(error)))
        }
    }
}

pub(super) fn keep_in_forks(address: Address, size: usize) {
    // SAFETY: it changes nothing in this process. If the system declines, children merely lack the range.
    unsafe { libc::madvise(address as *mut c_void, size, libc::MADV_DOFORK) };
}

fn check(call: &str, size: usize, succeeded: bool) -> Result<()> {
    if succeeded { Ok(()) } else { Err(failure(call, size, io::Error::last_os_error())) }
}

fn failure(call: &str, size: usize, reason: io::Error) -> Error {
    let message = format!("{call} of {size} bytes failed: {reason}");
    match reason.raw_os_error() {
        Some(libc::ENOMEM | libc::EAGAIN | libc::EMFILE | libc::ENFILE) => {
            Error::out_of_memory(format!("{message}; free memory, or check ulimit and vm.max_map_count"))
        }
        _ => Error::new(ErrorCode::DRIVER, message),
    }
}

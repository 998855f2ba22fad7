//! The kernel's word on who holds a lock, and on who is at the other end of a socket.

use std::ffi::c_int;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};

/// All the bytes that can be locked.
pub(super) const EVERYTHING: Range<u64> = 0..i64::MAX as u64;

/// The locks belong to the open file and not to the process, so they do not end when the program happens to
/// open and close the same file.
fn control(file: impl AsFd, command: c_int, kind: c_int, bytes: Range<u64>) -> io::Result<c_int> {
    let mut lock = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: bytes.start as _,
        l_len: (bytes.end - bytes.start) as _,
        l_pid: 0,
    };
    // SAFETY: the descriptor is open, and each of the commands takes one `flock`.
    match unsafe { libc::fcntl(file.as_fd().as_raw_fd(), command, &mut lock) } {
        0 => Ok(lock.l_type.into()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// False if some of the bytes are another's. It never waits.
pub(super) fn try_lock(file: impl AsFd, bytes: Range<u64>) -> io::Result<bool> {
    match control(file, libc::F_OFD_SETLK, libc::F_WRLCK, bytes) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => Ok(false),
        outcome => outcome.map(|_| true),
    }
}

/// Any number of openings can have such a lock on the same bytes. It never waits.
pub(super) fn share(file: impl AsFd, bytes: Range<u64>) -> io::Result<()> {
    control(file, libc::F_OFD_SETLK, libc::F_RDLCK, bytes).map(drop)
}

pub(super) fn unlock(file: impl AsFd, bytes: Range<u64>) -> io::Result<()> {
    control(file, libc::F_OFD_SETLK, libc::F_UNLCK, bytes).map(drop)
}

pub(super) fn is_locked_by_another(file: impl AsFd, bytes: Range<u64>) -> io::Result<bool> {
    control(file, libc::F_OFD_GETLK, libc::F_WRLCK, bytes).map(|kind| kind != libc::F_UNLCK)
}

/// The process id is 0 for a process that this one cannot see, as in another container.
pub(super) fn peer_of(socket: impl AsFd) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let (socket, mut len) = (socket.as_fd().as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: the descriptor is open, and `len` is the size of `peer`.
    match unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut len)
    } {
        0 => Ok(peer),
        _ => Err(io::Error::last_os_error()),
    }
}

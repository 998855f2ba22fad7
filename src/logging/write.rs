//! Writes to a file or a standard stream of a program that is not ours.
//!
//! The standard library's handles would take a lock that a forked child may find held. And a write
//! to a pipe with no reader, or beyond `ulimit -f`, would end a C program with a signal.

use std::io::{self, ErrorKind};
use std::{mem, ptr};

/// The signals that a write raises, each with its error.
const SIGNALS: [(i32, i32); 2] = [(libc::SIGPIPE, libc::EPIPE), (libc::SIGXFSZ, libc::EFBIG)];

pub(crate) fn write_all(descriptor: i32, bytes: &[u8]) -> io::Result<()> {
    // SAFETY: all zeros is a valid signal set and a valid time, and each pointer is to a local.
    unsafe {
        let (mut signals, mut mask, mut pending) = mem::zeroed();
        libc::sigemptyset(&mut signals);
        SIGNALS.iter().for_each(|&(signal, _)| _ = libc::sigaddset(&mut signals, signal));
        libc::pthread_sigmask(libc::SIG_BLOCK, &signals, &mut mask);
        libc::sigpending(&mut pending);
        let outcome = write_until_error(descriptor, bytes);
        let error = outcome.as_ref().err().and_then(io::Error::raw_os_error);
        // Take back the signal that this write raised, but not one that the program had coming.
        if let Some(&(signal, _)) = SIGNALS.iter().find(|&&(_, cause)| Some(cause) == error)
            && libc::sigismember(&pending, signal) == 0
        {
            libc::sigemptyset(&mut signals);
            libc::sigaddset(&mut signals, signal);
            libc::sigtimedwait(&signals, ptr::null_mut(), &mem::zeroed());
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &mask, ptr::null_mut());
        outcome
    }
}

fn write_until_error(descriptor: i32, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        // SAFETY: the pointer and the length are those of a slice.
        let written = unsafe { libc::write(descriptor, bytes.as_ptr().cast(), bytes.len()) };
        match usize::try_from(written).map_err(|_| io::Error::last_os_error()) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(written) => bytes = &bytes[written..],
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

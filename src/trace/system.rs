//! When and on which thread something happens, with no system call.

use std::cell::Cell;

use crate::process;

thread_local! {
    /// The id, or 0, and the epoch in which it was asked for.
    static THREAD: Cell<(u32, u32)> = const { Cell::new((0, 0)) };
}

/// Since 1970. Unlike the monotonic clock, that is the same in every container.
#[inline]
pub(crate) fn now_in_microseconds() -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local.
    unsafe { libc::clock_gettime(libc::CLOCK_REALTIME, &mut now) };
    now.tv_sec.max(0) as u64 * 1_000_000 + now.tv_nsec as u64 / 1000
}

/// The kernel's, which debuggers and profilers show too.
#[inline]
pub(crate) fn thread_id() -> u32 {
    THREAD.with(|known| {
        if known.get().0 == 0 || known.get().1 != process::epoch() {
            // SAFETY: the call has no precondition.
            known.set((unsafe { libc::syscall(libc::SYS_gettid) } as u32, process::epoch()));
        }
        known.get().0
    })
}

//! Says what is wrong when the CPU writes to shared data. The fault then takes the course that it would have.
//!
//! A signal handler can take no lock, so the ranges are in a list that only grows.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{iter, mem, ptr};

use once_cell::race::OnceRef;

use crate::device::Address;

struct Watched {
    /// 0 while the entry is not in use.
    start: AtomicUsize,
    size: usize,
    message: String,
    next: OnceRef<'static, Self>,
}

static FIRST: OnceRef<'static, Watched> = OnceRef::new();
static EARLIER_ACTION: OnceLock<libc::sigaction> = OnceLock::new();

fn all() -> impl Iterator<Item = &'static Watched> {
    iter::successors(FIRST.get(), |watched| watched.next.get())
}

pub(super) fn watch(start: Address, size: usize, key: &str) {
    EARLIER_ACTION.get_or_init(install);
    let message = format!(
        "aclalloc: a write to the shared data {key:?}, which is read-only once it is published; write to a copy\n"
    );
    let mut alike = all().filter(|watched| watched.size == size && watched.message == message);
    if !alike.any(|watched| watched.start.compare_exchange(0, start, SeqCst, SeqCst).is_ok()) {
        let new = &*Box::leak(Box::new(Watched { start: start.into(), size, message, next: OnceRef::new() }));
        while all().last().map_or(&FIRST, |last| &last.next).set(new).is_err() {}
    }
}

pub(super) fn forget(start: Address) {
    all().for_each(|watched| _ = watched.start.compare_exchange(start, 0, SeqCst, SeqCst));
}

fn install() -> libc::sigaction {
    // SAFETY: zeros are a valid action, and the library is never unloaded.
    unsafe {
        let (mut action, mut earlier): (libc::sigaction, _) = mem::zeroed();
        libc::sigaction(libc::SIGSEGV, ptr::null(), &mut earlier);
        // The earlier handler is called from ours, so it keeps the signals blocked that it asked for.
        action.sa_mask = earlier.sa_mask;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | earlier.sa_flags & libc::SA_NODEFER;
        action.sa_sigaction = on_fault as *const () as usize;
        libc::sigaction(libc::SIGSEGV, &action, &mut earlier);
        earlier
    }
}

unsafe extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel gives the information, and each of these calls is allowed in a handler.
    unsafe {
        let (address, is_fault) = ((*info).si_addr() as Address, (*info).si_code > 0);
        let holds = |watched: &&Watched| match watched.start.load(SeqCst) {
            0 => false,
            start => (start..start + watched.size).contains(&address),
        };
        if let Some(Watched { message, .. }) = all().find(holds).filter(|_| is_fault) {
            libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
        }
        // Only for the moment of its installation does the handler not know the earlier one.
        let Some(earlier) = EARLIER_ACTION.get() else { return };
        if matches!(earlier.sa_sigaction, libc::SIG_DFL | libc::SIG_IGN)
            || earlier.sa_flags & libc::SA_RESETHAND != 0
        {
            // A fault happens again on return.
            libc::sigaction(signal, earlier, ptr::null_mut());
            if !is_fault {
                libc::raise(signal);
            }
        } else if earlier.sa_flags & libc::SA_SIGINFO != 0 {
            type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
            mem::transmute::<usize, Handler>(earlier.sa_sigaction)(signal, info, context);
        } else {
            mem::transmute::<usize, unsafe extern "C" fn(c_int)>(earlier.sa_sigaction)(signal);
        }
    }
}

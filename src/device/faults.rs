//! Says why the CPU could not touch an address. The fault then takes the course that it would have.
//!
//! # Invariant
//!
//! A list is never changed once it is published, and is freed only when no handler is reading any.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::SeqCst};
use std::{mem, ptr};

use once_cell::race::OnceBox;

use super::Address;
use crate::process::Inherited;

static ALL: Inherited<Vec<Arc<Hazard>>> = Inherited::new(Vec::new());
/// A copy of that, for the handler, which can take no lock.
static PUBLISHED: AtomicPtr<Vec<Arc<Hazard>>> = AtomicPtr::new(ptr::null_mut());
static READERS: AtomicUsize = AtomicUsize::new(0);
static EARLIER_ACTION: OnceBox<libc::sigaction> = OnceBox::new();

/// Some addresses, and the lines for standard error.
pub(super) struct Hazard {
    pub(super) runs: Vec<Range<Address>>,
    pub(super) when_touched: String,
    /// For a fault whose address is lost, as when a later handler such as Python's raises the signal anew.
    pub(super) when_in_doubt: Option<String>,
}

/// Explains the faults of one hazard for as long as it lives. The first installs the handler.
pub(super) struct Watch(Arc<Hazard>);

impl Watch {
    pub(super) fn new(hazard: Hazard) -> Self {
        let hazard = Arc::new(hazard);
        change(|all| {
            handle_faults();
            all.push(Arc::clone(&hazard));
        });
        Self(hazard)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        change(|all| all.retain(|hazard| !Arc::ptr_eq(hazard, &self.0)));
    }
}

fn change(edit: impl FnOnce(&mut Vec<Arc<Hazard>>)) {
    ALL.with(|all| {
        edit(all);
        let outdated = PUBLISHED.swap(Box::into_raw(Box::new(all.clone())), SeqCst);
        if !outdated.is_null() && READERS.load(SeqCst) == 0 {
            // SAFETY: it came from a box. A handler that starts now finds the new list.
            drop(unsafe { Box::from_raw(outdated) });
        }
    });
}

/// Under the list's lock.
fn handle_faults() {
    if EARLIER_ACTION.get().is_some() {
        return;
    }
    // SAFETY: all zeros is an action with an empty mask, and the handler lives as long as the process.
    unsafe {
        let [mut earlier, mut ours]: [libc::sigaction; 2] = mem::zeroed();
        libc::sigaction(libc::SIGSEGV, ptr::null(), &mut earlier);
        EARLIER_ACTION.get_or_init(|| Box::new(earlier));
        // The earlier handler gets the mask, and the stack, that it has asked for.
        (ours.sa_sigaction, ours.sa_mask) = (on_fault as *const () as usize, earlier.sa_mask);
        ours.sa_flags = earlier.sa_flags | libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGSEGV, &ours, ptr::null_mut());
    }
}

extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel, or a later handler, passes its description. Only a real fault has an address.
    let address = unsafe { info.as_ref().filter(|info| info.si_code > 0).map(|info| info.si_addr().addr()) };
    blame(address);
    let Some(earlier) = EARLIER_ACTION.get() else { return };
    // SAFETY: the flag tells the handler's type, and these calls are allowed in a handler.
    unsafe {
        match earlier.sa_sigaction {
            libc::SIG_IGN if address.is_none() => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::signal(signal, libc::SIG_DFL);
                // A real fault comes again by itself, with its address.
                if address.is_none() {
                    libc::raise(signal);
                }
            }
            handler if earlier.sa_flags & libc::SA_SIGINFO != 0 => {
                mem::transmute::<usize, extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void)>(handler)(
                    signal, info, context,
                )
            }
            handler => mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal),
        }
    }
}

fn blame(address: Option<Address>) {
    READERS.fetch_add(1, SeqCst);
    // SAFETY: no list is freed while the count is up.
    let all = unsafe { PUBLISHED.load(SeqCst).as_ref() };
    let lines = all.into_iter().flatten().filter_map(|hazard| match address {
        Some(address) => hazard.runs.iter().any(|run| run.contains(&address)).then_some(&hazard.when_touched),
        None => hazard.when_in_doubt.as_ref(),
    });
    for line in lines {
        // SAFETY: the pointer and the length are one string's.
        unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
    }
    READERS.fetch_sub(1, SeqCst);
}

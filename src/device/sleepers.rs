//! What is asleep, kept where a fault can be blamed on it: by a signal handler, or by a GPU's next error.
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

use super::{Address, Device};
use crate::process::Inherited;

const CURE: &str = "use a model's memory only while it is active, and a tag's only while it is awake";

static ALL: Inherited<Vec<Arc<Sleeper>>> = Inherited::new(Vec::new());
/// A copy of that, for the handler.
static PUBLISHED: AtomicPtr<Vec<Arc<Sleeper>>> = AtomicPtr::new(ptr::null_mut());
static READERS: AtomicUsize = AtomicUsize::new(0);
static EARLIER_ACTION: OnceBox<libc::sigaction> = OnceBox::new();

struct Sleeper {
    /// Such as `tag "weights"`.
    name: String,
    runs: Vec<Range<Address>>,
    is_on_host: bool,
}

/// Lists some addresses as asleep for as long as it lives.
pub(crate) struct Notice(Arc<Sleeper>);

impl Notice {
    pub(crate) fn new(device: Device, name: String, runs: Vec<Range<Address>>) -> Self {
        let sleeper = Arc::new(Sleeper { name, runs, is_on_host: device.is_host() });
        change(|all| {
            if sleeper.is_on_host && !sleeper.runs.is_empty() {
                handle_faults();
            }
            all.push(Arc::clone(&sleeper));
        });
        Self(sleeper)
    }
}

impl Drop for Notice {
    fn drop(&mut self) {
        change(|all| all.retain(|sleeper| !Arc::ptr_eq(sleeper, &self.0)));
    }
}

fn change(edit: impl FnOnce(&mut Vec<Arc<Sleeper>>)) {
    ALL.with(|all| {
        edit(all);
        let outdated = PUBLISHED.swap(Box::into_raw(Box::new(all.clone())), SeqCst);
        if !outdated.is_null() && READERS.load(SeqCst) == 0 {
            // SAFETY: it came from a box. A handler that starts now finds the new list.
            drop(unsafe { Box::from_raw(outdated) });
        }
    });
}

/// What to add to the error of a fault on a GPU.
pub(super) fn as_suspects() -> String {
    let is_suspect = |sleeper: &&Arc<Sleeper>| !sleeper.is_on_host && !sleeper.runs.is_empty();
    let mut names: Vec<_> =
        ALL.with(|all| all.iter().filter(is_suspect).map(|each| each.name.clone()).collect());
    names.sort_unstable();
    names.dedup();
    if names.is_empty() {
        String::new()
    } else {
        format!("; asleep at the time: {}; {CURE}", names.join(", "))
    }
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

/// A later handler, such as Python's, may raise the signal anew and so lose its address.
fn blame(address: Option<Address>) {
    READERS.fetch_add(1, SeqCst);
    // SAFETY: no list is freed while the count is up.
    let all = unsafe { PUBLISHED.load(SeqCst).as_ref() };
    for sleeper in all.into_iter().flatten().filter(|sleeper| sleeper.is_on_host && !sleeper.runs.is_empty())
    {
        let lead = match address {
            Some(address) if sleeper.runs.iter().any(|run| run.contains(&address)) => {
                "the program has touched"
            }
            Some(_) => continue,
            None => "the program may have touched",
        };
        for part in ["aclalloc: ", lead, " memory of ", &sleeper.name, ", which is asleep; ", CURE, "\n"] {
            // SAFETY: the pointer and the length are one string's.
            unsafe { libc::write(libc::STDERR_FILENO, part.as_ptr().cast(), part.len()) };
        }
    }
    READERS.fetch_sub(1, SeqCst);
}

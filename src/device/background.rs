//! Threads of the library's own, kept out of a driver that is being torn down.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use crate::exit;
use crate::process::PerProcess;

/// How long the end of the process waits for the threads to come out of the driver.
const EXIT_PATIENCE: Duration = Duration::from_secs(1);
const EXIT_POLL: Duration = Duration::from_micros(100);

#[derive(Default)]
struct Threads {
    stepping: AtomicUsize,
    is_exiting: AtomicBool,
    watches_exit: AtomicBool,
}

static THREADS: PerProcess<Threads> = PerProcess::new(Threads::default);

thread_local! {
    static IS_HELPER: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is one of them.
pub(crate) fn is_helper() -> bool {
    IS_HELPER.get()
}

/// For one of them that does what a caller is waiting for, and so may wait as that caller would.
pub(crate) fn act_for_callers() {
    IS_HELPER.set(false);
}

/// Starts a thread that pauses and calls `step` in turn, until that gives no further pause or the
/// process ends. The back end must have been chosen. False if no thread can be had.
pub(crate) fn repeat(
    name: &str,
    mut pause: Duration,
    mut step: impl FnMut(Duration) -> Option<Duration> + Send + 'static,
) -> bool {
    watch_exit();
    let run = move || {
        loop {
            thread::sleep(pause);
            let Some(next) = unless_exiting(|| step(pause)).flatten() else { return };
            pause = next;
        }
    };
    thread::Builder::new().name(name.into()).spawn(run).is_ok()
}

/// To be called before a thread is started that calls [`unless_exiting`]. The back end must have been chosen.
pub(crate) fn watch_exit() {
    if !THREADS.get().watches_exit.swap(true, SeqCst) {
        exit::before_the_driver(stop);
    }
}

/// Runs one step on a thread of the library's own, unless the process is ending.
pub(crate) fn unless_exiting<T>(step: impl FnOnce() -> T) -> Option<T> {
    let threads = THREADS.get();
    IS_HELPER.set(true);
    threads.stepping.fetch_add(1, SeqCst);
    let outcome = (!threads.is_exiting.load(SeqCst)).then(step);
    threads.stepping.fetch_sub(1, SeqCst);
    outcome
}

extern "C" fn stop() {
    let threads = THREADS.get();
    threads.is_exiting.store(true, SeqCst);
    let start = Instant::now();
    while threads.stepping.load(SeqCst) > 0 && start.elapsed() < EXIT_PATIENCE {
        thread::sleep(EXIT_POLL);
    }
}

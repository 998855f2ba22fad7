//! Lets shuttle choose which task takes a lock next. The scenarios are in `ffi/schedules.rs`.

use std::cell::Cell;
use std::time::Duration;

use shuttle::thread;

thread_local! {
    static IS_EXPLORING: Cell<bool> = const { Cell::new(false) };
}

/// Runs one schedule of `scenario`, in which each attempt to take a lock lets another task run first.
pub(crate) fn taking_turns(scenario: impl FnOnce()) {
    IS_EXPLORING.set(true);
    scenario();
    IS_EXPLORING.set(false);
}

/// `None` outside [`taking_turns`].
pub(super) fn lock_in_turn<G>(try_lock: impl Fn() -> Option<G>) -> Option<G> {
    if !IS_EXPLORING.get() || std::thread::panicking() {
        return None;
    }
    thread::sleep(Duration::ZERO);
    loop {
        match try_lock() {
            Some(guard) => return Some(guard),
            None => thread::yield_now(),
        }
    }
}

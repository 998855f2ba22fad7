//! Knows whether this thread is inside a program's host function, from which the driver forbids calls.

use std::cell::Cell;

use crate::error::{Error, Result};

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// `function` must not unwind.
pub(crate) fn inside<T>(function: impl FnOnce() -> T) -> T {
    let was_inside = IS_INSIDE.replace(true);
    let outcome = function();
    IS_INSIDE.set(was_inside);
    outcome
}

pub(crate) fn is_inside() -> bool {
    IS_INSIDE.get()
}

pub(crate) fn check_outside() -> Result<()> {
    if is_inside() {
        return Err(Error::not_supported("a host function cannot make this call; make it on another thread"));
    }
    Ok(())
}

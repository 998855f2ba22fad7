//! The library's locks.
//!
//! The usual one is the standard futex mutex, whose whole state lies in the lock itself. A lock that parks
//! its waiters in a process-wide table leaves a forked child with entries for threads that it does
//! not have.

mod spin;
#[cfg(test)]
mod turns;

pub(crate) use std::sync::MutexGuard;
use std::sync::PoisonError;

pub(crate) use self::spin::{SpinGuard, SpinLock};
#[cfg(test)]
pub(crate) use self::turns::taking_turns;

/// A mutex that ignores poisoning: a panic fails one call, not every later one.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(std::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        #[cfg(test)]
        if let Some(guard) = turns::lock_in_turn(|| self.0.try_lock().ok()) {
            return guard;
        }
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

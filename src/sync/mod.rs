//! The library's locks.
//!
//! The usual one is the standard futex mutex, whose whole state lies in the lock itself. A lock that parks
//! its waiters in a process-wide table leaves a forked child with entries for threads that it does
//! not have. The one such lock, the registry's, is in `process.rs`, which keeps a child out of the table.

mod spin;
#[cfg(test)]
pub(crate) mod turns;

pub(crate) use std::sync::MutexGuard;
use std::sync::{PoisonError, TryLockError};

pub(crate) use self::spin::{SpinGuard, SpinLock};

/// A mutex that ignores poisoning: a panic fails one call, not every later one.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(std::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// Also says whether another thread held the lock.
    pub(crate) fn lock_and_tell(&self) -> (MutexGuard<'_, T>, bool) {
        self.try_lock().map_or_else(|| (self.lock(), true), |guard| (guard, false))
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        #[cfg(test)]
        if let Some(guard) = turns::lock_in_turn(|| self.try_lock()) {
            return guard;
        }
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::turns::{explore, give_way, spawn};
    use super::*;

    #[test]
    fn each_lock_keeps_other_threads_out() {
        fn count(total: &mut usize) {
            let before = *total;
            give_way();
            *total = before + 1;
        }
        explore(|| {
            let locks = Arc::new((Mutex::new(0), SpinLock::new(0)));
            let tasks = [(); 2].map(|()| {
                let locks = Arc::clone(&locks);
                spawn(move || {
                    count(&mut locks.0.lock());
                    count(&mut locks.1.lock());
                })
            });
            tasks.into_iter().for_each(|task| task.join().unwrap());
            assert_eq!((*locks.0.lock(), *locks.1.lock()), (2, 2), "an update was lost");
        });
    }
}

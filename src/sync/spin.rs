//! The lock of the warm path.
//!
//! It is seldom contended, and held for nanoseconds. Nobody is ever woken, so unlocking is a plain
//! store. A waiter spins briefly and then sleeps, so a holder that lost its core gets it back.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;
use std::{hint, thread};

/// A waiter's pauses double in each round: first in spins, and after the yields in microseconds.
const SPIN_ROUNDS: u32 = 8;
const YIELD_ROUNDS: u32 = 4;
const LONGEST_SLEEP: Duration = Duration::from_micros(500);

#[derive(Default)]
#[repr(C)]
pub(crate) struct SpinLock<T> {
    is_held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through the one guard that exists at a time.
unsafe impl<T: Send> Sync for SpinLock<T> {}

pub(crate) struct SpinGuard<'a, T> {
    lock: &'a SpinLock<T>,
    /// Sharing the guard shares the value.
    access: PhantomData<&'a mut T>,
}

impl<T> SpinLock<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self { is_held: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub(crate) fn lock(&self) -> SpinGuard<'_, T> {
        #[cfg(test)]
        if let Some(guard) = super::turns::lock_in_turn(|| self.try_lock()) {
            return guard;
        }
        self.try_lock().unwrap_or_else(|| self.wait())
    }

    #[inline(always)]
    pub(crate) fn try_lock(&self) -> Option<SpinGuard<'_, T>> {
        (!self.is_held.swap(true, Acquire)).then(|| SpinGuard { lock: self, access: PhantomData })
    }

    #[cold]
    #[inline(never)]
    fn wait(&self) -> SpinGuard<'_, T> {
        let mut round = 0;
        loop {
            match round {
                ..SPIN_ROUNDS => (0..1 << round).for_each(|_| hint::spin_loop()),
                _ if round < SPIN_ROUNDS + YIELD_ROUNDS => thread::yield_now(),
                _ => thread::sleep(LONGEST_SLEEP.min(Duration::from_micros(1 << (round - SPIN_ROUNDS)))),
            }
            if !self.is_held.load(Relaxed)
                && let Some(guard) = self.try_lock()
            {
                return guard;
            }
            round = (round + 1).min(u32::BITS);
        }
    }
}

impl<T> Deref for SpinGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this guard holds the lock.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for SpinGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard holds the lock.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for SpinGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.lock.is_held.store(false, Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_update_is_lost_even_when_the_holder_sleeps() {
        let total = SpinLock::new(0);
        let add = || {
            for step in 0..20_000 {
                let mut total = total.lock();
                let before = *total;
                if step % 5000 == 0 {
                    thread::sleep(Duration::from_millis(2));
                }
                *total = before + 1;
            }
        };
        thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(add))));
        assert_eq!(*total.lock(), 80_000);
    }
}

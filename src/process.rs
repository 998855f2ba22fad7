//! Process-wide state that survives `fork`.
//!
//! # Invariant
//!
//! A forked child has one thread, so a lock that another thread held stays held for ever. Every
//! lock in a `static` is therefore inside a [`PerProcess`], which the child builds anew, or is the
//! one lock behind [`Inherited`], which no other thread holds during a fork.
//!
//! That lock guards the registry's map, and is `parking_lot`'s, which keeps waiters in a process-wide table.
//! A child would find threads there that it does not have. So it starts with a new lock and only ever tries
//! that, and neither locking nor unlocking reaches the table.

use std::cell::UnsafeCell;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{io, mem, ptr, thread};

use parking_lot::{Mutex, MutexGuard};

/// Between two tries of a forked child for the lock, and two looks of a fork at its delays.
const RETRY_PAUSE: Duration = Duration::from_micros(10);
/// The work that delays a fork may itself be waiting for the forking thread, as for Python's lock.
const LONGEST_FORK_DELAY: Duration = Duration::from_secs(2);

static EPOCH: AtomicU32 = AtomicU32::new(0);
/// In a cell, since a child replaces it.
static INHERITED_LOCK: Inherited<Mutex<()>> = Inherited::new(Mutex::new(()));
static UNFORKED: Inherited<Vec<RawFd>> = Inherited::new(Vec::new());
/// It rises only under the lock.
static FORK_DELAYS: AtomicU32 = AtomicU32::new(0);

/// The number of forks between the process that loaded the library and this one. A value that
/// remembers another epoch belongs to an ancestor, and its locks and threads must not be touched.
#[inline]
pub(crate) fn epoch() -> u32 {
    EPOCH.load(Ordering::Relaxed)
}

/// A value that is built on first use, built again in a forked child, and never dropped.
pub(crate) struct PerProcess<T> {
    current: AtomicPtr<Built<T>>,
    /// Racing threads may each call this, and all but one result is dropped.
    build: fn() -> T,
}

struct Built<T> {
    epoch: u32,
    value: T,
    /// The ancestor's value that this one replaced, or null.
    replaced: *const Self,
}

impl<T: Send + Sync + 'static> PerProcess<T> {
    pub(crate) const fn new(build: fn() -> T) -> Self {
        Self { current: AtomicPtr::new(ptr::null_mut()), build }
    }

    #[inline]
    pub(crate) fn get(&self) -> &'static T {
        let current = self.current.load(Ordering::Acquire);
        // SAFETY: a pointer that was stored came from a box that is never freed.
        match unsafe { current.as_ref() } {
            Some(built) if built.epoch == epoch() => &built.value,
            _ => self.replace(current),
        }
    }

    /// The ancestors' values as the fork found them: any lock in them may be held for ever.
    pub(crate) fn inherited(&self) -> impl Iterator<Item = &'static T> {
        // SAFETY: as in `get`.
        let follow = |built: *const Built<T>| unsafe { built.as_ref() };
        let all = std::iter::successors(follow(self.current.load(Ordering::Acquire)), move |built| {
            follow(built.replaced)
        });
        all.filter(|built| built.epoch != epoch()).map(|built| &built.value)
    }

    #[cold]
    fn replace(&self, stale: *mut Built<T>) -> &'static T {
        let fresh = Box::into_raw(Box::new(Built { epoch: epoch(), value: (self.build)(), replaced: stale }));
        if self.current.compare_exchange(stale, fresh, Ordering::AcqRel, Ordering::Acquire).is_err() {
            // SAFETY: the box was never shared.
            drop(unsafe { Box::from_raw(fresh) });
        }
        self.get()
    }
}

/// A mutex-guarded value that a forked child keeps.
pub(crate) struct Inherited<T>(UnsafeCell<T>);

// SAFETY: the value is reached only while `INHERITED_LOCK` is held.
unsafe impl<T: Send> Sync for Inherited<T> {}

impl<T> Inherited<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    /// All inherited values share one lock, so `access` must be short, and must not log, take a
    /// lock or use another of them.
    pub(crate) fn with<R>(&self, access: impl FnOnce(&mut T) -> R) -> R {
        let _guard = lock();
        // SAFETY: the lock is held, and is not reentrant.
        access(unsafe { &mut *self.0.get() })
    }
}

/// In the place of a closed standard stream a new descriptor would get the program's output. A copy lies above those.
pub(crate) fn off_the_streams<T: AsFd + From<OwnedFd>>(opened: T) -> io::Result<T> {
    match opened.as_fd().as_raw_fd() {
        ..=libc::STDERR_FILENO => opened.as_fd().try_clone_to_owned().map(T::from),
        _ => Ok(opened),
    }
}

/// A descriptor that a forked child closes at once, so that the locks and connections behind it end with this
/// process.
pub(crate) struct Unforked<T: AsRawFd> {
    descriptor: ManuallyDrop<T>,
    epoch: u32,
}

impl<T: AsRawFd + AsFd + From<OwnedFd>> Unforked<T> {
    /// No fork happens during `open`, for which the rules of [`Inherited::with`] hold.
    pub(crate) fn open(open: impl FnOnce() -> io::Result<T>) -> io::Result<Self> {
        let descriptor = UNFORKED
            .with(|all| open().and_then(off_the_streams).inspect(|opened| all.push(opened.as_raw_fd())))?;
        Ok(Self { descriptor: ManuallyDrop::new(descriptor), epoch: epoch() })
    }
}

impl<T: AsRawFd> Deref for Unforked<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.descriptor
    }
}

impl<T: AsRawFd> Drop for Unforked<T> {
    fn drop(&mut self) {
        if self.epoch == epoch() {
            UNFORKED.with(|all| {
                all.retain(|&other| other != self.descriptor.as_raw_fd());
                // SAFETY: it is not used again.
                unsafe { ManuallyDrop::drop(&mut self.descriptor) };
            });
        }
    }
}

/// A fork waits for as long as one lives, so that no child finds a lock of the system's held. Any number of
/// threads can have one. The fork holds the lock of the inherited values meanwhile, so a thread that has one
/// must neither use those nor begin another.
pub(crate) struct ForkDelay(());

impl ForkDelay {
    pub(crate) fn begin() -> Self {
        let _no_fork = lock();
        FORK_DELAYS.fetch_add(1, Ordering::Relaxed);
        Self(())
    }
}

impl Drop for ForkDelay {
    fn drop(&mut self) {
        FORK_DELAYS.fetch_sub(1, Ordering::Release);
    }
}

fn the_lock() -> &'static Mutex<()> {
    // SAFETY: the cell is written only in a new child, whose one thread has no reference to it.
    unsafe { &*INHERITED_LOCK.0.get() }
}

fn lock() -> MutexGuard<'static, ()> {
    #[cfg(test)]
    if let Some(guard) = crate::sync::turns::lock_in_turn(|| the_lock().try_lock()) {
        return guard;
    }
    if epoch() == 0 {
        return the_lock().lock();
    }
    loop {
        match the_lock().try_lock() {
            Some(guard) => return guard,
            None => thread::sleep(RETRY_PAUSE),
        }
    }
}

extern "C" fn before_fork() {
    mem::forget(lock());
    let start = Instant::now();
    while FORK_DELAYS.load(Ordering::Acquire) > 0 && start.elapsed() < LONGEST_FORK_DELAY {
        thread::sleep(RETRY_PAUSE);
    }
}

extern "C" fn after_fork() {
    // SAFETY: this thread has taken the lock in `before_fork`, and forgotten the guard.
    unsafe { the_lock().force_unlock() };
}

extern "C" fn after_fork_in_child() {
    EPOCH.fetch_add(1, Ordering::Relaxed);
    FORK_DELAYS.store(0, Ordering::Relaxed);
    // SAFETY: there is no other thread, and the only guard was forgotten.
    unsafe { INHERITED_LOCK.0.get().write(Mutex::new(())) };
    // SAFETY: their owners are the parent's, which a child neither uses nor closes.
    UNFORKED.with(|all| all.drain(..).for_each(|descriptor| _ = unsafe { libc::close(descriptor) }));
}

/// Has `prepare` called before each fork of this process and of its descendants.
pub(crate) fn before_each_fork(prepare: extern "C" fn()) {
    // SAFETY: the library is never unloaded.
    unsafe { libc::pthread_atfork(Some(prepare), None, None) };
}

extern "C" fn watch_forks() {
    // SAFETY: the handlers live as long as the process, since the library is never unloaded.
    unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(after_fork_in_child)) };
}

/// Runs at load, because a lazy registration could itself be cut in half by a fork.
#[used]
#[unsafe(link_section = ".init_array")]
static WATCH_FORKS: extern "C" fn() = watch_forks;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_shares_a_value_among_threads_although_others_waited_for_it_at_the_fork() {
        static PAIR: Inherited<[u32; 2]> = Inherited::new([0; 2]);
        fn count_slowly() {
            for _ in 0..50 {
                PAIR.with(|pair| {
                    pair[0] += 1;
                    thread::sleep(Duration::from_micros(100));
                    pair[1] = pair[0];
                });
            }
        }
        let child = || {
            let [first, second] = PAIR.with(|pair| *pair);
            extern "C" fn count(_: *mut libc::c_void) -> *mut libc::c_void {
                count_slowly();
                ptr::null_mut()
            }
            let mut other = 0;
            // SAFETY: the thread is joined. The standard library's spawn takes locks that the fork may have cut.
            unsafe {
                libc::alarm(20);
                libc::pthread_create(&mut other, ptr::null(), count, ptr::null_mut());
                count_slowly();
                libc::pthread_join(other, ptr::null_mut());
            }
            first == second && PAIR.with(|pair| *pair) == [first + 100; 2]
        };
        for _ in 0..5 {
            let (counters, mut status) = ([(); 3].map(|()| thread::spawn(count_slowly)), -1);
            thread::sleep(Duration::from_millis(2));
            // SAFETY: the child ends without returning to the test runner.
            unsafe {
                match libc::fork() {
                    0 => libc::_exit((!child()).into()),
                    child => libc::waitpid(child, &mut status, 0),
                };
            }
            assert_eq!(status, 0);
            counters.into_iter().for_each(|counter| counter.join().unwrap());
        }
    }
}

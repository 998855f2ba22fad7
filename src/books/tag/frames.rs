//! Scopes that belong to a frame of an interpreter or to a runtime's task, and count only while that runs.
//!
//! Nothing tells us when a coroutine is suspended or resumed. Instead each allocation looks at its
//! own thread's frames, for as long as any such scope is open.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use once_cell::race::OnceBox;

use crate::error::{Error, Result};
use crate::placement::Spreading;
use crate::process::Inherited;
use crate::stacks::interpreter;

/// Gives the number of the task that this thread is working on, or a negative one.
pub(crate) type PresentTask = extern "C" fn() -> i32;

#[derive(Clone, Copy)]
pub(crate) enum Place {
    /// Where the frame is now. Once it has ended, another frame may get its old address.
    Frame(&'static AtomicUsize),
    /// It counts as the outermost frame of each thread that works on it.
    Task(u32),
}

pub(crate) struct Scopes<T> {
    is_any_open: AtomicBool,
    open: Inherited<Open<T>>,
}

struct Open<T> {
    /// With their numbers, in the order of their opening, under the key that the place had then.
    by_key: HashMap<usize, Vec<(usize, Place, T)>, Spreading>,
    key_by_id: HashMap<usize, usize, Spreading>,
    last_id: usize,
}

static PRESENT_TASK: OnceBox<PresentTask> = OnceBox::new();

/// A process has one runtime with tasks, so the first one stays.
pub(crate) fn follow_tasks(present_task: PresentTask) {
    PRESENT_TASK.get_or_init(|| Box::new(present_task));
}

impl Place {
    /// A frame's address is even.
    fn key(self) -> usize {
        match self {
            Self::Frame(frame) => frame.load(Relaxed),
            Self::Task(number) => (number as usize) << 1 | 1,
        }
    }
}

impl<T> Scopes<T> {
    pub(crate) const fn new() -> Self {
        let by_key = HashMap::with_hasher(Spreading::new());
        let open = Open { by_key, key_by_id: HashMap::with_hasher(Spreading::new()), last_id: 0 };
        Self { is_any_open: AtomicBool::new(false), open: Inherited::new(open) }
    }

    pub(crate) fn open(&self, place: Place, scope: T) -> Result<usize> {
        if matches!(place, Place::Frame(_)) && interpreter::followed().is_none() {
            return Err(Error::invalid("call aclallocFollowFrames first"));
        }
        Ok(self.open.with(|open| {
            open.last_id += 1;
            open.by_key.entry(place.key()).or_default().push((open.last_id, place, scope));
            open.key_by_id.insert(open.last_id, place.key());
            self.is_any_open.store(true, Relaxed);
            open.last_id
        }))
    }

    /// Returns the scope, so that it is dropped with no lock held.
    pub(crate) fn close(&self, id: usize) -> Result<T> {
        let closed = self.open.with(|open| {
            let key = open.key_by_id.remove(&id)?;
            let at_key = open.by_key.get_mut(&key)?;
            let (.., scope) = at_key.remove(at_key.iter().position(|each| each.0 == id)?);
            if at_key.is_empty() {
                open.by_key.remove(&key);
            }
            self.is_any_open.store(!open.by_key.is_empty(), Relaxed);
            Some(scope)
        });
        closed.ok_or_else(|| Error::invalid(format!("there is no open scope {id}")))
    }

    #[inline]
    pub(crate) fn is_any_open(&self) -> bool {
        self.is_any_open.load(Relaxed)
    }

    /// Visits the scopes that count on this thread, from the innermost. `visit` must take no lock.
    pub(crate) fn walk(&self, mut visit: impl FnMut(usize, &T) -> ControlFlow<()>) {
        if !self.is_any_open() {
            return;
        }
        let thread = interpreter::this_thread();
        let task = PRESENT_TASK.get().and_then(|present| present().try_into().ok()).map(Place::Task);
        if thread.is_none() && task.is_none() {
            return;
        }
        let _ = self.open.with(|open| {
            let visit_key = |key| {
                let scopes = open.by_key.get(&key).into_iter().flatten().rev();
                scopes.filter(|each| each.1.key() == key).try_for_each(|(id, _, scope)| visit(*id, scope))
            };
            let frames = thread.into_iter().flat_map(|thread| thread.frames().chain([thread.address()]));
            frames.chain(task.map(Place::key)).try_for_each(visit_key)
        });
    }
}

//! The frames of the calling thread in the process's interpreter, read where they lie. Tag scopes and Python's
//! stacks both go by them.
//!
//! # Invariant
//!
//! Only the calling thread's frames are read. It is inside our call, so they stand still. But an interpreter that
//! ends frees those of its other threads, so each reader holds a lock that the ending thread waits for.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use once_cell::race::OnceBox;

use crate::process::Inherited;

pub(crate) type GetThread = unsafe extern "C" fn() -> *mut c_void;

/// Its frames form a list, from the innermost one outwards.
struct Interpreter {
    get_thread: GetThread,
    /// The offsets of the pointers that lead from a thread's state to its innermost frame.
    path: Vec<usize>,
    caller_offset: usize,
}

/// The state of the thread that asked for it.
#[derive(Clone, Copy)]
pub(crate) struct Thread {
    interpreter: &'static Interpreter,
    state: *mut c_void,
}

static INTERPRETER: OnceBox<Interpreter> = OnceBox::new();
static IS_ENDING: AtomicBool = AtomicBool::new(false);
/// All inherited values have one lock.
static WALKING: Inherited<()> = Inherited::new(());

thread_local! {
    static ENDS_THE_INTERPRETER: Cell<bool> = const { Cell::new(false) };
}

/// A process has one interpreter, so the first one stays.
///
/// # Safety
/// The offsets must be true, and any thread may call `get_thread` at any time.
pub(crate) unsafe fn follow(get_thread: GetThread, path: &[usize], caller_offset: usize) {
    INTERPRETER.get_or_init(|| Box::new(Interpreter { get_thread, path: path.to_vec(), caller_offset }));
    IS_ENDING.store(false, SeqCst);
}

/// The function that the interpreter is known by, if there is one.
pub(crate) fn followed() -> Option<GetThread> {
    INTERPRETER.get().map(|interpreter| interpreter.get_thread)
}

/// Waits for the readers that hold an inherited value.
pub(super) fn end_on_this_thread() {
    ENDS_THE_INTERPRETER.set(true);
    WALKING.with(|()| IS_ENDING.store(true, SeqCst));
}

pub(crate) fn this_thread() -> Option<Thread> {
    let interpreter = INTERPRETER.get()?;
    // SAFETY: the promise of `follow`.
    let state = unsafe { (interpreter.get_thread)() };
    (!state.is_null()).then_some(Thread { interpreter, state })
}

impl Thread {
    pub(crate) fn address(self) -> usize {
        self.state as usize
    }

    /// Their addresses, from the innermost. The caller must hold an inherited value, or the table of stacks.
    #[inline]
    pub(crate) fn frames(self) -> impl Iterator<Item = usize> {
        let Interpreter { path, caller_offset, .. } = self.interpreter;
        // SAFETY: the offsets are true by the promise of `follow`, and the frames stand still.
        let follow =
            |from: usize, offset| Some(unsafe { *((from + offset) as *const usize) }).filter(|&to| to != 0);
        let state = (!IS_ENDING.load(SeqCst) || ENDS_THE_INTERPRETER.get()).then_some(self.address());
        let innermost = path.iter().fold(state, |from, &offset| follow(from?, offset));
        std::iter::successors(innermost, move |&frame| follow(frame, *caller_offset))
    }
}

//! Call stacks: taken at each allocation under `stacks=on`, and kept once each.
//!
//! # Invariant
//!
//! The two locks here are never held together, and no other is taken under either. So a caller may hold
//! its own, except that of the inherited values. Nothing here takes Python's GIL.

mod binaries;
pub(crate) mod interpreter;
mod numbering;
pub(crate) mod python;
mod symbols;
pub(crate) mod torch_callers;

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use self::binaries::Place;
use self::numbering::Numbering;
use self::symbols::Symbols;
use crate::placement::Spreading;
use crate::process::PerProcess;
use crate::sync::Mutex;
use crate::trace::frame::site_of;
use crate::trace::{Frame, StackId};

/// A deeper stack loses its outermost calls. This many fit into a row of a recording.
const MAX_DEPTH: usize = 256;
/// Recursion can make new stacks without end. Once all of them hold this many calls, new ones are cut short.
const MAX_CALLS_IN_ALL: usize = 16 << 20;
const DEPTH_WHEN_FULL: usize = 8;
/// So many native stacks are remembered by their return addresses.
const MAX_SHORTCUTS: usize = 1 << 16;

static TABLE: PerProcess<Mutex<Table>> = PerProcess::new(Mutex::default);
static SYMBOLS: PerProcess<Mutex<Symbols>> = PerProcess::new(Mutex::default);

#[derive(PartialEq, Eq, Hash)]
enum Call {
    Python(Frame),
    /// Its symbol is looked up when somebody reads it.
    Native(Place),
}

#[derive(Default)]
struct Table {
    calls: Numbering<Call>,
    /// Each lists its calls by number, from the innermost.
    stacks: Numbering<[u32], Spreading>,
    calls_in_all: usize,
    /// The stack that is being taken.
    current: Vec<u32>,
    python: python::Reader,
    by_addresses: HashMap<Box<[usize]>, Option<StackId>, Spreading>,
    sites: HashMap<StackId, Option<Arc<Frame>>, Spreading>,
}

impl Table {
    fn number_current(&mut self) -> Option<StackId> {
        if self.current.is_empty() {
            return None;
        }
        let number = self.stacks.find(&self.current).unwrap_or_else(|| {
            if self.calls_in_all > MAX_CALLS_IN_ALL {
                self.current.truncate(DEPTH_WHEN_FULL);
            }
            self.calls_in_all += self.current.len();
            self.stacks.number(self.current.as_slice().into())
        });
        NonZeroU32::new(number + 1).map(StackId)
    }
}

/// The calling thread's Python frames or, if it has none, its native ones.
pub(crate) fn capture() -> Option<StackId> {
    interpreter::this_thread().and_then(capture_python).or_else(capture_native)
}

fn capture_python(thread: interpreter::Thread) -> Option<StackId> {
    let table = &mut *TABLE.get().lock();
    let Table { calls, current, python, .. } = table;
    current.clear();
    python.read(thread, MAX_DEPTH, current, |frame| calls.number(Arc::new(Call::Python(frame))));
    table.number_current()
}

#[inline(never)]
fn capture_native() -> Option<StackId> {
    let mut addresses = [0; MAX_DEPTH];
    let addresses = binaries::return_addresses(&mut addresses);
    if let Some(&known) = TABLE.get().lock().by_addresses.get(addresses) {
        return known;
    }
    // Now, since a binary may be unloaded before anybody reads the stack.
    let places = binaries::locate(addresses);
    let table = &mut *TABLE.get().lock();
    table.current =
        places.into_iter().map(|place| table.calls.number(Arc::new(Call::Native(place)))).collect();
    let stack = table.number_current();
    if table.by_addresses.len() == MAX_SHORTCUTS {
        table.by_addresses.clear();
    }
    table.by_addresses.insert(addresses.into(), stack);
    stack
}

/// From the innermost, and without this library's own.
pub(crate) fn frames_of(stack: StackId) -> Vec<Frame> {
    let calls: Vec<_> = {
        let table = TABLE.get().lock();
        table.stacks.get(stack.0.get() - 1).iter().map(|&call| Arc::clone(table.calls.get(call))).collect()
    };
    let (mut symbols, mut frames) = (SYMBOLS.get().lock(), Vec::new());
    for call in calls {
        match &*call {
            Call::Python(frame) => frames.push(frame.clone()),
            Call::Native(place) => symbols.append(place, &mut frames),
        }
    }
    frames.truncate(MAX_DEPTH);
    frames
}

/// The frame that the stack is known by.
pub(crate) fn site(stack: StackId) -> Option<Arc<Frame>> {
    if let Some(known) = TABLE.get().lock().sites.get(&stack) {
        return known.clone();
    }
    let site = site_of(frames_of(stack).iter()).cloned().map(Arc::new);
    TABLE.get().lock().sites.insert(stack, site.clone());
    site
}

/// The interpreter is about to end on this thread, and to free the frames of all others. Returns when nobody is
/// reading those. From then on the other threads have no scopes of frames, and get native stacks.
pub(crate) fn follow_only_this_thread() {
    interpreter::end_on_this_thread();
    drop(TABLE.get().lock());
}

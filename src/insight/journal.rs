//! Puts allocations and frees in one order, for the trace file and for a snapshot's history.
//!
//! # Invariant
//!
//! The events can be replayed: an address is allocated only while it is free, and freed only while
//! it is live. For that a free is noted before its bytes can be used again. Where an address is
//! taken all the same, by a block within a block, the earlier block counts as freed.

use std::collections::{HashMap, VecDeque};

use crate::books::blocks::{self, Found, Key, Origin};
use crate::detours;
use crate::device::Address;
use crate::order::Stream;
use crate::placement::Spreading;
use crate::process::PerProcess;
use crate::sync::{SpinGuard, SpinLock};
use crate::trace::{self, Action, BlockFacts, Event};

/// So many events are written at a time, unless the program is slow to make them.
const BATCH: usize = 2048;

static JOURNAL: PerProcess<SpinLock<Journal>> = PerProcess::new(SpinLock::default);

#[derive(Default)]
pub(super) struct Journal {
    /// Each with its handle.
    live: HashMap<Address, (usize, BlockFacts), Spreading>,
    /// `None` without a trace file.
    unwritten: Option<Vec<Event>>,
    /// Set once the program has ended, when no later write is sure to come.
    writes_at_once: bool,
    history: VecDeque<Event>,
    history_len: usize,
}

/// Moves the events that wait for the file into `events`, which is empty.
pub(super) fn take_unwritten(events: &mut Vec<Event>) {
    if let Some(unwritten) = &mut JOURNAL.get().lock().unwritten {
        std::mem::swap(unwritten, events);
    }
}

pub(super) fn write_at_once() {
    JOURNAL.get().lock().writes_at_once = true;
}

pub(super) fn history() -> Vec<Event> {
    JOURNAL.get().lock().history.iter().cloned().collect()
}

pub(super) fn keep_history(len: usize) {
    let journal = &mut *JOURNAL.get().lock();
    journal.history.drain(..journal.history.len().saturating_sub(len));
    journal.history.shrink_to(len);
    journal.change(|journal| journal.history_len = len);
}

/// Ends the events of one file, and returns the last of them. If there is a next file, its events
/// begin with the blocks that are live.
pub(super) fn switch_file(has_next: bool) -> Vec<Event> {
    let journal = &mut *JOURNAL.get().lock();
    let last = journal.change(|journal| std::mem::replace(&mut journal.unwritten, has_next.then(Vec::new)));
    if let Some(unwritten) = &mut journal.unwritten {
        let mut live: Vec<_> = journal.live.values().map(|(_, block)| block.clone()).collect();
        live.sort_unstable_by_key(|block| block.address);
        unwritten.extend(live.into_iter().map(|block| happening(Action::Allocate, block)));
    }
    last.unwrap_or_default()
}

#[inline]
pub(super) fn open() -> Option<SpinGuard<'static, Journal>> {
    Some(JOURNAL.get().lock()).filter(|journal| journal.is_on())
}

#[inline]
fn happening(action: Action, block: BlockFacts) -> Event {
    Event {
        block,
        microseconds: trace::now_in_microseconds(),
        thread: trace::thread_id(),
        action,
        room: None,
    }
}

impl Journal {
    fn is_on(&self) -> bool {
        self.unwritten.is_some() || self.history_len > 0
    }

    /// Whether there are events for the file, and whether they are to be written at once.
    pub(super) fn backlog(&self) -> (bool, bool) {
        let unwritten = self.unwritten.as_ref().map_or(0, Vec::len);
        (unwritten > 0, unwritten >= BATCH || self.writes_at_once)
    }

    #[inline]
    pub(super) fn allocate(&mut self, key: Key, origin: Origin, size: usize) {
        let block = origin.facts(key.address, size);
        match self.live.insert(key.address, (key.handle, block.clone())) {
            // The recording has just begun, and found it live.
            Some((handle, known)) if (handle, known.size) == (key.handle, size) => return,
            Some((_, covered)) => self.push(Action::Free, covered),
            None => {}
        }
        self.push(Action::Allocate, block);
    }

    /// Runs `edit`, which may turn the journal on or off.
    fn change<T>(&mut self, edit: impl FnOnce(&mut Self) -> T) -> T {
        let was_on = self.is_on();
        let result = edit(self);
        detours::set_recording(self.is_on());
        if self.is_on() != was_on {
            self.live = HashMap::default();
        }
        if self.is_on() && !was_on {
            let entry = |block: Found| Some((block.address(), (block.key().handle, block.facts()?)));
            self.live.extend(blocks::all_live().filter_map(entry));
        }
        result
    }

    #[inline]
    pub(super) fn free(&mut self, key: Key, stream: Option<Stream>) {
        match self.live.remove(&key.address) {
            Some((handle, block)) if handle == key.handle => {
                let stream = stream.map_or(block.stream, |stream| stream.raw.0);
                self.push(Action::Free, BlockFacts { stream, ..block });
            }
            other => self.live.extend(other.map(|other| (key.address, other))),
        }
    }

    #[inline]
    pub(super) fn push(&mut self, action: Action, block: BlockFacts) {
        let event = happening(action, block);
        if let Some(unwritten) = &mut self.unwritten {
            unwritten.push(event.clone());
        }
        if self.history_len > 0 {
            if self.history.len() == self.history_len {
                self.history.pop_front();
            }
            self.history.push_back(event);
        }
    }
}

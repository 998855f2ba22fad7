//! Puts allocations and frees in one order, for the trace file and for a snapshot's history, and knows the
//! stack of each live block.
//!
//! # Invariant
//!
//! The events can be replayed: an address is allocated only while it is free, and freed only while
//! it is live. For that a free is noted before its bytes can be used again. Where an address is
//! taken all the same, by a block within a block, the earlier block counts as freed.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::trend::Trend;
use crate::books::blocks::{self, Found, Key, Origin};
use crate::books::tag::TagId;
use crate::config::Settings;
use crate::device::Address;
use crate::order::Stream;
use crate::placement::Spreading;
use crate::process::PerProcess;
use crate::sync::{SpinGuard, SpinLock};
use crate::trace::schema::TEARDOWN_THREAD;
use crate::trace::{self, Action, BlockFacts, Event, Room, StackId};
use crate::{detours, exit, stacks};

/// So many events are written at a time, unless the program is slow to make them.
const BATCH: usize = 2048;
/// The first failure and the latest ones.
const FAILURES_KEPT: usize = 16;

static JOURNAL: PerProcess<SpinLock<Journal>> = PerProcess::new(SpinLock::default);
/// Outside the journal, since a stack is taken before its lock.
static TAKES_STACKS: AtomicBool = AtomicBool::new(false);
static WATCHES_EXIT: AtomicBool = AtomicBool::new(false);

#[derive(Default)]
pub(super) struct Journal {
    live: HashMap<Address, Live, Spreading>,
    /// By the stack and the device.
    trends: HashMap<(StackId, i32), Trend, Spreading>,
    allocations: u64,
    failures: Vec<Event>,
    /// `None` without a trace file.
    unwritten: Option<Vec<Event>>,
    /// Set once the program has ended, when no later write is sure to come.
    writes_at_once: bool,
    is_in_teardown: bool,
    history: VecDeque<Event>,
    history_len: usize,
    /// Whether a setting needs the live blocks, even if none needs the events.
    follows_blocks: bool,
}

#[derive(Clone)]
pub(super) struct Live {
    pub(super) handle: usize,
    pub(super) tag: TagId,
    pub(super) block: BlockFacts,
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

/// Says whether the program has begun to exit.
pub(crate) fn set_teardown(has_begun: bool) {
    JOURNAL.get().lock().is_in_teardown = has_begun;
}

pub(super) fn history() -> Vec<Event> {
    JOURNAL.get().lock().history.iter().cloned().collect()
}

pub(super) fn failures() -> Vec<Event> {
    JOURNAL.get().lock().failures.clone()
}

pub(super) fn live_blocks() -> Vec<Live> {
    JOURNAL.get().lock().live.values().cloned().collect()
}

/// The stack of each live block that has one, by its address.
pub(super) fn live_stacks() -> HashMap<Address, StackId, Spreading> {
    let journal = JOURNAL.get().lock();
    journal.live.iter().filter_map(|(&address, live)| Some((address, live.block.stack?))).collect()
}

/// In order.
pub(super) fn growing_stacks(device: i32) -> Vec<StackId> {
    let journal = JOURNAL.get().lock();
    let growing = journal
        .trends
        .iter()
        .filter(|(key, trend)| key.1 == device && trend.has_kept_growing(journal.allocations));
    let mut stacks: Vec<_> = growing.map(|(&(stack, _), _)| stack).collect();
    stacks.sort_unstable();
    stacks
}

pub(super) fn takes_stacks() -> bool {
    TAKES_STACKS.load(Relaxed)
}

/// The calling thread's, under `stacks=on`.
#[inline]
pub(super) fn stack() -> Option<StackId> {
    takes_stacks().then(stacks::capture)?
}

pub(super) fn follow(settings: &Settings) {
    let (journal, len) = (&mut *JOURNAL.get().lock(), settings.history);
    journal.history.drain(..journal.history.len().saturating_sub(len));
    journal.history.shrink_to(len);
    TAKES_STACKS.store(settings.stacks, Relaxed);
    journal.change(|journal| {
        journal.history_len = len;
        journal.follows_blocks = settings.stacks || settings.failure_snapshot.is_some();
    });
}

/// Ends the events of one file, and returns the last of them. If there is a next file, its events
/// begin with the blocks that are live.
pub(super) fn switch_file(has_next: bool) -> Vec<Event> {
    let journal = &mut *JOURNAL.get().lock();
    let last = journal.change(|journal| std::mem::replace(&mut journal.unwritten, has_next.then(Vec::new)));
    if has_next {
        let mut live: Vec<_> = journal.live.values().map(|live| live.block.clone()).collect();
        live.sort_unstable_by_key(|block| block.address);
        journal.unwritten =
            Some(live.into_iter().map(|block| journal.happening(Action::Allocate, block)).collect());
    }
    last.unwrap_or_default()
}

#[inline]
pub(super) fn open() -> Option<SpinGuard<'static, Journal>> {
    Some(JOURNAL.get().lock()).filter(|journal| journal.is_on())
}

/// Runs before the static destructors and exit handlers that the program has by now.
pub(super) fn watch_exit() {
    extern "C" fn begin_teardown() {
        set_teardown(true);
    }
    if !WATCHES_EXIT.swap(true, Relaxed) {
        exit::before_the_driver(begin_teardown);
    }
}

impl Journal {
    fn is_on(&self) -> bool {
        self.keeps_events() || self.follows_blocks
    }

    fn keeps_events(&self) -> bool {
        self.unwritten.is_some() || self.history_len > 0
    }

    /// Whether there are events for the file, and whether they are to be written at once.
    pub(super) fn backlog(&self) -> (bool, bool) {
        let unwritten = self.unwritten.as_ref().map_or(0, Vec::len);
        (unwritten > 0, unwritten >= BATCH || self.writes_at_once)
    }

    #[inline]
    pub(super) fn allocate(&mut self, key: Key, origin: Origin, size: usize, stack: Option<StackId>) {
        let block = BlockFacts { stack, ..origin.facts(key.address, size) };
        self.allocations += 1;
        if let Some(stack) = stack {
            self.trends.entry((stack, block.device)).or_default().add(size, self.allocations);
        }
        match self
            .live
            .insert(key.address, Live { handle: key.handle, tag: origin.tag, block: block.clone() })
        {
            // The recording has just begun, and found it live.
            Some(known)
                if (known.handle, known.block.size, known.block.stack) == (key.handle, size, None) =>
            {
                return;
            }
            Some(covered) => self.end(covered.block),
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
            (self.live, self.trends, self.allocations, self.failures) = Default::default();
        }
        if self.is_on() && !was_on {
            let entry = |found: Found| {
                let (Key { address, handle }, size, origin) = (found.key(), found.size(), found.origin()?);
                Some((address, Live { handle, tag: origin.tag, block: origin.facts(address, size) }))
            };
            self.live.extend(blocks::all_live().filter_map(entry));
        }
        result
    }

    #[inline]
    pub(super) fn free(&mut self, key: Key, stream: Option<Stream>) {
        match self.live.remove(&key.address) {
            Some(Live { handle, block, .. }) if handle == key.handle => {
                let stream = stream.map_or(block.stream, |stream| stream.raw.0);
                self.end(BlockFacts { stream, ..block });
            }
            other => self.live.extend(other.map(|other| (key.address, other))),
        }
    }

    pub(super) fn fail(&mut self, request: BlockFacts, room: Room) {
        let event = Event { room: Some(Box::new(room)), ..self.happening(Action::Failure, request) };
        if self.failures.len() == FAILURES_KEPT {
            self.failures.remove(1);
        }
        self.failures.push(event.clone());
        self.keep(event);
    }

    #[inline]
    fn end(&mut self, block: BlockFacts) {
        if let Some(trend) = block.stack.and_then(|stack| self.trends.get_mut(&(stack, block.device))) {
            trend.remove(block.size, self.allocations);
        }
        self.push(Action::Free, block);
    }

    #[inline]
    fn happening(&self, action: Action, block: BlockFacts) -> Event {
        let thread = if self.is_in_teardown { TEARDOWN_THREAD } else { trace::thread_id() };
        Event { block, microseconds: trace::now_in_microseconds(), thread, action, room: None }
    }

    #[inline]
    fn push(&mut self, action: Action, block: BlockFacts) {
        if self.keeps_events() {
            self.keep(self.happening(action, block));
        }
    }

    #[inline]
    fn keep(&mut self, event: Event) {
        if self.history_len > 0 {
            if self.history.len() == self.history_len {
                self.history.pop_front();
            }
            self.history.push_back(event.clone());
        }
        if let Some(unwritten) = &mut self.unwritten {
            unwritten.push(event);
        }
    }
}

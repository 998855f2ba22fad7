//! `debug=on`: guards round each new block, a quarantine for freed ones, and reports.
//!
//! A guarded block is freed like any other, so that its handle is stale and the statistics are
//! right. Only its bytes stay here for a while, as pending ones.
//!
//! # Invariant
//!
//! A block's memory is touched only under the lock here, while the block is in one of the two lists
//! and awake, and while no sleep is under way. That lock comes before all others. Under it the host
//! waits only for the library's own stream, and nothing is logged or given back.

mod guarded;
mod leaks;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use self::guarded::{GUARD, Guarded, Guards};
use crate::books::blocks::{self, Found, Key, Origin, Owner};
use crate::books::{Books, Deferred, Patience};
use crate::detours;
use crate::device::{self, Address, Device, pattern};
use crate::order::Fence;
use crate::order::Stream;
use crate::placement::MAX_LEN;
use crate::plain::user::{self, UserBlock};
use crate::pool::{Contents, Sleepers};
use crate::process::PerProcess;
use crate::sync::Mutex;
use crate::{config, exit};

/// Beyond either of these the oldest freed blocks are used again, but never the newest.
const QUARANTINE_BLOCKS: usize = 1024;
const QUARANTINE_BYTES: usize = 256 << 20;

static STATE: PerProcess<Mutex<State>> =
    PerProcess::new(|| Mutex::new(State { is_on: config::current().debug, ..State::default() }));

#[derive(Default)]
struct State {
    is_on: bool,
    /// Each with the pool's heap, direct or thread-local allocator that holds it.
    live: HashMap<Key, (Guarded, Option<&'static dyn Owner>)>,
    /// Oldest first.
    quarantine: VecDeque<(Guarded, Remains)>,
    sleeps_under_way: usize,
    watches_exit: bool,
    fault_count: u64,
    /// What is left for `with_state` to do when the lock is free.
    faults: Vec<String>,
    leaving: Vec<(Vec<Arc<Fence>>, Remains)>,
}

/// What gives a freed block's bytes back.
pub(crate) enum Remains {
    BuiltIn(&'static Books, Deferred),
    User(UserBlock),
}

impl Remains {
    /// No lock may be held. Whatever fails is tried again later.
    fn give_back_after(self, fences: Vec<Arc<Fence>>) {
        match self {
            Self::BuiltIn(books, deferred) => drop(books.defer(fences, deferred)),
            Self::User(block) => block.release_after(fences),
        }
    }

    /// An allocator that calls the library probably holds its own lock.
    fn can_leave_now(&self) -> bool {
        matches!(self, Self::BuiltIn(..)) || !user::is_in_callback()
    }
}

pub(super) fn follow_settings() {
    let has_ended =
        |state: &mut State| std::mem::replace(&mut state.is_on, config::current().debug) && !state.is_on;
    if with_state(has_ended) {
        release(Patience::None, |_, _| true);
    }
}

/// The bytes that a block of `size` takes with its guards, if new blocks are to have them.
#[inline]
pub(crate) fn padded(size: usize) -> Option<usize> {
    let is_guarded = detours::is_debugging() && size <= MAX_LEN - 2 * GUARD && STATE.get().lock().is_on;
    is_guarded.then(|| size + 2 * GUARD)
}

/// Narrows a new block to `size` bytes between guards. One with no room for them can only leak.
pub(super) fn guard_built_in(block: Found, origin: Origin, size: usize) {
    let owner = block.owner();
    with_state(|state| {
        let mut guarded = Guarded::bare(origin, block.address(), size);
        if block.size() > size && state.can_touch(&guarded, Some(owner)) && owner.graph().is_none() {
            guarded.arm(!owner.reuses_memory());
        }
        let lost = owner.narrow(block, guarded.address, size);
        if let Some(account) = Books::of(owner.device()).accounts.of(block.peek_label()) {
            account.refund(lost);
            account.lose(lost);
        }
        state.admit(block.key(), guarded, Some(owner));
    });
}

/// Likewise for a new block from a user's allocator. Returns the address to hand out.
pub(crate) fn guard_users(block: UserBlock, origin: Origin, size: usize) -> Address {
    with_state(|state| {
        let (mut guarded, taken) = (Guarded::bare(origin, block.address, size), block.facts().size);
        guarded.within = Some(block);
        let range = block.address..block.address.saturating_add(taken);
        if taken > size && state.can_touch(&guarded, None) && pattern::can_fill(guarded.device(), &range) {
            guarded.arm(false);
        }
        let address = guarded.address;
        state.admit(Key { address, ..block.key() }, guarded, None);
        address
    })
}

/// Takes over a block that was just freed, on the stream `named` if any, and waits for `fences`.
pub(crate) fn after_free(key: Key, named: Option<Stream>, mut fences: Vec<Arc<Fence>>, remains: Remains) {
    if !detours::is_debugging() {
        return remains.give_back_after(fences);
    }
    with_state(|state| {
        let Some((mut guarded, owner)) = state.live.remove(&key) else {
            return state.leaving.push((fences, remains));
        };
        guarded.notice_reset();
        let can_touch = guarded.guards != Guards::Never && state.can_touch(&guarded, owner);
        // Once an allocator is off its stream, the program may end it with its last block.
        let can_wait = !matches!(&remains, Remains::User(block) if !block.is_registered());
        let no_graph = |fences: &[Arc<Fence>]| !fences.iter().any(|fence| fence.is_stand_in());
        let stays =
            state.is_on && can_touch && can_wait && no_graph(&fences) && guarded.retire(named, &fences);
        if can_touch && guarded.is_settled() {
            state.faults.extend(guarded.inspect_guards());
        }
        fences.append(&mut guarded.fences);
        if stays && no_graph(&fences) {
            guarded.fences = fences;
            state.quarantine.push_back((guarded, remains));
        } else {
            state.leaving.push((fences, remains));
        }
        state.advance();
    });
}

/// For a block whose free came after the driver's end, and so is no leak.
pub(super) fn forget(key: Key) {
    with_state(|state| state.live.remove(&key));
}

/// Checks and gives back the freed blocks of the built-in allocators on a device. Returns the bytes
/// that went on to the driver. No lock may be held.
pub(crate) fn release_built_in(books: &Books, patience: Patience) -> usize {
    let (reserved, _transit) = (books.ledger.reserved(), detours::is_debugging().then(|| books.transit()));
    let is_here = |_: &Guarded, remains: &Remains| matches!(remains, Remains::BuiltIn(of, _) if std::ptr::eq(*of, books));
    if release(patience, is_here) { reserved.saturating_sub(books.ledger.reserved()) } else { 0 }
}

/// Likewise for users' allocators, and says whether there were any.
pub(crate) fn release_users(is_wanted: impl Fn(&UserBlock) -> bool) -> bool {
    release(Patience::Wait, |_, remains| matches!(remains, Remains::User(block) if is_wanted(block)))
}

fn release(patience: Patience, is_wanted: impl Fn(&Guarded, &Remains) -> bool) -> bool {
    if !detours::is_debugging() {
        return false;
    }
    if patience == Patience::Wait {
        let fences: Vec<_> = with_state(|state| {
            let wanted = state.quarantine.iter().filter(|(guarded, remains)| is_wanted(guarded, remains));
            wanted.flat_map(|(guarded, _)| guarded.fences.clone()).collect()
        });
        // A block for which the driver cannot vouch leaves unchecked, and stays pending.
        fences.iter().for_each(|fence| drop(fence.wait()));
    }
    with_state(|state| {
        let (wanted, kept): (VecDeque<_>, _) = std::mem::take(&mut state.quarantine)
            .into_iter()
            .partition(|(guarded, remains)| is_wanted(guarded, remains) && remains.can_leave_now());
        state.quarantine = kept;
        let has_any = !wanted.is_empty();
        wanted.into_iter().for_each(|entry| state.let_go(entry));
        has_any
    })
}

/// Runs `sleep`, which takes the memory of a tag or of all, with the checks out of its way.
pub(crate) fn around_sleep<T>(
    device: Device,
    sleepers: Sleepers,
    contents: Contents,
    sleep: impl FnOnce() -> T,
) -> T {
    // A user's allocator may have its memory from any tag.
    let may_sleep = |guarded: &Guarded, is_users: bool| {
        device::same(guarded.device(), device) && (is_users || sleepers.include(guarded.origin.tag))
    };
    let release_sleepers = |patience| {
        release(patience, |guarded, remains| may_sleep(guarded, matches!(remains, Remains::User(_))))
    };
    release_sleepers(Patience::Wait);
    with_state(|state| {
        if contents == Contents::Discard {
            state.inspect_live();
        }
        state.sleeps_under_way += 1;
        // Inside a user's allocator its blocks cannot leave, and will sleep where they are.
        for (guarded, remains) in &mut state.quarantine {
            if !remains.can_leave_now() && may_sleep(guarded, true) {
                (guarded.guards, guarded.is_poisoned) = (Guards::Never, false);
            }
        }
    });
    release_sleepers(Patience::None);
    let outcome = sleep();
    with_state(|state| {
        state.sleeps_under_way -= 1;
        for (guarded, owner) in state.live.values_mut() {
            if contents == Contents::Discard
                && guarded.guards == Guards::Set
                && may_sleep(guarded, owner.is_none())
            {
                guarded.guards = Guards::Lost;
            }
        }
    });
    restore_guards();
    outcome
}

/// Gives new guards to the blocks that have lost theirs and are awake.
pub(crate) fn restore_guards() {
    if !detours::is_debugging() {
        return;
    }
    with_state(|state| {
        for (guarded, owner) in state.live.values_mut().filter(|(guarded, _)| guarded.guards == Guards::Lost)
        {
            if state.sleeps_under_way == 0 && is_there(guarded, *owner) && guarded.is_settled() {
                guarded.restore_guards();
            }
        }
    });
}

/// Looks for overruns and writes after free now, under `debug=on`, and logs each that it finds.
/// Returns how many there have been in this process.
///
/// It waits for no stream, so synchronise first.
pub fn check_blocks() -> u64 {
    with_state(|state| {
        state.inspect_live();
        state.inspect_quarantine();
        state.advance();
        state.fault_count + state.faults.len() as u64
    })
}

extern "C" fn check_at_exit() {
    // The panic hook has reported a panic.
    let _ = std::panic::catch_unwind(|| {
        with_state(|state| {
            state.inspect_live();
            state.inspect_quarantine();
        });
    });
}

/// Makes no driver call, since the driver has shut down by now.
fn report_leaks() {
    let state = STATE.get().lock();
    let leak = |(guarded, _): &(Guarded, _)| leaks::Leak {
        address: guarded.address,
        size: guarded.size,
        description: guarded.to_string(),
    };
    let leaks = state.live.values().filter(|_| state.is_on).map(leak).collect();
    drop(state);
    leaks::describe(leaks).iter().for_each(|line| log::error!("{line}"));
}

/// Runs `work` under the lock, and then what it has left to do.
fn with_state<T>(work: impl FnOnce(&mut State) -> T) -> T {
    let mut state = STATE.get().lock();
    let result = work(&mut state);
    detours::set_debugging(state.is_on || !state.live.is_empty() || !state.quarantine.is_empty());
    state.fault_count += state.faults.len() as u64;
    let (faults, leaving) = (std::mem::take(&mut state.faults), std::mem::take(&mut state.leaving));
    drop(state);
    faults.iter().for_each(|fault| log::error!("{fault}"));
    leaving.into_iter().for_each(|(fences, remains)| remains.give_back_after(fences));
    result
}

/// Whether a live block still has its memory. An allocator that is off its stream may have been
/// destroyed with its leaks, and only a free shows that it was not.
fn is_there(guarded: &Guarded, owner: Option<&'static dyn Owner>) -> bool {
    guarded.within.is_none_or(|block| block.is_registered()) && !is_asleep(guarded, owner)
}

/// `owner` is `None` for a block of a user's allocator, which may lie in one of the pool's.
fn is_asleep(guarded: &Guarded, owner: Option<&'static dyn Owner>) -> bool {
    let around = || {
        let has_sleepers = Books::of(guarded.device()).ledger.usage().asleep > 0;
        has_sleepers.then(|| blocks::find_around(guarded.address))?.map(Found::owner)
    };
    owner.or_else(around).is_some_and(Owner::is_asleep)
}

impl State {
    fn can_touch(&self, guarded: &Guarded, owner: Option<&'static dyn Owner>) -> bool {
        self.sleeps_under_way == 0 && !is_asleep(guarded, owner)
    }

    fn admit(&mut self, key: Key, guarded: Guarded, owner: Option<&'static dyn Owner>) {
        if !std::mem::replace(&mut self.watches_exit, true) {
            exit::before_the_driver(check_at_exit);
            exit::after_the_program(report_leaks);
        }
        self.live.insert(key, (guarded, owner));
        self.advance();
    }

    fn inspect_live(&mut self) {
        for (guarded, owner) in self.live.values_mut().filter(|(guarded, _)| guarded.guards == Guards::Set) {
            if self.sleeps_under_way == 0 && is_there(guarded, *owner) && guarded.is_settled() {
                self.faults.extend(guarded.inspect());
            }
        }
    }

    fn inspect_quarantine(&mut self) {
        for (guarded, _) in &mut self.quarantine {
            if self.sleeps_under_way == 0 && guarded.is_settled() {
                self.faults.extend(guarded.inspect());
            }
        }
    }

    /// Poisons the freed blocks that other streams are done with, and lets the oldest go.
    fn advance(&mut self) {
        if self.sleeps_under_way > 0 {
            return;
        }
        let mut bytes = 0;
        for (guarded, _) in &mut self.quarantine {
            bytes += guarded.size;
            if !guarded.is_poisoned && guarded.is_settled() && guarded.guards != Guards::Never {
                guarded.poison();
            }
        }
        while self.quarantine.len() > QUARANTINE_BLOCKS
            || (self.quarantine.len() > 1 && bytes > QUARANTINE_BYTES)
        {
            let can_go =
                |(guarded, remains): &mut (Guarded, Remains)| remains.can_leave_now() && guarded.is_settled();
            if !self.quarantine.front_mut().is_some_and(can_go) {
                return;
            }
            let oldest = self.quarantine.pop_front().expect("it was just seen");
            bytes -= oldest.0.size;
            self.let_go(oldest);
        }
    }

    fn let_go(&mut self, (mut guarded, remains): (Guarded, Remains)) {
        if self.sleeps_under_way == 0 && guarded.is_settled() {
            self.faults.extend(guarded.inspect());
        }
        self.leaving.push((guarded.fences, remains));
    }
}

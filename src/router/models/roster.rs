//! Who is inside which model, and who waits. Nothing here calls the driver.
//!
//! # Invariant
//!
//! A model with a stay is awake, and nobody is swapping it. Once the queue has been held up, those who were in it
//! get in strictly in turn, and later callers behind them. Only a caller who already holds a model, whom the
//! others may be waiting for, and a caller of a pinned model go ahead.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, PoisonError};
use std::time::{Duration, Instant};

use crate::books::Books;
use crate::books::tag::{Held, TagId};
use crate::device::Device;
use crate::error::Error;
use crate::order::KnownWork;
use crate::process::PerProcess;
use crate::sync::{Mutex, MutexGuard};

/// Memory may also come from a free or from another process, of which nobody is told. So waiters look again.
pub(super) const LOOK_AGAIN: Duration = Duration::from_millis(20);
/// When no model has been left for this long, those inside may be waiting for somebody who is outside.
pub(super) const STANDSTILL: Duration = Duration::from_secs(3);

static ROSTER: PerProcess<(Mutex<Roster>, Condvar)> = PerProcess::new(Default::default);

pub(super) type Locked = MutexGuard<'static, Roster>;

/// How a caller enters.
#[derive(Clone, Copy, Default)]
pub(crate) struct Manner {
    pub(crate) is_loading: bool,
    /// Whether its thread goes on with other work while it waits.
    pub(crate) is_asynchronous: bool,
    /// Whether another thread may finish the stay.
    pub(crate) may_change_threads: bool,
}

pub(super) struct Model {
    _name: Held,
    pub(super) stays: usize,
    /// The devices on which some of it may be asleep.
    pub(super) asleep_on: Vec<Device>,
    /// Where it is being put to sleep or woken, and by which thread.
    pub(super) swap: Option<(Device, u64)>,
    /// By the roster's clock.
    pub(super) used_at: u64,
    /// Of the moment when it was last left, unless that could not be had.
    pub(super) work: Option<Arc<KnownWork>>,
    pub(super) has_loaded: bool,
    /// The most that its callers have needed beside its own memory, when a device was short. It is only a guess,
    /// and so is forgotten when one of them has waited in vain.
    pub(super) margin: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Guest {
    pub(super) number: u64,
    pub(super) model: TagId,
    pub(super) manner: Manner,
    pub(super) thread: u64,
}

/// The stays that cannot end while somebody waits.
#[derive(Clone, Default)]
pub(super) struct Grip {
    /// Those around its code.
    pub(super) stays: Vec<u64>,
    /// Its thread, if that is blocked.
    pub(super) thread: Option<u64>,
}

pub(super) struct Waiter {
    pub(super) guest: Guest,
    pub(super) grip: Grip,
    pub(super) since: Instant,
    pub(super) timeout: Option<Duration>,
}

/// An allocation that lacks memory. It comes before the queue, since it is part of a stay that has begun.
pub(super) struct Hunger {
    pub(super) grip: Grip,
    /// The count of changes at which it last found nothing.
    pub(super) tried_at: Option<u64>,
}

#[derive(Default)]
pub(super) struct Roster {
    pub(super) models: BTreeMap<TagId, Model>,
    pub(super) inside: BTreeMap<u64, Guest>,
    pub(super) queue: VecDeque<Waiter>,
    pub(super) refused: BTreeMap<u64, Error>,
    pub(super) prefetches: VecDeque<TagId>,
    pub(super) hungry: BTreeMap<u64, Hunger>,
    /// Since when the queue has been held up with no model left, and how long that is borne.
    pub(super) hold_up: Option<(Instant, Duration)>,
    /// The last caller who was in the queue while it was held up.
    pub(super) in_turn_until: u64,
    /// Counts what may have made room: the ends of swaps, and of stays in models that can sleep.
    pub(super) changes: u64,
    /// Those that have succeeded.
    pub(super) swaps_ended: u64,
    pub(super) has_usher: bool,
    /// The latest one's thread. The program's pressure callbacks run on it, and must not queue for it.
    pub(super) usher: u64,
    clock: u64,
}

pub(super) fn lock() -> Locked {
    ROSTER.get().0.lock()
}

pub(super) fn wait(roster: Locked, at_most: Duration) -> Locked {
    ROSTER.get().1.wait_timeout(roster, at_most).unwrap_or_else(PoisonError::into_inner).0
}

pub(super) fn notify() {
    ROSTER.get().1.notify_all();
}

pub(super) fn is_pinned(model: TagId) -> bool {
    model.settings().pinned == Some(true)
}

impl Model {
    pub(super) fn is_ready(&self) -> bool {
        self.asleep_on.is_empty() && self.swap.is_none()
    }
}

impl Grip {
    fn holds(&self, guest: &Guest) -> bool {
        self.stays.contains(&guest.number)
            || (self.thread == Some(guest.thread) && !guest.manner.may_change_threads)
    }
}

impl Roster {
    pub(super) fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    /// A tag becomes a model when it is first used as one. It may be asleep by then.
    pub(super) fn enrol(&mut self, name: Held) -> TagId {
        let tag = name.id();
        if !self.models.contains_key(&tag) {
            self.drop_spent_models();
            let is_tied =
                |books: &&Books| books.accounts.get(tag).is_some_and(|own| own.ties.load(Relaxed) > 0);
            let asleep_on = Books::all().filter(is_tied).map(|books| books.device).collect();
            let (stays, swap, used_at, work, has_loaded, margin) = Default::default();
            self.models.insert(
                tag,
                Model { _name: name, stays, asleep_on, swap, used_at, work, has_loaded, margin },
            );
        }
        tag
    }

    /// Such a model's name may then give up its slot, like any tag's.
    pub(super) fn drop_spent_models(&mut self) {
        self.models.retain(|&tag, model| {
            let is_wanted =
                self.queue.iter().any(|waiter| waiter.guest.model == tag) || self.prefetches.contains(&tag);
            let is_spent = Books::all().filter_map(|books| books.accounts.get(tag)).all(|own| own.is_spent());
            model.stays > 0 || model.swap.is_some() || is_wanted || !is_spent
        });
    }

    pub(super) fn is_ready(&self, model: TagId) -> bool {
        self.models.get(&model).is_none_or(Model::is_ready)
    }

    pub(super) fn has_waiters(&self) -> bool {
        !(self.queue.is_empty() && self.hungry.is_empty() && self.prefetches.is_empty())
    }

    /// Whether a new caller of a model that is ready need not queue.
    pub(super) fn is_open(&self) -> bool {
        self.hungry.is_empty()
            && self.queue.front().is_none_or(|first| first.guest.number > self.in_turn_until)
    }

    pub(super) fn holds_a_stay(&self, grip: &Grip) -> bool {
        self.inside.values().any(|guest| grip.holds(guest))
    }

    /// Whether the stay cannot end before somebody who waits is served.
    pub(super) fn is_stuck(&self, guest: &Guest) -> bool {
        let hungry = self.hungry.values().filter(|hunger| hunger.tried_at == Some(self.changes));
        let mut grips = self.queue.iter().map(|waiter| &waiter.grip).chain(hungry.map(|hunger| &hunger.grip));
        grips.any(|grip| grip.holds(guest))
    }

    /// For a message.
    pub(super) fn active_names(&self) -> String {
        let active =
            self.models.iter().filter(|(_, model)| model.stays > 0).filter_map(|(tag, _)| tag.name());
        let names: Vec<_> = active.map(|name| format!("{name:?}")).collect();
        if names.is_empty() { "none".into() } else { names.join(", ") }
    }

    pub(super) fn let_in(&mut self, guest: Guest) {
        let model = self.models.get_mut(&guest.model).expect("a model with callers stays enrolled");
        model.stays += 1;
        model.has_loaded |= guest.manner.is_loading;
        if guest.manner.is_loading {
            guest.model.begin_edition();
        }
        self.inside.insert(guest.number, guest);
    }

    /// Lets in those whose models are ready: all of them, or only those whose turn it is.
    pub(super) fn admit(&mut self, minds_turns: bool) {
        let (mut at, mut is_barred) = (0, !self.hungry.is_empty());
        while let Some(Waiter { guest, grip, .. }) = self.queue.get(at) {
            let (guest, is_ready) = (*guest, self.is_ready(guest.model));
            if is_ready && (!is_barred || !minds_turns || is_pinned(guest.model) || self.holds_a_stay(grip)) {
                self.leave_queue(guest.number);
                self.let_in(guest);
            } else {
                is_barred |= guest.number <= self.in_turn_until;
                at += 1;
            }
        }
        if self.queue.is_empty() {
            self.hold_up = None;
        }
    }

    pub(super) fn refuse(&mut self, number: u64, error: Error) {
        self.forget_margins(|guest| guest.number == number);
        if self.leave_queue(number) {
            self.refused.insert(number, error);
            self.admit(true);
        }
    }

    pub(super) fn forget_margins(&mut self, has_waited_in_vain: impl Fn(&Guest) -> bool) {
        for guest in self.queue.iter().map(|waiter| waiter.guest).filter(has_waited_in_vain) {
            self.models.entry(guest.model).and_modify(|model| model.margin = 0);
        }
    }

    /// False if the caller was not in it.
    pub(super) fn leave_queue(&mut self, number: u64) -> bool {
        let at = self.queue.iter().position(|waiter| waiter.guest.number == number);
        let Some(Waiter { guest, since, .. }) = at.and_then(|at| self.queue.remove(at)) else { return false };
        if at == Some(0) {
            self.hold_up = None;
        }
        count_wait(guest.model, since.elapsed());
        notify();
        true
    }

    /// Notes that the queue lacks room, so that no newcomer keeps the models that it needs active.
    pub(super) fn note_hold_up(&mut self) {
        if let Some(last) = self.queue.back() {
            self.in_turn_until = last.guest.number;
            if self.hold_up.is_none() {
                self.hold_up = Some((Instant::now(), STANDSTILL));
                notify();
            }
        }
    }

    pub(super) fn note_change(&mut self) {
        self.changes += 1;
        self.hold_up.iter_mut().for_each(|(since, _)| *since = Instant::now());
    }
}

/// For the device that has most of the model.
fn count_wait(model: TagId, waited: Duration) {
    let accounts = Books::all().filter_map(|books| Some((books, books.accounts.get(model)?)));
    if let Some((books, account)) = accounts.max_by_key(|(_, account)| account.usage().live) {
        for swaps in [&books.accounts.swaps, &account.swaps] {
            swaps.waited_ns.fetch_add(waited.as_nanos() as usize, Relaxed);
        }
    }
}

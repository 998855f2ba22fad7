//! Gets a refused request its memory from the other members: their idle memory, and then their inactive models'.
//!
//! No lock is held meanwhile, and each member lends on a thread of its own. So two that ask each other cannot
//! deadlock, and since the earlier one's want goes first, they do not take turns at undoing each other's growth.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::{Duration, Instant};

use crate::books::account::is_device_short;
use crate::error::Result;
use crate::group::requests::{Lend, Released, Report};
use crate::group::{self, Answers, MemberId, Place, Record, Standing, Want};
use crate::router::memory::DeviceMemory;
use crate::router::models;

/// One survey, or one wait for a lender's streams, takes at most this part of the timeout. So there is time left
/// to turn to others.
const SLICES: u32 = 4;
/// Each request for memory that a neighbour holds costs a trim on both sides. So the asker also takes idle memory
/// to grow into: this part of what it holds, or that part of the limit.
const AHEAD_OF_HELD: usize = 4;
const AHEAD_OF_LIMIT: usize = 64;
/// The driver may call more free than can be had.
const MARGIN_PAGES: usize = 16;
/// While others have yet to finish or to answer. Each is twice the one before.
const PAUSES: (Duration, Duration) = (Duration::from_micros(200), Duration::from_millis(20));

/// The bytes of a request.
#[derive(Clone, Copy)]
pub(in crate::router) enum Need {
    /// For the built-in allocators.
    Own(usize),
    /// For memory that the group shares, which lies in nobody's guarantee.
    Shared(usize),
    /// For memory that is not entered in the books, and so knows no limit.
    Outside(usize),
}

impl Need {
    pub(in crate::router) fn size(self) -> usize {
        let (Self::Own(size) | Self::Shared(size) | Self::Outside(size)) = self;
        size
    }
}

/// One request's dealings with the group. All of them together take no longer than the timeout.
pub(in crate::router) struct Errand<'a> {
    memory: &'a DeviceMemory,
    need: Need,
    spent: Cell<Duration>,
}

impl<'a> Errand<'a> {
    pub(in crate::router) fn new(memory: &'a DeviceMemory, need: Need) -> Self {
        Self { memory, need, spent: Cell::default() }
    }

    /// Runs `attempt`, and again as the others make room for it. No lock may be held.
    pub(in crate::router) fn attempt<T>(&self, attempt: &dyn Fn() -> Result<T>) -> Result<T> {
        self.retry(attempt(), attempt)
    }

    /// Likewise after a first attempt.
    pub(in crate::router) fn retry<T>(
        &self,
        outcome: Result<T>,
        attempt: &dyn Fn() -> Result<T>,
    ) -> Result<T> {
        let grants = &self.memory.ledger.grants;
        let Some(place) = lacks_room(&outcome).then(|| grants.place()).flatten() else { return outcome };
        let (start, timeout) = (Instant::now(), group::timeout());
        let patience = timeout.saturating_sub(self.spent.get());
        let mut asking = Asking {
            memory: self.memory,
            need: self.need,
            place,
            want: grants.want(patience),
            deadline: start + patience,
            slice: timeout / SLICES,
            estimate: Estimate::BeyondOwnCache,
            slow: BTreeSet::new(),
            exhausted: BTreeSet::new(),
            awaits_the_silent: false,
            pause: PAUSES.0,
        };
        let outcome = asking.run(outcome, attempt);
        self.spent.set(self.spent.get() + start.elapsed());
        outcome
    }
}

fn lacks_room<T>(outcome: &Result<T>) -> bool {
    outcome.as_ref().is_err_and(is_device_short)
}

/// How much the request would add. The next one is tried if it is refused although there is that much room.
#[derive(Clone, Copy)]
enum Estimate {
    BeyondOwnCache,
    Whole,
    WithMargin,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Depth {
    Idle,
    Models,
}

/// What the others would have to release so that the request can add `bytes`.
struct Lack {
    bytes: usize,
    lacking: usize,
    standing: Standing,
}

struct Asking<'a> {
    memory: &'a DeviceMemory,
    need: Need,
    place: Place,
    want: Want<'a>,
    deadline: Instant,
    slice: Duration,
    estimate: Estimate,
    /// Their idle memory waits for their streams.
    slow: BTreeSet<MemberId>,
    /// They have offered memory and released none.
    exhausted: BTreeSet<(MemberId, Depth)>,
    /// Whether only those that have not answered could help.
    awaits_the_silent: bool,
    pause: Duration,
}

impl Asking<'_> {
    fn run<T>(&mut self, mut outcome: Result<T>, attempt: &dyn Fn() -> Result<T>) -> Result<T> {
        while Instant::now() < self.deadline {
            let Some(lack) = self.lack()? else { return outcome };
            if lack.lacking > 0 {
                if !self.gather(&lack)? {
                    return outcome;
                }
                continue;
            }
            self.want.set(lack.bytes);
            outcome = attempt();
            if !lacks_room(&outcome) {
                return outcome;
            }
            // Other askers and their partial growth come and go.
            if self.lack()?.is_some_and(|now| now.lacking == 0 && now.bytes <= lack.bytes) {
                self.estimate = match self.estimate {
                    Estimate::BeyondOwnCache => Estimate::Whole,
                    Estimate::Whole => Estimate::WithMargin,
                    Estimate::WithMargin => return outcome,
                };
            }
        }
        self.want.jump_the_queue();
        attempt()
    }

    /// `None` if no neighbour can help, since the process's own limit is in the way.
    fn lack(&self) -> Result<Option<Lack>> {
        let (memory, Some(standing)) = (self.memory, self.memory.ledger.grants.standing()?) else {
            return Ok(None);
        };
        let size = self.need.size();
        let whole_pages = |bytes: usize| bytes.max(1).div_ceil(memory.page).saturating_mul(memory.page);
        let least = whole_pages(size.saturating_sub(memory.ledger.idle()));
        let bytes = match self.estimate {
            Estimate::BeyondOwnCache => least,
            Estimate::Whole => whole_pages(size),
            Estimate::WithMargin => whole_pages(size).saturating_add(MARGIN_PAGES * memory.page),
        };
        let (own, free) = (&standing.own, memory.free_on_device()?);
        let over = |level: usize| standing.over_limit(level).max(standing.over_device(level, free));
        let (bytes, lacking) = match self.need {
            Need::Own(_) if memory.ledger.room_within_limit() < least => return Ok(None),
            Need::Own(_) => (bytes, over(own.held.saturating_add(bytes))),
            Need::Shared(_) => {
                let bytes = bytes.saturating_add(own.stake.guarantee.saturating_sub(own.held));
                (bytes, over(own.held.saturating_add(bytes)))
            }
            Need::Outside(_) => (bytes, bytes.saturating_sub(free)),
        };
        Ok(Some(Lack { bytes, lacking, standing }))
    }

    /// Takes one step towards the lacking bytes. False if all the others together could not give them, and then
    /// nobody has given up anything in vain.
    fn gather(&mut self, before: &Lack) -> Result<bool> {
        let lenders = Vec::from_iter(before.standing.lenders().map(|lender| lender.member));
        let is_enough = |answers: &Answers<Report>| {
            let offers = self.offers(&before.standing, answers, Depth::Idle);
            total(offers.iter().filter(|(member, _)| !self.slow.contains(member))) >= before.lacking
        };
        let answers =
            self.place.survey(&lenders, (self.left().min(self.slice), self.awaits_the_silent), is_enough);
        let Some(lack) = self.lack()?.filter(|lack| lack.lacking > 0) else { return Ok(true) };
        let [idle, mut models] =
            [Depth::Idle, Depth::Models].map(|depth| self.offers(&lack.standing, &answers, depth));
        // The caller sees to the process's own models, once the others have given what they should.
        let (own, rest) = (models::resting_bytes(self.memory), lack.lacking.saturating_sub(total(&idle)));
        if total(&models) < rest && own >= rest {
            models.clear();
        }
        let offered = total(&idle).saturating_add(total(&models));
        if offered == 0 && own >= lack.lacking {
            return Ok(false);
        }
        let offered = offered.saturating_add(own);
        self.awaits_the_silent = offered < lack.lacking;
        if self.awaits_the_silent {
            let silent = lack.standing.lenders().filter(|lender| !answers.contains_key(&lender.member));
            let at_best = silent.map(Record::surplus).fold(offered, usize::saturating_add);
            return Ok((at_best >= lack.lacking || lack.standing.is_unsettled()) && self.wait());
        }
        self.want.set(lack.bytes);
        let (slow, prompt) = idle.into_iter().partition(|(member, _)| self.slow.contains(member));
        let choices: [(BTreeMap<_, _>, _); 3] =
            [(prompt, Depth::Idle), (models, Depth::Models), (slow, Depth::Idle)];
        if let Some((offers, depth)) = choices.into_iter().find(|(offers, _)| !offers.is_empty()) {
            self.borrow(&lack, offers, depth);
        }
        Ok(true)
    }

    /// What each member that has answered could give at this depth alone.
    fn offers(
        &self,
        standing: &Standing,
        answers: &Answers<Report>,
        depth: Depth,
    ) -> BTreeMap<MemberId, usize> {
        let offer = |lender: &Record| {
            let (_, report) = answers.get(&lender.member)?;
            let usable = |bytes: usize, depth| {
                if self.exhausted.contains(&(lender.member, depth)) { 0 } else { bytes }
            };
            let idle = usable(report.lendable, Depth::Idle).min(lender.surplus());
            let models = usable(report.resting, Depth::Models).min(lender.surplus() - idle);
            Some((lender.member, if depth == Depth::Idle { idle } else { models }))
                .filter(|&(_, bytes)| bytes > 0)
        };
        standing.lenders().filter_map(offer).collect()
    }

    /// Asks as few as will do, all at once.
    fn borrow(&mut self, lack: &Lack, offers: BTreeMap<MemberId, usize>, depth: Depth) {
        let ahead = (lack.standing.own.held / AHEAD_OF_HELD).max(lack.standing.limit() / AHEAD_OF_LIMIT);
        let (mut offers, mut lacking, mut loans) = (Vec::from_iter(offers), lack.lacking, Vec::new());
        offers.sort_by_key(|&(_, bytes)| Reverse(bytes));
        for (member, offer) in offers {
            let needed = offer.min(lacking);
            let (device, welcome) = (self.place.device.clone(), offer.min(needed.max(ahead)));
            let (includes_models, patience) = (depth == Depth::Models, self.left().min(self.slice) / 2);
            loans.extend(
                (needed > 0).then_some((member, Lend { device, needed, welcome, includes_models, patience })),
            );
            lacking -= needed;
        }
        // A model takes a while to fall asleep, and no second one should meanwhile.
        let end = if depth == Depth::Models {
            self.deadline
        } else {
            self.deadline.min(Instant::now() + self.slice)
        };
        let answers: Answers<Released> = self.place.ask(loans.iter().cloned(), |_, _| end);
        for (member, _) in loans {
            match answers.get(&member) {
                Some((_, Released { is_more_coming: false, bytes: 1.. })) => {}
                Some((_, Released { is_more_coming: false, bytes: 0 })) => {
                    _ = self.exhausted.insert((member, depth))
                }
                // It has failed, or is stopped or gone.
                None if depth == Depth::Models || Instant::now() < end => {
                    _ = self.exhausted.insert((member, depth))
                }
                _ => _ = self.slow.insert(member),
            }
        }
    }

    fn wait(&mut self) -> bool {
        self.want.set(0);
        thread::sleep(self.pause.min(self.left()));
        self.pause = PAUSES.1.min(self.pause * 2);
        true
    }

    fn left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }
}

fn total<'a>(offers: impl IntoIterator<Item = (&'a MemberId, &'a usize)>) -> usize {
    offers.into_iter().fold(0, |sum, (_, &bytes)| sum.saturating_add(bytes))
}

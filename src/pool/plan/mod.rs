//! The pool's policy: a pure function from the facts of a miss to its next step.
//!
//! Nothing here takes a lock, calls the driver or waits.

pub(super) mod ageing;
mod budget;
pub(super) mod handles;
pub(super) mod headroom;
mod lenders;
pub(super) mod pinning;
#[cfg(test)]
mod tests;
pub(super) mod tuning;

use std::time::Duration;

pub(super) use self::budget::{Budget, Offer};
pub(super) use self::lenders::{Lender, Loan};
use self::tuning::*;
use crate::books::ledger::Growth;
use crate::device::prices;

/// How much the request has already been refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pressure {
    None,
    /// By the limit or the driver: there is no slack, and no step is too dear.
    Refused,
    /// Again: the stream may also be made to wait for another.
    Tied,
}

/// What is known of a request that its own heap cannot serve.
#[derive(Clone, Debug)]
pub(super) struct Facts<'a> {
    pub(super) pressure: Pressure,
    /// Whether growth was found to reach into the device's headroom. That is no room, so idle memory comes
    /// first, also if the stream has to wait for it.
    pub(super) enters_headroom: bool,
    /// With the request counted in its peak.
    pub(super) budget: Budget,
    /// The pool's physical memory.
    pub(super) size: usize,
    /// Without the request.
    pub(super) live: usize,
    /// If the heap has just become nearly empty, and there are others: the allocations since the last regrouping.
    pub(super) emptied_after: Option<usize>,
    /// What growth would add. `None` until the request has been tried in the commons.
    pub(super) missing: Option<usize>,
    pub(super) lenders: &'a [Lender],
    /// The idle bytes in the commons that other streams' unfinished work keeps out of reach.
    pub(super) busy: usize,
    /// Whether any of that work was fenced by this miss.
    pub(super) has_fresh_events: bool,
    /// The waste above which the user would rather have one stream wait for another, if this one can.
    pub(super) max_waste: Option<usize>,
    /// A view of scattered idle handles, once that has been priced.
    pub(super) view: Option<Offer>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    /// Move these heaps' idle pages to the commons, behind events, and ask which events have ended.
    Borrow(Loan),
    /// The same for every heap that is nearly empty, this one too, so that the pool is laid out afresh.
    Regroup,
    /// Try the commons as they are.
    Place,
    /// Ask which events have ended, after this pause.
    Poll(Duration),
    /// Let the stream wait for other streams' events.
    Tie,
    /// Release idle handles of the other class.
    Exchange,
    PriceView,
    /// What the idle handles fall short is grown, for this reason.
    MapView(Growth),
    Grow(Growth),
}

/// How far a miss has got. The steps go from cheap to dear.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    #[default]
    Regroup,
    Turn,
    Place,
    Poll,
    QuietLenders,
    BusyLenders,
    Tie,
    Pause,
    Exchange,
    PriceView,
    MapView,
    Grow,
}

impl Stage {
    /// Where a miss starts again once it is known to enter the headroom.
    pub(super) const AFTER_POLL: Self = Self::QuietLenders;
}

/// The next step, and the stage to go on from if the request still does not fit after it.
pub(super) fn next(facts: &Facts, mut stage: Stage) -> (Step, Stage) {
    let Facts { budget, lenders, .. } = facts;
    let missing = facts.missing.unwrap_or(0);
    let is_pressed = facts.pressure != Pressure::None || facts.enters_headroom;
    let waste = (facts.size + missing).saturating_sub(budget.peak());
    let is_over_cap = facts.max_waste.is_some_and(|cap| waste > cap);
    let must_save = is_pressed || is_over_cap;
    let is_roomy = !must_save && is_within_slack(budget, facts.size + missing);
    loop {
        let (step, then) = match stage {
            Stage::Regroup => {
                let is_due = facts.emptied_after.is_some_and(|allocs| allocs >= TURN)
                    && is_nearly_empty(facts.live, facts.size);
                (is_due.then_some(Step::Regroup), Stage::Turn)
            }
            Stage::Turn => {
                (lenders::overdue(lenders, budget).filter(|_| !is_pressed).map(Step::Borrow), Stage::Place)
            }
            Stage::Place => (facts.missing.is_none().then_some(Step::Place), Stage::Poll),
            Stage::Poll => (Some(Step::Poll(Duration::ZERO)), Stage::QuietLenders),
            _ if is_roomy => return (Step::Grow(Growth::Demand), Stage::Grow),
            Stage::QuietLenders if must_save => (lenders::all(lenders, budget).map(Step::Borrow), Stage::Tie),
            Stage::QuietLenders => (lenders::quiet(lenders, budget).map(Step::Borrow), Stage::BusyLenders),
            Stage::BusyLenders => match lenders::largest(lenders, missing, budget) {
                Some(loan) if facts.busy < missing => (Some(Step::Borrow(loan)), Stage::BusyLenders),
                _ => (None, Stage::Tie),
            },
            Stage::Tie => {
                let is_due = (is_over_cap || facts.enters_headroom) && facts.busy > 0;
                (is_due.then_some(Step::Tie), Stage::Pause)
            }
            Stage::Pause => {
                let is_hopeful = facts.has_fresh_events && facts.busy > 0;
                (is_hopeful.then_some(Step::Poll(prices::EVENT_LATENCY)), Stage::Exchange)
            }
            Stage::Exchange => (is_pressed.then_some(Step::Exchange), Stage::PriceView),
            Stage::PriceView => {
                let best = Offer { bytes: missing, micros: view_micros(2) };
                ((must_save || budget.accepts(best)).then_some(Step::PriceView), Stage::MapView)
            }
            Stage::MapView => {
                let view = facts.view.filter(|&view| must_save || budget.accepts(view));
                (view.map(|view| Step::MapView(why(facts, missing - view.bytes))), Stage::Grow)
            }
            Stage::Grow => return (Step::Grow(why(facts, missing)), Stage::Grow),
        };
        if let Some(step) = step {
            return (step, then);
        }
        stage = then;
    }
}

pub(super) fn is_nearly_empty(live: usize, held: usize) -> bool {
    live < emptied_below(held)
}

fn is_within_slack(budget: &Budget, size: usize) -> bool {
    budget.share(size.saturating_sub(budget.peak())) <= SLACK
}

/// Whether a rival that has been quiet for so long is one no more: it has finished its job, or the rent for
/// its idle bytes has paid for a whole turn of misses.
pub(super) fn has_rested(quiet_for: usize, live: usize, held: usize, budget: &Budget) -> bool {
    let rent = RENT * budget.share(held.saturating_sub(live)) * quiet_for as f64;
    rent >= MISS * TURN as f64 || (quiet_for >= TURN && is_nearly_empty(live, held))
}

/// Whether rivals keep their pages in a pool of `size` bytes, when another heap lacks `len`.
pub(super) fn spares_rivals(peak: usize, size: usize, len: usize, max_waste: Option<usize>) -> bool {
    (size.saturating_sub(peak) as f64) < RIVAL_SLACK * peak as f64
        && max_waste.is_none_or(|cap| (size + len).saturating_sub(peak) <= cap)
}

/// The live bytes below which a heap that has `live` now counts as emptied.
pub(super) fn emptied_below(live: usize) -> usize {
    live / NEARLY_EMPTY
}

/// Lending shorter ends of pages would cut them into ever more slivers, which every miss has to search.
pub(super) fn least_free_end(page: usize) -> usize {
    page / NEARLY_EMPTY
}

fn why(facts: &Facts, missing: usize) -> Growth {
    if is_within_slack(&facts.budget, facts.size + missing) {
        Growth::Demand
    } else if facts.busy >= missing {
        Growth::BusyStreams
    } else if facts.busy + facts.lenders.iter().map(|lender| lender.idle).sum::<usize>() >= missing {
        Growth::OtherCaches
    } else {
        Growth::Fragmentation
    }
}

/// What it costs to map a view of so many handles, and to unmap it one day.
pub(super) fn view_micros(handles: usize) -> f64 {
    handles as f64 * (prices::MAP + prices::UNMAP)
}

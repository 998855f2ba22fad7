//! What each stack and each site holds as the run goes on.

use std::cmp::Reverse;

use super::sites::{SiteId, Sites};
use crate::trace::{StackId, Step, Trace};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Held {
    pub bytes: u64,
    pub blocks: u64,
}

impl Held {
    pub fn follow(&mut self, step: Step) {
        step.apply_to(&mut self.bytes);
        Step { size: 1, ..step }.apply_to(&mut self.blocks);
    }
}

/// One site's part of the live blocks.
#[derive(Clone, Copy)]
pub struct Share {
    pub site: SiteId,
    pub held: Held,
    /// The one of its stacks that holds the most.
    pub stack: StackId,
}

/// Goes through a run once, stopping at any moments in their order.
pub struct Sweep<'a> {
    steps: Box<dyn Iterator<Item = Step> + 'a>,
    events: usize,
    by_stack: Vec<Held>,
}

impl<'a> Sweep<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        Self {
            steps: Box::new(trace.steps()),
            events: 0,
            by_stack: vec![Held::default(); trace.stacks.count()],
        }
    }

    /// What each stack holds after so many events.
    pub fn by_stack(&mut self, events: usize) -> &[Held] {
        for step in self.steps.by_ref().take(events - self.events) {
            self.by_stack[step.stack as usize].follow(step);
        }
        self.events = events;
        &self.by_stack
    }

    /// The sites that hold anything after so many events, largest first.
    pub fn by_site(&mut self, events: usize, sites: &Sites) -> Vec<Share> {
        let by_stack = self.by_stack(events);
        let mut shares =
            Vec::from_iter((0..sites.count()).map(|site| Share { site, held: Held::default(), stack: 0 }));
        for (stack, held) in (0..).zip(by_stack) {
            let share = &mut shares[sites.of_stack(stack)];
            if share.held.blocks == 0 || held.bytes > by_stack[share.stack as usize].bytes {
                share.stack = stack;
            }
            share.held =
                Held { bytes: share.held.bytes + held.bytes, blocks: share.held.blocks + held.blocks };
        }
        shares.retain(|share| share.held.blocks > 0);
        shares.sort_by_key(|share| Reverse(share.held.bytes));
        shares
    }
}

/// The most that each of `count` groups of stacks ever holds.
pub fn own_peaks(trace: &Trace, count: usize, group: impl Fn(StackId) -> usize) -> Vec<u64> {
    let (mut live, mut peaks) = (vec![0; count], vec![0; count]);
    for step in trace.steps() {
        let group = group(step.stack);
        step.apply_to(&mut live[group]);
        peaks[group] = live[group].max(peaks[group]);
    }
    peaks
}

/// Cuts the run into at most `most` equal stretches, and gives the step of each after which the most is live.
pub fn fullest_moments(trace: &Trace, most: usize) -> Vec<Step> {
    let (length, mut fullest) = (trace.lines.len().div_ceil(most), Vec::<Step>::new());
    for step in trace.steps() {
        match fullest.get_mut(step.index / length) {
            Some(best) if step.live > best.live => *best = step,
            Some(_) => {}
            None => fullest.push(step),
        }
    }
    fullest
}

//! Finds the sites that kept growing, as a leak does.
//!
//! A *rise* is an allocation after which its site never again holds as little as before. A site kept growing if
//! its rises come steadily up to the end. That leaves out weights and optimiser states, which come in bursts. A
//! step's own blocks are left out too, since a rise counts only if it is older than any block that the site freed.
//! Before it has freed any, rises do not count if they all lie in one forward pass.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use super::passes::Passes;
use super::sites::{SiteId, Sites};
use crate::trace::Trace;

/// Rises are steady if, in so many equal stretches or one for each rise, none gains much less than the mean.
const STRETCHES: RangeInclusive<usize> = 3..=6;
const MEAN_PER_LEAST_GAIN: u64 = 4;
/// The eighths of a run after which rises may have turned steady, as when their site also holds weights.
const LATER_STARTS: [usize; 3] = [1, 2, 4];
/// The rises must take one part in so many of the run, unless they end in a failure.
const RUN_PER_SPAN: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Growth {
    pub site: SiteId,
    /// With no rises, only the library's word is known, and this is 0.
    pub from_bytes: u64,
    pub to_bytes: u64,
    pub rises: usize,
    /// How many events came before it had `to_bytes`.
    pub until: usize,
    /// The events in which it gained the blocks that it kept, without the latest.
    pub gains: Range<usize>,
}

#[derive(Clone, Default)]
struct Course {
    live: u64,
    longest_life: usize,
    first_allocation: Option<usize>,
    latest_allocation: usize,
    /// Each with the bytes before it.
    rises: Vec<(u32, u64)>,
}

pub(super) fn find(trace: &Trace, sites: &Sites, work_end: usize) -> Vec<Growth> {
    // A program may let go of what it leaked and go on. An early peak, though, is that of a first step.
    let late_peak = Some(trace.peak_event + 1).filter(|&peak| 4 * peak > 3 * work_end && peak < work_end);
    let last_failure = trace.failures.last().map(|failure| failure.after_events);
    let ends = [Some(work_end), last_failure, late_peak];

    let (mut courses, passes) = (vec![Course::default(); sites.count()], Passes::of(trace));
    let mut found = BTreeMap::<SiteId, Growth>::new();
    for step in trace.steps().take(ends.into_iter().flatten().max().unwrap_or(0)) {
        let course = &mut courses[sites.of_stack(step.stack)];
        if !step.is_free() {
            course.first_allocation.get_or_insert(step.index);
            course.latest_allocation = step.index;
            course.rises.extend((trace.lines[step.index] > 0).then_some((step.index as u32, course.live)));
        }
        step.apply_to(&mut course.live);
        while course.rises.pop_if(|(_, before)| *before >= course.live).is_some() {}
        course.longest_life = course.longest_life.max(step.index - step.born);

        if ends.contains(&Some(step.index + 1)) {
            let until = step.index + 1;
            let least_span = if last_failure == Some(until) { 0 } else { until / RUN_PER_SPAN };
            let rising =
                (0..).zip(&courses).filter_map(|(site, course)| course.judge(site, until, least_span));
            for growth in rising.filter(|growth| !passes.have_both(growth.gains.start, growth.gains.end)) {
                let best = found.entry(growth.site).or_insert_with(|| growth.clone());
                if growth.rises >= best.rises {
                    *best = growth;
                }
            }
        }
    }

    for site in trace.growing_stacks.iter().map(|&stack| sites.of_stack(stack)) {
        let Course { live, first_allocation, latest_allocation, .. } = courses[site];
        if first_allocation.is_some_and(|first| passes.have_both(first, latest_allocation)) {
            continue;
        }
        let gains = 0..latest_allocation;
        let unseen = Growth { site, from_bytes: 0, to_bytes: live, rises: 0, until: work_end, gains };
        found.entry(site).or_insert(unseen).gains.start = 0;
    }
    let mut found: Vec<Growth> = found.into_values().filter(|growth| growth.to_bytes > 0).collect();
    found.sort_by_key(|growth| Reverse(growth.to_bytes - growth.from_bytes));
    found
}

impl Course {
    fn judge(&self, site: SiteId, until: usize, least_span: usize) -> Option<Growth> {
        let end = Some(until - self.longest_life).filter(|&end| 2 * end >= until)?;
        let mut starts =
            [0].into_iter().chain(LATER_STARTS).map(|eighths| self.rises_before(end * eighths / 8));
        starts.find_map(|skipped| {
            let rises = &self.rises[skipped..self.rises_before(end)];
            let (&(first, from_bytes), &(last, _)) = rises.first().zip(rises.last())?;
            let gains = first as usize..last as usize;
            let stretches = rises.len().min(*STRETCHES.end());
            let is_long = gains.len() >= least_span && STRETCHES.contains(&stretches);
            // After the last rise, the run may have a last act that is as long as two stretches.
            let goes_on = (end - gains.end) * stretches <= 2 * gains.len() + stretches;
            (is_long && goes_on && self.is_steady(gains.start..gains.end + 1, stretches)).then_some(Growth {
                site,
                from_bytes,
                to_bytes: self.live,
                rises: rises.len(),
                until,
                gains,
            })
        })
    }

    fn rises_before(&self, event: usize) -> usize {
        self.rises.partition_point(|&(rise, _)| (rise as usize) < event)
    }

    fn is_steady(&self, events: Range<usize>, stretches: usize) -> bool {
        let floor = |stretch: usize| {
            let next = self.rises_before(events.start + (events.len() * stretch).div_ceil(stretches));
            self.rises.get(next).map_or(self.live, |&(_, before)| before)
        };
        let least = (floor(stretches) - floor(0)) / stretches as u64 / MEAN_PER_LEAST_GAIN;
        (0..stretches).all(|stretch| floor(stretch + 1) - floor(stretch) > least)
    }
}

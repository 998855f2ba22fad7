//! Finds where a program's work ends and its teardown begins.
//!
//! A program frees its leaks too as it exits, and may begin before any mark, when `main` returns or an
//! exception passes. So teardown is known by its shape: a last descent with next to no allocations in it.

use super::sites::Sites;
use crate::trace::Trace;

/// Teardown frees at least so many times the bytes that it allocates.
const FREED_PER_ALLOCATED: u128 = 8;

/// Fewer frees at the end are no teardown, unless they take one part in so many of the live bytes.
const LEAST_FREES: usize = 3;
const LIVE_PER_FREED: u64 = 8;

/// How many events are the work's.
pub(super) fn work_end(trace: &Trace, sites: &Sites) -> usize {
    let latest = trace.exit_mark.filter(|&mark| mark > 0).unwrap_or(trace.lines.len());
    let last_failure = trace.failures.iter().map(|failure| failure.after_events).rfind(|&at| at <= latest);

    // The top of the descent is where the most is live, after a charge for all that is allocated later.
    let (mut allocated, mut top) = (0, (0, 0));
    for step in trace.steps().take(latest) {
        allocated += u128::from(trace.size(step.index));
        if step.index + 1 >= last_failure.unwrap_or(0) {
            top = top.max((u128::from(step.live) + (FREED_PER_ALLOCATED - 1) * allocated, step.index + 1));
        }
    }
    let (_, top) = top;
    if Some(top) == last_failure {
        return top;
    }

    // The last step goes on for as long as it frees no older blocks than their sites have freed before.
    let mut longest_lives = vec![0; sites.count()];
    for step in trace.steps().take(latest) {
        let (longest, life) = (&mut longest_lives[sites.of_stack(step.stack)], step.index - step.born);
        if step.index >= top && life > *longest {
            let live = step.live + step.size;
            let left = trace.steps().nth(latest - 1).map_or(0, |last| last.live);
            let is_slight = latest - step.index < LEAST_FREES && left > live - live / LIVE_PER_FREED;
            return if is_slight { latest } else { step.index };
        }
        *longest = life.max(*longest);
    }
    latest
}

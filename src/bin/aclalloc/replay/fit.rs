//! Finds the smallest device on which a trace runs, by bisection on the `limit` setting.

use aclalloc::internal::SplitSettings;
use anyhow::{Context, Result, bail, ensure};

use super::subject::{Subject, Target, describe_race};
use crate::isolation::Child;
use crate::output::size;
use crate::player::Refusal;
use crate::progress::Progress;
use crate::trace::Trace;

/// A device hands out its memory in pages of this size.
pub const PAGE: u64 = 2 << 20;
/// An allocator may need more under a limit than it took without one, but not so many times more.
const MOST_DOUBLINGS: u32 = 4;

/// One pass completes under the limit that is returned, and fails under one that is `step` less.
pub fn fit(
    name: &str,
    trace: &Trace,
    settings: &SplitSettings,
    target: Target,
    reserved: u64,
    step: u64,
) -> Result<u64> {
    let too_few = (trace.peak_live_bytes - 1) / step;
    let guess = reserved.div_ceil(step).max(too_few + 1);
    let tries = u64::from((guess - too_few).ilog2()) + 2;
    let mut progress = Progress::new(&format!("fitting {name}"), Some(tries * trace.events.len() as u64));
    let completes = |steps: u64| {
        let limit = steps * step;
        // A recording is that of the measured run, and not of a trial.
        let process = format!("{}limit={limit},trace=off", settings.process);
        let limited = SplitSettings { process, recording: None, ..settings.clone() };
        let outcome = Child::TRUSTED.run(&mut progress, |pulse| {
            let mut subject = Subject::start(trace, &limited, target, pulse)?;
            let outcome = subject.pass();
            if let Some(event) = subject.first_race() {
                bail!(describe_race(trace, event));
            }
            match outcome {
                Err(error) if error.is::<Refusal>() => Ok(false),
                outcome => outcome.map(|_| true),
            }
        });
        outcome.with_context(|| format!("fitting into {}", size(limit)))
    };
    Ok(bisect(too_few, guess, completes)? * step)
}

fn bisect(mut too_few: u64, guess: u64, mut completes: impl FnMut(u64) -> Result<bool>) -> Result<u64> {
    let (mut enough, mut stride) = (guess, 1);
    while !completes(enough)? {
        let times = 1 << MOST_DOUBLINGS;
        ensure!(
            enough < guess * times,
            "the trace fails under every limit up to {times} times what it took with none"
        );
        (too_few, enough, stride) = (enough, enough + stride, 2 * stride);
    }
    while enough - too_few > 1 {
        let middle = too_few.midpoint(enough);
        if completes(middle)? { enough = middle } else { too_few = middle }
    }
    Ok(enough)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_that_is_enough_is_found_on_either_side_of_the_guess() {
        for need in 11..200 {
            assert_eq!(bisect(10, 50, |steps| Ok(steps >= need)).unwrap(), need);
        }
        assert!(bisect(10, 50, |_| Ok(false)).unwrap_err().to_string().contains("under every limit"));
    }
}

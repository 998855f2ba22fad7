//! Which idle memory is old enough for `idle_release`.
//!
//! Memory that is wanted again soon after it has gone is part of the workload's cycle. From then on that many
//! idle bytes are spared for twice the cycle's length. All others still go after the interval.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use super::tuning::*;

/// A part of a cache that could be released now.
pub(crate) struct Idle<T> {
    pub(crate) unit: T,
    pub(crate) bytes: usize,
    pub(crate) since: Instant,
}

struct Gone {
    bytes: usize,
    idle_since: Instant,
    released_at: Instant,
}

/// What has been learnt of one cache.
pub(crate) struct Ageing {
    interval: Duration,
    /// The cache's bytes, idle or not, as last known.
    size: usize,
    /// The latest last.
    gone: Vec<Gone>,
    spared: usize,
    spared_for: Duration,
}

impl Ageing {
    pub(crate) fn new(interval: Duration) -> Self {
        Self { interval, size: 0, gone: Vec::new(), spared: 0, spared_for: Duration::ZERO }
    }

    /// Whether `choose` could pick memory that has been idle since then.
    pub(crate) fn is_old(&self, since: Instant, now: Instant) -> bool {
        now.duration_since(since) >= self.interval
    }

    /// The units that a cache of `size` bytes is to release.
    pub(crate) fn choose<T>(&mut self, now: Instant, size: usize, mut idle: Vec<Idle<T>>) -> Vec<Idle<T>> {
        self.note_growth(now, size.saturating_sub(self.size));
        self.size = size;
        idle.retain(|idle| self.is_old(idle.since, now));
        idle.sort_by_key(|idle| Reverse(idle.since));
        let mut left_to_spare = self.spared;
        idle.retain(|idle| {
            let is_spared = left_to_spare > 0 && !self.has_outstayed(idle.since, now);
            left_to_spare = left_to_spare.saturating_sub(idle.bytes);
            !is_spared
        });
        idle
    }

    /// For each chosen unit that has gone.
    pub(crate) fn note_release<T>(&mut self, now: Instant, &Idle { bytes, since, .. }: &Idle<T>) {
        self.size -= bytes;
        self.gone.push(Gone { bytes, idle_since: since, released_at: now });
        if self.has_outstayed(since, now) {
            self.spared = self.spared.saturating_sub(bytes);
        }
        if self.spared == 0 {
            self.spared_for = Duration::ZERO;
        }
    }

    fn has_outstayed(&self, since: Instant, now: Instant) -> bool {
        now.duration_since(since) >= self.spared_for
    }

    fn note_growth(&mut self, now: Instant, mut grown: usize) {
        self.gone.retain(|gone| now.duration_since(gone.released_at) < WORTHWHILE_ABSENCE);
        while grown > 0
            && let Some(gone) = self.gone.last_mut()
        {
            let back = grown.min(gone.bytes);
            (grown, gone.bytes, self.spared) = (grown - back, gone.bytes - back, self.spared + back);
            self.spared_for = self.spared_for.max(2 * now.duration_since(gone.idle_since));
            self.gone.pop_if(|gone| gone.bytes == 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: Duration = Duration::from_millis(100);

    /// A cache of one-byte units with an interval of two ticks. `needed` gives the units that the program
    /// uses in a tick, from the first on. Returns the ticks at which each unit went.
    fn releases(ticks: u32, needed: impl Fn(u32) -> usize) -> Vec<Vec<u32>> {
        let (start, mut ageing) = (Instant::now(), Ageing::new(2 * TICK));
        let mut units: Vec<(Option<Instant>, Vec<u32>)> = vec![Default::default(); needed(0)];
        for (tick, now) in (0..ticks).map(|tick| (tick, start + tick * TICK)) {
            units[..needed(tick)].iter_mut().for_each(|unit| unit.0 = Some(now));
            let held = units.iter().enumerate().filter_map(|(unit, (since, _))| Some((unit, (*since)?)));
            let idle: Vec<_> = held.map(|(unit, since)| Idle { unit, bytes: 1, since }).collect();
            for chosen in ageing.choose(now, idle.len(), idle) {
                ageing.note_release(now, &chosen);
                units[chosen.unit].0 = None;
                units[chosen.unit].1.push(tick);
            }
        }
        units.into_iter().map(|unit| unit.1).collect()
    }

    #[test]
    fn what_is_not_used_goes_after_the_interval_while_the_rest_is_busy() {
        assert_eq!(releases(50, |tick| if tick == 0 { 2 } else { 1 }), [vec![], vec![2]]);
    }

    #[test]
    fn a_cycle_loses_its_memory_once_and_then_only_when_it_has_stopped() {
        assert_eq!(releases(200, |tick| (tick % 10 == 0 && tick <= 100).into()), [[2, 120]]);
    }

    #[test]
    fn a_cycle_spares_only_as_much_as_it_needs() {
        let needed = |tick| if tick % 10 > 0 { 0 } else { 1 + usize::from(tick % 500 == 0) };
        assert_eq!(releases(600, needed)[1], [2, 502]);
    }

    #[test]
    fn memory_that_is_seldom_needed_goes_each_time() {
        let period = 2 * WORTHWHILE_ABSENCE.div_duration_f32(TICK) as u32;
        assert_eq!(
            releases(3 * period, |tick| (tick % period == 0).into()),
            [[2, period + 2, 2 * period + 2]]
        );
    }
}

//! Whether the live bytes of one stack have kept growing.
//!
//! A leak reaches a new peak again and again, up to now, and never gives most of it back. Weights stop
//! rising once they are loaded, and a step's activations go again. The clock is the count of allocations.

/// So many new peaks make a trend.
const LEAST_RISES: u32 = 4;
/// It has ended once the peak has stood for this many of its usual pauses.
const PAUSES_TO_END: u64 = 2;
/// To fall below the peak by this factor is to give most of it back.
const FALL: usize = 4;

#[derive(Default)]
pub(super) struct Trend {
    live: usize,
    peak: usize,
    /// Since the last fall, like the next two.
    rises: u32,
    last_rise: u64,
    /// The two longest between rises, the longer one first. One alone may be the wait for a second model.
    pauses: [u64; 2],
    last_fall: u64,
}

impl Trend {
    #[inline]
    pub(super) fn add(&mut self, size: usize, now: u64) {
        self.live += size;
        if self.live > self.peak {
            let pause = if self.rises > 0 { now - self.last_rise } else { 0 };
            self.pauses = [self.pauses[0].max(pause), self.pauses[1].max(self.pauses[0].min(pause))];
            (self.peak, self.rises, self.last_rise) = (self.live, self.rises.saturating_add(1), now);
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, size: usize, now: u64) {
        self.live -= size;
        if self.live < self.peak / FALL {
            (self.rises, self.pauses, self.last_fall) = (0, [0; 2], now);
        }
    }

    pub(super) fn has_kept_growing(&self, now: u64) -> bool {
        self.rises >= LEAST_RISES
            && now - self.last_rise <= PAUSES_TO_END * self.pauses[1]
            && self.last_fall <= now / 2
            && self.live >= self.peak / 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs steps that each take 100 allocations, and in which the stack allocates and frees these sizes.
    fn grows(steps: u64, step: impl Fn(u64) -> Vec<i64>) -> bool {
        let mut trend = Trend::default();
        for number in 0..steps {
            for (now, size) in (number * 100..).zip(step(number)) {
                if size > 0 { trend.add(size as usize, now) } else { trend.remove(-size as usize, now) }
            }
        }
        trend.has_kept_growing(steps * 100)
    }

    #[test]
    fn leaks_keep_growing() {
        assert!(grows(4, |_| vec![10]));
        assert!(grows(50, |_| vec![10, 10, -10]));
        assert!(grows(50, |step| if step % 10 == 0 { vec![10; 20] } else { vec![] }));
        assert!(grows(50, |step| if step > 40 { vec![10] } else { vec![] }));
        let longer_copy =
            |step: u64| [step as i64 + 1, -(step as i64)].into_iter().filter(|&size| size != 0).collect();
        assert!(grows(50, longer_copy));
    }

    #[test]
    fn weights_activations_and_full_caches_do_not() {
        assert!(!grows(2, |step| if step == 0 { vec![10; 30] } else { vec![] }));
        assert!(!grows(30, |step| if step % 20 == 0 { vec![10; 30] } else { vec![] }));
        assert!(!grows(30, |step| if step < 16 { vec![10] } else { vec![-10, 10] }));
        assert!(!grows(30, |step| if step < 29 { [[10; 20], [-10; 20]].concat() } else { vec![10; 100] }));
    }
}

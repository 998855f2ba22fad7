//! The last of a device's memory, which the cache leaves to the driver and to other libraries.

use super::tuning::*;
use crate::config::Amount;

/// On a device of `total` bytes.
pub(crate) fn bytes(setting: Option<Amount>, total: usize) -> usize {
    setting.map_or(HEADROOM.min(total / HEADROOMS_PER_DEVICE), |amount| amount.bytes(total))
}

/// A pool that has grown into the headroom for its live blocks, and is to leave it as they are freed.
/// Times are by the pool's clock.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Intrusion {
    is_open: bool,
    entered_at: usize,
    /// When it last entered, or had more idle memory than before.
    stirred_at: usize,
    most_idle: usize,
    has_retreated: bool,
    /// How often in a row it has entered again after a retreat.
    comebacks: usize,
}

impl Intrusion {
    pub(crate) fn is_open(&self) -> bool {
        self.is_open
    }

    /// `idle` bytes are known to be of no use for leaving.
    pub(crate) fn enter(&mut self, now: usize, idle: usize) {
        let comebacks =
            if self.has_lulled(now) { 0 } else { self.comebacks + usize::from(self.has_retreated) };
        let (entered_at, stirred_at, most_idle) = (now, now, idle);
        *self = Self { is_open: true, entered_at, stirred_at, most_idle, has_retreated: false, comebacks };
    }

    pub(crate) fn close(&mut self) {
        self.is_open = false;
    }

    /// A workload whose every round needs the headroom keeps it, or each round would map it again.
    pub(crate) fn may_retreat(&self, now: usize) -> bool {
        self.is_open && (self.comebacks < HEADROOM_COMEBACKS || self.has_lulled(now))
    }

    /// Whether every free should look for a way out, and so leave the warm path.
    pub(crate) fn watches_frees(&self, now: usize) -> bool {
        self.may_retreat(now) && now.saturating_sub(self.stirred_at) < TURN
    }

    /// Says whether a page more is idle than at any time since it entered, which is worth a look at the heaps.
    pub(crate) fn note_idle(&mut self, now: usize, idle: usize, page: usize) -> bool {
        let has_more = idle >= self.most_idle + page;
        if has_more {
            (self.most_idle, self.stirred_at, self.has_retreated) = (idle, now, true);
        }
        has_more
    }

    pub(crate) fn note_release(&mut self, bytes: usize) {
        self.most_idle = self.most_idle.saturating_sub(bytes);
    }

    fn has_lulled(&self, now: usize) -> bool {
        now.saturating_sub(self.entered_at) >= HEADROOM_LULL
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_is_256_mib_or_a_32nd_of_a_smaller_device() {
        assert_eq!([80 << 30, 8 << 30, 1 << 30].map(|total| bytes(None, total) >> 20), [256, 256, 32]);
        assert_eq!(bytes(Some(Amount::Bytes(0)), 1 << 30), 0);
    }

    #[test]
    fn a_workload_that_keeps_coming_back_stays_until_it_has_stopped() {
        let mut intrusion = Intrusion::default();
        let retreats = [0, 1, 2, 3].map(|now| {
            // Growing on is no comeback.
            (0..5).for_each(|_| intrusion.enter(now, 0));
            intrusion.may_retreat(now) && intrusion.note_idle(now, 1, 1)
        });
        assert_eq!(retreats, [true, true, false, false]);
        assert_eq!([2, 3].map(|more| intrusion.may_retreat(HEADROOM_LULL + more)), [false, true]);
    }

    #[test]
    fn frees_are_watched_only_while_the_idle_memory_grows() {
        let mut intrusion = Intrusion::default();
        intrusion.enter(0, 10);
        assert_eq!([11, 12, 12].map(|idle| intrusion.note_idle(5, idle, 2)), [false, true, false]);
        assert_eq!([4, 5].map(|more| intrusion.watches_frees(TURN + more)), [true, false]);
    }
}

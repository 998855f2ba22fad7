//! When the pool grows, by how much, and when it pays driver calls to stay small instead.

use super::heap::Class;
use super::ration::Ration;
use crate::allocator::ledger::Usage;

/// The pool grows freely up to `1 / SLACK_DIVISOR` above the most that was live.
const SLACK_DIVISOR: usize = 50;
/// Busy streams make it frugal once it is this far above.
const FRUGAL_DIVISOR: usize = 4;

/// A usual handle is this fraction of the pool, since one live block pins it.
const HANDLES_PER_POOL: usize = 96;
/// No handle is above this fraction of the room that is left, so that handles shrink as the device fills.
const HANDLES_PER_ROOM: usize = 128;
/// In a small pool usual handles would make a long block cost many calls, to back and to move. So
/// it gets this many handles, if they are longer.
const HANDLES_PER_BLOCK: usize = 6;
/// Such a handle is at most this long, and at most this fraction of the pool.
const LONG_HANDLE: usize = 32 << 20;
const LONG_HANDLES_PER_POOL: usize = 24;
/// A program that has freed fewer than one block in this many is taken to be loading weights.
const LOADING_ALLOCS_PER_FREE: usize = 32;

/// A view is worth its calls if it saves this many eighths of a handle, or more as moves run out.
const LEAST_GAIN: usize = 1;
const MOST_GAIN: usize = 17;

/// Memory calls for moving pages: the most at once, and the allocations that earn another.
const MOVE_BURST: usize = 256;
const MOVE_PRICE: usize = 1000;
/// A program that reaches a new peak is not repeating itself yet, and that is when moves save the
/// most. So it gets another burst, which lapses after this many allocations: a large model's whole step.
const BONUS_LIFE: usize = 10_000;
/// The same for fences on other streams.
const LOAN_BURST: usize = 64;
const LOAN_PRICE: usize = 120;
/// Turns need a ration of their own, since a lender that is fenced already costs no loan.
const TURN_BURST: usize = 32;
/// The allocations between two regroupings of the heaps.
const REGROUP_PRICE: usize = 4000;
/// A class that grows within this many allocations of giving up handles ends such exchanges for as long.
const EXCHANGE_MEMORY: usize = 100_000;

/// How eagerly a request that needs new memory makes the pool grow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    /// Its blocks will probably stay, and more will follow.
    Loading,
    WithinSlack,
    BeyondSlack,
}

/// The sizes of new handles.
#[derive(Clone, Copy)]
pub(super) struct Growth {
    pub(super) handle_len: usize,
    /// The last one may be as short as this.
    least: usize,
}

pub(super) struct Policy {
    /// Memory calls that move pages.
    pub(super) moves: Ration,
    /// Fences recorded in order to take another stream's ranges.
    pub(super) loans: Ration,
    /// Misses that borrow for the sake of a tidy layout.
    pub(super) turns: Ration,
    pub(super) regroupings: Ration,
    /// The most that was live at a miss since the last trim.
    peak: usize,
    /// What was live when the last bonus was given.
    rewarded: usize,
    /// The device's allocations so far, which are the policy's clock.
    now: usize,
    is_loading: bool,
    has_seen_lag: bool,
    /// By class: until when it is remembered to have given up handles.
    shrunk_until: [usize; 2],
    no_exchange_until: usize,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            moves: Ration::full(MOVE_BURST, MOVE_PRICE),
            loans: Ration::full(LOAN_BURST, LOAN_PRICE),
            turns: Ration::full(TURN_BURST, LOAN_PRICE),
            regroupings: Ration::empty(1, REGROUP_PRICE),
            peak: 0,
            rewarded: 0,
            now: 0,
            is_loading: false,
            has_seen_lag: false,
            shrunk_until: [0; 2],
            no_exchange_until: 0,
        }
    }
}

impl Policy {
    /// `live` counts the request.
    pub(super) fn advance(&mut self, usage: Usage, live: usize) {
        let new = usage.allocs.saturating_sub(self.now);
        self.now += new;
        self.is_loading = usage.frees * LOADING_ALLOCS_PER_FREE <= usage.allocs;
        [&mut self.moves, &mut self.loans, &mut self.turns, &mut self.regroupings]
            .into_iter()
            .for_each(|ration| ration.earn(new));
        if live >= self.peak && live > with_slack(self.rewarded) {
            self.rewarded = live;
            self.moves.grant_bonus(BONUS_LIFE);
        }
    }

    pub(super) fn served(&mut self, live: usize) {
        self.peak = self.peak.max(live);
    }

    pub(super) fn forget_peak(&mut self) {
        (self.peak, self.has_seen_lag) = (0, false);
    }

    /// Whether a pool of `size` bytes is close enough to what the program has needed.
    pub(super) fn is_within_slack(&self, size: usize, live: usize) -> bool {
        size <= with_slack(self.peak.max(live))
    }

    /// Whether to borrow although the commons could serve. That buys only a tidy layout, so it takes
    /// a pool with little to spare whose streams keep up, and leaves half of the ration to those who must.
    pub(super) fn borrows_early(&self, size: usize) -> bool {
        let is_affordable = self.turns.allows(1) && self.loans.allows(LOAN_BURST / 2);
        is_affordable && size < 2 * self.peak && !self.is_frugal(size)
    }

    /// Notes that the pool has to grow although it has idle memory, whose streams are still at work.
    pub(super) fn saw_lag(&mut self) {
        self.has_seen_lag = true;
    }

    /// Whether busy streams have cost so much memory that misses should save more, and take longer.
    pub(super) fn is_frugal(&self, size: usize) -> bool {
        self.has_seen_lag && size > self.peak + self.peak / FRUGAL_DIVISOR
    }

    pub(super) fn pace(&self, is_within_slack: bool) -> Pace {
        match (self.is_loading, is_within_slack) {
            (true, _) => Pace::Loading,
            (false, true) => Pace::WithinSlack,
            (false, false) => Pace::BeyondSlack,
        }
    }

    /// The growth that a new view has to save.
    pub(super) fn least_gain(&self, handle_len: usize) -> usize {
        (LEAST_GAIN * handle_len + self.moves.scarcity((MOST_GAIN - LEAST_GAIN) * handle_len)) / 8
    }

    /// Whether `class`, which is about to grow, should make the other give up handles. Where both
    /// keep coming back to their peaks, the handles would only go back and forth.
    pub(super) fn favours_exchange(&mut self, class: Class) -> bool {
        if self.now < self.shrunk_until[class as usize] {
            self.no_exchange_until = self.now + EXCHANGE_MEMORY;
        }
        self.now >= self.no_exchange_until
    }

    pub(super) fn shrank(&mut self, class: Class) {
        self.shrunk_until[class as usize] = self.now + EXCHANGE_MEMORY;
    }
}

impl Growth {
    pub(super) fn by_pages(page: usize) -> Self {
        Self { handle_len: page, least: page }
    }

    /// For a block of `len` bytes. `size` and `room` are as for [`handle_len`].
    pub(super) fn for_block(len: usize, pace: Pace, size: usize, room: usize, page: usize) -> Self {
        let usual = handle_len(size, room, page);
        let (for_block, least) = match pace {
            Pace::Loading => (len, usual),
            Pace::WithinSlack => (len / HANDLES_PER_BLOCK, usual / 2),
            Pace::BeyondSlack => (len / HANDLES_PER_BLOCK, usual / 4),
        };
        let long = for_block.min(LONG_HANDLE).min(size / LONG_HANDLES_PER_POOL).min(room / HANDLES_PER_ROOM);
        Self { handle_len: usual.max(whole_pages(long, page)), least: whole_pages(least, page) }
    }

    /// What to back where `len` bytes are needed. A handle costs the same whatever its size, so a very
    /// short last one is lengthened.
    pub(super) fn lengthen(self, len: usize) -> usize {
        match len % self.handle_len {
            0 => len,
            last => len + self.least.saturating_sub(last),
        }
    }
}

fn with_slack(bytes: usize) -> usize {
    bytes + bytes / SLACK_DIVISOR
}

/// The size of a usual handle, for a pool of `size` bytes with `room` left, both after the growth.
pub(super) fn handle_len(size: usize, room: usize, page: usize) -> usize {
    whole_pages((size / HANDLES_PER_POOL).min(room / HANDLES_PER_ROOM), page)
}

/// Rounds down, but not to nothing.
fn whole_pages(bytes: usize, page: usize) -> usize {
    (bytes / page).max(1) * page
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::placement::seeded;

    proptest! {
        #![proptest_config(seeded(500))]

        /// In pages of one byte.
        #[test]
        fn growth_overshoots_by_less_than_a_usual_handle(
            len in 1..1usize << 33, size in 0..1usize << 37, room in 0..1usize << 37, pace in 0..3usize,
        ) {
            let pace = [Pace::Loading, Pace::WithinSlack, Pace::BeyondSlack][pace];
            let growth = Growth::for_block(len, pace, size, room, 1);
            prop_assert!((len..len + handle_len(size, room, 1)).contains(&growth.lengthen(len)));
            prop_assert!(growth.handle_len <= (room / HANDLES_PER_ROOM).max(1));
        }
    }
}

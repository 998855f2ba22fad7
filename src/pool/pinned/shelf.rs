//! The pinned pool's ranges, and which parts of them are free.
//!
//! # Invariant
//!
//! Each free span lies within one range, and touches no other span of that range. No work is pending on it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::device::{Address, Device, PinnedRange};
use crate::error::Result;
use crate::placement::{Range, Ranges};
use crate::pool::plan::pinning;

/// Whom a piece is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// A forked child can read it.
    Program,
    Backup,
}

#[derive(Clone, Copy)]
pub(super) struct Need {
    pub(super) device: Device,
    /// A multiple of its alignment.
    pub(super) len: usize,
    pub(super) purpose: Purpose,
}

/// An amount that rises and falls.
#[derive(Clone, Copy, Default)]
pub(crate) struct Level {
    pub(crate) current: usize,
    pub(crate) peak: usize,
    /// All that it has ever risen by.
    pub(crate) gained: usize,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Figures {
    /// The pieces that are in use or wait for copies, and their bytes.
    pub(crate) pieces: Level,
    pub(crate) live: Level,
    /// The ranges, and their bytes.
    pub(crate) ranges: Level,
    pub(crate) reserved: Level,
    /// The ranges that were pinned again after a reset.
    renewals: usize,
    pub(crate) pinning_time: Duration,
    pub(crate) unpinning_time: Duration,
}

/// A range that holds no piece.
#[derive(Clone)]
pub(super) struct Vacancy {
    pub(super) range: Range,
    pub(super) device: Device,
    pub(super) since: Instant,
}

struct Entry {
    pinned: PinnedRange,
    /// Rises with each range.
    serial: usize,
    vacant_since: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Shelf {
    ranges: Ranges<Entry>,
    free: Ranges<()>,
    /// The same spans, as lengths and starts.
    by_len: BTreeSet<(usize, Address)>,
    of_program: Ranges<()>,
    pub(super) figures: Figures,
    /// The bytes of the ranges that are being pinned, which count against the limit.
    pub(super) incoming: usize,
    /// The most live bytes since idle memory was last given up.
    pub(super) most_needed: usize,
    /// For a trim that waits for idle devices: the idle bytes that it leaves, and when it was asked for.
    pub(super) owed_trim: Option<(usize, Instant)>,
}

impl Level {
    /// All that it has ever fallen by.
    pub(crate) fn lost(self) -> usize {
        self.gained - self.current
    }

    fn rise(&mut self, by: usize) {
        (self.current, self.gained) = (self.current + by, self.gained + by);
        self.peak = self.peak.max(self.current);
    }
}

impl Figures {
    pub(crate) fn pinning_calls(&self) -> usize {
        self.ranges.gained + self.renewals
    }

    pub(super) fn reset_peaks(&mut self) {
        for level in [&mut self.pieces, &mut self.live, &mut self.ranges, &mut self.reserved] {
            level.peak = level.current;
        }
    }
}

impl Shelf {
    /// Takes the tightest span, or for a backup the first in the order of the ranges' age. A sleep that
    /// repeats is then laid out as it was the first time, and fits. `is_short` admits any range.
    pub(super) fn take(&mut self, need: Need, is_short: bool) -> Result<Option<Address>> {
        let Need { device, len, purpose } = need;
        let mut fitting = self.by_len.range((len, 0)..).filter_map(|&(span_len, span_start)| {
            let start = span_start.next_multiple_of(pinning::alignment(len));
            let (range, entry) = self.ranges.holding(span_start)?;
            let fits = start + len <= span_start + span_len
                && entry.pinned.device.is_host() == device.is_host()
                && (is_short || pinning::suits(range.len(), len));
            fits.then_some((entry.serial, start))
        });
        let Some((_, start)) = (if purpose == Purpose::Backup { fitting.min() } else { fitting.next() })
        else {
            return Ok(None);
        };
        let has_renewed = self.edit(start, |entry| entry.pinned.renew(device))?;
        self.figures.renewals += usize::from(has_renewed);
        Ok(Some(self.carve(start, need)))
    }

    /// Adds a new range, and takes its start.
    pub(super) fn add_and_take(&mut self, pinned: PinnedRange, need: Need) -> Address {
        let range = pinned.range();
        self.figures.ranges.rise(1);
        self.figures.reserved.rise(range.len());
        self.put_back(pinned);
        self.carve(range.start, need)
    }

    pub(super) fn give_back(&mut self, piece: Range) {
        let (range, _) = self.ranges.holding(piece.start).expect("a range outlives its pieces");
        self.of_program.remove(piece.start);
        self.figures.pieces.current -= 1;
        self.figures.live.current -= piece.len();
        let mut span = piece.clone();
        if piece.start > range.start {
            span.start = self.unlist(piece.start - 1).map_or(span.start, |before| before.start);
        }
        if piece.end < range.end {
            span.end = self.unlist(piece.end).map_or(span.end, |after| after.end);
        }
        if span == range {
            self.edit(range.start, |entry| entry.vacant_since = Some(Instant::now()));
        }
        self.list(span);
    }

    pub(super) fn holds(&self, address: Address) -> bool {
        self.ranges.holding(address).is_some()
    }

    /// The shortest first.
    pub(super) fn vacancies(&self) -> Vec<Vacancy> {
        let vacancy = |(range, entry): (Range, &Entry)| {
            Some(Vacancy { range, device: entry.pinned.device, since: entry.vacant_since? })
        };
        let mut vacancies: Vec<_> = self.ranges.starting_in(..).filter_map(vacancy).collect();
        vacancies.sort_by_key(|vacancy| vacancy.range.len());
        vacancies
    }

    /// Takes out a range, unless it was used meanwhile. `put_back` or `note_released` must follow.
    pub(super) fn take_out(&mut self, vacancy: &Vacancy) -> Option<PinnedRange> {
        let start = vacancy.range.start;
        self.ranges.starting_at(start).filter(|(_, entry)| entry.vacant_since == Some(vacancy.since))?;
        self.unlist(start);
        self.ranges.remove(start).map(|(_, entry)| entry.pinned)
    }

    pub(super) fn put_back(&mut self, pinned: PinnedRange) {
        let (range, serial) = (pinned.range(), self.figures.ranges.gained);
        self.ranges.insert(range.clone(), Entry { pinned, serial, vacant_since: Some(Instant::now()) });
        self.list(range);
    }

    pub(super) fn note_released(&mut self, len: usize) {
        self.figures.ranges.current -= 1;
        self.figures.reserved.current -= len;
    }

    /// Keeps all but the program's own pieces out of forked children.
    pub(super) fn prepare_for_fork(&self) {
        for (range, entry) in self.ranges.starting_in(..) {
            entry.pinned.bequeath_only(self.of_program.starting_in(range).map(|(piece, ())| piece));
        }
    }

    fn carve(&mut self, start: Address, need: Need) -> Address {
        let (span, piece) = (self.unlist(start).expect("the piece is free"), start..start + need.len);
        self.list(span.start..piece.start);
        self.list(piece.end..span.end);
        self.edit(start, |entry| entry.vacant_since = None);
        if need.purpose == Purpose::Program {
            self.of_program.insert(piece, ());
        }
        self.figures.pieces.rise(1);
        self.figures.live.rise(need.len);
        self.most_needed = self.most_needed.max(self.figures.live.current);
        start
    }

    fn edit<T>(&mut self, address: Address, edit: impl FnOnce(&mut Entry) -> T) -> T {
        edit(self.ranges.holding_mut(address).expect("the address lies in a range"))
    }

    fn list(&mut self, span: Range) {
        if !span.is_empty() {
            self.by_len.insert((span.len(), span.start));
            self.free.insert(span, ());
        }
    }

    /// Takes out the free span that holds `address`, if any.
    fn unlist(&mut self, address: Address) -> Option<Range> {
        let (span, ()) = self.free.holding(address)?;
        self.by_len.remove(&(span.len(), span.start));
        self.free.remove(span.start).map(|(span, ())| span)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::Index};

    use super::*;
    use crate::device::host;
    use crate::placement::{covers, overlap, seeded};

    fn place(shelf: &mut Shelf, size: usize, purpose: Purpose) -> Range {
        let need = Need { device: host(), len: size.next_multiple_of(pinning::alignment(size)), purpose };
        let start = shelf.take(need, false).unwrap().unwrap_or_else(|| {
            let len = pinning::usual_range(need.len, shelf.figures.reserved.current);
            shelf.add_and_take(PinnedRange::new(host(), len, false).unwrap(), need)
        });
        start..start + need.len
    }

    /// Frees the pieces, after which each range must be vacant.
    fn clear(shelf: &mut Shelf, pieces: Vec<Range>) {
        pieces.into_iter().for_each(|piece| shelf.give_back(piece));
        assert_eq!(shelf.vacancies().len(), shelf.figures.ranges.current);
    }

    fn release(mut shelf: Shelf) {
        shelf.vacancies().iter().for_each(|vacancy| shelf.take_out(vacancy).unwrap().release().unwrap());
        assert!(shelf.by_len.is_empty());
    }

    fn any_size() -> impl Strategy<Value = usize> {
        (0..26u32).prop_flat_map(|bits| 1usize << bits..2 << bits)
    }

    proptest! {
        #![proptest_config(seeded(30))]

        #[test]
        fn each_piece_lies_alone_in_one_range(steps in vec((any_size(), any::<Option<Index>>()), 0..60)) {
            let (mut shelf, mut pieces) = (Shelf::default(), Vec::<Range>::new());
            for (size, freed) in steps {
                let piece = place(&mut shelf, size, Purpose::Program);
                prop_assert!(covers(&shelf.ranges.holding(piece.start).unwrap().0, &piece));
                prop_assert!(piece.start.is_multiple_of(pinning::alignment(size)));
                prop_assert!(pieces.iter().all(|other| overlap(other, &piece).is_empty()));
                pieces.push(piece);
                freed.inspect(|at| shelf.give_back(pieces.swap_remove(at.index(pieces.len()))));
            }
            clear(&mut shelf, pieces);
            release(shelf);
        }

        #[test]
        fn backups_that_repeat_lie_where_they_did(sizes in vec(any_size(), 0..40)) {
            let mut shelf = Shelf::default();
            let [first, second] = [(); 2].map(|()| {
                let pieces = Vec::from_iter(sizes.iter().map(|&size| place(&mut shelf, size, Purpose::Backup)));
                clear(&mut shelf, pieces.clone());
                pieces
            });
            prop_assert_eq!(first, second);
            release(shelf);
        }
    }
}

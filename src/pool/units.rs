//! Whole idle handles or segments, which are the units in which memory changes sections or leaves the pool.

use super::class::Class;
use super::commons::Reach;
use super::state::State;
use crate::books::stock::Allocation;
use crate::error::Result;
use crate::placement::{ALIGNMENT, Range, push_merging};

const EVERYWHERE: Range = 0..usize::MAX;

impl State {
    /// Moves whole idle handles or segments that are within reach from one section to another of the
    /// same kind, and returns them. `settle_annexed` must follow before the lock is free.
    pub(super) fn annex(&mut self, from: usize, to: usize, class: Class, reach: Reach) -> Result<Vec<Range>> {
        let surplus = self.sections[from].surplus();
        if surplus == 0 || self.sections[from].is_paged != self.sections[to].is_paged {
            return Ok(Vec::new());
        }
        self.sections[from].commons[class as usize].refresh(reach)?;
        let runs = joined(&self.idle_units(from, class, (EVERYWHERE, reach), usize::MAX, surplus));
        let [from, to] = self.sections.get_disjoint_mut([from, to]).expect("they are two sections");
        runs.iter().for_each(|run| from.hand_to(to, class, run));
        Ok(runs)
    }

    /// Gives back what is still wholly idle of an annexed run, and charges the rest to its new tag.
    pub(super) fn settle_annexed(&mut self, from: usize, to: usize, class: Class, run: Range) {
        let unused = joined(&self.idle_units(to, class, (run.clone(), Reach::Any), usize::MAX, usize::MAX));
        let [from, to] = self.sections.get_disjoint_mut([from, to]).expect("they are two sections");
        unused.iter().for_each(|run| to.hand_to(from, class, run));
        let kept = run.len() - unused.iter().map(Range::len).sum::<usize>();
        from.account.inspect(|account| account.lose(kept));
        to.account.inspect(|account| account.gain(kept));
    }

    /// Whole handles or segments of a section's commons, highest first, until they make up `wanted`
    /// bytes, and never more than `allowed`.
    fn idle_units(
        &self,
        section: usize,
        class: Class,
        (within, reach): (Range, Reach),
        wanted: usize,
        allowed: usize,
    ) -> Vec<Range> {
        let (idle, mut bytes) =
            (self.sections[section].commons[class as usize].reachable_within(within, reach), 0);
        let is_taken = |unit: &Range| {
            let is_taken = bytes < wanted && bytes + unit.len() <= allowed;
            bytes += if is_taken { unit.len() } else { 0 };
            is_taken
        };
        idle.into_iter().rev().flat_map(|run| self.units_in(section, run)).filter(is_taken).collect()
    }

    /// The whole handles or segments in a run of a section, highest first.
    pub(super) fn units_in(&self, section: usize, run: Range) -> impl Iterator<Item = Range> {
        let pages = self.source.pages.as_ref().filter(|_| self.sections[section].is_paged);
        let homes = pages.map(|pages| pages.homes_within(&run).rev());
        let segment = (pages.is_none() && self.source.segments.is_whole(&run)).then_some(run);
        homes.into_iter().flatten().chain(segment)
    }

    /// The done units that a section can give back without going below its floor or the pool's.
    pub(super) fn releasable(
        &self,
        section: usize,
        class: Class,
        wanted: usize,
        pool_floor: usize,
    ) -> Vec<Range> {
        let allowed = self.sections[section].surplus().min(self.size().saturating_sub(pool_floor));
        self.idle_units(section, class, (EVERYWHERE, Reach::Done), wanted, allowed)
    }

    /// Gives up done handles of a section's commons until `wanted` bytes have gone. Returns the bytes.
    pub(super) fn release_handles(
        &mut self,
        section: usize,
        class: Class,
        wanted: usize,
        pool_floor: usize,
    ) -> Result<usize> {
        let homes = self.releasable(section, class, wanted, pool_floor);
        joined(&homes).into_iter().try_for_each(|run| self.release_run(section, class, run))?;
        Ok(homes.iter().map(Range::len).sum())
    }

    /// Gives up a run of whole handles that are done in the commons.
    pub(super) fn release_run(&mut self, section: usize, class: Class, run: Range) -> Result<()> {
        let pages = self.source.pages_mut();
        self.views.hide(pages, &run)?;
        self.sections[section].lose(class, &run);
        pages.release(run)
    }

    /// Takes wholly idle, done segments out of the pool until they make up `wanted` bytes. The
    /// caller frees them once it holds no lock.
    pub(super) fn take_segments(
        &mut self,
        section: usize,
        class: Class,
        wanted: usize,
        pool_floor: usize,
    ) -> Vec<Allocation> {
        let places = self.releasable(section, class, wanted, pool_floor);
        self.remove_segments(section, class, &places)
    }

    /// Takes out all segments, whatever their fences and floors say. They must hold no block.
    pub(super) fn take_all_segments(&mut self) -> Vec<Allocation> {
        let mut segments = Vec::new();
        for class in Class::ALL {
            for member in &mut self.heaps.members {
                let section = &mut self.sections[member.heap.section];
                if section.is_paged {
                    continue;
                }
                for range in { member.heap }.lock().index(class).shed(ALIGNMENT, None) {
                    member.lose(class, range.len());
                    section.commons[class as usize].insert(range, None);
                }
            }
            for section in Vec::from_iter((0..self.sections.len()).filter(|&at| !self.sections[at].is_paged))
            {
                let places =
                    self.idle_units(section, class, (EVERYWHERE, Reach::Any), usize::MAX, usize::MAX);
                segments.extend(self.remove_segments(section, class, &places));
            }
        }
        segments
    }

    pub(super) fn remove_segments(
        &mut self,
        section: usize,
        class: Class,
        places: &[Range],
    ) -> Vec<Allocation> {
        places.iter().for_each(|place| self.sections[section].lose(class, place));
        places.iter().filter_map(|place| self.source.segments.remove(place)).collect()
    }
}

/// Ranges that come highest first, joined where they touch.
fn joined(descending: &[Range]) -> Vec<Range> {
    let mut runs = Vec::new();
    descending.iter().rev().for_each(|range| push_merging(&mut runs, range.clone()));
    runs
}

//! Gives up the pool's memory that has been idle for a long time, while the rest is in use.
//!
//! # Invariant
//!
//! A handle keeps its date only while it is not used. It loses it when a heap takes it from the commons, when a
//! look finds a block in it, or when a block was freed in it. To see that, a heap's frees leave the warm path
//! until each of its dated handles has had one.
//!
//! Only old handles ever leave their heaps, so a workload that repeats is laid out as it is without dates.

use std::time::Instant;

use super::Pool;
use super::class::Class;
use super::commons::Reach;
use super::plan::ageing::{Ageing, Idle};
use super::state::State;
use crate::books::stock::Allocation;
use crate::error::Result;
use crate::placement::{Range, RangeMap, Ranges, overlap};

/// A whole handle or segment, with its section and class.
type Unit = (usize, Class, Range);

impl Pool {
    /// Releases what `ageing` finds old enough, and waits for no stream. No lock may be held.
    pub(crate) fn release_aged(&self, ageing: &mut Ageing) -> Result<()> {
        let (floor, mut state) = (self.books.ledger.floor(), self.state.lock());
        let (now, mut segments) = (Instant::now(), Vec::new());
        let mut old = state.date_idle_units(now);
        old.retain(|idle| ageing.is_old(idle.since, now));
        let chosen = ageing.choose(now, state.size(), state.above_floors(old, floor));
        let outcome = state.release_units(&chosen, &mut segments, |idle| ageing.note_release(now, idle));
        drop(state);
        Allocation::free_all(segments).and(outcome)
    }

    /// Lets frees take the warm path again.
    pub(crate) fn forget_dates(&self) {
        let mut state = self.state.lock();
        state.dates = RangeMap::default();
        state
            .heaps
            .members
            .iter()
            .for_each(|member| drop(member.heap.lock().watch_for_use(Ranges::default())));
    }
}

impl State {
    /// Brings the dates up to `now`, and returns the wholly idle units that no graph may use, highest first.
    fn date_idle_units(&mut self, now: Instant) -> Vec<Idle<Unit>> {
        let mut earlier = std::mem::take(&mut self.dates);
        let mut idle: Vec<[RangeMap<()>; 2]> = self.sections.iter().map(|_| Default::default()).collect();
        for member in &self.heaps.members {
            let (section, mut heap, mut watched) =
                (member.heap.section, member.heap.lock(), Ranges::default());
            if member.owned > 0 && !heap.order.is_kept_for_graphs() {
                for class in Class::ALL {
                    for range in heap.index(class).sheddable_ranges(self.books.page) {
                        self.cut_by_handle(section, &range)
                            .into_iter()
                            .for_each(|part| watched.insert(part, ()));
                        idle[section][class as usize].insert(range, ());
                    }
                }
            }
            heap.watch_for_use(watched).iter().for_each(|used| earlier.remove(used));
        }
        let (mut dates, mut units) = (RangeMap::default(), Vec::new());
        for class in [Class::Large, Class::Small] {
            for (at, section) in self.sections.iter().enumerate() {
                let runs = &mut idle[at][class as usize];
                let in_commons = section.commons[class as usize].reachable(Reach::Any);
                in_commons.into_iter().for_each(|range| runs.insert(range, ()));
                for unit in runs.iter().rev().flat_map(|(run, ())| self.units_in(at, run)) {
                    let since = earlier
                        .within(unit.clone())
                        .find(|(part, _)| *part == unit)
                        .map_or(now, |(_, &since)| since);
                    dates.insert(unit.clone(), since);
                    units.push(Idle { bytes: unit.len(), unit: (at, class, unit), since });
                }
            }
        }
        self.dates = dates;
        units
    }

    fn cut_by_handle(&self, section: usize, range: &Range) -> Vec<Range> {
        match self.sections[section].is_paged {
            true => self.source.pages().homes_touching(range).map(|home| overlap(&home, range)).collect(),
            false => vec![range.clone()],
        }
    }

    /// As many of the units as the floors let go.
    fn above_floors(&self, mut units: Vec<Idle<Unit>>, pool_floor: usize) -> Vec<Idle<Unit>> {
        let mut of_pool = self.size().saturating_sub(pool_floor);
        let mut of_sections: Vec<_> = self.sections.iter().map(|section| section.surplus()).collect();
        units.retain(|&Idle { unit: (section, ..), bytes, .. }| {
            let may_go = bytes <= of_pool.min(of_sections[section]);
            if may_go {
                (of_pool, of_sections[section]) = (of_pool - bytes, of_sections[section] - bytes);
            }
            may_go
        });
        units
    }

    /// Moves the units to the commons, and releases those whose work has ended. The caller frees the
    /// `segments` once it holds no lock.
    fn release_units(
        &mut self,
        units: &[Idle<Unit>],
        segments: &mut Vec<Allocation>,
        mut note_release: impl FnMut(&Idle<Unit>),
    ) -> Result<()> {
        if units.is_empty() {
            return Ok(());
        }
        for class in Class::ALL {
            let of_class = units.iter().filter(|idle| idle.unit.1 == class);
            let ranges: Vec<_> = of_class.map(|idle| idle.unit.2.clone()).collect();
            for member in (0..self.heaps.members.len()).filter(|_| !ranges.is_empty()) {
                self.withdraw_within(member, class, &ranges, 1)?;
            }
            for section in &mut self.sections {
                section.commons[class as usize].refresh(Reach::Done)?;
            }
        }
        for idle @ Idle { unit: (at, class, range), .. } in units {
            let section = &self.sections[*at];
            if section.commons[*class as usize].reachable_within(range.clone(), Reach::Done)
                != [range.clone()]
            {
                continue;
            }
            note_release(idle);
            self.budget.forget_peak();
            match section.is_paged {
                true => self.release_run(*at, *class, range.clone())?,
                false => segments.extend(self.remove_segments(*at, *class, std::slice::from_ref(range))),
            }
        }
        self.heaps.sweep()
    }
}

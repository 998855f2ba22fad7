//! Gives up the pool's memory that has been idle for a long time, while the rest is in use.
//!
//! The warm path notes no time. Instead the heaps give up their idle pages now and then, and take back what
//! they need. So whatever has stayed in the commons since it was dated has not been used since.

use std::time::Instant;

use super::Pool;
use super::class::Class;
use super::commons::Reach;
use super::plan::ageing::{Ageing, Idle};
use super::state::{EVERYWHERE, State, Terms};
use crate::books::stock::Allocation;
use crate::error::Result;
use crate::placement::Range;

impl Pool {
    /// Moves the heaps' idle pages to the commons, where they start to age.
    pub(crate) fn gather_idle(&self) -> Result<()> {
        let mut state = self.state.lock();
        state.withdraw_all_on(Terms::WithRoom, self.books.page, |_| true)?;
        state.heaps.sweep()
    }

    /// Releases what `ageing` finds old enough, and waits for no stream. No lock may be held.
    pub(crate) fn release_aged(&self, ageing: &mut Ageing) -> Result<()> {
        let (floor, mut state) = (self.books.ledger.floor(), self.state.lock());
        let (now, size, mut segments) = (Instant::now(), state.size(), Vec::new());
        let old = state.old_units(ageing, now, floor)?;
        let chosen = ageing.choose(now, size, old);
        if !chosen.is_empty() {
            state.budget.forget_peak();
        }
        let outcome = chosen.into_iter().try_for_each(|(section, class, unit)| {
            if state.sections[section].is_paged {
                return state.release_run(section, class, unit);
            }
            segments.extend(state.remove_segments(section, class, &[unit]));
            Ok(())
        });
        drop(state);
        Allocation::free_all(segments).and(outcome)
    }
}

impl State {
    /// The done handles and segments that are old enough, as far as the floors let them go.
    fn old_units(
        &mut self,
        ageing: &Ageing,
        now: Instant,
        pool_floor: usize,
    ) -> Result<Vec<Idle<(usize, Class, Range)>>> {
        let (mut old, mut above_floor) = (Vec::new(), self.size().saturating_sub(pool_floor));
        for section in 0..self.sections.len() {
            let mut surplus = self.sections[section].surplus();
            for class in [Class::Large, Class::Small] {
                let commons = &mut self.sections[section].commons[class as usize];
                commons.date(now);
                commons.refresh(Reach::Done)?;
                for unit in self.idle_units(section, class, (EVERYWHERE, Reach::Done), usize::MAX, usize::MAX)
                {
                    let since =
                        self.sections[section].commons[class as usize].idle_since(&unit).unwrap_or(now);
                    let bytes = unit.len();
                    if ageing.is_old(since, now) && bytes <= surplus.min(above_floor) {
                        (surplus, above_floor) = (surplus - bytes, above_floor - bytes);
                        old.push(Idle { unit: (section, class, unit), bytes, since });
                    }
                }
            }
        }
        Ok(old)
    }
}

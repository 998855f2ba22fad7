//! How much of the pool's idle memory a trim could release. Counting it moves nothing and calls no driver.

use super::Pool;
use super::class::Class;
use super::commons::Reach;
use super::state::State;
use crate::books::blocks::Owner;
use crate::placement::RangeMap;

pub(crate) struct IdleBytes {
    /// With the freed blocks that wait for other streams.
    pub(crate) all: usize,
    /// Whole handles or segments above the floors, which no graph may use. Work on them may be pending.
    pub(crate) releasable: usize,
}

impl Pool {
    pub(crate) fn idle_bytes(&self) -> IdleBytes {
        let state = self.state.lock();
        let awake = state.heaps.members.iter().filter(|member| !member.heap.is_asleep());
        let all = state.size().saturating_sub(awake.map(|member| member.heap.counters.live()).sum());
        let of_section = |at| {
            let whole = Class::ALL.into_iter().map(|class| state.wholly_idle(at, class));
            whole.sum::<usize>().min(state.sections[at].surplus())
        };
        let above_floor = state.size().saturating_sub(self.books.ledger.floor());
        IdleBytes {
            all,
            releasable: (0..state.sections.len()).map(of_section).sum::<usize>().min(above_floor).min(all),
        }
    }
}

impl State {
    fn wholly_idle(&self, at: usize, class: Class) -> usize {
        let (section, mut idle) = (&self.sections[at], RangeMap::default());
        section.commons[class as usize]
            .reachable(Reach::Any)
            .into_iter()
            .for_each(|run| idle.insert(run, ()));
        for member in self.heaps.members.iter().filter(|member| member.heap.section == at) {
            let mut heap = member.heap.lock();
            if !heap.order.is_kept_for_graphs() {
                heap.index(class).free_ranges(self.books.page).for_each(|run| idle.insert(run, ()));
            }
        }
        let whole_bytes = |(run, ()): (_, &())| match self.source.pages.as_ref().filter(|_| section.is_paged)
        {
            Some(pages) => pages.homes_within(&run).map(|home| home.len()).sum(),
            None if self.source.segments.is_whole(&run) => run.len(),
            None => 0,
        };
        idle.iter().map(whole_bytes).sum()
    }
}

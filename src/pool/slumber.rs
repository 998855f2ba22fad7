//! What a section's sleep changes in the pool's books, and which of its bytes have to come back.

use std::sync::atomic::Ordering::Relaxed;

use super::class::Class;
use super::commons::Reach;
use super::handover::Terms;
use super::heap::ViewUse;
use super::section::Slumber;
use super::source::pages::Layout;
use super::state::State;
use crate::device::sleepers::Notice;
use crate::error::Result;
use crate::placement::{Range, RangeMap};

/// A shorter free range is saved with its neighbours, to spare a copy of their own.
const LEAST_GAP: usize = 256 << 10;

impl State {
    pub(super) fn set_asleep(&mut self, at: usize, is_asleep: bool) {
        let section = &mut self.sections[at];
        section.is_asleep = is_asleep;
        if std::mem::replace(&mut section.is_counted, !is_asleep) == is_asleep
            && let Some(account) = section.account
        {
            if is_asleep {
                account.lose(section.size());
                account.add(|each| &each.ties, 1);
            } else {
                account.gain(section.size());
                account.subtract(|each| &each.ties, 1);
            }
        }
        for member in self.heaps.members.iter().filter(|member| member.heap.section == at) {
            let _allocating = member.heap.lock();
            member.heap.counters.is_asleep.store(is_asleep, Relaxed);
        }
    }

    /// Releases a closed section's idle handles, which waking would only have to bring back.
    pub(super) fn shed_for_sleep(&mut self, at: usize) -> Result<()> {
        self.as_if_awake(at, |state| {
            Class::ALL.into_iter().try_for_each(|class| {
                state.sections[at].commons[class as usize].refresh(Reach::Done)?;
                state.release_handles(at, class, usize::MAX, 0).map(drop)
            })
        })
    }

    /// Gives up the homes whose blocks were freed in their sleep, so that waking needs no memory for
    /// them. They are unmapped, and so have no work pending, whatever their fences say.
    pub(super) fn forget_freed(&mut self, at: usize, slumber: &mut Slumber) -> Result<()> {
        self.as_if_awake(at, |state| {
            state.withdraw_all(Terms::Pressed, |heap| heap.section == at)?;
            let (Some(pages), section) = (&mut state.source.pages, &mut state.sections[at]) else {
                return Ok(());
            };
            let mut kept = Vec::new();
            for home in &slumber.layout.homes {
                let is_idle = |&class: &Class| {
                    section.commons[class as usize].reachable_within(home.clone(), Reach::Any)
                        == [home.clone()]
                };
                match Class::ALL.into_iter().find(is_idle).filter(|_| home.len() <= section.surplus()) {
                    Some(class) => {
                        state.views.hide(pages, home)?;
                        pages.unmap_view(home.clone())?;
                        section.lose(class, home);
                    }
                    None if section.territory.within(home.clone()).next().is_none() => {}
                    None => kept.push(home.clone()),
                }
            }
            let (shown, views) = state.views.showing(&section.territory);
            *slumber = state.slumber(at, (Layout { homes: kept, shown }, views));
            Ok(())
        })
    }

    pub(super) fn slumber(&self, at: usize, (layout, _views): (Layout, Vec<ViewUse>)) -> Slumber {
        let tag = self.sections[at].tag;
        let _notice = Notice::new(
            self.books.device,
            tag.described(),
            tag.sleeps_with().map(|model| model.0),
            layout.runs(),
        );
        Slumber { layout, _views, _notice }
    }

    /// For the moment ranges may leave the section, but its heaps stay closed and the lock is held.
    fn as_if_awake(&mut self, at: usize, change: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.sections[at].is_asleep = false;
        let outcome = change(self);
        self.sections[at].is_asleep = true;
        outcome
    }

    pub(super) fn layout(&self, at: usize) -> (Layout, Vec<ViewUse>) {
        let territory = &self.sections[at].territory;
        let homes_in = |(run, ()): (Range, &())| {
            self.source.pages.iter().flat_map(move |pages| pages.homes_within(&run))
        };
        let (shown, views) = self.views.showing(territory);
        (Layout { homes: territory.iter().flat_map(homes_in).collect(), shown }, views)
    }

    /// All that is not free, and all that a graph may read although the program has freed it.
    pub(super) fn ranges_in_use(&self, at: usize) -> Vec<Range> {
        let (section, mut in_use) = (&self.sections[at], RangeMap::default());
        section.territory.iter().for_each(|(run, ())| in_use.insert(run, ()));
        section
            .commons
            .iter()
            .flat_map(|commons| commons.reachable(Reach::Any))
            .for_each(|idle| in_use.remove(&idle));
        for member in self.heaps.members.iter().filter(|member| member.heap.section == at) {
            let mut state = member.heap.lock();
            let is_kept = state.order.is_kept_for_graphs();
            for class in Class::ALL.into_iter().filter(|_| !is_kept) {
                state.index(class).free_ranges(LEAST_GAP).for_each(|free| in_use.remove(&free));
            }
            if !member.heap.aliases() {
                state.stitched_ranges().for_each(|range| in_use.insert(range, ()));
            }
        }
        in_use.iter().map(|(range, ())| range).collect()
    }
}

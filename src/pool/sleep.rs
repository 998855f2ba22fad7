//! Sleep: a section gives up its physical memory and keeps its addresses.
//!
//! # Invariant
//!
//! A section has a [`Slumber`] from the moment that its bytes are safe, or may be lost, until they
//! are back. Each step between can be repeated, so whichever driver call fails, both sleeping and
//! waking can be tried again.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Pool;
use super::class::Class;
use super::commons::Reach;
use super::heap::{Heap, ViewUse};
use super::section::Slumber;
use super::source::pages::Layout;
use super::state::State;
use crate::books::tag::TagId;
use crate::books::{Books, Deferred};
use crate::device::{self, Backup};
use crate::error::{Error, Result};
use crate::order::{Fence, graphs, uses, whole_device};
use crate::placement::{Range, RangeMap};
use crate::sync::{Mutex, MutexGuard};

/// A shorter free range is saved with its neighbours, to spare a copy of their own.
const LEAST_GAP: usize = 256 << 10;

/// What becomes of a sleeping tag's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contents {
    /// They wait in the host's memory.
    Keep,
    /// They are undefined after waking.
    Discard,
}

/// The work that a sleep waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SleepWait {
    AllStreams,
    /// Those that the blocks were allocated or recorded on.
    OwnStreams,
}

type Turn<'a> = (usize, MutexGuard<'a, Option<Slumber>>);

impl Pool {
    /// Puts the tag's section to sleep, or without a tag all of them. No lock may be held.
    pub(crate) fn sleep(&self, tag: Option<TagId>, contents: Contents, wait: SleepWait) -> Result<()> {
        tag.inspect(|&tag| self.open_section(tag));
        let slots = self.slumbers(tag);
        let mut turns: Vec<Turn> = slots.iter().map(|(at, slot)| (*at, slot.lock())).collect();
        let awake: Vec<_> =
            turns.iter().filter(|(_, slumber)| slumber.is_none()).map(|(at, _)| *at).collect();
        let mut slumbers = self.prepare(&awake, contents, wait).inspect_err(|_| {
            let mut state = self.state.lock();
            awake.iter().for_each(|&at| state.set_asleep(at, false));
        })?;
        let mut fresh: Vec<_> = turns.extract_if(.., |(_, slumber)| slumber.is_none()).collect();
        fresh.iter_mut().zip(slumbers.drain(..)).for_each(|((_, slot), slumber)| **slot = Some(slumber));
        self.put_down(&turns).and_then(|()| self.put_down(&fresh)).inspect_err(|_| {
            // The caller reports the failure that led here. What does not wake now stays asleep.
            let _ = self.bring_up(&mut fresh);
        })
    }

    /// No lock may be held.
    pub(crate) fn wake(&self, tag: Option<TagId>) -> Result<()> {
        let slots = self.slumbers(tag);
        let turns = slots.iter().map(|(at, slot)| (*at, slot.lock()));
        let mut asleep: Vec<Turn> = turns.filter(|(_, slumber)| slumber.is_some()).collect();
        self.put_down(&asleep)?;
        for (at, slot) in &mut asleep {
            slot.iter_mut()
                .try_for_each(|slumber| self.state.lock().forget_freed(self.books.page, *at, slumber))?;
        }
        // The caller reports the failure that led here.
        self.bring_up(&mut asleep).inspect_err(|_| drop(self.put_down(&asleep)))
    }

    /// The memory that waking takes.
    pub(crate) fn asleep_bytes(&self, tag: Option<TagId>) -> usize {
        let state = self.state.lock();
        let asleep = state
            .sections
            .iter()
            .filter(|section| section.is_asleep && tag.is_none_or(|tag| tag == section.tag));
        asleep.map(|section| section.size()).sum()
    }

    /// In the order in which they are locked.
    fn slumbers(&self, tag: Option<TagId>) -> Vec<(usize, Arc<Mutex<Option<Slumber>>>)> {
        let state = self.state.lock();
        let sections =
            state.sections.iter().enumerate().filter(|(_, section)| tag.is_none_or(|tag| tag == section.tag));
        sections.map(|(at, section)| (at, Arc::clone(&section.slumber))).collect()
    }

    /// Closes the sections, waits for their work, and saves their bytes.
    fn prepare(&self, sections: &[usize], contents: Contents, wait: SleepWait) -> Result<Vec<Slumber>> {
        if sections.is_empty() {
            return Ok(Vec::new());
        }
        let capturing =
            || Error::not_supported("a graph is being captured; sleep before or after the capture");
        if whole_device::unless_capturing(self.books.device, || Ok(()))?.is_none() {
            return Err(capturing());
        }
        let (mut fences, has_unknown_work) = self.state.lock().close(self.books, sections)?;
        let is_here = |deferred: &Deferred| match deferred {
            Deferred::Block { owner, .. } => Heap::numbered(owner.heap_number() as usize)
                .is_some_and(|heap| sections.contains(&heap.section)),
            Deferred::Allocation(_) => false,
        };
        fences.extend(self.books.pending.fences(is_here));
        let state = self.state.lock();
        let runs: Vec<_> = sections.iter().flat_map(|&at| state.layout(at).0.runs()).collect();
        drop(state);
        fences.extend(uses::fences(|address| runs.iter().any(|run| run.contains(&address)))?);
        let mut devices = Vec::new();
        if wait == SleepWait::AllStreams || has_unknown_work {
            devices.push(self.books.device);
        }
        if wait == SleepWait::AllStreams && !self.books.device.is_host() {
            // Their streams may be reading the blocks too.
            let others = Books::all().map(|other| other.device);
            for other in others.filter(|&other| !other.is_host() && !device::same(other, self.books.device)) {
                fences.extend(whole_device::known_work(other)?.ok_or_else(capturing)?);
            }
        }
        graphs::advance(self.books.device)?;
        for held in fences.iter().filter(|fence| !fence.can_be_awaited()).map(|fence| fence.stream().device) {
            if !devices.iter().any(|&known| device::same(known, held)) {
                devices.push(held);
            }
        }
        for device in devices {
            whole_device::wait(device)?.then_some(()).ok_or_else(capturing)?;
        }
        fences.iter().try_for_each(|fence| fence.wait())?;
        self.books.finish_pending()?;
        let save = |&at: &usize| {
            let mut state = self.state.lock();
            state.shed_for_sleep(at)?;
            let ((layout, _views), in_use) = (state.layout(at), state.ranges_in_use(at));
            drop(state);
            let backup =
                (contents == Contents::Keep).then(|| Backup::save(self.books.device, in_use)).transpose()?;
            Ok(Slumber { layout, backup, _views })
        };
        sections.iter().map(save).collect()
    }

    fn put_down(&self, turns: &[Turn]) -> Result<()> {
        for slumber in turns.iter().flat_map(|(_, slumber)| slumber.as_ref()) {
            slumber.backup.iter().try_for_each(Backup::settle)?;
            self.state
                .lock()
                .source
                .pages
                .iter_mut()
                .try_for_each(|pages| pages.put_down(&slumber.layout))?;
        }
        Ok(())
    }

    fn bring_up(&self, turns: &mut [Turn]) -> Result<()> {
        let slumbers = || turns.iter().flat_map(|(_, slumber)| slumber.as_ref());
        if let Some(pages) = &mut self.state.lock().source.pages {
            slumbers().try_for_each(|slumber| pages.bring_up(&slumber.layout))?;
        }
        for Slumber { layout, backup, .. } in slumbers() {
            backup.iter().try_for_each(|backup| backup.restore(&layout.runs()))?;
        }
        for (at, slumber) in turns {
            self.state.lock().set_asleep(*at, false);
            **slumber = None;
        }
        Ok(())
    }
}

impl State {
    /// Stops the sections' allocations. Returns fences behind their work, and whether some may be on
    /// a stream that cannot be fenced.
    fn close(&mut self, books: &Books, sections: &[usize]) -> Result<(Vec<Arc<Fence>>, bool)> {
        if sections.iter().any(|&at| !self.sections[at].is_paged && self.sections[at].size() > 0) {
            return Err(Error::not_supported(
                "sleep needs virtual memory management, which vmm=off or the device rules out",
            ));
        }
        self.withdraw_all(books.page, |heap| sections.contains(&heap.section))?;
        let (mut fences, mut has_unknown_work) = (Vec::new(), false);
        for &at in sections {
            self.set_asleep(at, true);
            fences.extend(
                self.sections[at].commons.iter().flat_map(|commons| commons.all_obstacles(Reach::Done)),
            );
        }
        for member in self.heaps.members.iter().filter(|member| sections.contains(&member.heap.section)) {
            let state = member.heap.lock();
            if member.owned > 0 {
                fences.extend(state.order.fence_now()?);
                has_unknown_work |= state.order.is_kept_for_graphs()
                    || (!state.order.knows_all_work() && member.heap.counters.live() > 0);
            }
        }
        Ok((fences, has_unknown_work))
    }

    fn set_asleep(&mut self, at: usize, is_asleep: bool) {
        let section = &mut self.sections[at];
        section.is_asleep = is_asleep;
        if std::mem::replace(&mut section.is_counted, !is_asleep) == is_asleep
            && let Some(account) = section.account
        {
            if is_asleep {
                account.lose(section.size())
            } else {
                account.gain(section.size())
            }
            if is_asleep { account.add(|each| &each.ties, 1) } else { account.subtract(|each| &each.ties, 1) }
        }
        for member in self.heaps.members.iter().filter(|member| member.heap.section == at) {
            let _allocating = member.heap.lock();
            member.heap.counters.is_asleep.store(is_asleep, Relaxed);
        }
    }

    /// Releases a closed section's idle handles, which waking would only have to bring back.
    fn shed_for_sleep(&mut self, at: usize) -> Result<()> {
        self.as_if_awake(at, |state| {
            Class::ALL.into_iter().try_for_each(|class| {
                state.sections[at].commons[class as usize].refresh(Reach::Done)?;
                state.release_handles(at, class, usize::MAX, 0).map(drop)
            })
        })
    }

    /// Gives up the homes whose blocks were freed in their sleep, so that waking needs no memory for
    /// them. They are unmapped, and so have no work pending, whatever their fences say.
    fn forget_freed(&mut self, page: usize, at: usize, slumber: &mut Slumber) -> Result<()> {
        self.as_if_awake(at, |state| {
            state.withdraw_all(page, |heap| heap.section == at)?;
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
                    None => kept.push(home.clone()),
                }
            }
            let (shown, views) = state.views.showing(&section.territory);
            (slumber.layout, slumber._views) = (Layout { homes: kept, shown }, views);
            Ok(())
        })
    }

    /// For the moment ranges may leave the section, but its heaps stay closed and the lock is held.
    fn as_if_awake(&mut self, at: usize, change: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.sections[at].is_asleep = false;
        let outcome = change(self);
        self.sections[at].is_asleep = true;
        outcome
    }

    fn layout(&self, at: usize) -> (Layout, Vec<ViewUse>) {
        let territory = &self.sections[at].territory;
        let homes_in = |(run, ()): (Range, &())| {
            self.source.pages.iter().flat_map(move |pages| pages.homes_within(&run))
        };
        let (shown, views) = self.views.showing(territory);
        (Layout { homes: territory.iter().flat_map(homes_in).collect(), shown }, views)
    }

    /// All that is not free, and all that a graph may read although the program has freed it.
    fn ranges_in_use(&self, at: usize) -> Vec<Range> {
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

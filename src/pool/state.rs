//! What the pool's lock guards, and how ranges leave heaps, sections and the pool.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::class::Class;
use super::commons::Reach;
use super::directory::Directory;
use super::heap::{Heap, Pinned};
use super::plan::headroom::Intrusion;
use super::plan::{self, Budget};
use super::seat::Seat;
use super::section::Section;
use super::source::Source;
use super::source::pages::Pages;
use super::views::Views;
use crate::books::Books;
use crate::books::object::Object;
use crate::books::stock::Allocation;
use crate::books::tag::TagId;
use crate::config;
use crate::error::Result;
use crate::order::{Fence, Promise, Runtime, Stamp, StreamId, Urgency, device_fence};
use crate::placement::{ALIGNMENT, Range, RangeMap, Tlsf, overlap, push_merging};

const EVERYWHERE: Range = 0..usize::MAX;

pub(super) struct State {
    pub(super) heaps: Directory,
    /// The streams whose heaps, of every tag, an attachment promises.
    pub(super) attached: HashMap<StreamId, (Object, Arc<Promise>)>,
    pub(super) sections: Vec<Section>,
    pub(super) source: Source,
    pub(super) views: Views,
    pub(super) budget: Budget,
    /// By the budget's clock.
    pub(super) regrouped_at: usize,
    pub(super) intrusion: Intrusion,
    are_frees_watched: bool,
    /// For `idle_release`: since when each wholly idle handle or segment has been so.
    pub(super) dates: RangeMap<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Terms {
    /// No stream is made to wait for another.
    WithRoom,
    Free,
    /// As the runtime's own allocator would at this moment, although its graphs live.
    DespiteGraphs,
}

impl State {
    pub(super) fn new(source: Source) -> Self {
        let (heaps, attached, sections, views, budget, regrouped_at, intrusion, are_frees_watched, dates) =
            Default::default();
        Self {
            heaps,
            attached,
            sections,
            source,
            views,
            budget,
            regrouped_at,
            intrusion,
            are_frees_watched,
            dates,
        }
    }

    /// The pool's physical memory.
    pub(super) fn size(&self) -> usize {
        self.sections.iter().filter(|section| !section.is_asleep).map(Section::size).sum()
    }

    pub(super) fn section_for(&mut self, books: &Books, tag: TagId) -> usize {
        self.sections.iter().position(|section| section.tag == tag).unwrap_or_else(|| {
            self.sections.push(Section::new(tag, books.accounts.of(tag)));
            self.sections.len() - 1
        })
    }

    /// Lets an empty section take the kind of memory that the settings ask for.
    pub(super) fn choose_kind(&mut self, section: usize) -> Result<()> {
        let section = &mut self.sections[section];
        if section.size() == 0 {
            section.is_paged = section.wants_pages() && self.source.start_pages()?;
        }
        Ok(())
    }

    /// Whether a section holds memory that the settings no longer ask for, and could have another.
    pub(super) fn has_wrong_kind(&self, section: &Section) -> bool {
        section.size() > 0 && section.is_paged != (section.wants_pages() && self.source.may_have_pages())
    }

    pub(super) fn heap_for(&mut self, books: &'static Books, seat: &Seat) -> Result<Pinned> {
        let section = self.section_for(books, seat.tag);
        if let Some(at) = self.heaps.position(section, seat.tenant) {
            let heap = self.heaps.members[at].heap;
            seat.promise.iter().for_each(|promise| heap.lock().order.promise = Some(Arc::clone(promise)));
            return Ok(heap.pin());
        }
        if self.heaps.is_due_for_sweep() {
            self.sweep_heaps(books.page)?;
        }
        let heap = self.heaps.add(books, section, seat)?;
        heap.counters.is_asleep.store(self.sections[section].is_asleep, Relaxed);
        heap.lock().watch_all_frees(self.are_frees_watched);
        let attached =
            self.attached.get(&seat.tenant.stream).filter(|_| seat.tenant.runtime == Runtime::Program);
        attached.inspect(|(object, promise)| heap.lock().order.attach(*object, promise));
        Ok(heap.pin())
    }

    pub(super) fn add_fresh(&mut self, section: usize, class: Class, range: Range) {
        self.sections[section].gain(class, &range);
        self.sections[section].commons[class as usize].insert(range, None);
    }

    /// Gives the segment back if the section has changed while the lock was free.
    #[must_use]
    pub(super) fn add_segment(
        &mut self,
        section: usize,
        class: Class,
        segment: Allocation,
    ) -> Option<Allocation> {
        if self.sections[section].is_paged || self.sections[section].is_asleep {
            return Some(segment);
        }
        let place = self.source.segments.add(segment);
        self.add_fresh(section, class, place);
        None
    }

    /// Moves a heap's idle pages to its section's commons, behind a fence, and says whether there were any.
    pub(super) fn withdraw(&mut self, member: usize, class: Class, page: usize) -> Result<bool> {
        self.withdraw_pages(member, class, (page, None), Terms::Free)
    }

    /// Likewise all that [`super::heap::HeapState::lendable`] counts.
    pub(super) fn lend(&mut self, member: usize, class: Class, page: usize, terms: Terms) -> Result<bool> {
        self.withdraw_pages(member, class, (page, class.least_free_end(page)), terms)
    }

    fn withdraw_pages(
        &mut self,
        member: usize,
        class: Class,
        (page, least_edge): (usize, Option<usize>),
        terms: Terms,
    ) -> Result<bool> {
        let can_shed = |index: &Tlsf| index.sheddable_bytes(page, least_edge) > 0;
        self.withdraw_with(member, class, terms, can_shed, |index| index.shed(page, least_edge))
    }

    /// Withdraws the idle part of the handles that were made for a huge block, so that they can be cut up.
    pub(super) fn withdraw_coarse(&mut self, member: usize, page: usize) -> Result<bool> {
        let coarse = self.source.pages.as_ref().map(Pages::coarse_runs).unwrap_or_default();
        self.withdraw_within(member, Class::Large, &coarse, page)
    }

    /// Withdraws what a heap has free within `runs`, in multiples of `step`.
    pub(super) fn withdraw_within(
        &mut self,
        member: usize,
        class: Class,
        runs: &[Range],
        step: usize,
    ) -> Result<bool> {
        let parts = |index: &Tlsf| -> Vec<Range> {
            let parts = runs.iter().flat_map(|run| index.free_ranges(step).map(|free| overlap(&free, run)));
            parts
                .map(|part| part.start.next_multiple_of(step)..part.end / step * step)
                .filter(|part| part.start < part.end)
                .collect()
        };
        self.withdraw_with(
            member,
            class,
            Terms::WithRoom,
            |index| !parts(index).is_empty(),
            |index| {
                let parts = parts(index);
                parts.iter().for_each(|part| index.shed_exactly(part));
                parts
            },
        )
    }

    /// Withdraws the idle pages that these runtimes keep for their graphs, and says whether there were any.
    pub(super) fn withdraw_kept(&mut self, page: usize, runtimes: &[Runtime]) -> Result<bool> {
        let mut has_more = false;
        for at in 0..self.heaps.members.len() {
            let member = &self.heaps.members[at];
            if runtimes.contains(&member.tenant.runtime) && member.heap.lock().order.is_kept_for_graphs() {
                for class in Class::ALL {
                    has_more |= self.withdraw_pages(at, class, (page, None), Terms::DespiteGraphs)?;
                }
            }
        }
        Ok(has_more)
    }

    /// Like `withdraw`, for whatever `shed` takes out of the heap's index.
    fn withdraw_with(
        &mut self,
        member: usize,
        class: Class,
        terms: Terms,
        can_shed: impl FnOnce(&Tlsf) -> bool,
        shed: impl FnOnce(&mut Tlsf) -> Vec<Range>,
    ) -> Result<bool> {
        let member = &mut self.heaps.members[member];
        let section = &mut self.sections[member.heap.section];
        let mut heap = { member.heap }.lock();
        if section.is_asleep
            || !can_shed(heap.index(class))
            || (terms != Terms::DespiteGraphs && heap.order.is_kept_for_graphs())
        {
            return Ok(false);
        }
        let barrier =
            if terms == Terms::WithRoom { heap.order.barrier_without_ties() } else { heap.order.barrier() };
        let Some(mut fences) = barrier? else { return Ok(false) };
        if terms == Terms::DespiteGraphs {
            // The graphs may have been launched since the free, on any stream.
            fences.push(None, device_fence(member.heap.books.device, Stamp::now(), Urgency::WhenShort));
        }
        let mark = (!fences.is_empty()).then(|| (member.tenant, Arc::new(fences)));
        for range in shed(heap.index(class)) {
            member.lose(class, range.len());
            section.commons[class as usize].insert(range, mark.clone());
        }
        Ok(true)
    }

    /// Withdraws all idle pages of the heaps that `is_wanted` picks.
    pub(super) fn withdraw_all(&mut self, page: usize, is_wanted: impl Fn(&Heap) -> bool) -> Result<()> {
        self.withdraw_all_on(Terms::Free, page, is_wanted)
    }

    pub(super) fn withdraw_all_on(
        &mut self,
        terms: Terms,
        page: usize,
        is_wanted: impl Fn(&Heap) -> bool,
    ) -> Result<()> {
        for member in 0..self.heaps.members.len() {
            if is_wanted(self.heaps.members[member].heap) {
                for class in Class::ALL {
                    self.withdraw_pages(member, class, (page, None), terms)?;
                }
            }
        }
        Ok(())
    }

    /// Withdraws the gaps between the blocks of one other heap in the section that has room for `size`
    /// bytes, if there is one. Otherwise each stream with a live block would pin a page.
    pub(super) fn withdraw_gap(&mut self, asking: &Heap, class: Class, size: usize) -> Result<bool> {
        for member in 0..self.heaps.members.len() {
            let heap = self.heaps.members[member].heap;
            let has_room =
                heap.is_sibling_of(asking) && heap.lock().index(class).free_ranges(size).next().is_some();
            if has_room && self.withdraw(member, class, ALIGNMENT)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Withdraws the free ends of the other heaps' extents in the section, and says whether there were
    /// any. Each is too short by itself, but may adjoin idle pages, a hole or another such end.
    pub(super) fn withdraw_edges(&mut self, asking: &Heap, class: Class) -> Result<bool> {
        let mut has_more = false;
        for member in 0..self.heaps.members.len() {
            if self.heaps.members[member].heap.is_sibling_of(asking) {
                let has_edge = |index: &Tlsf| index.free_edges().next().is_some();
                has_more |= self.withdraw_with(member, class, Terms::Free, has_edge, Tlsf::shed_edges)?;
            }
        }
        Ok(has_more)
    }

    /// Takes back the memory of streams that may be gone and hold no block, and then their heaps.
    fn sweep_heaps(&mut self, page: usize) -> Result<()> {
        self.withdraw_all(page, |heap| heap.counters.live() == 0 && !heap.lock().order.is_stream_lasting())?;
        self.heaps.sweep()
    }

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
            for member in self
                .heaps
                .members
                .iter_mut()
                .filter(|member| !self.sections[member.heap.section].is_paged)
                .collect::<Vec<_>>()
            {
                for range in { member.heap }.lock().index(class).shed(ALIGNMENT, None) {
                    member.lose(class, range.len());
                    self.sections[member.heap.section].commons[class as usize].insert(range, None);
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

    pub(super) fn enter_headroom(&mut self, now: usize, idle: usize) {
        self.intrusion.enter(now, idle);
        self.watch_frees(now);
    }

    /// Keeps the heaps' frees off the warm path for as long as the intrusion asks.
    pub(super) fn watch_frees(&mut self, now: usize) {
        let is_wanted = self.intrusion.watches_frees(now);
        if std::mem::replace(&mut self.are_frees_watched, is_wanted) != is_wanted {
            self.heaps.members.iter().for_each(|member| member.heap.lock().watch_all_frees(is_wanted));
        }
    }

    pub(super) fn evict_views(&mut self) -> Result<()> {
        let Some(pages) = &mut self.source.pages else { return Ok(()) };
        self.views.evict(pages, fences_behind)
    }
}

/// The bytes that the cache leaves free on the device.
pub(super) fn headroom(books: &Books) -> usize {
    plan::headroom::bytes(config::current().headroom, books.device.total_memory())
}

/// What the built-in allocators hold beyond their live and pending blocks.
pub(super) fn idle_bytes(books: &Books) -> usize {
    books.ledger.idle().saturating_sub(books.ledger.pending.load(Relaxed))
}

/// Ranges that come highest first, joined where they touch.
fn joined(descending: &[Range]) -> Vec<Range> {
    let mut runs = Vec::new();
    descending.iter().rev().for_each(|range| push_merging(&mut runs, range.clone()));
    runs
}

/// Fences behind all that was freed in these heaps. A heap goes to another stream only when it is done.
fn fences_behind(heaps: &[&Heap]) -> Result<Option<Vec<Arc<Fence>>>> {
    let mut fences = Vec::new();
    for heap in heaps {
        let mut state = heap.lock();
        let barrier = if state.order.is_kept_for_graphs() { None } else { state.order.barrier()? };
        let Some(barrier) = barrier else { return Ok(None) };
        fences.extend(barrier.ahead_of(None).cloned());
    }
    Ok(Some(fences))
}

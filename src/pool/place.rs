//! Places a request in the memory that the pool has: its heap's, the commons', or a view of both.

use std::sync::atomic::Ordering::Relaxed;

use super::class::Class;
use super::commons::{Reach, USUAL_RUNS};
use super::heap::HeapState;
use super::miss::Miss;
use super::plan::{self, handles};
use crate::books::blocks::Block;
use crate::device::Address;
use crate::error::Result;
use crate::placement::{Range, Span, Window, cheapest_window, push_merging};

impl Miss<'_> {
    pub(super) fn place_in_heap(&mut self) -> Result<Option<Block>> {
        let mut state = self.request.lock_heap()?;
        let taken = state.index(self.class).take(self.len);
        taken
            .map(|taken| self.request.heap.issue(&mut state, self.class, taken, self.request.size))
            .transpose()
    }

    /// Allocates, or else finds the window of addresses that lacks the least memory, if any.
    pub(super) fn place(&mut self) -> Result<Result<Block, Option<Window>>> {
        let (heap, class, len) = (self.request.heap, self.class, self.len);
        let mut state = self.request.lock_heap()?;
        if let Some(taken) = state.index(class).take(len) {
            return heap.issue(&mut state, class, taken, self.request.size).map(Ok);
        }
        // `take` compares only a few of the gaps that are about as long as the request.
        let overlooked = if self.has_room() { None } else { state.index(class).free_ranges(len).next() };
        if let Some(gap) = overlooked {
            return self.take_range(&mut state, class, &(gap.start..gap.start + len)).map(Ok);
        }
        // A stream that may wait for others still does so only if it must.
        let untied = self.may_tie.then(|| Reach::Tenant(self.tenant()));
        let mut window = None;
        for reach in untied.into_iter().chain([self.reach()]) {
            window = cheapest_window(&self.spans(&mut state, reach), len);
            if let Some(Window { range, missing: 0 }) = &window {
                if let Some(home) = self.coarse_home_under(range)? {
                    drop(state);
                    self.cut_up(home)?;
                    return self.place();
                }
                return self.take_range(&mut state, class, range).map(Ok);
            }
        }
        Ok(self.take_stitched(&mut state, None)?.ok_or(window))
    }

    /// A handle under `range` that is far too long for the request, and that is wholly idle and done.
    fn coarse_home_under(&mut self, range: &Range) -> Result<Option<Range>> {
        let Some(pages) =
            self.pool.source.pages.as_ref().filter(|pages| self.has_room() && pages.is_coarse(range))
        else {
            return Ok(None);
        };
        let commons = &mut self.pool.sections[self.request.heap.section].commons[self.class as usize];
        let mut homes = pages
            .homes_touching(range)
            .filter(|home| pages.is_coarse(home) && handles::is_too_long(home.len(), self.len))
            .peekable();
        if homes.peek().is_some() {
            commons.refresh(Reach::Done)?;
        }
        Ok(homes.find(|home| commons.reachable_within(home.clone(), Reach::Done) == [home.clone()]))
    }

    /// Allocates exactly at `address`, if that takes no waiting and no new memory.
    pub(super) fn place_at(&mut self, address: Address) -> Result<Option<Block>> {
        let mut state = self.request.lock_heap()?;
        for class in [self.class, self.class.other()] {
            let reach = self.reach();
            self.commons(class).refresh(reach)?;
            let idle = self.idle_runs(&mut state, class, self.len.min(self.page), reach);
            if let Some(range) =
                idle.iter().find_map(|run| super::source::segments::locate(run, address, self.len))
            {
                return self.take_range(&mut state, class, &range).map(Some);
            }
        }
        self.take_stitched(&mut state, Some(address))
    }

    fn take_range(&mut self, state: &mut HeapState, class: Class, range: &Range) -> Result<Block> {
        if handles::is_huge(self.len, self.pool.size())
            && self.pool.source.pages.as_ref().is_some_and(|pages| pages.is_coarse(range))
        {
            // Once this block is gone, smaller ones must not move in unseen.
            state.watch_for_emptying(self.request.heap.counters.live() + self.len / 2);
        }
        self.adopt(state, class, range)?;
        let node = state.index(class).take_at(range).expect("the range is idle");
        self.request.heap.issue(state, class, (node, range.start), self.request.size)
    }

    fn take_stitched(&mut self, state: &mut HeapState, address: Option<Address>) -> Result<Option<Block>> {
        if self.class == Class::Small || !self.section().is_paged || !self.pool.views.may_hold(self.len) {
            return Ok(None);
        }
        let idle = self.stitchable_runs(state)?;
        let Some(stitch) = self.pool.views.find(&idle, self.len, address) else { return Ok(None) };
        stitch.pieces.iter().try_for_each(|piece| self.adopt(state, Class::Large, piece))?;
        let view = self.pool.views.occupy(&stitch, self.request.heap);
        self.request.heap.books.ledger.stitched.fetch_add(1, Relaxed);
        self.request.heap.issue_stitched(state, &stitch.pieces, view, self.request.size).map(Some)
    }

    /// The idle ranges that a view may show to this stream.
    pub(super) fn stitchable_runs(&mut self, state: &mut HeapState) -> Result<Vec<Range>> {
        let heap = self.request.heap;
        if heap.aliases() {
            return Ok(self.idle_runs(state, Class::Large, self.page, self.reach()));
        }
        // Without aliases the pieces lose their pages, so the work on them has to be over.
        Ok(match state.order.barrier()? {
            Some(fences) if fences.are_done_for(None)? => {
                // That fence need not cover what the stream gave up from another of its heaps.
                self.commons(Class::Large).refresh(Reach::Done)?;
                self.idle_runs(state, Class::Large, self.page, Reach::Done)
            }
            _ => Vec::new(),
        })
    }

    /// The heap's free ranges, but for short ones between two blocks, and the commons within reach.
    /// Sorted and merged.
    fn idle_runs(&self, state: &mut HeapState, class: Class, min_len: usize, reach: Reach) -> Vec<Range> {
        let index = state.index(class);
        let mut ranges = self.section().commons[class as usize].reachable(reach);
        ranges
            .extend(index.free_ranges(min_len).chain(index.free_edges().filter(|edge| edge.len() < min_len)));
        ranges.sort_unstable_by_key(|range| range.start);
        let mut runs = Vec::with_capacity(ranges.len());
        ranges.into_iter().for_each(|range| push_merging(&mut runs, range));
        runs
    }

    /// All that a block could span beyond what its heap can already give it.
    fn spans(&self, state: &mut HeapState, reach: Reach) -> Vec<Span> {
        let commons = self.section().commons[self.class as usize].reachable(reach);
        let backed = state.index(self.class).free_edges().chain(commons);
        let mut spans = Vec::with_capacity(USUAL_RUNS);
        spans.extend(backed.map(|range| Span { range, backed: true }));
        if let (Class::Large, true, Some(pages)) =
            (self.class, self.section().is_paged, &self.pool.source.pages)
        {
            spans.extend(pages.holes().map(|range| Span { range, backed: false }));
        }
        spans.sort_unstable_by_key(|span| span.range.start);
        spans
    }

    /// Gives the heap the commons' pages under `range`.
    fn adopt(&mut self, state: &mut HeapState, class: Class, range: &Range) -> Result<()> {
        let (own, reach) = (Reach::Tenant(self.tenant()), self.reach());
        let has_siblings = self.pool.sections.len() > 1 || self.pool.heaps.serves_runtimes;
        state.order.note_memory(self.section().is_paged);
        let commons = &mut self.pool.sections[self.request.heap.section].commons[class as usize];
        let pages = range.start / self.page * self.page..range.end.next_multiple_of(self.page);
        let mut parts = commons.reachable_within(pages, reach);
        parts.retain(|part| part.start < range.end && range.start < part.end);
        for part in parts {
            let fences = commons.obstacles(part.clone(), own);
            if !fences.is_empty() {
                state.order.follow(&fences)?;
            }
            if has_siblings && !commons.obstacles(part.clone(), Reach::Done).is_empty() {
                // The stream may have given these up from another of its heaps.
                state.order.cover_earlier_work()?;
            }
            commons.remove(&part);
            self.pool.dates.remove(&part);
            self.pool.heaps.members[self.member].gain(part.len());
            state.index(class).add(part);
        }
        if let (Class::Large, Some(pages)) = (class, &self.pool.source.pages) {
            state.index(class).set_frontier(pages.frontier());
            if self.pool.heaps.members.len() > 1 {
                state.watch_for_emptying(plan::emptied_below(self.request.heap.counters.live()));
            }
        }
        Ok(())
    }

    pub(super) fn reach(&self) -> Reach {
        if self.may_tie && self.tenant().stream.can_wait() {
            Reach::Tied(self.tenant())
        } else {
            Reach::Tenant(self.tenant())
        }
    }
}

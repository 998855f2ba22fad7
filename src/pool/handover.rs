//! Handovers: how a heap's idle memory moves to its section's commons, behind fences.

use std::sync::Arc;

use super::class::Class;
use super::heap::Heap;
use super::source::pages::Pages;
use super::state::State;
use crate::error::Result;
use crate::order::{Runtime, Stamp, Urgency, device_fence};
use crate::placement::{ALIGNMENT, Range, Tlsf, overlap};

/// What a handover may do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Terms {
    /// No stream is made to wait for another.
    WithRoom,
    /// It may record an event on the legacy stream, which makes blocking streams wait for each other.
    Pressed,
    /// It also takes what live graphs may use, as the runtime's own allocator would at this moment.
    DespiteGraphs,
}

impl State {
    /// Moves a heap's idle pages to its section's commons, behind a fence, and says whether there were any.
    pub(super) fn withdraw(&mut self, member: usize, class: Class, terms: Terms) -> Result<bool> {
        self.withdraw_pages(member, class, (self.books.page, None), terms)
    }

    /// Likewise all that [`super::heap::HeapState::lendable`] counts.
    pub(super) fn lend(&mut self, member: usize, class: Class, terms: Terms) -> Result<bool> {
        let page = self.books.page;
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
    pub(super) fn withdraw_coarse(&mut self, member: usize) -> Result<bool> {
        let coarse = self.source.pages.as_ref().map(Pages::coarse_runs).unwrap_or_default();
        self.withdraw_within(member, Class::Large, &coarse, self.books.page)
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
    pub(super) fn withdraw_kept(&mut self, runtimes: &[Runtime]) -> Result<bool> {
        let mut has_more = false;
        for at in 0..self.heaps.members.len() {
            let member = &self.heaps.members[at];
            if runtimes.contains(&member.tenant.runtime) && member.heap.lock().order.is_kept_for_graphs() {
                for class in Class::ALL {
                    has_more |= self.withdraw(at, class, Terms::DespiteGraphs)?;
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
            fences.push(None, device_fence(self.books.device, Stamp::now(), Urgency::WhenShort));
        }
        let mark = (!fences.is_empty()).then(|| (member.tenant, Arc::new(fences)));
        for range in shed(heap.index(class)) {
            member.lose(class, range.len());
            section.commons[class as usize].insert(range, mark.clone());
        }
        Ok(true)
    }

    /// Withdraws all idle pages of the heaps that `is_wanted` picks.
    pub(super) fn withdraw_all(&mut self, terms: Terms, is_wanted: impl Fn(&Heap) -> bool) -> Result<()> {
        for member in 0..self.heaps.members.len() {
            if is_wanted(self.heaps.members[member].heap) {
                for class in Class::ALL {
                    self.withdraw(member, class, terms)?;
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
            if has_room && self.withdraw_pages(member, class, (ALIGNMENT, None), Terms::Pressed)? {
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
                has_more |= self.withdraw_with(member, class, Terms::Pressed, has_edge, Tlsf::shed_edges)?;
            }
        }
        Ok(has_more)
    }
}

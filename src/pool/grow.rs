//! The steps of a miss that map memory: growing, and stitching idle handles into a view.

use super::class::Class;
use super::commons::Reach;
use super::headroom::headroom;
use super::miss::Miss;
use super::plan::handles::Handles;
use super::plan::{self, Offer};
use super::stitch::{self, Plan};
use crate::books::ledger::{Growth, device_is_full, over_limit};
use crate::device::Scope;
use crate::error::Result;
use crate::placement::{Range, Window, overlap};

pub(super) struct ViewPlan {
    pub(super) offer: Offer,
    plan: Plan,
}

impl ViewPlan {
    /// What it would add to the pool.
    pub(super) fn shortfall(&self) -> usize {
        self.plan.shortfall
    }
}

impl Miss<'_> {
    /// Backs the holes under `window`, or adds a page for small blocks.
    pub(super) fn grow(&mut self, window: Option<Window>, reason: Growth) -> Result<()> {
        let pages = self.pool.source.pages();
        let wanted = match self.class {
            Class::Small => pages.top_hole(self.page),
            Class::Large => {
                window.map(|window| window.range.start..window.range.end.next_multiple_of(self.page))
            }
        };
        let Some(wanted) = wanted else {
            return self.pool.source.pages_mut().extend(self.len);
        };
        let holes = pages.holes().map(|hole| overlap(&hole, &wanted)).filter(|part| !part.is_empty());
        self.back(holes.collect(), reason).map(drop)
    }

    /// A view of idle handles, and of new ones where they fall short, if that takes less than `missing` bytes.
    pub(super) fn plan_view(&mut self, missing: usize, can_grow: bool) -> Result<Option<ViewPlan>> {
        if self.class == Class::Small || !self.section().is_paged {
            return Ok(None);
        }
        let idle = self.stitchable_runs(&mut *self.request.lock_heap()?)?;
        let mut plan = stitch::plan(self.pool.source.pages(), &idle, self.len, self.handle_len());
        plan.shortfall = plan.shortfall.next_multiple_of(self.page);
        let micros = plan::view_micros(plan.handles + plan.shortfall.div_ceil(self.handle_len()));
        let offer = Offer { bytes: missing.saturating_sub(plan.shortfall), micros };
        Ok((plan.handles > 0 && (offer.bytes > 0 || !can_grow)).then_some(ViewPlan { offer, plan }))
    }

    pub(super) fn map_view(&mut self, ViewPlan { offer, plan }: ViewPlan, reason: Growth) -> Result<()> {
        let Plan { mut runs, last, shortfall, .. } = plan;
        if self.has_room() {
            self.pool.budget.spend(offer.micros);
        }
        self.pool.views.evict(self.pool.source.pages_mut())?;
        if shortfall > 0 {
            let holes = self.pool.source.pages_mut().lowest_holes(shortfall)?;
            runs.extend(self.back(holes, reason)?);
        }
        runs.extend(last);
        let pages = self.pool.source.pages_mut();
        if !self.pool.views.add(pages, runs)? {
            // Plain growth takes fewer addresses, so it may still succeed.
            self.undo_growth();
        }
        Ok(())
    }

    /// Replaces a handle that is done in the commons by some that suit the request.
    pub(super) fn cut_up(&mut self, home: Range) -> Result<()> {
        let handles = Handles::for_block(self.len, self.pool.size() - home.len(), usize::MAX, self.page);
        let pages = self.pool.source.pages_mut();
        self.pool.views.hide(pages, &home)?;
        let replaced =
            pages.release(home.clone()).and_then(|()| pages.back(std::slice::from_ref(&home), &handles));
        replaced.inspect_err(|_| {
            // A tag can lose only what it has been charged for.
            self.settle_annexed();
            self.pool.sections[self.request.heap.section].lose(self.class, &home);
        })
    }

    /// Releases what the attempt has added in vain, as far as the driver lets it.
    pub(super) fn undo_growth(&mut self) {
        for run in std::mem::take(&mut self.grown) {
            if self.section().commons[self.class as usize].reachable_within(run.clone(), Reach::Done)
                == [run.clone()]
            {
                // A later trim returns what stays.
                let _ = self.pool.release_run(self.request.heap.section, self.class, run);
            }
        }
    }

    /// Backs parts of holes, and returns what it added to the commons. While there is room, the
    /// last may be lengthened.
    fn back(&mut self, mut holes: Vec<Range>, reason: Growth) -> Result<Vec<Range>> {
        let books = self.request.heap.books;
        let _scope = Scope::enter(books.device)?;
        let needed: usize = holes.iter().map(Range::len).sum();
        let room = books.ledger.room().checked_sub(needed).ok_or_else(over_limit)?;
        let (size, is_pressed) = (self.pool.size() + needed, !self.has_room());
        let pages = self.pool.source.pages_mut();
        let free = pages.free_after(needed, is_pressed)?.ok_or_else(device_is_full)?;
        let beyond_headroom = free.checked_sub(headroom(books));
        let handles = match self.class {
            Class::Small => Handles::of_one(self.page),
            Class::Large => {
                Handles::for_block(self.len, size, room.min(beyond_headroom.unwrap_or(0)), self.page)
            }
        };
        let handles = if books.ledger.grants.is_member() { handles.fit_for_lending() } else { handles };
        if !is_pressed
            && let Some(last) = holes.last_mut()
            && let Some(hole) = pages.holes().find(|hole| hole.contains(&last.start))
        {
            last.end = hole.end.min(last.start + handles.lengthen(last.len()));
        }
        pages.back(&holes, &handles)?;
        self.has_intruded |= beyond_headroom.is_none();
        books.ledger.note_growth(reason, holes.iter().map(Range::len).sum());
        holes
            .iter()
            .for_each(|hole| self.pool.add_fresh(self.request.heap.section, self.class, hole.clone()));
        self.grown.extend_from_slice(&holes);
        Ok(holes)
    }
}

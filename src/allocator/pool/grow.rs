//! The steps of a miss that map memory: growing, and stitching idle handles into a view.

use super::commons::Reach;
use super::heap::Class;
use super::miss::Miss;
use super::pages::Pages;
use super::policy::{Growth, Pace};
use super::stitch::{self, Plan};
use crate::allocator::ledger::{device_is_full, over_limit};
use crate::device::Scope;
use crate::error::Result;
use crate::placement::{Range, Window, overlap};

/// What a view costs beyond one call for each handle: opening it, and closing another.
const CALLS_PER_VIEW: usize = 3;

impl Miss<'_> {
    /// Backs the holes under `window`, or adds a page for small blocks.
    pub(super) fn grow(&mut self, window: Option<Window>, pace: Pace) -> Result<()> {
        let pages = self.pages();
        let wanted = match self.class {
            Class::Small => pages.top_hole(self.page),
            Class::Large => {
                window.map(|window| window.range.start..window.range.end.next_multiple_of(self.page))
            }
        };
        let wanted = wanted.ok_or_else(|| self.pages().no_addresses())?;
        let holes = pages.holes().map(|hole| overlap(&hole, &wanted)).filter(|part| !part.is_empty());
        self.back(holes.collect(), pace).map(drop)
    }

    /// Maps a view of idle handles, and of new ones where they fall short, if that is better than
    /// growing by `missing` bytes. Says whether the request has to be placed again.
    pub(super) fn stitch(&mut self, missing: usize, can_grow: bool) -> Result<bool> {
        if self.class == Class::Small || !self.section().is_paged {
            return Ok(false);
        }
        let (is_free, handle_len) = (!self.is_rationed(), self.handle_len());
        let least_gain = if is_free { can_grow.into() } else { self.pool.policy.least_gain(handle_len) };
        let cost = |handles: usize| if is_free { 0 } else { handles + CALLS_PER_VIEW };
        if missing < least_gain || !self.pool.policy.moves.allows(cost(1)) {
            return Ok(false);
        }
        let idle = self.stitchable_runs(&mut *self.request.lock_heap()?)?;
        let Plan { mut runs, last, handles, shortfall } =
            stitch::plan(self.pages(), &idle, self.len, handle_len);
        let shortfall = shortfall.next_multiple_of(self.page);
        let calls = cost(handles + shortfall / handle_len);
        if handles == 0 || missing < shortfall + least_gain || !self.pool.policy.moves.allows(calls) {
            return Ok(false);
        }
        self.pool.policy.moves.spend(calls);
        self.pool.evict_views()?;
        if shortfall > 0 {
            let holes = self.pages().lowest_holes(shortfall)?;
            runs.extend(self.back(holes, self.pool.policy.pace(false))?);
        }
        runs.extend(last);
        let pages = self.pool.pages.as_mut().expect("it was checked");
        if !self.pool.views.add(pages, runs)? {
            // Plain growth takes fewer addresses, so it may still succeed.
            self.undo_growth();
        }
        Ok(true)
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
    fn back(&mut self, mut holes: Vec<Range>, pace: Pace) -> Result<Vec<Range>> {
        let memory = self.request.heap.memory;
        let _scope = Scope::enter(memory.device)?;
        let needed: usize = holes.iter().map(Range::len).sum();
        let room = memory.ledger.room().checked_sub(needed).ok_or_else(over_limit)?;
        let growth = match self.class {
            Class::Small => Growth::by_pages(self.page),
            Class::Large => {
                let free = memory.free_on_device()?.checked_sub(needed).ok_or_else(device_is_full)?;
                Growth::for_block(self.len, pace, self.pool.size() + needed, room.min(free), self.page)
            }
        };
        if self.is_rationed()
            && let Some(last) = holes.last_mut()
            && let Some(hole) = self.pages().holes().find(|hole| hole.contains(&last.start))
        {
            last.end = hole.end.min(last.start + growth.lengthen(last.len()));
        }
        self.pool.pages.as_mut().expect("only pages are backed").back(&holes, growth.handle_len)?;
        holes
            .iter()
            .for_each(|hole| self.pool.add_fresh(self.request.heap.section, self.class, hole.clone()));
        self.grown.extend_from_slice(&holes);
        Ok(holes)
    }

    fn pages(&self) -> &Pages {
        self.pool.pages.as_ref().expect("only pages are mapped")
    }
}

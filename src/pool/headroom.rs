//! Gives back the cache that lies in the device's headroom, once the blocks that needed it are freed.
//!
//! No thread does this. While the pool is in the headroom, frees leave the warm path and look for pages to
//! release, as do misses. Segments stay, since the driver's free would wait for the device.

use std::sync::atomic::Ordering::Relaxed;

use super::Pool;
use super::class::Class;
use super::commons::Reach;
use super::handover::Terms;
use super::miss::spin_for;
use super::plan;
use super::state::State;
use crate::books::Books;
use crate::config;
use crate::device::prices;
use crate::error::Result;

impl Pool {
    /// Asks the driver whether the pool is in the headroom, after something other than a miss has taken
    /// memory. No lock may be held.
    pub(crate) fn check_headroom(&self) -> Result<()> {
        if idle_bytes(self.books) >= self.books.page && lacking(self.books)? > 0 {
            let mut state = self.state.lock();
            state.enter_headroom(self.books.ledger.usage().allocs, 0);
            self.is_in_headroom.store(true, Relaxed);
        }
        self.leave_headroom()
    }

    /// Releases what it can of the pool's part of the headroom, without waiting. No lock may be held.
    #[inline]
    pub(crate) fn leave_headroom(&self) -> Result<()> {
        if !self.is_in_headroom.load(Relaxed) {
            return Ok(());
        }
        let (mut state, now) = (self.state.lock(), self.books.ledger.usage().allocs);
        let outcome = if state.intrusion.may_retreat(now) { state.retreat(now) } else { Ok(()) };
        state.watch_frees(now);
        self.is_in_headroom.store(state.intrusion.is_open(), Relaxed);
        outcome
    }
}

impl State {
    pub(super) fn enter_headroom(&mut self, now: usize, idle: usize) {
        self.intrusion.enter(now, idle);
        self.watch_frees(now);
    }

    /// Keeps the heaps' frees off the warm path for as long as the intrusion asks.
    fn watch_frees(&mut self, now: usize) {
        let is_wanted = self.intrusion.watches_frees(now);
        if std::mem::replace(&mut self.are_frees_watched, is_wanted) != is_wanted {
            self.heaps.members.iter().for_each(|member| member.heap.lock().watch_all_frees(is_wanted));
        }
    }

    fn retreat(&mut self, now: usize) -> Result<()> {
        let (books, floor) = (self.books, self.books.ledger.floor());
        let has_more = self.intrusion.note_idle(now, idle_bytes(books), books.page);
        if has_more {
            self.withdraw_all(Terms::WithRoom, |_| true)?;
        }
        let mut holders = self.holders_of_done_handles(floor)?;
        if holders.is_empty() && has_more {
            spin_for(prices::EVENT_LATENCY);
            holders = self.holders_of_done_handles(floor)?;
        }
        if holders.is_empty() {
            return Ok(());
        }
        let mut wanted = lacking(books)?;
        for (section, class) in holders {
            let released = self.release_handles(section, class, wanted, floor)?;
            self.intrusion.note_release(released);
            wanted = wanted.saturating_sub(released);
        }
        if wanted == 0 {
            self.intrusion.close();
        }
        Ok(())
    }

    fn holders_of_done_handles(&mut self, floor: usize) -> Result<Vec<(usize, Class)>> {
        let mut holders = Vec::new();
        for class in [Class::Large, Class::Small] {
            for section in 0..self.sections.len() {
                self.sections[section].commons[class as usize].refresh(Reach::Done)?;
                if self.sections[section].is_paged && !self.releasable(section, class, 1, floor).is_empty() {
                    holders.push((section, class));
                }
            }
        }
        Ok(holders)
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

/// What the device's free memory falls short of the headroom.
fn lacking(books: &Books) -> Result<usize> {
    match headroom(books) {
        0 => Ok(0),
        headroom => Ok(headroom.saturating_sub(books.free_on_device()?)),
    }
}

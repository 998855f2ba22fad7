//! Carries out the planner's steps for one miss.

use super::commons::Reach;
use super::grow::ViewPlan;
use super::handover::Terms;
use super::headroom::{headroom, idle_bytes};
use super::miss::{Miss, spin_for};
use super::plan::{self, Facts, Pressure, Stage, Step};
use crate::books::blocks::{self, Block};
use crate::books::ledger::Growth;
use crate::config;
use crate::error::Result;
use crate::placement::Window;

pub(super) enum Outcome {
    Placed(Block),
    /// The caller adds a segment of at least this size, which it gets with no lock held.
    NeedsSegment(usize, Growth),
}

impl Miss<'_> {
    pub(super) fn run(mut self) -> Result<Outcome> {
        let outcome = self.supply();
        self.settle_annexed();
        match outcome {
            Ok(Outcome::Placed(block)) => self.note_success(block),
            Ok(Outcome::NeedsSegment(..)) => {}
            Err(_) => self.undo_growth(),
        }
        outcome
    }

    fn note_success(&mut self, block: Block) {
        self.pool.budget.reach(self.needed);
        if self.has_intruded {
            self.pool.enter_headroom(self.pool.budget.now(), idle_bytes(self.request.heap.books));
            // However much later it is freed, the pool then looks for a way out.
            blocks::find(block.handle()).expect("it was just issued").involve();
        }
    }

    /// Whether the device could give so much, but only out of its headroom. Others may have taken memory since
    /// the driver was last asked, which matters if idle memory could serve instead.
    fn is_headroom_needed_for(&mut self, growth: usize) -> Result<bool> {
        let books = self.request.heap.books;
        let headroom = headroom(books);
        if headroom == 0 || growth > books.ledger.room() {
            return Ok(false);
        }
        // Less may be only the end of the last handle.
        let has_choice = idle_bytes(books) >= plan::handles::usual_len(self.pool.size(), self.page);
        let left = match self.section().is_paged {
            true => self
                .pool
                .source
                .pages_mut()
                .free_after(growth, has_choice || self.pressure != Pressure::None)?,
            false if has_choice => books.free_on_device()?.checked_sub(growth),
            false => None,
        };
        Ok(left.is_some_and(|left| left < headroom))
    }

    /// Carries out the planner's steps until the request fits.
    fn supply(&mut self) -> Result<Outcome> {
        self.is_emptied = self.request.lock_heap()?.take_emptied(&self.request.heap.counters);
        if self.is_emptied {
            self.pool.withdraw_coarse(self.member)?;
        } else if let Some(block) = self.place_in_heap()? {
            return Ok(Outcome::Placed(block));
        }
        self.survey()?;
        let (mut stage, mut tried, mut view) = (Stage::default(), None, None::<ViewPlan>);
        loop {
            let missing = tried.as_ref().map(|window: &Option<Window>| self.missing(window.as_ref()));
            let step;
            (step, stage) =
                plan::next(&self.facts(stage, missing, view.as_ref().map(|view| view.offer)), stage);
            let growth = match step {
                Step::Grow(_) if !self.section().is_paged => self.segment_len(),
                Step::Grow(_) => missing.unwrap_or(0),
                Step::MapView(_) => view.as_ref().map_or(0, ViewPlan::shortfall),
                _ => 0,
            };
            if growth > 0 && !self.enters_headroom && !self.may_tie && self.is_headroom_needed_for(growth)? {
                (self.enters_headroom, stage, view) = (true, Stage::AFTER_POLL, None);
                self.lenders.clear();
                self.survey()?;
                continue;
            }
            let has_more = match step {
                Step::Place => true,
                Step::Poll(pause) => {
                    spin_for(pause);
                    self.refresh(false)?
                }
                Step::Borrow(loan) => self.borrow(&loan, tried.is_none())?,
                Step::Regroup => self.regroup().map(|()| false)?,
                Step::Tie => {
                    self.may_tie = true;
                    self.refresh(false).map(|_| true)?
                }
                Step::Exchange => self.exchange(missing.unwrap_or(0)).map(|()| true)?,
                Step::PriceView => {
                    view = self.plan_view(missing.unwrap_or(0), matches!(tried, Some(Some(_))))?;
                    false
                }
                Step::MapView(reason) => {
                    self.map_view(view.take().expect("it was priced"), reason).map(|()| true)?
                }
                Step::Grow(reason) if !self.section().is_paged => {
                    return Ok(Outcome::NeedsSegment(self.segment_len(), reason));
                }
                Step::Grow(reason) => self.grow(tried.take().flatten(), reason).map(|()| true)?,
            };
            if has_more {
                match self.place()? {
                    Ok(block) => return Ok(Outcome::Placed(block)),
                    Err(window) => tried = Some(window),
                }
            }
        }
    }

    fn facts(&self, stage: Stage, missing: Option<usize>, view: Option<plan::Offer>) -> Facts<'_> {
        let mut budget = self.pool.budget;
        budget.reach(self.needed);
        let commons = self.pool.sections.iter().map(|section| &section.commons[self.class as usize]);
        let is_late = stage > Stage::Poll;
        Facts {
            pressure: self.pressure,
            enters_headroom: self.enters_headroom,
            budget,
            size: self.pool.size(),
            live: self.needed - self.request.size,
            emptied_after: (self.is_emptied && self.pool.heaps.members.len() > 1)
                .then(|| budget.now() - self.pool.regrouped_at),
            missing,
            lenders: &self.lenders,
            busy: commons.filter(|_| is_late).map(|commons| commons.out_of_reach(self.reach())).sum(),
            has_fresh_events: self.has_fenced,
            max_waste: (is_late && self.tenant().stream.can_wait())
                .then(|| config::current().max_waste.map(|cap| cap.bytes(budget.peak())))
                .flatten(),
            view,
        }
    }

    /// The memory that plain growth would add.
    fn missing(&self, window: Option<&Window>) -> usize {
        window.map_or(self.len, |window| window.missing).next_multiple_of(self.page)
    }

    /// Releases idle handles of the other class, to make up for what this one is about to add.
    fn exchange(&mut self, missing: usize) -> Result<()> {
        let (other, floor) = (self.class.other(), self.request.heap.books.ledger.floor());
        let holders: Vec<_> = (0..self.pool.sections.len())
            .filter(|&at| self.pool.sections[at].is_paged && self.pool.sections[at].held[other as usize] > 0)
            .collect();
        if holders.is_empty() {
            return Ok(());
        }
        for member in 0..self.pool.heaps.members.len() {
            self.pool.withdraw(member, other, Terms::Pressed)?;
        }
        let mut wanted = missing;
        for section in holders {
            self.pool.sections[section].commons[other as usize].refresh(Reach::Done)?;
            wanted = wanted.saturating_sub(self.pool.release_handles(section, other, wanted, floor)?);
        }
        Ok(())
    }

    /// Segments never merge, so several middling blocks share one.
    fn segment_len(&self) -> usize {
        let len = self.len.next_multiple_of(self.page);
        if self.has_room() { len.max(self.handle_len()) } else { len }
    }
}

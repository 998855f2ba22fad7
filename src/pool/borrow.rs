//! The steps of a miss that move other heaps' idle pages to the commons.

use super::class::Class;
use super::handover::Terms;
use super::miss::Miss;
use super::plan::{self, Lender, Loan};
use super::state::State;
use crate::config;
use crate::error::Result;

impl Miss<'_> {
    fn spares_rivals(&self) -> bool {
        // The budget knows only the peaks at misses, and rivals reach theirs on the warm path.
        let peak = self.pool.budget.peak().max(self.request.heap.books.ledger.peak_live.bytes());
        let max_waste = config::current().max_waste.map(|cap| cap.bytes(peak));
        self.has_room() && plan::spares_rivals(peak, self.pool.size(), self.len, max_waste)
    }

    /// Finds the lenders.
    pub(super) fn survey(&mut self) -> Result<()> {
        let (own, is_paged, now) =
            (self.request.heap.section, self.section().is_paged, self.pool.budget.now());
        let (budget, spares_rivals) = (self.pool.budget, self.spares_rivals());
        let State { heaps, sections, .. } = &mut *self.pool;
        let can_lend =
            |at: usize| at == own || (sections[at].is_paged == is_paged && sections[at].surplus() > 0);
        for (at, member) in heaps.members.iter_mut().enumerate() {
            if at == self.member {
                member.note_miss(self.class, now);
            } else if can_lend(member.heap.section) {
                self.lenders.extend(member.as_lender(at, self.class, self.page, &budget, spares_rivals));
            }
        }
        Ok(())
    }

    /// Takes back the large pages of the heaps that are nearly empty, as when models were unloaded. The next
    /// ones then lie side by side, and not wherever their stream had scratch before.
    pub(super) fn regroup(&mut self) -> Result<()> {
        self.pool.regrouped_at = self.pool.budget.now();
        for at in 0..self.pool.heaps.members.len() {
            let member = &mut self.pool.heaps.members[at];
            if plan::is_nearly_empty(member.heap.counters.live(), member.owned)
                && !(if at == self.member { member.is_rival } else { member.check_rival() })
            {
                self.pool.lend(at, Class::Large, Terms::WithRoom)?;
            }
        }
        let reach = self.reach();
        self.commons(Class::Large).refresh(reach)?;
        self.lenders.clear();
        self.survey()
    }

    /// Says whether any page has left its heap.
    pub(super) fn borrow(&mut self, loan: &Loan, is_early: bool) -> Result<bool> {
        let (mut has_borrowed, terms) =
            (false, if self.has_room() { Terms::WithRoom } else { Terms::Pressed });
        for &at in &loan.members {
            if !(self.pool.heaps.members[at].check_rival() && self.spares_rivals()) {
                has_borrowed |= self.pool.lend(at, self.class, terms)?;
            }
        }
        let mut lent = loan.members.clone();
        lent.sort_unstable();
        let (gone, mut left): (Vec<Lender>, Vec<Lender>) =
            self.lenders.iter().partition(|lender| lent.binary_search(&lender.member).is_ok());
        if has_borrowed {
            let mut groups: Vec<_> = gone.iter().flat_map(|lender| lender.fenced_with).collect();
            groups.dedup();
            let is_fenced =
                |lender: &&mut Lender| lender.fenced_with.is_some_and(|group| groups.contains(&group));
            left.iter_mut().filter(is_fenced).for_each(|lender| lender.events = 0);
            self.pool.budget.spend(loan.micros);
            self.has_fenced = true;
            self.refresh(is_early)?;
        }
        self.lenders = left;
        Ok(has_borrowed)
    }
}

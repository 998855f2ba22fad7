//! A pool's heaps, by section and stream.

use std::collections::HashMap;

use super::class::Class;
use super::heap::Heap;
use super::order::StreamOrder;
use super::plan::{self, Budget, Lender};
use super::seat::{Seat, Tenant};
use crate::books::Books;
use crate::error::Result;
use crate::order::{Runtime, StreamId};

/// Heaps of streams that are gone are looked for when the directory has doubled, from this size on.
const FIRST_SWEEP: usize = 8;

pub(super) struct Member {
    pub(super) tenant: Tenant,
    pub(super) heap: &'static Heap,
    /// The bytes of the heap's extents, which change only under the pool's lock.
    pub(super) owned: usize,
    /// Its count of allocations when it was last looked at, and the pool's clock when that had last changed.
    allocs_seen: usize,
    active_at: usize,
    revision_seen: usize,
    /// Its count of allocations when it last gave up pages.
    allocs_at_loan: usize,
    /// Whether its thread was found at work at the same time as another, and it has not rested since.
    pub(super) is_rival: bool,
    /// Whether it has lent small pages, and whether it has since run short of them.
    has_lent_small: bool,
    has_come_back: bool,
    /// The same for pages of either class.
    has_lent: bool,
    is_regular: bool,
    /// By class: the bytes that it could lend, and the heap's revision when they were counted.
    idle: [Option<(usize, usize)>; 2],
}

impl Member {
    pub(super) fn note_miss(&mut self, class: Class, now: usize) {
        self.has_come_back |= class == Class::Small && self.has_lent_small;
        self.is_regular |= self.has_lent;
        (self.allocs_seen, self.active_at) = (self.heap.counters.allocs() + 1, now);
    }

    pub(super) fn gain(&mut self, bytes: usize) {
        (self.owned, self.idle) = (self.owned + bytes, [None; 2]);
    }

    pub(super) fn lose(&mut self, class: Class, bytes: usize) {
        self.has_lent = true;
        self.has_lent_small |= class == Class::Small;
        (self.owned, self.idle) = (self.owned - bytes, [None; 2]);
        self.allocs_at_loan = self.heap.counters.allocs();
    }

    /// `None` if it has nothing to lend. `at` is its position.
    pub(super) fn as_lender(
        &mut self,
        at: usize,
        class: Class,
        page: usize,
        budget: &Budget,
        spares_rivals: bool,
    ) -> Option<Lender> {
        let now = budget.now();
        let (allocs, revision) = (self.heap.counters.allocs(), self.heap.revision());
        if std::mem::replace(&mut self.allocs_seen, allocs) != allocs {
            self.active_at = now;
        }
        self.revision_seen = revision;
        self.is_rival &=
            !plan::has_rested(now - self.active_at, self.heap.counters.live(), self.owned, budget);
        let is_rival = self.is_rival && spares_rivals;
        let (idle, events) = match is_rival {
            // Looking closer would hold up its thread.
            true => (self.owned.saturating_sub(self.heap.counters.live()), 1),
            false => self.count_idle(class, page, revision),
        };
        (idle > 0).then(|| Lender {
            member: at,
            idle,
            has_come_back: self.has_come_back && class == Class::Small,
            is_regular: self.is_regular,
            is_rival,
            events,
            fenced_with: self.tenant.runtime.shares_blocks().then_some(self.tenant.runtime as usize),
            quiet_for: now - self.active_at,
            allocs: allocs.saturating_sub(self.allocs_at_loan),
        })
    }

    /// The bytes that it could lend, and the events that this would take.
    fn count_idle(&mut self, class: Class, page: usize, revision: usize) -> (usize, usize) {
        let known = self.idle[class as usize].filter(|&(_, counted_at)| counted_at == revision);
        if known.is_some_and(|(idle, _)| idle == 0) || self.owned == 0 {
            return (0, 0);
        }
        let mut state = self.heap.lock();
        let idle = known.map_or_else(|| state.lendable(class, page), |(idle, _)| idle);
        self.idle[class as usize] = Some((idle, revision));
        if idle == 0 || state.order.is_kept_for_graphs() {
            (0, 0)
        } else {
            (idle, state.order.events_for_barrier())
        }
    }

    /// Finds it a rival if another thread has used it since `as_lender`, or is about to.
    pub(super) fn check_rival(&mut self) -> bool {
        self.is_rival |= self.heap.is_anchored() || self.heap.revision() != self.revision_seen;
        self.is_rival
    }
}

#[derive(Default)]
pub(super) struct Directory {
    pub(super) members: Vec<Member>,
    positions: HashMap<(usize, Tenant), usize>,
    spare: Vec<&'static Heap>,
    after_last_sweep: usize,
    /// Whether a stream may have several heaps in one section.
    pub(super) serves_runtimes: bool,
}

impl Directory {
    pub(super) fn position(&self, section: usize, tenant: Tenant) -> Option<usize> {
        self.positions.get(&(section, tenant)).copied()
    }

    /// A runtime's heaps for a stream, in the first `sections` sections.
    pub(super) fn of_stream(
        &self,
        stream: StreamId,
        runtime: Runtime,
        sections: usize,
    ) -> impl Iterator<Item = &'static Heap> {
        let positions =
            (0..sections).filter_map(move |section| self.position(section, Tenant { stream, runtime }));
        positions.map(|at| self.members[at].heap)
    }

    pub(super) fn add(
        &mut self,
        books: &'static Books,
        section: usize,
        seat: &Seat,
    ) -> Result<&'static Heap> {
        let heap = match self.spare.iter().rposition(|heap| heap.section == section) {
            Some(at) => {
                let heap = self.spare.swap_remove(at);
                heap.lock().order = StreamOrder::new(seat);
                heap
            }
            None => Heap::create(books, section, seat)?,
        };
        seat.graph.iter().zip(heap.account).for_each(|(pool, account)| account.serve_graphs(pool));
        let (tenant, allocs_seen) = (seat.tenant, heap.counters.allocs());
        self.serves_runtimes |= tenant.runtime != Runtime::Program;
        self.positions.insert((section, tenant), self.members.len());
        self.members.push(Member {
            tenant,
            heap,
            owned: 0,
            allocs_seen,
            active_at: 0,
            revision_seen: 0,
            allocs_at_loan: allocs_seen,
            is_rival: false,
            has_lent_small: false,
            has_come_back: false,
            has_lent: false,
            is_regular: false,
            idle: [None; 2],
        });
        Ok(heap)
    }

    /// For a heap whose request has found the pool locked.
    pub(super) fn note_rival(&mut self, section: usize, tenant: Tenant) {
        self.position(section, tenant).inspect(|&at| self.members[at].is_rival = true);
    }

    pub(super) fn is_due_for_sweep(&self) -> bool {
        self.members.len() >= FIRST_SWEEP.max(2 * self.after_last_sweep)
    }

    /// Makes spare each heap that is empty, and whose stream is done and not promised to live.
    pub(super) fn sweep(&mut self) -> Result<()> {
        for at in (0..self.members.len()).rev() {
            let heap = self.members[at].heap;
            let mut state = heap.lock();
            if !heap.is_anchored() && state.owns_nothing() && state.order.try_forget()? {
                self.positions.remove(&(heap.section, self.members.swap_remove(at).tenant));
                self.positions
                    .extend(self.members.get(at).map(|moved| ((moved.heap.section, moved.tenant), at)));
                state.shrink();
                self.spare.push(heap);
            }
        }
        self.after_last_sweep = self.members.len();
        Ok(())
    }
}

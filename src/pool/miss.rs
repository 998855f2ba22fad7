//! One attempt, under the pool's lock, to serve a request that its heap could not.
//!
//! Each step only adds to the commons or the views, and then the request is placed again. So the
//! heap's lock is free while the driver works, and no two heaps' locks are ever held together.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::class::Class;
use super::commons::{Commons, Reach};
use super::plan::{Lender, Pressure, handles};
use super::request::Request;
use super::seat::Tenant;
use super::section::Section;
use super::state::State;
use crate::error::{Error, Result};
use crate::placement::{ALIGNMENT, Range};

pub(super) struct Miss<'a> {
    pub(super) pool: &'a mut State,
    pub(super) request: &'a Request,
    pub(super) class: Class,
    pub(super) pressure: Pressure,
    /// Whether the growth that it had planned would have reached into the headroom, and whether one has.
    pub(super) enters_headroom: bool,
    pub(super) has_intruded: bool,
    /// The request's size, aligned.
    pub(super) len: usize,
    pub(super) page: usize,
    /// The heap's position in the directory.
    pub(super) member: usize,
    /// The device's live bytes that are awake, those that wait for another stream, and the request.
    pub(super) needed: usize,
    /// Whether the stream may be made to wait for others.
    pub(super) may_tie: bool,
    pub(super) lenders: Vec<Lender>,
    /// Whether the heap has asked for this miss, because most of its blocks are gone.
    pub(super) is_emptied: bool,
    /// Whether this miss has recorded an event.
    pub(super) has_fenced: bool,
    /// What this attempt has added to the pool, to be released if it fails.
    pub(super) grown: Vec<Range>,
    /// What it has taken from other sections, each with its section. What it does not use goes back.
    pub(super) annexed: Vec<(usize, Range)>,
}

impl<'a> Miss<'a> {
    pub(super) fn new(
        pool: &'a mut State,
        request: &'a Request,
        class: Class,
        pressure: Pressure,
    ) -> Result<Self> {
        let books = request.heap.books;
        let tenant = request.lock_heap()?.order.tenant;
        let member = tenant.and_then(|tenant| pool.heaps.position(request.heap.section, tenant));
        let member = member.expect("a claimed heap is in the directory");
        if pool.sections[request.heap.section].is_asleep {
            return Err(Error::invalid(format!("{} is asleep; wake it first", request.heap.tag.described())));
        }
        let usage = books.ledger.usage();
        let (len, page) = (request.size.next_multiple_of(ALIGNMENT), books.page);
        let size = pool.size();
        pool.budget.advance(usage.allocs, size);
        pool.budget.note_heaps(pool.heaps.members.len());
        Ok(Self {
            pool,
            request,
            class,
            pressure,
            enters_headroom: false,
            has_intruded: false,
            len,
            page,
            member,
            needed: usage.resident() + books.ledger.pending.load(Relaxed) + request.size,
            may_tie: pressure == Pressure::Tied,
            lenders: Vec::new(),
            is_emptied: false,
            has_fenced: false,
            grown: Vec::new(),
            annexed: Vec::new(),
        })
    }

    pub(super) fn tenant(&self) -> Tenant {
        self.pool.heaps.members[self.member].tenant
    }

    pub(super) fn section(&self) -> &Section {
        &self.pool.sections[self.request.heap.section]
    }

    pub(super) fn commons(&mut self, class: Class) -> &mut Commons {
        &mut self.pool.sections[self.request.heap.section].commons[class as usize]
    }

    pub(super) fn has_room(&self) -> bool {
        self.pressure == Pressure::None && !self.enters_headroom
    }

    /// What a usual handle would measure on a device with room to spare.
    pub(super) fn handle_len(&self) -> usize {
        match self.class {
            Class::Small => 0,
            Class::Large => handles::usual_len(self.pool.size(), self.page),
        }
    }

    /// Looks for more idle memory that no heap owns, in any section.
    pub(super) fn refresh(&mut self, is_glance: bool) -> Result<bool> {
        let (own, reach) = (self.request.heap.section, Reach::Tenant(self.tenant()));
        let mut has_more = self.pool.sections[own].commons[self.class as usize].poll(reach, is_glance)?;
        for other in (0..self.pool.sections.len()).filter(|&other| other != own) {
            let runs = self.pool.annex(other, own, self.class, self.reach())?;
            has_more |= !runs.is_empty();
            self.annexed.extend(runs.into_iter().map(|run| (other, run)));
        }
        Ok(has_more)
    }

    pub(super) fn settle_annexed(&mut self) {
        for (from, run) in std::mem::take(&mut self.annexed) {
            self.pool.settle_annexed(from, self.request.heap.section, self.class, run);
        }
    }
}

pub(super) fn spin_for(pause: Duration) {
    let start = (!pause.is_zero()).then(Instant::now);
    while start.is_some_and(|start| start.elapsed() < pause) {
        std::hint::spin_loop();
    }
}

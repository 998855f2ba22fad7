//! What a caller can try for a request, from the gentlest on. None of it gives up other allocators' memory.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Pool;
use super::class::Class;
use super::commons::Reach;
use super::handover::Terms;
use super::heap::{Anchor, Heap};
use super::miss::Miss;
use super::plan::Pressure;
use super::request::Request;
use super::seat::{Claim, Seat};
use super::state::State;
use super::steps::Outcome;
use crate::books::blocks::Block;
use crate::books::stock::Allocation;
use crate::device::Address;
use crate::error::{Result, is_refusal};
use crate::order::{Runtime, Urgency, whole_device};
use crate::placement::ALIGNMENT;

impl Pool {
    pub(crate) fn heap_for(&self, seat: &Seat) -> Result<Anchor> {
        self.state.lock().heap_for(seat)
    }

    pub(crate) fn request(&self, seat: &Seat, claim: Claim, size: usize) -> Result<Request> {
        let (mut state, is_contended) = self.state.lock_and_tell();
        let anchor = state.heap_for(seat)?;
        if is_contended {
            state.heaps.note_rival(anchor.section, seat.tenant);
        }
        seat.remember(claim, &anchor);
        Ok(Request { heap: anchor.get(), claim, size, _anchor: anchor })
    }

    /// Allocates exactly at `hint`, if that takes no waiting and no new memory.
    pub(crate) fn serve_at(&self, request: &Request, hint: Option<Address>) -> Result<Option<Block>> {
        let Some(hint) = hint.filter(|hint| hint.is_multiple_of(ALIGNMENT)) else { return Ok(None) };
        Miss::new(&mut self.state.lock(), request, Class::of(request.size), Pressure::None)?.place_at(hint)
    }

    /// Makes no stream wait, unless `max_waste` asks for that.
    pub(crate) fn serve(&self, request: &Request) -> Result<Block> {
        self.attempt(request, Class::of(request.size), Pressure::None)
    }

    /// After a refusal. It spares no driver call, and at last makes the stream wait for others.
    pub(crate) fn serve_under_pressure(&self, request: &Request) -> Result<Block> {
        let attempt = |class, pressure| {
            whole_device::prove(self.books.device, Urgency::WhenShort)?;
            self.attempt(request, class, pressure)
        };
        let mut outcome = attempt(Class::of(request.size), Pressure::Refused);
        for class in Class::holding(request.size) {
            if is_refusal(&outcome) {
                outcome = attempt(class, Pressure::Tied);
            }
        }
        outcome
    }

    /// After the caller has made room.
    pub(crate) fn serve_again(&self, request: &Request) -> Result<Block> {
        self.attempt(request, Class::of(request.size), Pressure::Tied)
    }

    /// If `outcome` is still a refusal, takes the gaps and free ends within other heaps' pages.
    pub(crate) fn serve_from_gaps(&self, request: &Request, mut outcome: Result<Block>) -> Result<Block> {
        for class in Class::holding(request.size) {
            while is_refusal(&outcome) && self.state.lock().withdraw_gap(request.heap, class, request.size)? {
                outcome = self.attempt_in_gaps(request, class);
            }
            if is_refusal(&outcome) && self.state.lock().withdraw_edges(request.heap, class)? {
                outcome = self.attempt_in_gaps(request, class);
            }
        }
        outcome
    }

    /// No trim has waited for gaps that were just withdrawn, so the caller does if its stream cannot.
    fn attempt_in_gaps(&self, request: &Request, class: Class) -> Result<Block> {
        let outcome = self.attempt(request, class, Pressure::Tied);
        if !is_refusal(&outcome) {
            return outcome;
        }
        let can_wait = request.patient_tenant()?.is_some();
        let pool = self.state.lock();
        let mut fences =
            pool.sections[request.heap.section].commons[class as usize].all_obstacles(Reach::Done);
        drop(pool);
        fences.retain(|fence| !(can_wait && fence.can_be_awaited()));
        if fences.is_empty() {
            return outcome;
        }
        whole_device::wait_for_all(&fences)?;
        self.attempt(request, class, Pressure::Tied)
    }

    fn attempt(&self, request: &Request, class: Class, pressure: Pressure) -> Result<Block> {
        let (books, section) = (self.books, request.heap.section);
        let mut segment = None;
        loop {
            let mut pool = self.state.lock();
            if let Some(unwanted) =
                segment.take().and_then(|segment| pool.add_segment(section, class, segment))
            {
                unwanted.free_later();
            }
            pool.choose_kind(section)?;
            let (len, reason) = match Miss::new(&mut pool, request, class, pressure)?.run()? {
                Outcome::Placed(block) => {
                    self.is_in_headroom.store(pool.intrusion.is_open(), Relaxed);
                    return Ok(block);
                }
                Outcome::NeedsSegment(len, reason) => (len, reason),
            };
            drop(pool);
            segment = Some(Allocation::new(books, len)?);
            books.ledger.note_growth(reason, len);
        }
    }
}

impl State {
    fn heap_for(&mut self, seat: &Seat) -> Result<Anchor> {
        let section = self.section_for(seat.tag);
        if let Some(at) = self.heaps.position(section, seat.tenant) {
            let heap = self.heaps.members[at].heap;
            seat.promise.iter().for_each(|promise| heap.lock().order.promise = Some(Arc::clone(promise)));
            return Ok(heap.anchor());
        }
        if self.heaps.is_due_for_sweep() {
            self.sweep_heaps()?;
        }
        let heap = self.heaps.add(self.books, section, seat)?;
        heap.counters.is_asleep.store(self.sections[section].is_asleep, Relaxed);
        heap.lock().watch_all_frees(self.are_frees_watched);
        let attached =
            self.attached.get(&seat.tenant.stream).filter(|_| seat.tenant.runtime == Runtime::Program);
        attached.inspect(|(object, promise)| heap.lock().order.attach(*object, promise));
        Ok(heap.anchor())
    }

    /// Takes back the memory of streams that may be gone and hold no block, and then their heaps.
    fn sweep_heaps(&mut self) -> Result<()> {
        let is_left = |heap: &Heap| heap.counters.live() == 0 && !heap.lock().order.is_stream_lasting();
        self.withdraw_all(Terms::Pressed, is_left)?;
        self.heaps.sweep()
    }
}

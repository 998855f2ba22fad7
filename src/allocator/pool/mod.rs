//! The stream-ordered pool: one for each device, shared by all its streams.
//!
//! Every byte of the pool is in one section, and there in one heap or in the commons. A heap serves
//! its stream without the pool's lock; a miss takes that lock first, and then one heap's at a time.

mod borrow;
mod commons;
mod directory;
mod floor;
mod grow;
mod heap;
mod miss;
mod order;
mod pages;
mod place;
mod policy;
mod ration;
mod seat;
mod section;
mod segments;
mod sleep;
mod state;
mod stitch;
mod survey;
mod views;

use self::commons::Reach;
use self::heap::HeapState;
pub(super) use self::heap::{Claim, Class, Heap};
use self::miss::{Miss, Outcome, Pressure};
use self::pages::Pages;
pub(super) use self::seat::{Seat, recent_heap};
use self::state::State;
use super::allocation::Allocation;
use super::attachment::not_attached;
use super::blocks::Block;
use super::memory::{DeviceMemory, Patience, is_refusal};
use super::object::Object;
use super::stream::{Stream, StreamId};
use crate::device::Address;
use crate::error::Result;
use crate::placement::ALIGNMENT;
use crate::sync::{Mutex, SpinGuard};

#[derive(Default)]
pub(super) struct Pool {
    state: Mutex<State>,
}

/// An allocation on its way through the slow path.
struct Request {
    /// Pinned.
    heap: &'static Heap,
    claim: Claim,
    /// Positive and not above `MAX_LEN`.
    size: usize,
    hint: Option<Address>,
}

impl Request {
    fn lock_heap(&self) -> Result<SpinGuard<'static, HeapState>> {
        let state = self.heap.lock();
        if state.order.admits(self.claim) { Ok(state) } else { Err(not_attached()) }
    }

    fn serve(&self) -> Result<Block> {
        let memory = self.heap.memory;
        memory.finish_due()?;
        if let Some(block) = self.at_hint()? {
            return Ok(block);
        }
        let class = Class::of(self.size);
        let mut outcome = memory.enforce_limit(self.size).and_then(|()| self.attempt(class, Pressure::None));
        if !is_refusal(&outcome) {
            return outcome;
        }
        memory.check_feasible(self.size)?;
        // A small block would pin a large handle, which is still better than a wait or a failure.
        let last_resort = (class == Class::Small).then_some((Class::Large, Pressure::Tied));
        for (class, pressure) in
            [(class, Pressure::Refused), (class, Pressure::Tied)].into_iter().chain(last_resort)
        {
            if is_refusal(&outcome) {
                outcome = self.attempt(class, pressure);
            }
        }
        outcome = memory.retry_with_relief(outcome, || self.attempt(class, Pressure::Tied));
        for class in [class].into_iter().chain(last_resort.map(|(class, _)| class)) {
            while is_refusal(&outcome)
                && memory.pool.state.lock().withdraw_gap(self.heap, class, self.size)?
            {
                outcome = self.attempt_in_gaps(class);
            }
            if is_refusal(&outcome) && memory.pool.state.lock().withdraw_edges(self.heap, class)? {
                outcome = self.attempt_in_gaps(class);
            }
        }
        outcome
    }

    /// No trim has waited for gaps that were just withdrawn, so the caller does if its stream cannot.
    fn attempt_in_gaps(&self, class: Class) -> Result<Block> {
        let outcome = self.attempt(class, Pressure::Tied);
        if !is_refusal(&outcome) || self.lock_heap()?.order.id.is_some_and(StreamId::can_wait) {
            return outcome;
        }
        let pool = self.heap.memory.pool.state.lock();
        let fences = pool.sections[self.heap.section].commons[class as usize].all_obstacles(Reach::Done);
        drop(pool);
        fences.iter().try_for_each(|fence| fence.wait())?;
        self.attempt(class, Pressure::Tied)
    }

    fn at_hint(&self) -> Result<Option<Block>> {
        let Some(hint) = self.hint.filter(|hint| hint.is_multiple_of(ALIGNMENT)) else { return Ok(None) };
        let mut pool = self.heap.memory.pool.state.lock();
        Miss::new(&mut pool, self, Class::of(self.size), Pressure::None)?.place_at(hint)
    }

    fn attempt(&self, class: Class, pressure: Pressure) -> Result<Block> {
        let (memory, section) = (self.heap.memory, self.heap.section);
        let mut segment = None;
        loop {
            let mut pool = memory.pool.state.lock();
            if let Some(unwanted) =
                segment.take().and_then(|segment| pool.add_segment(section, class, segment))
            {
                memory.unfreed.lock().push(unwanted);
            }
            pool.choose_kind(memory, section)?;
            let len = match Miss::new(&mut pool, self, class, pressure)?.run()? {
                Outcome::Placed(block) => return Ok(block),
                Outcome::NeedsSegment(len) => len,
            };
            drop(pool);
            segment = Some(Allocation::new(memory, len)?);
        }
    }
}

impl Pool {
    /// Lets an attachment promise a stream's heaps, and those that it gets later.
    pub(super) fn attach(&self, id: StreamId, object: Object) {
        let mut state = self.state.lock();
        state.attached.insert(id, object);
        state.heaps.of_stream(id, state.sections.len()).for_each(|heap| heap.lock().order.attach(object));
    }

    /// Fences the heaps of a stream that is detached or about to be destroyed, for the last time.
    pub(super) fn detach(&self, id: StreamId) -> Result<()> {
        let mut state = self.state.lock();
        let heaps = || state.heaps.of_stream(id, state.sections.len());
        heaps().try_for_each(|heap| heap.lock().order.detach()).inspect_err(|_| {
            state
                .attached
                .get(&id)
                .inspect(|&&object| heaps().for_each(|heap| heap.lock().order.attach(object)));
        })?;
        state.attached.remove(&id);
        Ok(())
    }

    /// Fences the heaps, if any, of a stream that is about to be destroyed.
    pub(super) fn end_stream(&self, stream: Stream) -> Result<()> {
        if self.state.lock().heaps.members.is_empty() {
            return Ok(());
        }
        self.detach(stream.identify()?.ok_or_else(|| stream.capturing())?)
    }

    /// Fences all that has been freed, so that it can be lent while its stream cannot be fenced. Whole
    /// pages leave their heaps, where one more free would outdate the fence.
    pub(super) fn fence_heaps(&self, memory: &DeviceMemory) -> Result<()> {
        let mut state = self.state.lock();
        state.withdraw_all(memory.page, |_| true)?;
        let fence = |heap: &Heap| {
            let mut state = heap.lock();
            state.order.barrier(heap.counters.frees()).map(drop)
        };
        state.heaps.members.iter().try_for_each(|member| fence(member.heap))
    }

    pub(super) fn open_to_peers(&self) -> Result<()> {
        self.state.lock().pages.as_mut().map_or(Ok(()), Pages::open_to_peers)
    }

    pub(super) fn has_memory_of_wrong_kind(&self, memory: &DeviceMemory) -> bool {
        let state = self.state.lock();
        memory.device.paging().is_some() && state.sections.iter().any(|section| state.has_wrong_kind(section))
    }

    /// Releases idle memory until `wanted` bytes have gone, and returns how many have.
    pub(super) fn release(&self, memory: &DeviceMemory, wanted: usize, patience: Patience) -> Result<usize> {
        let mut state = self.state.lock();
        state.policy.forget_peak();
        let mut released = state.pages.as_mut().map_or(Ok(0), Pages::sweep)?;
        state.withdraw_all(memory.page, |_| true)?;
        drop(state);
        released += self.release_done(memory, wanted.saturating_sub(released))?;
        if released < wanted && patience == Patience::Wait {
            let state = self.state.lock();
            let commons = state.sections.iter().flat_map(|section| &section.commons);
            let fences: Vec<_> = commons.flat_map(|commons| commons.all_obstacles(Reach::Done)).collect();
            drop(state);
            fences.iter().try_for_each(|fence| fence.wait())?;
            released += self.release_done(memory, wanted - released)?;
        }
        self.state.lock().heaps.sweep()?;
        Ok(released)
    }

    fn release_done(&self, memory: &DeviceMemory, wanted: usize) -> Result<usize> {
        let (sections, floor, mut released) = (self.state.lock().sections.len(), memory.ledger.floor(), 0);
        for class in [Class::Large, Class::Small] {
            for section in 0..sections {
                let (mut state, wanted) = (self.state.lock(), wanted.saturating_sub(released));
                state.sections[section].commons[class as usize].refresh(Reach::Done)?;
                if state.sections[section].is_paged {
                    released += state.release_handles(section, class, wanted, floor)?.0;
                } else {
                    let segments = state.take_segments(section, class, wanted, floor);
                    drop(state);
                    released += Allocation::free_all(segments, memory)?;
                }
            }
        }
        Ok(released)
    }
}

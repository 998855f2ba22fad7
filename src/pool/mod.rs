//! The stream-ordered pool: one for each device, shared by all its streams.
//!
//! Every byte of the pool is in one section, and there in one heap or in the commons. A heap serves
//! its stream without the pool's lock; a miss takes that lock first, and then one heap's at a time.

#![forbid(unsafe_code)]

mod aged;
mod borrow;
mod class;
mod closing;
mod commons;
mod directory;
mod export;
mod floor;
mod grow;
mod handover;
mod headroom;
mod heap;
mod idle;
mod miss;
mod order;
pub(crate) mod pinned;
mod place;
mod plan;
mod recent;
mod request;
mod seat;
mod section;
mod serve;
mod sleep;
mod slumber;
mod source;
mod state;
mod steps;
mod stitch;
mod survey;
#[cfg(test)]
mod tests;
mod units;
mod validity;
mod views;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use self::class::Class;
pub(crate) use self::closing::{SleepWait, capturing};
use self::commons::Reach;
use self::handover::Terms;
pub(crate) use self::heap::Heap;
pub(crate) use self::plan::ageing::{Ageing, Idle};
pub(crate) use self::recent::{recent_heap, recent_heap_on, remember_on};
pub(crate) use self::request::Request;
pub(crate) use self::seat::{Claim, Passed, Seat};
pub use self::sleep::Contents;
pub(crate) use self::sleep::{Bedtime, Sleepers};
pub(crate) use self::source::peers::of as peers_of;
use self::state::State;
use crate::books::object::Object;
use crate::books::stock::Allocation;
use crate::books::{Books, Patience};
use crate::device::{Device, PerDevice};
use crate::error::Result;
use crate::order::{Promise, Runtime, whole_device};
use crate::sync::Mutex;

static POOLS: PerDevice<Pool> = PerDevice::new();

pub(crate) struct Pool {
    books: &'static Books,
    state: Mutex<State>,
    /// Whether the state's intrusion is open, for those who do not hold the lock.
    is_in_headroom: AtomicBool,
}

impl Pool {
    fn new(books: &'static Books) -> Self {
        Self { books, state: Mutex::new(State::new(books)), is_in_headroom: AtomicBool::new(false) }
    }

    pub(crate) fn of(device: Device) -> &'static Self {
        POOLS.get_or(device, || Self::new(Books::of(device)))
    }

    /// Lets an attachment keep a stream alive for its heaps, and for those that it gets later.
    pub(crate) fn attach(&self, object: Object, promise: &Arc<Promise>) {
        let (Some(id), mut state) = (promise.id, self.state.lock()) else { return };
        state.attached.insert(id, (object, Arc::clone(promise)));
        let heaps = state.heaps.of_stream(id, Runtime::Program, state.sections.len());
        heaps.for_each(|heap| heap.lock().order.attach(object, promise));
    }

    /// Undoes `attach`, if there was one, and then runs `fence_last`. If that fails, nothing changes.
    pub(crate) fn detach(
        &self,
        promise: &Arc<Promise>,
        fence_last: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let mut state = self.state.lock();
        let Some((id, &(object, _))) = promise.id.and_then(|id| Some((id, state.attached.get(&id)?))) else {
            return fence_last();
        };
        let heaps = || state.heaps.of_stream(id, Runtime::Program, state.sections.len());
        heaps().for_each(|heap| heap.lock().order.detach());
        fence_last().inspect_err(|_| heaps().for_each(|heap| heap.lock().order.attach(object, promise)))?;
        state.attached.remove(&id);
        Ok(())
    }

    /// Gives the heaps, if any, of a stream that is about to be destroyed its last fence.
    pub(crate) fn end_stream(&self, closed: &Arc<Promise>) {
        let (Some(id), state) = (closed.id, self.state.lock()) else { return };
        let heaps = Runtime::ALL
            .into_iter()
            .flat_map(|runtime| state.heaps.of_stream(id, runtime, state.sections.len()));
        heaps.for_each(|heap| heap.lock().order.end_stream(closed));
    }

    /// Fences all that has been freed, so that it can be lent while its stream cannot be fenced. Whole
    /// pages leave their heaps, where one more free would outdate the fence.
    pub(crate) fn fence_heaps(&self) -> Result<()> {
        let mut state = self.state.lock();
        state.withdraw_all(Terms::Pressed, |_| true)?;
        state.heaps.members.iter().try_for_each(|member| member.heap.lock().order.barrier().map(drop))
    }

    /// Lets all others have what these runtimes keep for their graphs, and says whether there was any.
    pub(crate) fn surrender_kept_caches(&self, runtimes: &[Runtime]) -> Result<bool> {
        self.state.lock().withdraw_kept(runtimes)
    }

    /// For a reset, which has destroyed them. They must hold no block.
    pub(crate) fn take_all_segments(&self) -> Vec<Allocation> {
        self.state.lock().take_all_segments()
    }

    pub(crate) fn open_to_peers(&self) -> Result<()> {
        self.state.lock().source.pages.as_mut().map_or(Ok(()), |pages| pages.open_to_peers())
    }

    pub(crate) fn has_memory_of_wrong_kind(&self) -> bool {
        let state = self.state.lock();
        self.books.device.paging().is_some()
            && state.sections.iter().any(|section| state.has_wrong_kind(section))
    }

    /// Releases idle memory until `wanted` bytes have gone, and returns how many have.
    pub(crate) fn release(&self, wanted: usize, patience: Patience) -> Result<usize> {
        let mut released = self.finish_sleeps()?;
        let mut state = self.state.lock();
        state.budget.forget_peak();
        released += state.source.pages.as_mut().map_or(Ok(0), |pages| pages.sweep())?;
        state.withdraw_all(Terms::Pressed, |_| true)?;
        drop(state);
        released += self.release_done(wanted.saturating_sub(released))?;
        if released < wanted && patience == Patience::Wait {
            let state = self.state.lock();
            let commons = state.sections.iter().flat_map(|section| &section.commons);
            let fences: Vec<_> = commons.flat_map(|commons| commons.all_obstacles(Reach::Done)).collect();
            drop(state);
            whole_device::wait_for_all(&fences)?;
            released += self.release_done(wanted - released)?;
        }
        let mut state = self.state.lock();
        state.heaps.sweep()?;
        if cfg!(debug_assertions) {
            state.assert_valid();
        }
        Ok(released)
    }

    fn release_done(&self, wanted: usize) -> Result<usize> {
        let (sections, floor, mut released) =
            (self.state.lock().sections.len(), self.books.ledger.floor(), 0);
        for class in [Class::Large, Class::Small] {
            for section in 0..sections {
                let (mut state, wanted) = (self.state.lock(), wanted.saturating_sub(released));
                state.sections[section].commons[class as usize].refresh(Reach::Done)?;
                if state.sections[section].is_paged {
                    released += state.release_handles(section, class, wanted, floor)?;
                } else {
                    let segments = state.take_segments(section, class, wanted, floor);
                    drop(state);
                    released += Allocation::free_all(segments)?;
                }
            }
        }
        Ok(released)
    }
}

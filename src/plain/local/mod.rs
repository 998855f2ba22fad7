//! The thread-local allocator: each thread has its own buddy allocator on each device.
//!
//! # Invariant
//!
//! An allocator's lock is its own, and other threads take it only to free its blocks or to release
//! its cache. Allocators are never dropped, so a block outlives its thread. When the thread has
//! ended and the last block is freed, the memory goes back and a new thread may take the allocator.

mod lanes;

use std::cell::RefCell;
use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use self::lanes::{Lanes, Spot};
use super::order::fence_all_work;
use crate::books::blocks::{Block, Found, Owner, Records, Wish};
use crate::books::ledger::Counters;
use crate::books::object::Object;
use crate::books::peak::{Counted, Share};
use crate::books::stock::Allocation;
use crate::books::{Books, Deferred};
use crate::detours;
use crate::device::{self, Address, Device, PerDevice};
use crate::error::Result;
use crate::order::{After, Fence, Runtime, Stream, Vouch, graphs};
use crate::placement::Slab;
use crate::process;
use crate::sync::{Mutex, SpinLock};

static LOCALS: PerDevice<Locals> = PerDevice::new();

thread_local! {
    static OWN: RefCell<Vec<Tenancy>> = const { RefCell::new(Vec::new()) };
}

#[repr(align(128))]
pub(crate) struct Local {
    books: &'static Books,
    epoch: u32,
    counters: Counters,
    state: SpinLock<State>,
}

struct State {
    lanes: Lanes,
    /// Live and pending blocks.
    places: Slab<Place>,
    records: Records,
    has_thread: bool,
}

enum Place {
    InChunk(Spot),
    /// A request larger than a chunk.
    Alone(Allocation, Arc<Vouch>),
}

/// A device's thread-local allocators.
#[derive(Default)]
pub(crate) struct Locals {
    all: Mutex<Vec<&'static Local>>,
    /// Set when one may have lost both its thread and its last block.
    has_orphans: AtomicBool,
}

/// A thread's hold on its allocator.
struct Tenancy(&'static Local);

impl Drop for Tenancy {
    /// Only takes note: a thread that is ending must not call the driver.
    fn drop(&mut self) {
        if self.0.epoch == process::epoch() {
            self.0.state.lock().has_thread = false;
            Locals::of(self.0.books.device).has_orphans.store(true, Relaxed);
        }
    }
}

/// The warm allocation for an attachment. `None` means only that [`allocate`] must decide.
/// `stream` is needed where the attachment's handle is a special one.
pub(crate) fn try_allocate(object: Object, stream: Option<Stream>, size: usize) -> Option<Block> {
    let on_device =
        |local: &Local| stream.is_none_or(|stream| device::same(stream.device, local.books.device));
    let from_own = |own: &RefCell<Vec<Tenancy>>| {
        let own = own.borrow();
        let mut locals = own
            .iter()
            .map(|tenancy| tenancy.0)
            .filter(|local| local.epoch == process::epoch() && on_device(local));
        locals.find_map(|local| {
            let mut state = local.state.lock();
            let spot = state.lanes.take(object.0, Wish { size, hint: None, runtime: Runtime::Program })?;
            if !state.lanes.glance(&spot, &local.counters) {
                state.lanes.give_back(spot);
                return None;
            }
            let block = local.issue(&mut state, Place::InChunk(spot), size).ok();
            drop(state);
            local.counters.share.note_peak();
            block
        })
    };
    OWN.try_with(from_own).ok()?
}

pub(crate) fn allocate(object: usize, vouch: Arc<Vouch>, wish: Wish) -> Result<Block> {
    let device = vouch.promise.stream.device;
    let own = |own: &RefCell<Vec<Tenancy>>| {
        let is_here =
            |local: &&Local| local.epoch == process::epoch() && device::same(local.books.device, device);
        let found = own.borrow().iter().map(|tenancy| tenancy.0).find(is_here);
        found.unwrap_or_else(|| {
            let tenancy = Locals::lease(device);
            let local = tenancy.0;
            own.borrow_mut().push(tenancy);
            local
        })
    };
    match OWN.try_with(own) {
        Ok(local) => local.allocate(object, vouch, wish),
        // The thread's destructors are running, so it gets an allocator for this one call.
        Err(_) => Locals::lease(device).0.allocate(object, vouch, wish),
    }
}

impl Local {
    fn allocate(&'static self, object: usize, vouch: Arc<Vouch>, wish: Wish) -> Result<Block> {
        let (books, size) = (self.books, wish.size);
        if size > books.page {
            let place = Place::Alone(Allocation::new(books, size)?, vouch);
            return self.issue(&mut self.state.lock(), place, size);
        }
        let mut chunk = None;
        loop {
            let mut state = self.state.lock();
            if let Some(spot) = state.lanes.take_or_refill(object, &vouch, chunk.take(), wish)? {
                return self.issue(&mut state, Place::InChunk(spot), size);
            }
            drop(state);
            chunk = Some(Allocation::new(books, books.page)?);
        }
    }

    fn issue(&'static self, state: &mut State, place: Place, size: usize) -> Result<Block> {
        let address = match &place {
            Place::InChunk(spot) => state.lanes.address(spot),
            Place::Alone(allocation, _) => allocation.range().start,
        };
        let index = state.places.insert(place);
        let issued = state.records.issue(index, address, size).map(Ok);
        let issued = issued.unwrap_or_else(|| state.records.issue_new(self, index, address, size));
        issued
            .inspect(|_| self.counters.allocated(size))
            .inspect_err(|_| state.vacate(index).into_iter().for_each(Allocation::free_later))
    }

    /// Hands up to `wanted` bytes of empty chunks to the device's pending list. Returns those
    /// bytes, and the part of them that has already gone back.
    fn release(&self, wanted: usize) -> Result<(usize, usize)> {
        let _transit = self.books.transit();
        let chunks = self.state.lock().lanes.give_up(wanted.div_ceil(self.books.page))?;
        let given_up = chunks.len() * self.books.page;
        let defer = |(chunk, fence): (_, Option<_>)| {
            self.books.defer(Vec::from_iter(fence), Deferred::Allocation(chunk))
        };
        let outcomes: Vec<_> = chunks.into_iter().map(defer).collect();
        Ok((given_up, outcomes.into_iter().sum::<Result<usize>>()?))
    }
}

impl Owner for Local {
    fn device(&self) -> Device {
        self.books.device
    }

    fn name(&self) -> &'static CStr {
        c"thread_local"
    }

    fn try_free(&self, block: Found, stream: Option<Stream>) -> bool {
        let mut state = self.state.lock();
        let is_simple = block.is_plain()
            && state.has_thread
            && stream.is_none_or(|stream| state.vouch_of(block).covers(stream))
            && matches!(&state.places[block.index()], Place::InChunk(spot) if state.lanes.glance(spot, &self.counters));
        if is_simple {
            block.retire();
            self.counters.freed(block.size());
            state.vacate(block.index());
        }
        is_simple
    }

    fn covers(&self, block: Found, stream: Stream) -> bool {
        let state = self.state.lock();
        block.check_live().is_ok() && state.vouch_of(block).covers(stream)
    }

    fn stream_of(&self, block: Found) -> Option<Stream> {
        let state = self.state.lock();
        block.check_live().ok().map(|()| state.vouch_of(block).promise.stream)
    }

    fn narrow(&self, block: Found, address: Address, size: usize) -> usize {
        let _counting = self.state.lock();
        let lost = block.narrow(address, size);
        self.counters.narrowed(lost);
        lost
    }

    fn retire(&self, block: Found, after: After, fences: &mut Vec<Arc<Fence>>) -> Result<bool> {
        let state = self.state.lock();
        block.check_live()?;
        let (place, vouch) = (&state.places[block.index()], state.vouch_of(block));
        let (own, is_alone) = (vouch.promise.stream, matches!(place, Place::Alone(..)));
        match place {
            // Its chunk leaves the stream only behind a later fence.
            Place::InChunk(spot)
                if vouch.covers(own) && matches!(after, After::Stream(_) | After::OwnStream) =>
            {
                let other = after.named().filter(|&stream| stream != own);
                fences.extend(other.map(|stream| graphs::behind(stream, None)).transpose()?);
                if state.lanes.detects_capture(spot) || detours::is_capture_announced() {
                    fences.extend(graphs::hold_unnamed(own, None)?);
                }
            }
            _ => fence_all_work(vouch, after, fences)?,
        }
        block.retire();
        self.counters.freed(block.size());
        Ok(is_alone || !state.has_thread)
    }

    fn calls_driver_free(&self) -> bool {
        true
    }

    fn reclaim(&self, index: u32) -> Result<usize> {
        let mut state = self.state.lock();
        let alone = state.vacate(index);
        if state.is_orphan() {
            Locals::of(self.books.device).has_orphans.store(true, Relaxed);
        }
        drop(state);
        alone.map_or(Ok(0), Allocation::free)
    }
}

impl Counted for Local {
    fn share(&self) -> &Share {
        &self.counters.share
    }

    fn while_locked(&self, work: &mut dyn FnMut()) {
        let _locked = self.state.lock();
        work();
    }
}

impl State {
    fn vouch_of(&self, block: Found) -> &Vouch {
        match &self.places[block.index()] {
            Place::InChunk(spot) => self.lanes.vouch(spot),
            Place::Alone(_, vouch) => vouch,
        }
    }

    /// Returns the block's own allocation, if it had one, for the caller to free.
    fn vacate(&mut self, index: u32) -> Option<Allocation> {
        match self.places.remove(index) {
            Place::InChunk(spot) => {
                self.lanes.give_back(spot);
                None
            }
            Place::Alone(allocation, _) => Some(allocation),
        }
    }

    fn is_orphan(&self) -> bool {
        !self.has_thread && self.places.is_empty()
    }
}

impl Locals {
    pub(crate) fn of(device: Device) -> &'static Self {
        LOCALS.get(device)
    }

    fn lease(device: Device) -> Tenancy {
        let books = Books::of(device);
        let mut all = Self::of(device).all.lock();
        for &local in all.iter() {
            let mut state = local.state.lock();
            if state.is_orphan() {
                state.has_thread = true;
                state.lanes.close_per_thread_lanes();
                return Tenancy(local);
            }
        }
        let (places, records) = Default::default();
        let state = SpinLock::new(State { lanes: Lanes::new(books.page), places, records, has_thread: true });
        let local: &Local = Box::leak(Box::new(Local {
            books,
            epoch: process::epoch(),
            counters: Counters::default(),
            state,
        }));
        books.ledger.enrol(local, &local.counters);
        all.push(local);
        Tenancy(local)
    }

    /// Returns when no warm call that began earlier can still touch a stream.
    pub(crate) fn wait_for_warm_calls(&self) {
        self.all.lock().iter().for_each(|local| drop(local.state.lock()));
    }

    /// Gives up all chunks of allocators that have no block.
    pub(crate) fn take_chunks(&self) -> Vec<Allocation> {
        self.all.lock().iter().flat_map(|local| local.state.lock().lanes.take_chunks()).collect()
    }

    /// How many chunks there are, and how many of them are empty.
    pub(crate) fn count_chunks(&self) -> (usize, usize) {
        let all = self.all.lock();
        let counts = all.iter().map(|local| local.state.lock().lanes.count_chunks());
        counts.fold((0, 0), |sum, count| (sum.0 + count.0, sum.1 + count.1))
    }

    pub(crate) fn has_orphans(&self) -> bool {
        self.has_orphans.load(Relaxed)
    }

    /// Gives up the chunks of allocators with no thread and no block.
    pub(crate) fn release_orphans(&self) -> Result<usize> {
        self.has_orphans.store(false, Relaxed);
        let all = self.all.lock().clone();
        let orphans = all.into_iter().filter(|local| local.state.lock().is_orphan());
        orphans.map(|local| Ok(local.release(usize::MAX)?.1)).sum()
    }

    /// Gives up about `wanted` bytes of every thread's empty chunks, and returns the bytes that
    /// have gone back already. The rest is pending.
    pub(crate) fn release(&self, mut wanted: usize) -> Result<usize> {
        let (all, mut released) = (self.all.lock().clone(), 0);
        for local in all {
            let (given_up, gone) = local.release(wanted)?;
            (wanted, released) = (wanted.saturating_sub(given_up), released + gone);
        }
        Ok(released)
    }
}

//! The direct allocator: each block is one driver allocation, so that tools which watch the driver
//! see every block's bounds and lifetime.

use std::ffi::CStr;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::order::fence_all_work;
use crate::books::Books;
use crate::books::blocks::{Block, Found, Owner, Records};
use crate::books::ledger::Counters;
use crate::books::peak::{Counted, Share};
use crate::books::stock::Allocation;
use crate::config::MemoryKind;
use crate::device::{Address, Life, free_or_keep_pinned};
use crate::device::{Device, PerDevice};
use crate::error::Result;
use crate::order::{After, Fence, Stream, Vouch};
use crate::placement::Slab;
use crate::sync::Mutex;

static DIRECT: PerDevice<Direct> = PerDevice::new();

/// The allocations or the frees so far.
#[derive(Default)]
pub(crate) struct Calls {
    pub(crate) count: AtomicU64,
    pub(crate) bytes: AtomicU64,
    pub(crate) nanoseconds: AtomicU64,
}

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) allocs: Calls,
    pub(crate) frees: Calls,
}

enum Backing {
    Device(Allocation),
    PinnedHost(Address, Life),
}

struct Entry {
    backing: Backing,
    size: usize,
    vouch: Arc<Vouch>,
    /// Its attachment's.
    tally: Arc<Tally>,
}

#[derive(Default)]
struct State {
    entries: Slab<Entry>,
    records: Records,
}

/// A device's direct blocks.
pub(crate) struct Direct {
    books: &'static Books,
    state: Mutex<State>,
    counters: Counters,
    enrolled: OnceLock<()>,
    pub(crate) tally: Tally,
}

pub(crate) fn allocate(vouch: Arc<Vouch>, tally: Arc<Tally>, kind: MemoryKind, size: usize) -> Result<Block> {
    let direct = Direct::of(vouch.promise.stream.device);
    let books = direct.books;
    direct.enrolled.get_or_init(|| books.ledger.enrol(direct, &direct.counters));
    let start = Instant::now();
    let backing = match kind {
        MemoryKind::Device => Backing::Device(Allocation::new(books, size)?),
        MemoryKind::PinnedHost => {
            Backing::PinnedHost(books.device.allocate_pinned(size)?, books.device.life())
        }
    };
    [&tally.allocs, &direct.tally.allocs].iter().for_each(|calls| calls.add(size, start));

    let entry = Entry { backing, size, vouch, tally };
    let (address, device_bytes) = (entry.address(), entry.device_bytes());
    let mut state = direct.state.lock();
    let index = state.entries.insert(entry);
    let issued = state.records.issue_new(direct, index, address, size);
    let issued = issued.inspect(|_| direct.counters.allocated(device_bytes));
    drop(state);
    issued.or_else(|error| direct.reclaim(index).and(Err(error)))
}

impl Direct {
    pub(crate) fn of(device: Device) -> &'static Self {
        DIRECT.get_or(device, || {
            let (state, counters, enrolled, tally) = Default::default();
            Self { books: Books::of(device), state, counters, enrolled, tally }
        })
    }
}

impl Owner for Direct {
    fn device(&self) -> Device {
        self.books.device
    }

    fn name(&self) -> &'static CStr {
        c"direct"
    }

    fn reuses_memory(&self) -> bool {
        false
    }

    fn covers(&self, block: Found, stream: Stream) -> bool {
        let state = self.state.lock();
        block.check_live().is_ok() && state.entries[block.index()].vouch.covers(stream)
    }

    fn stream_of(&self, block: Found) -> Option<Stream> {
        let state = self.state.lock();
        block.check_live().ok().map(|()| state.entries[block.index()].vouch.promise.stream)
    }

    fn narrow(&self, block: Found, address: Address, size: usize) -> usize {
        let mut state = self.state.lock();
        let (lost, entry) = (block.narrow(address, size), &mut state.entries[block.index()]);
        let device_bytes = entry.device_bytes();
        entry.size = size;
        self.counters.narrowed(device_bytes - entry.device_bytes());
        [&*entry.tally, &self.tally]
            .iter()
            .for_each(|tally| _ = tally.allocs.bytes.fetch_sub(lost as u64, Relaxed));
        lost
    }

    /// The memory leaves the process, so even its own stream is waited for.
    fn retire(&self, block: Found, after: After, fences: &mut Vec<Arc<Fence>>) -> Result<bool> {
        let state = self.state.lock();
        block.check_live()?;
        let entry = &state.entries[block.index()];
        fence_all_work(&entry.vouch, after, fences)?;
        block.retire();
        self.counters.freed(entry.device_bytes());
        Ok(true)
    }

    fn calls_driver_free(&self) -> bool {
        true
    }

    fn reclaim(&self, index: u32) -> Result<usize> {
        let books = self.books;
        let entry = self.state.lock().entries.remove(index);
        let start = Instant::now();
        let released = match entry.backing {
            Backing::Device(allocation) => allocation.free(),
            Backing::PinnedHost(address, life) => {
                free_or_keep_pinned(books.device, address, life).map(|()| 0)
            }
        };
        [&entry.tally.frees, &self.tally.frees].iter().for_each(|calls| calls.add(entry.size, start));
        released
    }
}

impl Counted for Direct {
    fn share(&self) -> &Share {
        &self.counters.share
    }

    fn while_locked(&self, work: &mut dyn FnMut()) {
        let _locked = self.state.lock();
        work();
    }
}

impl Entry {
    fn address(&self) -> Address {
        match &self.backing {
            Backing::Device(allocation) => allocation.range().start,
            Backing::PinnedHost(address, _) => *address,
        }
    }

    fn device_bytes(&self) -> usize {
        if matches!(self.backing, Backing::Device(_)) { self.size } else { 0 }
    }
}

impl Calls {
    fn add(&self, bytes: usize, start: Instant) {
        self.count.fetch_add(1, Relaxed);
        self.bytes.fetch_add(bytes as u64, Relaxed);
        self.nanoseconds.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
    }
}

impl Tally {
    /// The bytes that the driver has not got back.
    pub(crate) fn occupied(&self) -> u64 {
        let freed = self.frees.bytes.load(Relaxed);
        self.allocs.bytes.load(Relaxed).saturating_sub(freed)
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, calls) in [("allocations", &self.allocs), ("frees", &self.frees)] {
            let (count, bytes) = (calls.count.load(Relaxed), calls.bytes.load(Relaxed));
            let milliseconds = calls.nanoseconds.load(Relaxed) as f64 / 1e6;
            write!(formatter, "{count} {name} of {bytes} bytes in {milliseconds:.3} ms, ")?;
        }
        write!(formatter, "{} bytes still occupied", self.occupied())
    }
}

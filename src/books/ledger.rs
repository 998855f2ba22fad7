//! A device's accounts, which all built-in allocators share, and its limit.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::peak::{Counted, Peak, Share};
use crate::config;
use crate::error::{Error, Result};
use crate::group::Grants;
use crate::sync::Mutex;

/// The blocks of one owner. Only the holder of the owner's lock writes, so the warm path needs no
/// atomic addition and shares no cache line.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Counters {
    allocs: AtomicUsize,
    frees: AtomicUsize,
    /// The warm path's driver calls.
    glances: AtomicUsize,
    /// Whether the blocks have given up their physical memory.
    pub(crate) is_asleep: AtomicBool,
    pub(crate) share: Share,
}

impl Counters {
    #[inline(always)]
    pub(crate) fn allocated(&self, size: usize) {
        self.share.add(size);
        self.allocs.store(self.allocs() + 1, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn freed(&self, size: usize) {
        self.share.subtract(size);
        self.frees.store(self.frees() + 1, Relaxed);
    }

    /// For a live block that has become smaller.
    pub(crate) fn narrowed(&self, by: usize) {
        self.share.subtract(by);
    }

    /// Counts the call that gave `answer`.
    #[inline(always)]
    pub(crate) fn glanced(&self, answer: bool) -> bool {
        self.glances.store(self.glances.load(Relaxed) + 1, Relaxed);
        answer
    }

    #[inline(always)]
    pub(crate) fn live(&self) -> usize {
        self.share.live()
    }

    #[inline(always)]
    pub(crate) fn allocs(&self) -> usize {
        self.allocs.load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn frees(&self) -> usize {
        self.frees.load(Relaxed)
    }
}

/// All owners' counters, added up.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub(crate) live: usize,
    /// The part of `live` that has no physical memory.
    pub(crate) asleep: usize,
    pub(crate) allocs: usize,
    pub(crate) frees: usize,
    pub(crate) glances: usize,
}

impl Usage {
    pub(crate) fn of(owners: &[&Counters]) -> Self {
        let mut usage = Self::default();
        for counters in owners {
            let live = counters.live();
            usage.live += live;
            usage.asleep += if counters.is_asleep.load(Relaxed) { live } else { 0 };
            usage.glances += counters.glances.load(Relaxed);
            usage.allocs += counters.allocs();
            usage.frees += counters.frees();
        }
        usage
    }

    /// The live bytes that take up room on the device.
    pub(crate) fn resident(self) -> usize {
        self.live.saturating_sub(self.asleep)
    }
}

/// Why the pool has grown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Growth {
    /// More was live than before, or a floor asked for it.
    Demand,
    /// Idle memory would have served, but other streams' work on it had not ended.
    BusyStreams,
    /// Other streams' idle memory was not worth the events, or was not theirs to lend.
    OtherCaches,
    /// The idle memory lay in pieces that were not worth joining.
    Fragmentation,
}

#[derive(Default)]
pub(crate) struct Ledger {
    device_bytes: usize,
    /// What this device alone must leave unused, whatever the limit allows.
    withheld: AtomicUsize,
    owners: Mutex<Vec<&'static Counters>>,
    pub(crate) peak_live: Peak,
    reserved: AtomicUsize,
    /// The group's leave for the reserved bytes.
    pub(crate) grants: Grants,
    pub(crate) peak_reserved: AtomicUsize,
    /// Bytes that were freed, but wait for another stream.
    pub(crate) pending: AtomicUsize,
    /// How many frees have stopped being pending.
    pub(crate) finished_frees: AtomicUsize,
    pub(crate) failed: AtomicUsize,
    /// How often memory came from the driver, how many bytes that was, and how often some went back.
    pub(crate) charges: AtomicUsize,
    pub(crate) charged_bytes: AtomicUsize,
    pub(crate) refunds: AtomicUsize,
    /// Blocks that were put together from scattered pages.
    pub(crate) stitched: AtomicUsize,
    /// The bytes that the pool has ever taken from the driver, by [`Growth`].
    grown: [AtomicUsize; 4],
}

impl Ledger {
    pub(crate) fn new(device_bytes: usize) -> Self {
        Self { device_bytes, ..Self::default() }
    }

    /// `counters` are the owner's.
    pub(crate) fn enrol(&'static self, owner: &'static dyn Counted, counters: &'static Counters) {
        self.peak_live.enrol(owner);
        self.owners.lock().push(counters);
    }

    pub(crate) fn usage(&self) -> Usage {
        Usage::of(&self.owners.lock())
    }

    pub(crate) fn reset_peaks(&self) {
        self.peak_live.reset();
        self.peak_reserved.store(self.reserved(), Relaxed);
    }

    pub(crate) fn reserved(&self) -> usize {
        self.reserved.load(Relaxed)
    }

    /// The reserved bytes that hold no live block. Those of pending frees are among them.
    pub(crate) fn idle(&self) -> usize {
        self.reserved().saturating_sub(self.usage().resident())
    }

    pub(crate) fn limit_setting(&self) -> Option<usize> {
        config::current().limit.map(|limit| limit.bytes(self.device_bytes))
    }

    /// The setting, or this device's share if that is less.
    pub(crate) fn limit(&self) -> Option<usize> {
        let of_process = self.limit_setting();
        match self.withheld.load(Relaxed) {
            0 => of_process,
            withheld => Some((self.device_bytes - withheld).min(of_process.unwrap_or(usize::MAX))),
        }
    }

    /// `share` is from 0 to 1.
    pub(crate) fn limit_to_share(&self, share: f64) {
        self.withheld
            .store(self.device_bytes.saturating_sub((self.device_bytes as f64 * share) as usize), Relaxed);
    }

    /// The least that the pool keeps.
    pub(crate) fn floor(&self) -> usize {
        let floor = config::current().reserve.map_or(0, |floor| floor.bytes(self.device_bytes));
        if floor == 0 { 0 } else { floor.min(self.limit().unwrap_or(usize::MAX)) }
    }

    /// How much more the limit and the group allow.
    pub(crate) fn room(&self) -> usize {
        self.room_within_limit().min(self.grants.room())
    }

    pub(crate) fn room_within_limit(&self) -> usize {
        self.limit().map_or(usize::MAX, |limit| limit.saturating_sub(self.reserved()))
    }

    /// Runs `acquire`, which gets `bytes` of device memory from the driver, if the limit and the group allow.
    pub(crate) fn charge<T>(&self, bytes: usize, acquire: impl FnOnce() -> Result<T>) -> Result<T> {
        let limit = self.limit().unwrap_or(usize::MAX);
        let within_limit = |reserved: usize| reserved.checked_add(bytes).filter(|&sum| sum <= limit);
        let before = self.reserved.fetch_update(Relaxed, Relaxed, within_limit).map_err(|_| over_limit())?;
        let granted = self.grants.take(bytes);
        let acquired = granted.and_then(|()| acquire().inspect_err(|_| self.grants.give_back(bytes)));
        let acquired = acquired.inspect_err(|_| _ = self.reserved.fetch_sub(bytes, Relaxed))?;
        self.charges.fetch_add(1, Relaxed);
        self.charged_bytes.fetch_add(bytes, Relaxed);
        self.peak_reserved.fetch_max(before + bytes, Relaxed);
        Ok(acquired)
    }

    pub(crate) fn note_growth(&self, reason: Growth, bytes: usize) {
        self.grown[reason as usize].fetch_add(bytes, Relaxed);
    }

    pub(crate) fn grown_for(&self, reason: Growth) -> usize {
        self.grown[reason as usize].load(Relaxed)
    }

    pub(crate) fn refund(&self, bytes: usize) {
        self.reserved.fetch_sub(bytes, Relaxed);
        self.grants.give_back(bytes);
        self.refunds.fetch_add(1, Relaxed);
    }
}

pub(crate) fn over_limit() -> Error {
    Error::out_of_memory("the limit leaves no room")
}

pub(crate) fn device_is_full() -> Error {
    Error::out_of_memory("the device is full")
}

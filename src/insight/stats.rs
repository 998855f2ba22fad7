//! Statistics by name. Reading one makes no driver call.

use std::sync::atomic::Ordering::Relaxed;

use crate::books::account::Account;
use crate::books::ledger::Growth;
use crate::books::{Books, naming};
use crate::device;
use crate::error::{Error, Result};
use crate::plain::direct::Direct;
use crate::pool::pinned;
use crate::registry::descriptor::{self, Counts};

type Named<T> = (&'static str, fn(T) -> u64);

/// These need no device.
const OF_THE_PROCESS: &[Named<Counts>] = &[
    ("descriptor_create_attempts", |counts| counts.create_attempts),
    ("descriptor_creates", |counts| counts.creates),
    ("descriptor_destroy_attempts", |counts| counts.destroy_attempts),
    ("descriptor_destroys", |counts| counts.destroys),
];

const OF_A_DEVICE: &[Named<&Books>] = &[
    ("live_bytes", |books| books.ledger.usage().live as u64),
    ("reserved_bytes", |books| books.ledger.reserved() as u64),
    ("pending_bytes", |books| books.ledger.pending.load(Relaxed) as u64),
    ("asleep_bytes", |books| books.ledger.usage().asleep as u64),
    ("peak_live_bytes", |books| books.ledger.peak_live.bytes() as u64),
    ("peak_reserved_bytes", |books| books.ledger.peak_reserved.load(Relaxed) as u64),
    ("alloc_count", |books| books.ledger.usage().allocs as u64),
    ("free_count", |books| books.ledger.usage().frees as u64),
    ("failed_count", |books| books.ledger.failed.load(Relaxed) as u64),
    ("stitched_count", |books| books.ledger.stitched.load(Relaxed) as u64),
    ("grown_for_demand_bytes", |books| books.ledger.grown_for(Growth::Demand) as u64),
    ("grown_for_busy_streams_bytes", |books| books.ledger.grown_for(Growth::BusyStreams) as u64),
    ("grown_for_other_caches_bytes", |books| books.ledger.grown_for(Growth::OtherCaches) as u64),
    ("grown_for_fragmentation_bytes", |books| books.ledger.grown_for(Growth::Fragmentation) as u64),
    ("sleep_count", |books| books.accounts.swaps.sleeps.load(Relaxed) as u64),
    ("wake_count", |books| books.accounts.swaps.wakes.load(Relaxed) as u64),
    ("saved_bytes", |books| books.accounts.swaps.saved_bytes.load(Relaxed) as u64),
    ("restored_bytes", |books| books.accounts.swaps.restored_bytes.load(Relaxed) as u64),
    ("waited_ns", |books| books.accounts.swaps.waited_ns.load(Relaxed) as u64),
    ("driver_calls", |books| books.device.call_counts().all + books.ledger.usage().glances as u64),
    ("driver_memory_calls", |books| books.device.call_counts().memory),
    ("direct_alloc_count", |books| Direct::of(books.device).tally.allocs.count.load(Relaxed)),
    ("direct_alloc_bytes", |books| Direct::of(books.device).tally.allocs.bytes.load(Relaxed)),
    ("direct_alloc_ns", |books| Direct::of(books.device).tally.allocs.nanoseconds.load(Relaxed)),
    ("direct_free_count", |books| Direct::of(books.device).tally.frees.count.load(Relaxed)),
    ("direct_free_bytes", |books| Direct::of(books.device).tally.frees.bytes.load(Relaxed)),
    ("direct_free_ns", |books| Direct::of(books.device).tally.frees.nanoseconds.load(Relaxed)),
    ("direct_occupied_bytes", |books| Direct::of(books.device).tally.occupied()),
    // The pinned pool is the process's, so every device shows the same.
    ("pinned_live_bytes", |_| pinned::figures().live.current as u64),
    ("pinned_reserved_bytes", |_| pinned::figures().reserved.current as u64),
    ("pinned_peak_live_bytes", |_| pinned::figures().live.peak as u64),
    ("pinned_peak_reserved_bytes", |_| pinned::figures().reserved.peak as u64),
    ("pin_count", |_| pinned::figures().pinning_calls() as u64),
    ("unpin_count", |_| pinned::figures().ranges.lost() as u64),
];

type OfAccount = fn(&Account) -> u64;

const OF_A_TAG: &[(&str, OfAccount)] = &[
    ("live_bytes", |account| account.usage().live as u64),
    ("reserved_bytes", |account| account.reserved() as u64),
    ("asleep_bytes", |account| account.usage().asleep as u64),
    ("budget_bytes", |account| account.budget().unwrap_or(usize::MAX) as u64),
    ("peak_live_bytes", |account| account.peak_live.load(Relaxed) as u64),
    ("peak_reserved_bytes", |account| account.peak_reserved.load(Relaxed) as u64),
    ("alloc_count", |account| account.usage().allocs as u64),
    ("free_count", |account| account.usage().frees as u64),
    ("failed_count", |account| account.failed.load(Relaxed) as u64),
    ("sleep_count", |account| account.swaps.sleeps.load(Relaxed) as u64),
    ("wake_count", |account| account.swaps.wakes.load(Relaxed) as u64),
    ("saved_bytes", |account| account.swaps.saved_bytes.load(Relaxed) as u64),
    ("restored_bytes", |account| account.swaps.restored_bytes.load(Relaxed) as u64),
    ("waited_ns", |account| account.swaps.waited_ns.load(Relaxed) as u64),
];

/// Reads one statistic of a tag on a device.
pub fn tag_stat(device: i32, tag: &str, name: &str) -> Result<u64> {
    let (_, read) = OF_A_TAG.iter().find(|(known, _)| *known == name).ok_or_else(|| {
        let names: Vec<_> = OF_A_TAG.iter().map(|stat| stat.0).collect();
        Error::invalid(format!("a tag has no statistic {name:?}; use one of {}", names.join(", ")))
    })?;
    naming::read_account(tag, Books::of(device::get(device)?), read)
}

/// Reads one statistic of a device. Those of descriptors ignore the device.
pub fn stat(device: i32, name: &str) -> Result<u64> {
    if let Some((_, read)) = OF_THE_PROCESS.iter().find(|(known, _)| *known == name) {
        return Ok(read(descriptor::counts()));
    }
    if let Some((_, read)) = OF_A_DEVICE.iter().find(|(known, _)| *known == name) {
        return Ok(read(Books::of(device::get(device)?)));
    }
    let names: Vec<_> =
        OF_A_DEVICE.iter().map(|stat| stat.0).chain(OF_THE_PROCESS.iter().map(|stat| stat.0)).collect();
    Err(Error::invalid(format!("there is no statistic {name:?}; use one of {}", names.join(", "))))
}

pub(crate) fn of_device(books: &'static Books) -> impl Iterator<Item = (&'static str, u64)> {
    OF_A_DEVICE.iter().map(move |(name, read)| (*name, read(books)))
}

pub(crate) fn of_tag(account: &'static Account) -> impl Iterator<Item = (&'static str, u64)> {
    OF_A_TAG.iter().map(move |(name, read)| (*name, read(account)))
}

/// The names of a device's statistics.
pub(crate) fn stat_names() -> impl Iterator<Item = &'static str> {
    OF_A_DEVICE.iter().map(|stat| stat.0)
}

/// The names of a tag's statistics.
pub(crate) fn tag_stat_names() -> impl Iterator<Item = &'static str> {
    OF_A_TAG.iter().map(|stat| stat.0)
}

/// Lowers the peaks of a device, its tags and the pinned pool to the present values.
pub fn reset_peaks(device: i32) -> Result<()> {
    let books = Books::of(device::get(device)?);
    books.ledger.reset_peaks();
    pinned::reset_peaks();
    naming::reset_peaks(books);
    Ok(())
}

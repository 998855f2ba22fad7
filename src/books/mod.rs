//! Blocks, tags, budgets and counts: what every built-in allocator keeps of a device.

#![forbid(unsafe_code)]

pub(crate) mod account;
pub(crate) mod blocks;
pub(crate) mod ledger;
pub(crate) mod naming;
pub(crate) mod object;
pub(crate) mod peak;
pub(crate) mod scope;
pub(crate) mod stock;
pub(crate) mod stream_tags;
pub(crate) mod table;
pub(crate) mod tag;

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use self::account::Accounts;
use self::blocks::Owner;
use self::stock::{Allocation, Stock};
use self::tag::TagId;
use crate::config::TagSettings;
use crate::device::{Address, Device, PerDevice};
use crate::error::Result;
use crate::order::{Fence, Pending, Stream, graphs};

static BOOKS: PerDevice<Books> = PerDevice::new();

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    /// Wait for the work on idle memory.
    Wait,
    /// Leave what is not done.
    None,
}

/// What waits for fences.
pub(crate) enum Deferred {
    Block { owner: &'static dyn Owner, index: u32, address: Address, size: usize },
    Allocation(Allocation),
}

/// One device's.
pub(crate) struct Books {
    stock: Stock,
    pub(crate) accounts: Accounts,
    /// Whether the program has used the device.
    pub(crate) is_used: AtomicBool,
    pub(crate) pending: Pending<Deferred>,
    /// How many things are neither live nor cached, and so out of a trim's reach for the moment.
    in_transit: AtomicUsize,
}

/// Counts as memory in transit for as long as it lives.
pub(crate) struct Transit<'a>(&'a AtomicUsize);

impl Drop for Transit<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

impl Deref for Books {
    type Target = Stock;

    fn deref(&self) -> &Stock {
        &self.stock
    }
}

impl Books {
    pub(crate) fn new(device: Device) -> Self {
        let (accounts, (is_used, pending, in_transit)) =
            (Accounts::new(device.total_memory()), Default::default());
        Self { stock: Stock::new(device), accounts, is_used, pending, in_transit }
    }

    pub(crate) fn of(device: Device) -> &'static Self {
        BOOKS.get_or(device, || Self::new(device))
    }

    /// Those of the devices that have been named so far.
    pub(crate) fn all() -> impl Iterator<Item = &'static Self> {
        BOOKS.all()
    }

    pub(crate) fn in_use() -> impl Iterator<Item = &'static Self> {
        Self::all().filter(|books| books.is_used.load(Relaxed))
    }

    /// To be held from before memory leaves its owner until it has been deferred.
    pub(crate) fn transit(&self) -> Transit<'_> {
        self.in_transit.fetch_add(1, SeqCst);
        Transit(&self.in_transit)
    }

    /// Finishes `deferred` once the fences are done. No lock may be held.
    pub(crate) fn defer(&self, fences: Vec<Arc<Fence>>, deferred: Deferred) -> Result<usize> {
        std::mem::forget(self.transit()); // `finish` takes it over
        self.pending.defer(fences, deferred).map_or(Ok(0), |due| self.finish(due))
    }

    /// Finishes what no longer has to wait, and returns the bytes that went back to the driver. No
    /// lock may be held.
    pub(crate) fn finish_pending(&self) -> Result<usize> {
        let mut released = graphs::advance(self.device).map(|()| 0);
        let mut add = |more: Result<usize>| released = released.clone().and_then(|sum| Ok(sum + more?));
        self.pending.poll(|due| add(self.finish(due))).and(released)
    }

    /// Likewise for the pools' blocks alone. The others stay pending, since the driver's free would make a
    /// call on the pool wait for the whole device.
    pub(crate) fn finish_pooled(&self) -> Result<()> {
        let (advanced, mut done) = (graphs::advance(self.device), None);
        let polled = self.pending.poll(|due| match due {
            // A pool takes its block back with no driver call, and so cannot fail.
            Deferred::Block { owner, .. } if !owner.calls_driver_free() => _ = self.finish(due),
            _ => {
                let done = done.get_or_insert_with(|| Fence::done(Stream::legacy(self.device)));
                _ = self.pending.defer(vec![Arc::clone(done)], due);
            }
        });
        polled.and(advanced)
    }

    pub(crate) fn finish(&self, deferred: Deferred) -> Result<usize> {
        let _transit = Transit(&self.in_transit);
        match deferred {
            Deferred::Block { owner, index, size, .. } => {
                self.ledger.finished_frees.fetch_add(1, Relaxed);
                self.ledger.pending.fetch_sub(size, Relaxed);
                owner.reclaim(index)
            }
            Deferred::Allocation(allocation) => allocation.free(),
        }
    }

    pub(crate) fn things_in_transit(&self) -> usize {
        self.in_transit.load(SeqCst)
    }
}

/// Changes a tag's settings on every device, and returns the earlier ones.
pub(crate) fn edit_tag(tag: TagId, edit: impl FnOnce(TagSettings) -> TagSettings) -> TagSettings {
    let earlier = tag.edit(edit);
    Books::all().for_each(|books| books.accounts.update(tag));
    earlier
}

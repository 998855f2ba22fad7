//! A device's memory as the driver gives it: how much there is, and whole allocations of it.

use super::ledger::{Ledger, device_is_full, over_limit};
use crate::device::{self, Address, Device, Life};
use crate::error::Result;
use crate::group::over_group_limit;
use crate::order::known_work;
use crate::placement::{ALIGNMENT, Range};

/// The least that is taken from the driver at a time, even where granules are smaller.
const MIN_PAGE: usize = 2 << 20;
/// Untouched host pages cost nothing, so the host stands in for a device of at least this size.
const MIN_HOST_CAPACITY: usize = 256 << 30;

pub(crate) struct Stock {
    pub(crate) device: Device,
    /// A power of two and a multiple of the granule.
    pub(crate) page: usize,
    pub(crate) ledger: Ledger,
}

impl Stock {
    pub(super) fn new(device: Device) -> Self {
        let page = device.paging().map_or(MIN_PAGE, |paging| paging.granule.max(MIN_PAGE));
        Self { device, page, ledger: Ledger::new(device.total_memory()) }
    }

    /// Refuses a request for which no release could make room, before any cache is given up.
    pub(crate) fn check_feasible(&self, size: usize) -> Result<()> {
        let live = self.ledger.usage().resident() + size;
        if self.ledger.limit().is_some_and(|limit| live > limit) {
            return Err(over_limit());
        }
        if self.ledger.grants.limit().is_some_and(|limit| live > limit) {
            return Err(over_group_limit());
        }
        if live > self.capacity() { Err(device_is_full()) } else { Ok(()) }
    }

    pub(crate) fn free_on_device(&self) -> Result<usize> {
        if self.device.shares_host_memory() {
            return Ok(self.capacity().saturating_sub(self.ledger.reserved()));
        }
        Ok(self.device.memory_info()?.free)
    }

    pub(crate) fn capacity(&self) -> usize {
        self.device.total_memory().max(if self.device.is_host() { MIN_HOST_CAPACITY } else { 0 })
    }
}

/// Dropping one leaks it: it is freed through [`Allocation::free`] when its work is done.
pub(crate) struct Allocation {
    stock: &'static Stock,
    base: Address,
    charged: usize,
    len: usize,
    life: Life,
}

impl Allocation {
    /// No lock may be held.
    pub(crate) fn new(stock: &'static Stock, len: usize) -> Result<Self> {
        let allocate = |charged| -> Result<Self> {
            let base = stock.ledger.charge(charged, || stock.device.allocate(charged))?;
            Ok(Self { stock, base, charged, len, life: stock.device.life() })
        };
        let exact = allocate(len)?;
        if exact.base.is_multiple_of(ALIGNMENT) {
            return Ok(exact);
        }
        // CUDA promises only half of our alignment, although it gives more in practice.
        exact.free()?;
        allocate(len + ALIGNMENT)
    }

    pub(crate) fn is_on_gpu(&self) -> bool {
        !self.stock.device.is_host()
    }

    pub(crate) fn range(&self) -> Range {
        let start = self.base.next_multiple_of(ALIGNMENT);
        start..start + self.len
    }

    /// Returns the bytes that went back. No lock may be held, since the driver may wait for the
    /// device. If it refuses, or this is no time for the call, the next trim tries again.
    pub(crate) fn free(self) -> Result<usize> {
        let outcome = self.try_free();
        if !matches!(outcome, Ok(Some(_))) {
            self.free_later();
        }
        outcome.map(Option::unwrap_or_default)
    }

    /// Leaves it to the next trim. Any lock may be held.
    pub(crate) fn free_later(self) {
        device::keep_release(self.stock.device, Box::new(move || self.try_free()));
    }

    fn try_free(&self) -> Result<Option<usize>> {
        let Stock { device, ledger, .. } = self.stock;
        if self.life == device.life() {
            if !known_work::may_free(*device) {
                return Ok(None);
            }
            device.free(self.base)?;
        }
        ledger.refund(self.charged);
        Ok(Some(self.charged))
    }

    /// Goes on after a failure, and reports the first.
    pub(crate) fn free_all(allocations: Vec<Self>) -> Result<usize> {
        let outcomes: Vec<_> = allocations.into_iter().map(Self::free).collect();
        outcomes.into_iter().sum()
    }
}

//! The statistics as structures. `tests/objects/stats.rs` keeps their fields equal to the library's lists.

use super::Device;
use crate::device::callback::check_outside;
use crate::error::Result;
use crate::insight::stats::{stat, tag_stat};
use crate::router::{self, MemoryInfo};

/// A structure whose fields are the statistics of the same names.
macro_rules! statistics {
    ($(#[$about:meta])* $name:ident { $($(#[$meaning:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$meaning])* pub $field: $type,)*
        }

        impl $name {
            fn read(by_name: impl Fn(&str) -> Result<u64>) -> Result<Self> {
                Ok(Self { $($field: Statistic::from_number(by_name(stringify!($field))?),)* })
            }
        }
    };
}

trait Statistic {
    fn from_number(number: u64) -> Self;
}

impl Statistic for u64 {
    fn from_number(number: u64) -> Self {
        number
    }
}

/// A bound, where the largest number stands for none.
impl Statistic for Option<u64> {
    fn from_number(number: u64) -> Self {
        Some(number).filter(|&number| number != u64::MAX)
    }
}

statistics! {
    /// What the built-in allocators hold on one device, and what they have done there.
    Stats {
        /// The bytes that were requested and not freed.
        live_bytes: u64,
        /// The physical device memory that is held.
        reserved_bytes: u64,
        /// Freed, but waiting for another stream or a graph, or held back by `debug=on`.
        pending_bytes: u64,
        /// The live bytes that are asleep.
        asleep_bytes: u64,
        /// The most live bytes since [`reset_peaks`](crate::reset_peaks).
        peak_live_bytes: u64,
        /// The most reserved bytes since then.
        peak_reserved_bytes: u64,
        /// The allocations.
        alloc_count: u64,
        /// The frees.
        free_count: u64,
        /// The requests that ran out of memory.
        failed_count: u64,
        /// The blocks that were put together from scattered pages.
        stitched_count: u64,
        /// All that the pool has taken from the driver because more was live than before, or for a floor.
        grown_for_demand_bytes: u64,
        /// The same because other streams' work on its idle memory had not ended.
        grown_for_busy_streams_bytes: u64,
        /// The same because other streams' idle memory was not worth the driver's time.
        grown_for_other_caches_bytes: u64,
        /// The same because its idle memory lay in pieces, or was kept for graphs.
        grown_for_fragmentation_bytes: u64,
        /// The sleeps.
        sleep_count: u64,
        /// The wakes.
        wake_count: u64,
        /// The bytes that sleeps have copied to the host.
        saved_bytes: u64,
        /// The bytes that wakes have copied back.
        restored_bytes: u64,
        /// The nanoseconds that callers have waited to enter a model.
        waited_ns: u64,
        /// All calls to the driver.
        driver_calls: u64,
        /// Those that get, map or release memory.
        driver_memory_calls: u64,
        /// The direct allocator's allocations.
        direct_alloc_count: u64,
        /// Their bytes.
        direct_alloc_bytes: u64,
        /// Their nanoseconds in the driver.
        direct_alloc_ns: u64,
        /// The direct allocator's frees.
        direct_free_count: u64,
        /// Their bytes.
        direct_free_bytes: u64,
        /// Their nanoseconds in the driver.
        direct_free_ns: u64,
        /// The bytes that the direct allocator holds.
        direct_occupied_bytes: u64,
        /// The pinned pool's bytes that are in use, or wait for their copies. All devices share that pool.
        pinned_live_bytes: u64,
        /// The host memory that it keeps pinned.
        pinned_reserved_bytes: u64,
        /// Its most live bytes since [`reset_peaks`](crate::reset_peaks).
        pinned_peak_live_bytes: u64,
        /// Its most reserved bytes since then.
        pinned_peak_reserved_bytes: u64,
        /// Its calls that have pinned a range.
        pin_count: u64,
        /// Those that have given one back.
        unpin_count: u64,
    }
}

statistics! {
    /// What one tag holds on one device.
    TagStats {
        /// The bytes that were requested and not freed.
        live_bytes: u64,
        /// The pages that the tag uses, or was the last to use.
        reserved_bytes: u64,
        /// The live bytes that are asleep.
        asleep_bytes: u64,
        /// The most live bytes that the tag may have.
        budget_bytes: Option<u64>,
        /// The most live bytes since [`reset_peaks`](crate::reset_peaks).
        peak_live_bytes: u64,
        /// The most reserved bytes since then.
        peak_reserved_bytes: u64,
        /// The allocations.
        alloc_count: u64,
        /// The frees.
        free_count: u64,
        /// The requests that ran out of memory.
        failed_count: u64,
        /// The sleeps.
        sleep_count: u64,
        /// The wakes.
        wake_count: u64,
        /// The bytes that sleeps have copied to the host.
        saved_bytes: u64,
        /// The bytes that wakes have copied back.
        restored_bytes: u64,
        /// The nanoseconds that callers have waited to enter a model.
        waited_ns: u64,
    }
}

statistics! {
    /// The process's calls for CANN's allocator descriptors.
    DescriptorStats {
        /// The calls to create one.
        descriptor_create_attempts: u64,
        /// Those that succeeded.
        descriptor_creates: u64,
        /// The calls to destroy one.
        descriptor_destroy_attempts: u64,
        /// Those that succeeded.
        descriptor_destroys: u64,
    }
}

impl Device {
    /// The device's statistics, with no driver call. They are read one after another, so they need not
    /// add up while other threads allocate.
    pub fn stats(self) -> Result<Stats> {
        Stats::read(|name| stat(self.ordinal(), name))
    }

    /// The same for one tag, which must have been named before.
    pub fn tag_stats(self, tag: &str) -> Result<TagStats> {
        TagStats::read(|name| tag_stat(self.ordinal(), tag, name))
    }

    /// How much memory the device has for this process, under its limit, and how much of that is free.
    pub fn memory_info(self) -> Result<MemoryInfo> {
        check_outside()?;
        router::memory_info(self.ordinal())
    }
}

/// The statistics of descriptors, which need no device.
pub fn descriptor_stats() -> Result<DescriptorStats> {
    DescriptorStats::read(|name| stat(0, name))
}

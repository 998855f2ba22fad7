//! CANN's external-allocator interface and a stream-ordered memory pool, on CUDA or the host.

mod api;
mod books;
mod cann;
mod common;
mod config;
mod detours;
mod device;
mod error;
mod exit;
pub mod ffi;
mod foreign;
mod group;
mod guard;
mod insight;
mod logging;
mod order;
mod placement;
mod plain;
mod pool;
mod process;
mod registry;
mod router;
mod stacks;
mod sync;
mod trace;

pub use api::model::{Model, outside_models};
pub use api::{Allocate, Allocator, Buffer, Device, Event, InFlight, PinnedBytes, Rejected, Stream};
pub use api::{Block, DescriptorStats, GraphPool, Recording, Shared, Stats, TagStats};
#[cfg(feature = "cudarc")]
pub use api::{CudaBuffer, CudaPart};
pub use api::{descriptor_stats, settings, snapshot, write_snapshot};
pub use books::naming::tags;
pub use books::scope::with_tag;
/// The release of cudarc that [`CudaBuffer`] works with.
#[cfg(feature = "cudarc")]
pub use cudarc_of_program as cudarc;
pub use device::{BackendInfo, DeviceInfo, backend_info};
pub use error::{Error, ErrorCode, Result};
pub use insight::stats::{reset_peaks, stat, tag_stat};
pub use insight::{check_blocks, metrics};
pub use pool::Contents;
pub use router::{
    MemoryInfo, PressureCallback, Shortage, add_pressure_callback, configure, configure_tag, memory_info,
    remove_pressure_callback, trim, wake,
};

/// Gives the physical memory of a tag, or with `None` of the whole pool, back to the driver and keeps
/// its addresses. It first waits for all work on the device.
///
/// # Safety
/// Nothing may touch the blocks until [`wake`] has succeeded.
pub unsafe fn sleep(device: i32, tag: Option<&str>, contents: Contents) -> Result<()> {
    router::sleep(device, tag, contents, pool::SleepWait::AllStreams)
}

/// Like [`sleep`], but waits only for the streams that the blocks were allocated or recorded on.
///
/// # Safety
/// No other stream may have work on the blocks, and nothing may touch them until [`wake`] has succeeded.
pub unsafe fn sleep_after_own_streams(device: i32, tag: Option<&str>, contents: Contents) -> Result<()> {
    router::sleep(device, tag, contents, pool::SleepWait::OwnStreams)
}

/// What the `aclalloc` command shares with the library. It may change in any release.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod internal {
    pub use crate::config::command_line::{
        CONFIG_VARIABLE, SettingsInForce, SplitSettings, WATCHERS_VARIABLE, parse_duration, parse_size,
        settings_in_force,
    };
    pub use crate::device::simulated::{Simulation, Tally};
    pub use crate::foreign::call_catching;
    pub use crate::group::outside::{DeviceView, Group, MemberView, TagView};
    pub use crate::logging::init as init_logging;
    pub use crate::trace::{expand_name, schema};
}

/// Runs the manual's Rust examples as tests.
#[cfg(doctest)]
#[doc = include_str!("../docs/objects.md")]
#[cfg_attr(feature = "cudarc", doc = include_str!("../docs/rust.md"))]
struct Manual;

//! Devices: one trait, and the CUDA, host and simulated back ends behind it.

mod backend;
pub(crate) mod background;
pub(crate) mod backup;
pub(crate) mod callback;
mod counters;
mod cuda;
mod default_stream;
mod export;
mod faults;
mod host;
pub(crate) mod host_room;
mod info;
mod lookout;
pub(crate) mod pattern;
mod per_device;
mod pinned_range;
pub(crate) mod prices;
mod scope;
mod select;
#[cfg(feature = "cli")]
pub(crate) mod simulated;
pub(crate) mod sleepers;
#[cfg(test)]
mod tests;
mod unfreed;
mod values;

pub(crate) use backend::*;
pub(crate) use default_stream::default_stream;
pub(crate) use export::*;
pub use info::{BackendInfo, DeviceInfo, backend_info};
pub(crate) use lookout::Lookout;
pub(crate) use per_device::PerDevice;
pub(crate) use pinned_range::PinnedRange;
pub(crate) use scope::Scope;
pub(crate) use select::{count, current, get, get_gpu, host, of_stream};
pub(crate) use unfreed::{
    free_or_keep, free_or_keep_pinned, has_kept_releases, keep_release, retry_releases,
};
pub(crate) use values::*;

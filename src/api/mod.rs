//! Devices, streams, events, allocators and buffers as objects: the safe Rust interface, which the
//! C interface and `aclalloc.hpp` wrap.
//!
//! # Invariant
//!
//! Memory under queued work is neither released nor handed back to safe code, and two pieces of
//! work that conflict on a buffer never overlap in time. Forgetting any object only leaks.

mod accesses;
mod allocator;
mod block;
mod buffer;
mod copy;
#[cfg(feature = "cudarc")]
mod cuda_buffer;
mod custom;
mod device;
pub(crate) mod dispatch;
mod event;
mod graph_pool;
mod host_function;
mod in_flight;
mod memory;
pub(crate) mod model;
mod pinned;
mod recording;
mod registration;
pub mod settings;
pub(crate) mod shared;
mod snapshot;
mod stats;
mod stream;
mod task;

pub use self::allocator::Allocator;
pub use self::block::Block;
pub use self::buffer::Buffer;
pub(crate) use self::copy::Direction;
#[cfg(feature = "cudarc")]
pub use self::cuda_buffer::{CudaBuffer, CudaPart};
pub use self::custom::Allocate;
pub use self::device::Device;
pub use self::event::Event;
pub use self::graph_pool::GraphPool;
pub use self::in_flight::{InFlight, Rejected};
pub use self::pinned::PinnedBytes;
pub use self::recording::Recording;
pub use self::shared::Shared;
pub use self::snapshot::{snapshot, write_snapshot};
pub use self::stats::{DescriptorStats, Stats, TagStats, descriptor_stats};
pub use self::stream::Stream;

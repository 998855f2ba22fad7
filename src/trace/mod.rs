//! The formats in which the library tells what it holds and what it did.
//!
//! Users store these files, so a format only ever gains fields: see `docs/traces.md`.

pub(crate) mod annotations;
mod catalog;
pub(crate) mod frame;
mod json;
mod log_file;
pub(crate) mod metrics;
mod numbers;
mod nvtx;
mod rows;
#[cfg(test)]
mod samples;
pub mod schema;
pub(crate) mod snapshot;
mod system;

use std::num::NonZeroU32;
use std::sync::Arc;

pub(crate) use log_file::LogFile;
pub use log_file::expand_name;
pub(crate) use schema::{Action, Frame, Room};
pub(crate) use system::{now_in_microseconds, thread_id};

/// One of the process's distinct call stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StackId(pub(crate) NonZeroU32);

/// Gives the frames of a stack, from the innermost. It may have to read a binary's symbols.
pub(crate) type LookUp = fn(StackId) -> Vec<Frame>;

/// A block as its user sees it, or with the address 0 a request.
#[derive(Clone, Debug)]
pub(crate) struct BlockFacts {
    pub(crate) address: usize,
    pub(crate) size: usize,
    pub(crate) stream: usize,
    pub(crate) tag: Option<Arc<str>>,
    pub(crate) device: i32,
    /// Where it was allocated.
    pub(crate) stack: Option<StackId>,
}

#[derive(Clone, Debug)]
pub(crate) struct Event {
    pub(crate) block: BlockFacts,
    /// Since 1970.
    pub(crate) microseconds: u64,
    pub(crate) thread: u32,
    pub(crate) action: Action,
    /// Only of a failure.
    pub(crate) room: Option<Box<Room>>,
}

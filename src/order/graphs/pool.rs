//! Graph pools.
//!
//! # Invariant
//!
//! A captured graph replays on the same addresses, on any stream, at any time. So its *graph pool*
//! lasts until each announcement of it was released, and the driver has said of each graph in it
//! that all copies are destroyed and all launches have ended. The driver can say that only of a graph in
//! whose capture a request came. For any other, all work from before the last release has to end. That is
//! enough too if the announcer knows that no graph outlives its release.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use super::joins::Joins;
use crate::device::RawStream;
use crate::order::stream::{Runtime, Stream, StreamId};
use crate::sync::Mutex;

/// The name by which a program lets several graphs share memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct GraphPoolId(pub(crate) u64, pub(crate) u64);

#[derive(Default)]
pub(crate) struct GraphPool {
    pub(super) serial: u64,
    /// `None` for the pool of a capture that was only detected.
    pub(super) announcer: Option<Runtime>,
    /// Likewise.
    pub(crate) id: Option<GraphPoolId>,
    /// Those that were seen in its captures.
    pub(super) streams: Mutex<Vec<RawStream>>,
    /// Whether CuPy was seen in one of them.
    pub(super) has_cupy: AtomicBool,
    /// Whether one of its announced captures has ended without a request.
    pub(super) has_unseen_graph: AtomicBool,
    /// Whether its graphs are never launched after the last release.
    ends_with_release: AtomicBool,
    /// Whether it was guessed to be a capture's, and so may hold blocks for another pool's graph.
    pub(super) may_serve_strangers: AtomicBool,
    /// Set once its launches have ended, whether or not the driver has reported that.
    pub(super) is_written_off: AtomicBool,
    /// The number of its latest capture among the device's.
    pub(super) latest_capture: AtomicU64,
    pub(crate) joins: Mutex<Joins>,
    /// Once this is 0, it stays so.
    holders: AtomicUsize,
}

/// Keeps a graph pool in being.
pub(super) struct Holder(pub(super) Arc<GraphPool>);

impl GraphPoolId {
    /// Keeps PyTorch's numbers apart from those that a C program in the same process chooses.
    const TORCH: u64 = 1 << 63;

    pub(crate) fn of_torch(first: u64, second: u64) -> Self {
        Self(first | Self::TORCH, second)
    }

    pub(crate) fn in_torch(self) -> Option<[u64; 2]> {
        (self.0 & Self::TORCH != 0).then_some([self.0 & !Self::TORCH, self.1])
    }
}

impl GraphPool {
    pub(super) fn new(serial: u64, announced: Option<(Runtime, GraphPoolId)>) -> Arc<Self> {
        let (announcer, id) = announced.unzip();
        Arc::new(Self { serial, announcer, id, ..Self::default() })
    }

    pub(crate) fn is_gone(&self) -> bool {
        self.holders.load(Acquire) == 0 || self.is_written_off.load(Acquire)
    }

    pub(crate) fn end_with_release(&self) {
        self.ends_with_release.store(true, Relaxed);
    }

    pub(super) fn can_be_written_off(&self) -> bool {
        self.ends_with_release.load(Relaxed) && !self.may_serve_strangers.load(Relaxed) && !self.is_gone()
    }

    /// The part that a stream has in this pool's graphs.
    pub(crate) fn id_of(&self, stream: Stream) -> StreamId {
        stream.id_in(self.serial)
    }
}

impl Holder {
    /// The pool must be new, or have another holder.
    pub(super) fn new(pool: &Arc<GraphPool>) -> Self {
        pool.holders.fetch_add(1, Relaxed);
        Self(Arc::clone(pool))
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        self.0.holders.fetch_sub(1, AcqRel);
    }
}

impl std::fmt::Display for GraphPoolId {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self(0, number) => write!(formatter, "{number}"),
            Self(high, low) => write!(formatter, "({high}, {low})"),
        }
    }
}

//! Streams as the allocators see them.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::graphs::GraphPool;
use crate::device::{self, Device, RawStream};
use crate::error::{Error, Result};

/// A stream handle with the device and the thread that give it its meaning.
#[derive(Clone, Copy)]
pub(crate) struct Stream {
    pub(crate) device: Device,
    pub(crate) raw: RawStream,
    /// Set for the per-thread handle only.
    thread: u64,
}

/// Tells a device's streams apart for good, even when a handle's value comes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum StreamId {
    Legacy,
    Cpu,
    PerThread(u64),
    Created(u64),
    /// By the object that was attached during a capture, when the driver would not give an id.
    Attached(usize),
    /// The part that a stream has in the graphs of one pool.
    Captured {
        pool: u64,
        raw: RawStream,
        thread: u64,
    },
}

impl StreamId {
    /// Whether the stream is never destroyed.
    pub(super) fn is_everlasting(self) -> bool {
        matches!(self, Self::Legacy | Self::Cpu)
    }

    /// Whether the stream can be made to wait behind any event.
    pub(super) fn can_wait(self) -> bool {
        !matches!(self, Self::Cpu | Self::Captured { .. })
    }
}

impl Stream {
    /// The stream that `raw` means on this thread.
    pub(crate) fn new(device: Device, raw: RawStream) -> Self {
        Self { device, raw, thread: if raw == RawStream::PER_THREAD { this_thread() } else { 0 } }
    }

    /// `None` for a stream that is capturing, which would not survive the question.
    pub(super) fn identify(self) -> Result<Option<StreamId>> {
        Ok(Some(match self.raw {
            RawStream::LEGACY => StreamId::Legacy,
            RawStream::CPU => StreamId::Cpu,
            raw if self.device.is_capturing(raw)? => return Ok(None),
            RawStream::PER_THREAD => StreamId::PerThread(self.thread),
            raw => StreamId::Created(self.device.stream_id(raw)?),
        }))
    }

    pub(super) fn id_in(self, pool: &GraphPool) -> StreamId {
        StreamId::Captured { pool: pool.serial, raw: self.raw, thread: self.thread }
    }

    /// Whether it can be reached at any time, with no promise.
    pub(super) fn is_everlasting(self) -> bool {
        self.raw.is_special()
    }

    /// Whether this thread could find it capturing.
    pub(super) fn can_capture(self) -> bool {
        !self.device.is_host() && self.reachable() != RawStream::LEGACY
    }

    /// A handle on which this thread can get behind the stream's work. Another thread's own stream
    /// has none, but the legacy stream waits for it.
    pub(super) fn reachable(self) -> RawStream {
        if self.thread != 0 && self.thread != this_thread() { RawStream::LEGACY } else { self.raw }
    }

    pub(crate) fn capturing(self) -> Error {
        Error::not_supported(format!(
            "stream {:#x} is being captured into a graph; make this call before or after the capture",
            self.raw.0
        ))
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        self.raw == other.raw && self.thread == other.thread && device::same(self.device, other.device)
    }
}

/// Never 0 and never reused. Works in thread-local destructors too.
pub(super) fn this_thread() -> u64 {
    static THREADS: AtomicU64 = AtomicU64::new(0);
    thread_local!(static NUMBER: Cell<u64> = const { Cell::new(0) });
    if NUMBER.get() == 0 {
        NUMBER.set(THREADS.fetch_add(1, Relaxed) + 1);
    }
    NUMBER.get()
}

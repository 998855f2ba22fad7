//! Fences: proof that the work queued on a stream up to some moment has ended.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use super::graphs::{self, GraphPool};
use super::memory::DeviceMemory;
use super::stream::Stream;
use crate::device::{Device, RawEvent, RawStream};
use crate::error::Result;
use crate::sync::Mutex;

const MAX_SPARE_EVENTS: usize = 256;

/// It outlives its stream, which is never touched through it.
pub(super) struct Fence {
    stream: Stream,
    proof: Proof,
    seen_done: AtomicBool,
}

enum Proof {
    Event(RawEvent),
    /// For a stream that was capturing: nothing yet, and later the fence to go by, if any.
    StandIn(OnceLock<Option<Arc<Fence>>>),
}

impl Fence {
    /// What a block that `stream` has used must wait for. On a capturing stream it is a stand-in,
    /// which only the pending lists can hold. `home` is the graph pool that the block came from.
    pub(super) fn behind(stream: Stream, home: Option<&Arc<GraphPool>>) -> Result<Arc<Self>> {
        // A thread with no context means device 0 by a default stream, and an event would start it.
        if stream.raw.is_special() && !stream.device.is_started()? {
            let done = Self::stand_in(stream);
            done.follow(None);
            return Ok(done);
        }
        if let Some(fence) = Self::try_record(stream)? {
            return Ok(fence);
        }
        let graphs = &DeviceMemory::of(stream.device).graphs;
        Ok(graphs.hold(stream, home)?.unwrap_or_else(|| graphs.postpone(stream)))
    }

    /// Like `behind`, for a stream whose graph has no use for the block.
    pub(super) fn soon(stream: Stream) -> Result<Arc<Self>> {
        Ok(Self::try_record(stream)?
            .unwrap_or_else(|| DeviceMemory::of(stream.device).graphs.postpone(stream)))
    }

    pub(super) fn stand_in(stream: Stream) -> Arc<Self> {
        Arc::new(Self { stream, proof: Proof::StandIn(OnceLock::new()), seen_done: AtomicBool::new(false) })
    }

    /// Makes a stand-in as good as `fence`, or done.
    pub(super) fn follow(&self, fence: Option<Arc<Self>>) {
        if let Proof::StandIn(real) = &self.proof {
            real.get_or_init(|| fence);
        }
    }

    /// Fails on a stream that is capturing.
    pub(super) fn record(stream: Stream) -> Result<Arc<Self>> {
        Self::try_record(stream)?.ok_or_else(|| stream.capturing())
    }

    /// For a stream that will not be touched again. `None` if the driver has shut down, so that
    /// the program can still tidy up.
    pub(super) fn record_last(stream: Stream) -> Result<Option<Arc<Self>>> {
        Self::record(stream)
            .map(Some)
            .or_else(|error| if error.is_shutdown() { Ok(None) } else { Err(error) })
    }

    /// `None` on a stream that is capturing, which another thread may start at any moment.
    pub(super) fn try_record(stream: Stream) -> Result<Option<Arc<Self>>> {
        let (device, raw) = (stream.device, stream.reachable());
        let record = || {
            if device.is_capturing(raw)? {
                return Ok(None);
            }
            let mut fence = Self::record_unchecked(stream)?;
            let is_captured = device.is_capturing(raw);
            if is_captured == Ok(false) {
                return Ok(Some(Arc::new(fence)));
            }
            // Asking after a captured event would spoil the capture, so it is not even kept.
            if let Proof::Event(event) = std::mem::replace(&mut fence.proof, Proof::StandIn(OnceLock::new()))
            {
                DeviceMemory::of(device).events.discard(device, event);
            }
            is_captured.map(|_| None)
        };
        if raw == RawStream::LEGACY {
            graphs::unless_capture_is_starting(device, record).unwrap_or(Ok(None))
        } else {
            record()
        }
    }

    /// Makes `slot` a fence behind the work now on `stream`, which is not capturing. Reuses the
    /// event if nobody else relies on its old meaning.
    pub(super) fn renew(slot: &mut Option<Arc<Self>>, stream: Stream) -> Result<()> {
        match slot.as_mut().and_then(Arc::get_mut) {
            Some(Self { proof: Proof::Event(event), seen_done, .. }) => {
                stream.device.record_event(*event, stream.reachable())?;
                *seen_done.get_mut() = false;
            }
            _ => *slot = Some(Arc::new(Self::record_unchecked(stream)?)),
        }
        Ok(())
    }

    fn record_unchecked(stream: Stream) -> Result<Self> {
        let event = DeviceMemory::of(stream.device).events.take(stream.device)?;
        let fence = Self { stream, proof: Proof::Event(event), seen_done: AtomicBool::new(false) };
        stream.device.record_event(event, stream.reachable())?;
        Ok(fence)
    }

    pub(super) fn stream(&self) -> Stream {
        self.stream
    }

    /// Makes no driver call.
    pub(super) fn was_seen_done(&self) -> bool {
        self.seen_done.load(Acquire)
    }

    pub(super) fn is_stand_in(&self) -> bool {
        matches!(self.proof, Proof::StandIn(_))
    }

    /// Whether `wait` would see it done.
    pub(super) fn can_be_awaited(&self) -> bool {
        !matches!(&self.proof, Proof::StandIn(real) if real.get().is_none())
    }

    pub(super) fn is_done(&self) -> Result<bool> {
        let is_done = match &self.proof {
            _ if self.was_seen_done() => return Ok(true),
            Proof::Event(event) => self.stream.device.is_event_done(*event)?,
            Proof::StandIn(real) => match real.get() {
                Some(Some(fence)) => fence.is_done()?,
                known => known.is_some(),
            },
        };
        if is_done {
            self.seen_done.store(true, Release);
        }
        Ok(is_done)
    }

    /// No lock may be held.
    pub(super) fn wait(&self) -> Result<()> {
        match &self.proof {
            _ if self.was_seen_done() => Ok(()),
            Proof::Event(event) => {
                self.stream.device.synchronize_event(*event).map(|()| self.seen_done.store(true, Release))
            }
            Proof::StandIn(real) => real.get().into_iter().flatten().try_for_each(|fence| fence.wait()),
        }
    }

    /// Makes the later work of `stream` wait for this fence, without the host waiting.
    pub(super) fn precede(&self, stream: Stream) -> Result<()> {
        let Proof::Event(event) = self.proof else { return Err(self.stream.capturing()) };
        stream.device.wait_event(stream.raw, event)
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        if let Proof::Event(event) = self.proof {
            DeviceMemory::of(self.stream.device).events.put(self.stream.device, event);
        }
    }
}

/// Waits for the work on a stream, unless a capture is in the way, and spares a capture that another
/// thread starts meanwhile. No lock may be held.
pub(crate) fn wait_for(stream: Stream) -> Result<()> {
    /// An announced capture starts at once. After this long the driver's own answer is trusted.
    const START_PATIENCE: Duration = Duration::from_millis(50);
    let start = Instant::now();
    loop {
        match Fence::try_record(stream)? {
            Some(fence) => return fence.wait(),
            None if stream.device.is_capturing(stream.raw)? => return Ok(()),
            None if start.elapsed() > START_PATIENCE => return stream.device.synchronize_stream(stream.raw),
            None => thread::sleep(START_PATIENCE / 100),
        }
    }
}

/// A device's spare events, so that a fence seldom has to make one.
#[derive(Default)]
pub(super) struct SpareEvents(Mutex<Vec<RawEvent>>);

impl SpareEvents {
    fn take(&self, device: Device) -> Result<RawEvent> {
        let spare = self.0.lock().pop();
        spare.map_or_else(|| device.create_event(false), Ok)
    }

    fn put(&self, device: Device, event: RawEvent) {
        let mut spare = self.0.lock();
        if spare.len() < MAX_SPARE_EVENTS || device.destroy_event(event).is_err() {
            spare.push(event);
        }
    }

    /// If the driver will not destroy it, it can still be recorded again.
    fn discard(&self, device: Device, event: RawEvent) {
        if device.destroy_event(event).is_err() {
            self.0.lock().push(event);
        }
    }

    /// Keeps those that the driver would not destroy, for the next time.
    pub(super) fn destroy(&self, device: Device) {
        self.0.lock().retain(|&event| device.destroy_event(event).is_err());
    }
}

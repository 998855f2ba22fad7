//! Fences: proof that the work queued on a stream up to some moment has ended.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use super::graphs::scopes::unless_capture_is_starting;
use super::stream::Stream;
use crate::device::{Device, PerDevice, RawEvent, RawStream};
use crate::error::Result;
use crate::sync::Mutex;

const MAX_SPARE_EVENTS: usize = 256;

/// So that a fence seldom has to make one.
static SPARE_EVENTS: PerDevice<Mutex<Vec<RawEvent>>> = PerDevice::new();

/// It outlives its stream, which is never touched through it.
pub(crate) struct Fence {
    stream: Stream,
    proof: Proof,
    seen_done: AtomicBool,
}

enum Proof {
    Event(RawEvent),
    /// For work that no event could be put behind: nothing yet, and later the fence to go by, if any.
    StandIn {
        real: OnceLock<Option<Arc<Fence>>>,
        is_device_wide: bool,
    },
}

impl Fence {
    fn new(stream: Stream, proof: Proof) -> Self {
        Self { stream, proof, seen_done: AtomicBool::new(false) }
    }

    pub(crate) fn stand_in(stream: Stream) -> Arc<Self> {
        Arc::new(Self::new(stream, Proof::StandIn { real: OnceLock::new(), is_device_wide: false }))
    }

    pub(super) fn stand_in_for_device(device: Device) -> Arc<Self> {
        let proof = Proof::StandIn { real: OnceLock::new(), is_device_wide: true };
        Arc::new(Self::new(Stream::legacy(device), proof))
    }

    /// For a stream that has no work.
    pub(crate) fn done(stream: Stream) -> Arc<Self> {
        let done = Self::stand_in(stream);
        done.follow(None);
        done
    }

    /// Makes a stand-in as good as `fence`, or done.
    pub(crate) fn follow(&self, fence: Option<Arc<Self>>) {
        if let Proof::StandIn { real, .. } = &self.proof
            && real.get_or_init(|| fence).is_none()
        {
            self.seen_done.store(true, Release);
        }
    }

    /// Ends a stand-in ahead of the fence that it follows.
    pub(super) fn cut_short(&self) {
        self.seen_done.store(true, Release);
    }

    /// `None` on a stream that is capturing, which another thread may start at any moment.
    pub(crate) fn try_record(stream: Stream) -> Result<Option<Arc<Self>>> {
        let (device, raw) = (stream.device, stream.reachable());
        // A thread with no context means device 0 by a default stream, and an event would start it.
        if raw.is_special() && !device.is_started()? {
            return Ok(Some(Self::done(stream)));
        }
        let record = || {
            if device.is_capturing(raw)? {
                return Ok(None);
            }
            let mut fence = Self::record_unchecked(stream)?;
            let is_captured = device.is_capturing(raw);
            if is_captured == Ok(false) {
                return Ok(Some(Arc::new(fence)));
            }
            // Asking after a captured event would spoil the capture, so it is kept only if it must be.
            if let Proof::Event(event) = fence.proof
                && device.destroy_event(event).is_ok()
            {
                fence.proof = Proof::StandIn { real: OnceLock::new(), is_device_wide: false };
            }
            is_captured.map(|_| None)
        };
        if raw == RawStream::LEGACY {
            unless_capture_is_starting(device, record).unwrap_or(Ok(None))
        } else {
            record()
        }
    }

    /// Behind the work of all streams. It spoils every capture.
    pub(super) fn record_on_all_streams(device: Device) -> Result<Arc<Self>> {
        let event = take_event(device)?;
        let fence = Self::new(Stream::legacy(device), Proof::Event(event));
        device.record_on_all_streams(event).map(|()| Arc::new(fence))
    }

    /// Makes `slot` a fence behind the work now on `stream`, which is not capturing. Reuses the
    /// event if nobody else relies on its old meaning.
    pub(crate) fn renew(slot: &mut Option<Arc<Self>>, stream: Stream) -> Result<()> {
        match slot.as_mut().and_then(Arc::get_mut) {
            Some(Self { proof: Proof::Event(event), seen_done, .. }) if event.1 == stream.device.life() => {
                stream.device.record_event(*event, stream.reachable())?;
                *seen_done.get_mut() = false;
            }
            _ => *slot = Some(Arc::new(Self::record_unchecked(stream)?)),
        }
        Ok(())
    }

    fn record_unchecked(stream: Stream) -> Result<Self> {
        let event = take_event(stream.device)?;
        let fence = Self::new(stream, Proof::Event(event));
        stream.device.record_event(event, stream.reachable())?;
        Ok(fence)
    }

    pub(crate) fn stream(&self) -> Stream {
        self.stream
    }

    /// The fence that a stand-in goes by, as far as that is known.
    pub(super) fn real(&self) -> &Self {
        match &self.proof {
            Proof::StandIn { .. } if self.seen_done.load(Acquire) => self,
            Proof::StandIn { real, .. } => real.get().and_then(Option::as_deref).map_or(self, Self::real),
            Proof::Event(_) => self,
        }
    }

    /// Makes no driver call.
    pub(crate) fn was_seen_done(&self) -> bool {
        self.real().seen_done.load(Acquire)
    }

    pub(crate) fn is_stand_in(&self) -> bool {
        matches!(self.proof, Proof::StandIn { .. })
    }

    /// Whether `wait` would see it done, and a stream can be put behind it.
    pub(crate) fn can_be_awaited(&self) -> bool {
        let real = self.real();
        !real.is_stand_in() || real.was_seen_done()
    }

    /// Whether only a proof for the whole device can end it.
    pub(crate) fn needs_the_device(&self) -> bool {
        matches!(&self.real().proof, Proof::StandIn { real, is_device_wide: true } if real.get().is_none())
    }

    /// The stream whose capture or graph keeps it from being awaited, if that is so.
    pub(crate) fn held_by_graph_of(&self) -> Option<Stream> {
        (!self.can_be_awaited() && !self.needs_the_device()).then(|| self.real().stream)
    }

    pub(crate) fn is_done(&self) -> Result<bool> {
        let real = self.real();
        if let Proof::Event(event) = real.proof
            && !real.was_seen_done()
            && real.stream.device.is_event_done(event)?
        {
            real.seen_done.store(true, Release);
        }
        Ok(real.was_seen_done())
    }

    /// Returns at once if it cannot be awaited. No lock may be held.
    pub(crate) fn wait(&self) -> Result<()> {
        let real = self.real();
        if let Proof::Event(event) = real.proof
            && !real.was_seen_done()
        {
            real.stream.device.synchronize_event(event)?;
            real.seen_done.store(true, Release);
        }
        Ok(())
    }

    /// Makes the later work of `stream` wait for this fence, without the host waiting.
    pub(crate) fn precede(&self, stream: Stream) -> Result<()> {
        match self.real().proof {
            Proof::Event(event) => stream.device.wait_event(stream.raw, event),
            Proof::StandIn { .. } if self.was_seen_done() => Ok(()),
            Proof::StandIn { .. } => Err(self.stream.capturing()),
        }
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        if let Proof::Event(event) = self.proof {
            put_event(self.stream.device, event);
        }
    }
}

/// Waits for the work on a stream, and spares a capture that another thread starts meanwhile. False if
/// a capture is in the way. No lock may be held.
pub(crate) fn wait_for(stream: Stream) -> Result<bool> {
    /// An announced capture starts at once. After this long the driver's own answer is trusted.
    const START_PATIENCE: Duration = Duration::from_millis(50);
    let start = Instant::now();
    loop {
        match Fence::try_record(stream)? {
            Some(fence) => return fence.wait().map(|()| true),
            None if stream.device.is_capturing(stream.raw)? => return Ok(false),
            None if start.elapsed() > START_PATIENCE => {
                return stream.device.synchronize_stream(stream.raw).map(|()| true);
            }
            None => thread::sleep(START_PATIENCE / 100),
        }
    }
}

pub(super) fn take_event(device: Device) -> Result<RawEvent> {
    let life = device.life();
    let mut spare = SPARE_EVENTS.get(device).lock();
    let alive = std::iter::from_fn(|| spare.pop()).find(|event| event.1 == life);
    drop(spare);
    alive.map_or_else(|| device.create_event(false), Ok)
}

/// Each use of a spare event records it anew.
pub(super) fn put_event(device: Device, event: RawEvent) {
    let mut spare = SPARE_EVENTS.get(device).lock();
    if spare.len() < MAX_SPARE_EVENTS || device.destroy_event(event).is_err() {
        spare.push(event);
    }
}

/// Keeps those that the driver would not destroy, for the next time.
pub(super) fn destroy_spare_events(device: Device) {
    SPARE_EVENTS.get(device).lock().retain(|&event| device.destroy_event(event).is_err());
}

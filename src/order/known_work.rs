//! The work on the streams that are known to live, as far as it was queued at some moment.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use super::clock::Stamp;
use super::device_fence::{Urgency, device_fence};
use super::fence::Fence;
use super::promise::Promise;
use super::runtime_streams::{prove_if_idle, prove_without_barrier};
use super::stream::Stream;
use crate::device::{Device, RawStream, background};
use crate::error::Result;

/// Even on an idle stream an event takes a GPU some microseconds.
pub(crate) const EVENT_PATIENCE: Duration = Duration::from_micros(200);

/// It can be waited for later, without what came since.
pub(crate) struct KnownWork {
    pub(crate) stamp: Stamp,
    fenced: Vec<Arc<Promise>>,
    fences: Vec<Arc<Fence>>,
}

impl KnownWork {
    /// `None` if one of the streams is capturing.
    pub(crate) fn on(devices: impl IntoIterator<Item = Device>) -> Result<Option<Self>> {
        let mut work = Self { stamp: Stamp::tick(), fenced: Vec::new(), fences: Vec::new() };
        for device in devices {
            for promise in Promise::all(device).into_iter().filter(|promise| !promise.was_reset()) {
                let Some(fence) = work_on(&promise, work.stamp)? else { return Ok(None) };
                work.fences.extend((!fence.was_seen_done()).then_some(fence));
                work.fenced.push(promise);
            }
            work.fences.extend(Promise::left_behind(device));
        }
        Ok(Some(work))
    }

    pub(crate) fn includes(&self, stream: Stream) -> bool {
        self.fenced.iter().any(|promise| promise.stream == stream)
    }

    /// Those of the streams that can reach the device's memory.
    pub(crate) fn fences_near(&self, device: Device) -> impl Iterator<Item = &Arc<Fence>> {
        self.fences.iter().filter(move |fence| fence.stream().device.is_host() == device.is_host())
    }

    /// What it lacks of one more stream's work, which only a fence that is behind later work too can cover.
    /// `None` while that stream is capturing.
    pub(crate) fn lacking(
        &self,
        device: Device,
        stream: Option<&Arc<Promise>>,
    ) -> Result<Option<Vec<Arc<Fence>>>> {
        Ok(match stream {
            Some(promise) if promise.stream.raw == RawStream::CPU || promise.was_reset() => Some(Vec::new()),
            Some(promise) if self.fenced.iter().any(|known| Arc::ptr_eq(known, promise)) => Some(Vec::new()),
            Some(promise) => work_on(promise, self.stamp)?.map(|fence| vec![fence]),
            None => Some(vec![device_fence(device, self.stamp, Urgency::WhenShort)]),
        })
    }
}

/// A fence behind the work that a known stream was given before `stamp`. `None` while it is capturing.
///
/// An event takes a moment even on an idle stream, but a query spoils a capture that starts just then. So
/// another library's streams are never asked, and a helper thread, which asks often, spares ours too.
pub(crate) fn work_on(promise: &Promise, stamp: Stamp) -> Result<Option<Arc<Fence>>> {
    if promise.stream.raw == RawStream::LEGACY || (promise.is_ours.load(SeqCst) && !background::is_helper()) {
        promise.prove_since(stamp, Urgency::WhenShort, prove_without_barrier)
    } else {
        promise.fence_since(stamp, Urgency::WhenShort)
    }
}

/// Whether a device's known streams have no work. Asking again and again queues nothing on a busy one.
pub(crate) fn is_idle(device: Device) -> bool {
    let are_done = |fences: &[Arc<Fence>]| {
        fences.iter().all(|fence| fence.needs_the_device() || fence.is_done() == Ok(true))
    };
    let earlier: Vec<_> = Promise::all(device).iter().filter_map(|promise| promise.latest_fence()).collect();
    if !are_done(&earlier) || !matches!(prove_if_idle(Stream::legacy(device)), Ok(Some(_))) {
        return false;
    }
    let Ok(Some(KnownWork { fences, .. })) = KnownWork::on([device]) else { return false };
    are_done(&fences) || {
        thread::sleep(EVENT_PATIENCE);
        are_done(&fences)
    }
}

/// Whether this thread may call the driver's free now. That call waits for the device, and holds up
/// other threads' calls meanwhile, so a helper thread makes it only while the known streams are idle.
pub(crate) fn may_free(device: Device) -> bool {
    device.is_host() || !background::is_helper() || is_idle(device)
}

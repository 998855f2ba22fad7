//! The work that the known streams had been given at some moment, to be waited for later without what came since.

use std::sync::Arc;

use super::clock::Stamp;
use super::device_fence::{Urgency, device_fence};
use super::fence::Fence;
use super::promise::Promise;
use super::whole_device::work_on;
use crate::device::{Device, RawStream};
use crate::error::Result;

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

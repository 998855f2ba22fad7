//! The work queued on every stream that we know, which may still use memory that is given up.

use std::sync::Arc;
use std::time::Instant;

use super::after_synchronize;
use super::wait::poll_until;
use crate::device::{self, Device, RawStream, Task};
use crate::error::{Error, ErrorCode, Result, unless_shutdown};
use crate::order::release::{self, Kind};
use crate::order::runtime_streams::{prove_if_idle, prove_without_barrier};
use crate::order::{Fence, Promise, Stamp, Stream, Urgency, device_fence, graphs, known_work, whole_device};

/// What to do about a stream that is capturing, and so cannot be put behind an event.
#[derive(Clone, Copy)]
enum OnCapture {
    Postpone,
    Refuse,
    Skip,
}

/// A fence behind each stream that may be busy.
#[derive(Default)]
pub(crate) struct PendingWork(Vec<Arc<Fence>>);

impl PendingWork {
    /// The work that could be using memory of `home`. Behind a capturing stream it has a stand-in.
    pub(crate) fn around(home: Device) -> Result<Self> {
        Self::on_devices(&devices_around(home), OnCapture::Postpone)
    }

    /// Like `around`, for a caller that cannot report a failure.
    pub(crate) fn surely_around(home: Device) -> Self {
        let all_of = |device| device_fence(device, Stamp::now(), Urgency::Soon);
        Self::around(home).unwrap_or_else(|_| Self(devices_around(home).into_iter().map(all_of).collect()))
    }

    /// The work on the device's created streams that `is_wanted` picks, and what the streams that have ended
    /// left behind, as far as `is_awaited` picks that. A capturing stream is left out.
    pub(crate) fn on_streams(
        device: Device,
        is_wanted: impl Fn(RawStream) -> bool,
        is_awaited: impl Fn(&Arc<Fence>) -> bool,
    ) -> Result<Self> {
        let mut work = Self::default();
        work.add_created_streams(device, OnCapture::Skip, is_wanted)?;
        work.0.extend(Promise::left_behind(device).into_iter().filter(is_awaited));
        Ok(work)
    }

    fn on_devices(devices: &[Device], on_capture: OnCapture) -> Result<Self> {
        let mut work = Self::default();
        for &device in devices {
            if device.is_started()? {
                work.add_default_streams(device, on_capture)?;
                work.add_created_streams(device, on_capture, |_| true)?;
                work.0.extend(Promise::left_behind(device));
            }
        }
        Ok(work)
    }

    fn add(&mut self, stream: Stream, fence: Option<Arc<Fence>>, on_capture: OnCapture) -> Result<()> {
        let fence = match (fence, on_capture) {
            (Some(fence), _) => fence,
            (None, OnCapture::Postpone) => graphs::postpone(stream),
            (None, OnCapture::Refuse) => return Err(stream.capturing()),
            (None, OnCapture::Skip) => return Ok(()),
        };
        self.0.extend((!fence.was_seen_done()).then_some(fence));
        Ok(())
    }

    /// An event on the legacy stream would make all blocking streams wait for each other, and the default
    /// streams of all contexts are such. One on this thread's own stream is behind the legacy one's work too.
    fn add_default_streams(&mut self, device: Device, on_capture: OnCapture) -> Result<()> {
        let (legacy, own) = (Stream::legacy(device), Stream::new(device, RawStream::PER_THREAD));
        if device.is_host() {
            return self.add(legacy, prove_without_barrier(legacy)?, on_capture);
        }
        let fence = if prove_if_idle(legacy)?.is_some() { prove_without_barrier } else { Fence::try_record };
        self.add(own, fence(own)?, on_capture)?;
        // A context from `cuCtxCreate` is refused here, and has no use for our memory.
        if let Ok((_, raw @ RawStream::GREEN_DEFAULT)) = device::default_stream(Some(device), own.raw) {
            let green = Stream::new(device, raw);
            self.add(green, prove_without_barrier(green)?, on_capture)?;
        }
        Ok(())
    }

    fn add_created_streams(
        &mut self,
        device: Device,
        on_capture: OnCapture,
        is_wanted: impl Fn(RawStream) -> bool,
    ) -> Result<()> {
        let now = Stamp::now();
        for promise in Promise::all(device) {
            let stream = promise.stream;
            if !stream.is_everlasting() && !promise.was_reset() && is_wanted(stream.raw) {
                self.add(stream, known_work::work_on(&promise, now)?, on_capture)?;
            }
        }
        Ok(())
    }

    /// Runs `free` when the work has ended: before returning if there is none. No lock may be held.
    pub(crate) fn then_free(self, home: Device, kind: Kind, free: Task) {
        // `cudaFree` would have spoilt a capture at this very moment. If this fails, a shortage does it.
        let _ = self.prove();
        release::release_after(home, self.0, kind, free);
    }

    fn prove(&self) -> Result<()> {
        let mut unproven = self.0.iter().filter(|fence| fence.needs_the_device());
        unproven
            .try_for_each(|fence| whole_device::prove(fence.stream().device, Urgency::WhenShort).map(drop))
    }

    /// Waits, and returns the work that a capture keeps from being waited for. No lock may be held.
    pub(crate) fn wait_if_possible(mut self) -> Result<Self> {
        whole_device::wait_for_all(&self.0)?;
        self.0.retain(|fence| !fence.was_seen_done());
        Ok(self)
    }

    /// No lock may be held.
    pub(crate) fn wait(&self, deadline: Option<Instant>) -> Result<()> {
        if deadline.is_some() { self.prove() } else { whole_device::wait_for_all(&self.0) }?;
        if !self.0.iter().all(|fence| fence.can_be_awaited()) {
            return Err(capture_is_open());
        }
        self.0.iter().try_for_each(|fence| wait_for(fence, deadline))
    }
}

/// The fence can be awaited. No lock may be held.
pub(crate) fn wait_for(fence: &Fence, deadline: Option<Instant>) -> Result<()> {
    match deadline {
        None => fence.wait(),
        Some(deadline) => poll_until(deadline, ErrorCode::STREAM_TIMEOUT, || fence.is_done()),
    }
}

/// Copies reach a GPU's memory from other devices too.
pub(crate) fn devices_around(home: Device) -> Vec<Device> {
    let mut devices = if home.is_host() { Vec::new() } else { Promise::devices() };
    devices.retain(|&device| !device::same(device, home));
    devices.insert(0, home);
    devices
}

/// Waits for the known work that could be using memory of `home`, and for all the work of `users`, which
/// would fault if that memory went. Refuses before it waits if a capture is in the way.
pub(crate) fn wait_for_work_around(home: Device, users: &[Device]) -> Result<()> {
    let wait = || {
        let devices = devices_around(home);
        let work = PendingWork::on_devices(&devices, OnCapture::Refuse)?;
        for &user in users {
            if !whole_device::wait(user)? {
                return Err(capture_is_open());
            }
        }
        work.wait(None)?;
        devices.into_iter().for_each(after_synchronize);
        Ok(())
    };
    unless_shutdown(wait())
}

pub(crate) fn capture_is_open() -> Error {
    Error::not_supported(
        "a graph is being captured, so earlier work cannot be waited for; make this call before or after \
         the capture",
    )
}

//! An event, owned or wrapped.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use super::host_function::ObjectArc;
use super::{Device, Stream};
use crate::cann::after_synchronize;
use crate::cann::event::{self, EVENTS, EventKind, EventOptions};
use crate::device::callback::check_outside;
use crate::device::{RawEvent, Scope};
use crate::error::{Error, ErrorCode, Result};

/// No address, and so no CUDA handle, is this high. The numbers that this library makes up are.
const ABOVE_ADDRESSES: usize = 1 << 57;

/// A point in a stream. Clones are the same event. One that was never recorded is done.
#[derive(Clone)]
pub struct Event(ObjectArc<Core>);

struct Core {
    device: Device,
    raw: RawEvent,
    /// `None` for an event that this library did not make.
    inner: Option<Arc<event::Event>>,
    is_owned: bool,
}

impl Event {
    /// Makes an event that streams of `device` can record.
    pub fn new(device: Device) -> Result<Self> {
        check_outside()?;
        let options = EventOptions { kind: EventKind::Reusable, orders_streams: true, timed: false };
        let inner = Arc::new(event::Event::new(device.0, options)?);
        let raw = inner.raw();
        EVENTS.get().insert(raw.0, Arc::clone(&inner));
        Ok(Self(ObjectArc::new(Core { device, raw, inner: Some(inner), is_owned: true })))
    }

    /// Wraps a `CUevent` or an `aclrtEvent` of `device`, and never destroys it.
    ///
    /// # Safety
    /// A CUDA event that this library did not make must be of `device`, and outlive the wrapper.
    pub unsafe fn from_native(device: Device, native: *mut c_void) -> Result<Self> {
        check_outside()?;
        // A reset is noticed only on a device that the library has started to use.
        drop(Scope::enter(device.0)?);
        let raw = RawEvent(native as usize, device.0.life());
        let inner = EVENTS.get().find(raw.0).filter(|inner| !inner.was_reset());
        match &inner {
            Some(inner) => device.check_same("the wrapper", Device(inner.device()), "the event")?,
            None if device.is_host() || raw.0 == 0 || raw.0 >= ABOVE_ADDRESSES => {
                return Err(EVENTS.get().not_live(raw.0));
            }
            None => {}
        }
        Ok(Self(ObjectArc::new(Core { device, raw, inner, is_owned: false })))
    }

    /// The device whose streams can record the event.
    pub fn device(&self) -> Device {
        self.0.device
    }

    /// The `aclrtEvent`, which on CUDA is the `CUevent`. It is valid while this object lives.
    pub fn native(&self) -> *mut c_void {
        self.0.raw.0 as *mut c_void
    }

    /// Makes the event stand for the work queued on `stream` so far, in place of an earlier record.
    pub fn record(&self, stream: &Stream) -> Result<()> {
        stream.device().check_same("the stream", self.device(), "the event")?;
        let stream = stream.live()?;
        match self.live()? {
            Some(inner) => inner.record(stream),
            None => stream.device().record_event(self.0.raw, stream.for_work()?),
        }
    }

    /// Whether the work before the latest record has ended.
    pub fn is_done(&self) -> Result<bool> {
        self.live().and_then(|_| self.0.device.0.is_event_done(self.0.raw))
    }

    /// Waits for the work before the latest record.
    pub fn synchronize(&self) -> Result<()> {
        self.live()?;
        self.0.device.0.synchronize_event(self.0.raw)?;
        after_synchronize(self.0.device.0);
        Ok(())
    }

    fn live(&self) -> Result<Option<&event::Event>> {
        check_outside()?;
        let Core { device, raw, inner, is_owned } = &*self.0;
        if device.0.life() != raw.1 {
            return Err(Error::destroyed_by_reset("the event"));
        }
        if inner.is_some() && !is_owned && EVENTS.get().find(raw.0).is_none() {
            let message = format!("the wrapped event {:#x} was destroyed", raw.0);
            return Err(Error::new(ErrorCode::INVALID_HANDLE, message));
        }
        Ok(inner.as_deref())
    }
}

impl Stream {
    /// Makes later work wait for the latest record of `event`, which may be of another GPU.
    pub fn wait_event(&self, event: &Event) -> Result<()> {
        self.device().check_can_follow("the stream", event.device(), "the event")?;
        let stream = self.live()?;
        match event.live()? {
            Some(inner) => inner.hold_up(stream),
            None => stream.device().wait_event(stream.for_work()?, event.0.raw),
        }
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        if let Some(own) = self.inner.as_ref().filter(|_| self.is_owned) {
            // It is missing if aclrtDestroyEvent was given its handle, or resets have passed that on.
            EVENTS.get().remove_if(self.raw.0, |listed| Arc::ptr_eq(listed, own));
        }
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Event")
            .field("device", &self.device())
            .field("native", &self.native())
            .finish()
    }
}

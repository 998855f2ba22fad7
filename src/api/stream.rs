//! A stream, owned or wrapped.

use std::collections::HashMap;
use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use super::Device;
use super::dispatch::Place;
use super::host_function::{ObjectArc, drop_those_lost};
use super::registration::Registration;
use crate::cann::handles::new_handle;
use crate::cann::{self, context, log_failed_release, standalone};
use crate::device::callback::check_outside;
use crate::device::{self, RawStream};
use crate::error::{Error, ErrorCode, Result};
use crate::process::PerProcess;
use crate::sync::Mutex;
use crate::{registry, router};

/// By device number.
static DEFAULT_STREAMS: PerProcess<Mutex<HashMap<i32, Stream>>> = PerProcess::new(Mutex::default);

/// An ordered queue of work on one device. Clones are the same stream.
///
/// Dropping the last clone does not wait: the queued work still runs.
#[derive(Clone)]
pub struct Stream(pub(super) ObjectArc<Core>);

/// What keeps the native stream alive.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Keeper {
    Standalone,
    /// An ACL context, which may destroy it at any time. The driver's stream lasts until we let go.
    Context,
    Driver,
}

pub(super) struct Core {
    id: usize,
    pub(super) inner: Arc<cann::Stream>,
    keeper: Keeper,
    /// What was registered through this object: one at most, except while threads race to do so.
    pub(super) registrations: Mutex<Vec<Registration>>,
}

impl Device {
    /// The stream that the whole process shares on this device, made on first use and after a reset.
    pub fn default_stream(self) -> Result<Stream> {
        // A host function cannot ask the driver.
        let is_dead = |stream: &Stream| check_outside().is_ok() && stream.0.inner.was_reset();
        let alive = |streams: &HashMap<i32, Stream>| {
            streams.get(&self.ordinal()).filter(|stream| !is_dead(stream)).cloned()
        };
        if let Some(stream) = alive(&DEFAULT_STREAMS.get().lock()) {
            return Ok(stream);
        }
        let new = Stream::new(self)?;
        let mut streams = DEFAULT_STREAMS.get().lock();
        let stream = alive(&streams).unwrap_or_else(|| new.clone());
        let dead = streams.insert(self.ordinal(), stream.clone());
        drop(streams);
        drop(dead);
        Ok(stream)
    }
}

impl Stream {
    /// Makes a stream that is ordered with no other.
    pub fn new(device: Device) -> Result<Self> {
        check_outside()?;
        drop_those_lost(device.0);
        let inner = cann::Stream::new(device.0, 0, 0)?;
        // An entry under this handle was meant for an earlier stream that had it.
        if registry::get(inner.raw()).is_some() {
            router::unregister(inner.raw())?;
        }
        Ok(Self::with(standalone::join(inner), Keeper::Standalone))
    }

    /// Wraps a `CUstream` or an `aclrtStream` of `device`, and never destroys it. Null is CUDA's
    /// legacy stream.
    ///
    /// # Safety
    /// A CUDA stream that this library did not make must live until the wrapper, its allocator, that
    /// allocator's buffers and the blocks that were allocated or recorded on it have been dropped.
    pub unsafe fn from_native(device: Device, native: *mut c_void) -> Result<Self> {
        check_outside()?;
        let raw = if native.is_null() { RawStream::LEGACY } else { RawStream(native as usize) };
        let stream = if raw == RawStream::LEGACY {
            if !device.is_host() {
                // Under a context from `cuCtxCreate` the caller means a stream that we cannot use.
                device::default_stream(Some(device.0), raw)?;
            }
            Self::with(Arc::new(cann::Stream::borrowed(device.0, raw)), Keeper::Driver)
        } else if raw.is_special() {
            return Err(Error::not_supported(
                "this handle means another stream on each thread, so an object cannot stand for it",
            ));
        } else if let Some(member) = context::member(raw.0) {
            Self::with(member, Keeper::Context)
        } else {
            let home = Device(device::of_stream(raw)?);
            device.check_same("the wrapper", home, "the stream")?;
            Self::with(standalone::join(cann::Stream::wrapped(device.0, raw)?), Keeper::Standalone)
        };
        device.check_same("the wrapper", stream.device(), "the stream").map(|()| stream)
    }

    fn with(inner: Arc<cann::Stream>, keeper: Keeper) -> Self {
        Self(ObjectArc::new(Core { id: new_handle(), inner, keeper, registrations: Mutex::default() }))
    }

    /// The device that the stream runs on.
    pub fn device(&self) -> Device {
        Device(self.0.inner.device())
    }

    /// The `aclrtStream`, which on CUDA is the `CUstream`. It is valid while this object lives.
    pub fn native(&self) -> *mut c_void {
        self.raw().0 as *mut c_void
    }

    /// Whether all the queued work has ended.
    pub fn is_done(&self) -> Result<bool> {
        self.live()?.is_done()
    }

    /// Waits for the queued work, and returns the failure of a host function among it.
    pub fn synchronize(&self) -> Result<()> {
        self.live()?.synchronize(None)
    }

    /// Never the same for two objects.
    pub(crate) fn id(&self) -> usize {
        self.0.id
    }

    pub(super) fn raw(&self) -> RawStream {
        self.0.inner.raw()
    }

    pub(super) fn place(&self) -> Place {
        Place::Known(self.device().0, self.raw())
    }

    /// The stream, if it may be used here and now.
    pub(super) fn live(&self) -> Result<&cann::Stream> {
        check_outside()?;
        self.0.inner.check_alive()?;
        if self.0.keeper == Keeper::Context && context::member(self.raw().0).is_none() {
            let message = format!("the wrapped stream {:#x} was destroyed", self.raw().0);
            return Err(Error::new(ErrorCode::INVALID_HANDLE, message));
        }
        Ok(&self.0.inner)
    }

    /// As `live`, for work whose end must be known: a graph may run at any time, or never.
    pub(super) fn uncaptured(&self) -> Result<&cann::Stream> {
        let stream = self.live()?;
        stream.check_uncaptured().map(|()| stream)
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        drop(std::mem::take(&mut self.registrations));
        if self.keeper == Keeper::Standalone {
            log_failed_release("a stream", standalone::leave(&self.inner));
        }
        drop_those_lost(self.inner.device());
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Stream")
            .field("device", &self.device())
            .field("native", &self.native())
            .finish()
    }
}

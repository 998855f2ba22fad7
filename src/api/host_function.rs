//! Keeps host functions out of the driver, which forbids calls from inside one.

use std::collections::HashMap;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use crate::cann::handles::new_handle;
use crate::device::{Device, Life, PerDevice, background, callback};
use crate::error::{Error, ErrorCode, Result};
use crate::sync::Mutex;

type Function = Box<dyn FnOnce() -> Result<()> + Send>;

/// By number. They are kept here, since a reset makes the driver forget them and the buffers that they hold.
static QUEUED: PerDevice<Mutex<HashMap<usize, (Life, Function)>>> = PerDevice::new();

/// A user's host function that has not begun.
pub(super) struct Queued(Device, usize);

impl Queued {
    pub(super) fn new(device: Device, function: impl FnOnce() -> Result<()> + Send + 'static) -> Self {
        let (number, life) = (new_handle(), device.life());
        QUEUED.get(device).lock().insert(number, (life, Box::new(function)));
        Self(device, number)
    }

    /// Turns its panic into the stream's failure.
    pub(super) fn run(self) -> Result<()> {
        self.finish(|function| function())
    }

    fn finish(&self, finish: impl FnOnce(Function) -> Result<()>) -> Result<()> {
        let Some((_, function)) = QUEUED.get(self.0).lock().remove(&self.1) else { return Ok(()) };
        let outcome = callback::inside(|| catch_unwind(AssertUnwindSafe(|| finish(function))));
        outcome.unwrap_or_else(|_| Err(Error::new(ErrorCode::RT_INTERNAL, "a host function panicked")))
    }
}

/// One that is skipped is dropped on the driver's thread too.
impl Drop for Queued {
    fn drop(&mut self) {
        let _ = self.finish(|_| Ok(()));
    }
}

/// Drops the host functions that a reset of the device has kept from running. No lock may be held.
pub(super) fn drop_those_lost(device: Device) {
    let now = device.life();
    if now.resets() > 0 {
        let lost: Vec<_> = QUEUED.get(device).lock().extract_if(|_, (life, _)| *life != now).collect();
        drop(lost);
    }
}

/// Runs `release` now or, from a host function, on a helper thread. If none can be had, it never runs, and
/// is not dropped either.
pub(super) fn release_outside(release: impl FnOnce() + Send + 'static) {
    if !callback::is_inside() {
        return release();
    }
    let mut release = ManuallyDrop::new(Some(release));
    let once = move |_| {
        release.take()?();
        None
    };
    if !background::repeat("aclalloc-drop", Duration::ZERO, once) {
        log::error!("a dropped object is kept, for lack of a thread to release it");
    }
}

/// An `Arc` that a host function may drop.
pub(super) struct ObjectArc<T: Send + Sync + 'static>(Option<Arc<T>>);

impl<T: Send + Sync> ObjectArc<T> {
    pub(super) fn new(value: T) -> Self {
        Self(Some(Arc::new(value)))
    }
}

impl<T: Send + Sync> Clone for ObjectArc<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send + Sync> Deref for ObjectArc<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_deref().expect("it is taken only by the drop")
    }
}

impl<T: Send + Sync> Drop for ObjectArc<T> {
    fn drop(&mut self) {
        if let Some(value) = self.0.take().and_then(Arc::into_inner) {
            release_outside(move || drop(value));
        }
    }
}

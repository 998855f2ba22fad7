//! Queued copies that own their host memory.
//!
//! A borrow would end if the copy were forgotten. Memory that the copy owns is leaked instead.

use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use super::accesses::{end_of_work_on, wait_for};
use super::copy::{Direction, HostCopy};
use super::host_function::release_outside;
use super::memory::release_behind;
use super::{Buffer, Device, Stream};
use crate::cann::after_synchronize;
use crate::cann::lifetime::Lifetime;
use crate::device::Address;
use crate::device::callback::check_outside;
use crate::error::{Error, Result};
use crate::order::{Fence, Urgency, whole_device};

/// Host memory under a queued copy, out of everybody's reach until [`InFlight::wait`] returns it.
///
/// Dropping this does not wait: the memory is dropped after the copy, on any thread.
pub struct InFlight<T: Send + 'static> {
    lifetime: Lifetime,
    /// `None` if there was nothing to copy.
    end: Option<Arc<Fence>>,
    /// Taken only by `wait` and the drop.
    bytes: Option<Parked<T>>,
}

/// A copy that could not be queued, with the host memory that was meant for it.
pub struct Rejected<T> {
    /// Why.
    pub error: Error,
    /// `None` if the driver failed in such a way that it may still use the memory.
    pub bytes: Option<T>,
}

/// A box that is not touched, or even asserted to be unique, while a copy uses what it lent.
struct Parked<T>(NonNull<T>);

// SAFETY: it owns its value, as a box does.
unsafe impl<T: Send> Send for Parked<T> {}
// SAFETY: a shared reference gives no access to the value.
unsafe impl<T> Sync for Parked<T> {}

impl<T> Parked<T> {
    /// No copy may be using the value.
    fn into_inner(self) -> T {
        // SAFETY: the pointer came from a box, and `self` is its only owner.
        *unsafe { Box::from_raw(self.0.as_ptr()) }
    }
}

impl Stream {
    /// Queues a copy of `bytes` into `buffer` at `offset`.
    ///
    /// CUDA can only queue copies of [`PinnedBytes`](super::PinnedBytes). For other memory it waits
    /// for the stream first.
    pub fn upload<T>(&self, buffer: &Buffer, offset: usize, bytes: T) -> Result<InFlight<T>, Rejected<T>>
    where
        T: AsRef<[u8]> + Send + 'static,
    {
        self.lend(Direction::ToBuffer, buffer, offset, bytes, |bytes| NonNull::from(T::as_ref(bytes)))
    }

    /// Queues a copy from `buffer` at `offset` that fills `bytes`. See [`Stream::upload`].
    pub fn download<T>(&self, bytes: T, buffer: &Buffer, offset: usize) -> Result<InFlight<T>, Rejected<T>>
    where
        T: AsMut<[u8]> + Send + 'static,
    {
        self.lend(Direction::ToHost, buffer, offset, bytes, |bytes| NonNull::from(T::as_mut(bytes)))
    }

    /// `view` borrows the bytes, exclusively if they are to be written.
    fn lend<T: Send>(
        &self,
        direction: Direction,
        buffer: &Buffer,
        offset: usize,
        bytes: T,
        view: fn(&mut T) -> NonNull<[u8]>,
    ) -> Result<InFlight<T>, Rejected<T>> {
        // Boxed first, since the bytes may lie inside the value.
        let mut parked = Parked(NonNull::from(Box::leak(Box::new(bytes))));
        // SAFETY: nothing else refers to the box.
        let host = view(unsafe { parked.0.as_mut() });
        let address = host.cast::<u8>().as_ptr() as Address;
        let end = match HostCopy::new(self, direction, buffer, offset, address, host.len()) {
            Err(error) => return Err(Rejected { error, bytes: Some(parked.into_inner()) }),
            Ok(None) => None,
            // SAFETY: the borrow lasts until the box is touched, which is after the copy or never.
            Ok(Some(copy)) => match unsafe { copy.queue() } {
                Ok(()) => Some(end_of_work_on(self)),
                Err(error) => {
                    let has_ended = self.device().0.synchronize_stream(self.raw()).is_ok();
                    return Err(Rejected { error, bytes: has_ended.then(|| parked.into_inner()) });
                }
            },
        };
        Ok(InFlight { lifetime: Lifetime::begin(self.device().0), end, bytes: Some(parked) })
    }
}

impl<T: Send> InFlight<T> {
    /// Whether the copy has ended.
    pub fn is_done(&self) -> Result<bool> {
        let Some(end) = self.unseen_end()? else { return Ok(true) };
        if end.needs_the_device() {
            whole_device::prove(self.lifetime.device, Urgency::Soon)?;
        }
        end.is_done()
    }

    /// Fails after a reset of the device, which may have dropped the copy.
    fn unseen_end(&self) -> Result<Option<&Arc<Fence>>> {
        check_outside()?;
        let end = self.end.as_ref().filter(|end| !end.was_seen_done());
        end.map(|end| self.lifetime.check("the queued copy").map(|()| end)).transpose()
    }

    /// Waits for the copy, and gives the memory back.
    pub fn wait(mut self) -> Result<T> {
        wait_for(self.unseen_end()?.cloned().as_slice())?;
        after_synchronize(self.lifetime.device);
        Ok(self.bytes.take().expect("`wait` runs once").into_inner())
    }
}

impl<T: Send> Drop for InFlight<T> {
    fn drop(&mut self) {
        let Some(parked) = self.bytes.take() else { return };
        let (device, end) = (self.lifetime.device, Vec::from_iter(self.end.take()));
        release_outside(move || release_behind(device, end, Box::new(move || drop(parked.into_inner()))));
    }
}

impl<T: Send> fmt::Debug for InFlight<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("InFlight")
            .field("device", &Device(self.lifetime.device))
            .finish_non_exhaustive()
    }
}

impl<T> From<Rejected<T>> for Error {
    fn from(rejected: Rejected<T>) -> Self {
        rejected.error
    }
}

impl<T> fmt::Debug for Rejected<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Rejected").field("error", &self.error).finish_non_exhaustive()
    }
}

impl<T> fmt::Display for Rejected<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, formatter)
    }
}

impl<T> std::error::Error for Rejected<T> {}

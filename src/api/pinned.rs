//! Host memory that a stream can use after the call has returned.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use super::Device;
use super::host_function::release_outside;
use crate::cann::lifetime::Lifetime;
use crate::cann::log_failed_release;
use crate::cann::memory::{allocate_pinned, free_pinned_after};
use crate::cann::pending::PendingWork;
use crate::device::callback::check_outside;
use crate::device::{self, Address, Pinning};
use crate::error::Result;

/// A byte slice in pinned host memory, for uploads and downloads that do not wait.
///
/// The bytes outlast a reset of the device, which only unpins them.
pub struct PinnedBytes {
    /// Of the host's own pages, since a reset would destroy the driver's under a safe borrow.
    address: Address,
    len: usize,
    pinning: Lifetime,
}

impl PinnedBytes {
    /// Allocates `len` bytes of 0. Every device of `device`'s back end can use them.
    pub fn zeroed(Device(device): Device, len: usize) -> Result<Self> {
        check_outside()?;
        let mut address = NonNull::<u8>::dangling().as_ptr() as Address;
        if len > 0 {
            let host = device::host();
            address = allocate_pinned(host, len)?;
            // SAFETY: the range was just allocated.
            unsafe { std::ptr::write_bytes(address as *mut u8, 0, len) };
            device.pin(address, len, Pinning::default()).inspect_err(|_| drop(host.free_pinned(address)))?;
        }
        Ok(Self { address, len, pinning: Lifetime::begin(device) })
    }
}

impl Deref for PinnedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the range is ours and initialised, and a copy uses it only through a borrow.
        unsafe { std::slice::from_raw_parts(self.address as *const u8, self.len) }
    }
}

impl DerefMut for PinnedBytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.address as *mut u8, self.len) }
    }
}

impl AsRef<[u8]> for PinnedBytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for PinnedBytes {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl Drop for PinnedBytes {
    fn drop(&mut self) {
        let Self { address, len, pinning: pinning @ Lifetime { device, life } } = *self;
        let free_pages = move || device::host().free_pinned(address);
        let free = move || {
            let unpin = move || device.unpin(address).and_then(|()| free_pages());
            let freed =
                if pinning.is_over() { free_pages() } else { device::free_or_keep(device, life, unpin) };
            log_failed_release("pinned memory", freed);
        };
        if len > 0 {
            release_outside(move || {
                free_pinned_after(PendingWork::surely_around(device), device, len, free);
            });
        }
    }
}

impl fmt::Debug for PinnedBytes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("PinnedBytes").field("len", &self.len).finish_non_exhaustive()
    }
}

//! Read-only data of which a group of processes holds one copy.

pub(crate) mod copies;

use std::ffi::c_void;
use std::{fmt, process, slice};

use self::copies::Opened;
use super::Device;
use super::host_function::release_outside;
use crate::cann::log_failed_release;
use crate::error::{Error, Result};
use crate::placement::Range;

/// The group's copy of a key on one device. The process that opens the key first fills it and publishes it, and
/// all the others then get the same memory. It lives until the last has dropped it or died.
pub struct Shared {
    device: Device,
    bytes: Range,
    is_first: bool,
    /// The process that has yet to publish it. A forked child does not get such memory.
    filler: Option<u32>,
}

impl Shared {
    /// Waits for as long as another process or thread is filling the key. It needs the setting `group`.
    pub fn open(key: &str, size: usize, device: Device) -> Result<Self> {
        Ok(Self::look_for(key, Some(size), device)?.expect("with a size, this process can be the first"))
    }

    /// Like [`open`](Self::open) for any size, but gives `None` where this process would be the first.
    pub fn find(key: &str, device: Device) -> Result<Option<Self>> {
        Self::look_for(key, None, device)
    }

    fn look_for(key: &str, size: Option<usize>, device: Device) -> Result<Option<Self>> {
        let opened = copies::open(key, size, device.ordinal())?;
        Ok(opened.map(|Opened { bytes, is_first }| Self {
            device,
            bytes,
            is_first,
            filler: is_first.then(process::id),
        }))
    }

    /// Whether this process is to fill the bytes, which start as zeros. If it drops them unpublished, or dies, the
    /// next becomes the first.
    pub fn is_first(&self) -> bool {
        self.is_first
    }

    /// Waits for the device's work, makes the bytes read-only, and lets the others have them.
    pub fn publish(&mut self) -> Result<()> {
        copies::publish(self.bytes.start).map(|()| self.filler = None)
    }

    /// The device address of the first byte.
    pub fn address(&self) -> *mut c_void {
        self.bytes.start as *mut c_void
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The device that holds the memory.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The bytes, if they are in the host's memory.
    pub fn bytes(&self) -> Result<&[u8]> {
        self.check_reachable()?;
        // SAFETY: they are mapped until the drop, and only `bytes_mut` writes them.
        Ok(unsafe { slice::from_raw_parts(self.bytes.start as *const u8, self.bytes.len()) })
    }

    /// The bytes, if they are in the host's memory and this process has yet to publish them.
    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        self.check_reachable()?;
        if self.filler.is_none() {
            return Err(Error::invalid("shared data is read-only once it is published; write to a copy"));
        }
        // SAFETY: they are mapped until the drop, and nobody else has them before they are published.
        Ok(unsafe { slice::from_raw_parts_mut(self.bytes.start as *mut u8, self.bytes.len()) })
    }

    fn check_reachable(&self) -> Result<()> {
        if !self.device.is_host() || self.filler.is_some_and(|filler| filler != process::id()) {
            return Err(Error::invalid(
                "the CPU cannot reach this shared data; use its address on the device",
            ));
        }
        Ok(())
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let address = self.bytes.start;
        // In a forked child, the address of what it did not get may be another key's by now.
        if self.filler.is_none_or(|filler| filler == process::id()) {
            release_outside(move || log_failed_release("shared data", copies::close(address)));
        }
    }
}

impl fmt::Debug for Shared {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Shared");
        fields
            .field("device", &self.device)
            .field("address", &self.address())
            .field("size", &self.size())
            .finish()
    }
}

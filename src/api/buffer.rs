//! A range of device memory.

use std::ffi::c_void;
use std::fmt;
use std::ops::Range;

use super::accesses::{Touch, wait_for};
use super::host_function::ObjectArc;
use super::memory::Memory;
use super::{Allocator, Device};
use crate::cann::after_synchronize;
use crate::cann::locate::locate;
use crate::device::callback::check_outside;
use crate::device::{self, Address, Residence, Task};
use crate::error::{Error, Result};

/// A range of one device's memory, whose first contents are arbitrary.
///
/// Clones and sub-buffers share the memory, and keep it alive. When the last is dropped, the memory
/// goes back after the work on it, without the caller waiting.
///
/// Work on overlapping bytes runs in the order in which it was queued, on whatever streams, unless
/// all of it only reads.
#[derive(Clone)]
pub struct Buffer {
    pub(super) memory: ObjectArc<Memory>,
    range: Range<Address>,
}

impl Buffer {
    /// Allocates `size` bytes, at an address that is a multiple of `alignment`, a power of two. A
    /// built-in allocator gives at least 512. Size 0 allocates nothing, and has a null address.
    pub fn new(size: usize, allocator: &Allocator, alignment: usize) -> Result<Self> {
        if !alignment.is_power_of_two() {
            return Err(Error::invalid(format!(
                "the alignment {alignment} is not a power of two; 1 asks for none"
            )));
        }
        let (memory, start) = Memory::allocate(allocator, size, alignment)?;
        Ok(Self { memory: ObjectArc::new(memory), range: start..start + size })
    }

    /// Wraps memory that is not the library's to free.
    ///
    /// # Safety
    /// The range must be memory that `device` can read and write, and initialised if that is the
    /// host. It must stay so, and free of conflicting use by others, until the buffer has been
    /// dropped and the work on it has ended.
    pub unsafe fn from_raw(device: Device, address: *mut c_void, size: usize) -> Result<Self> {
        Self::wrap(device, address as Address, size, None)
    }

    /// As [`Buffer::from_raw`], and calls `deleter`, on any thread, when the last reference is gone
    /// and the work on the memory has ended. After an error it is dropped without being called. If
    /// a reset of the device destroys the memory, it is neither called nor dropped.
    ///
    /// # Safety
    /// As for [`Buffer::from_raw`], until `deleter` is called.
    pub unsafe fn from_raw_with_deleter(
        device: Device,
        address: *mut c_void,
        size: usize,
        deleter: impl FnOnce() + Send + 'static,
    ) -> Result<Self> {
        Self::wrap(device, address as Address, size, Some(Box::new(deleter)))
    }

    fn wrap(device: Device, address: Address, size: usize, deleter: Option<Task>) -> Result<Self> {
        check_outside()?;
        if size > 0 {
            match residence(device, address, size)? {
                Residence::Device(home) => device.check_same("the buffer", Device(home), "the memory")?,
                Residence::Pageable if !device.is_host() => {
                    return Err(Error::invalid(format!(
                        "{address:#x} is neither device memory nor pinned, so device {} cannot use it",
                        device.ordinal()
                    )));
                }
                _ => {}
            }
        }
        Ok(Self {
            memory: ObjectArc::new(Memory::foreign(device, address, size, deleter)),
            range: address..address + size,
        })
    }

    /// A sub-buffer: `size` bytes from `offset` on.
    pub fn slice(&self, offset: usize, size: usize) -> Result<Self> {
        Ok(Self { range: self.part(offset, size, "the buffer")?, memory: self.memory.clone() })
    }

    /// The device address of the first byte.
    pub fn address(&self) -> *mut c_void {
        self.range.start as *mut c_void
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.range.len()
    }

    /// The device that holds the memory.
    pub fn device(&self) -> Device {
        self.memory.device
    }

    /// The allocator that made the memory, or `None` if it is wrapped.
    pub fn allocator(&self) -> Option<&Allocator> {
        self.memory.allocator()
    }

    /// Waits for the work on these bytes, after which the CPU may touch them if it can reach them.
    pub fn synchronize(&self) -> Result<()> {
        self.memory.check_alive()?;
        let ends = self.memory.accesses.lock().ends_before(&self.whole());
        wait_for(&ends)?;
        after_synchronize(self.device().0);
        Ok(())
    }

    pub(super) fn whole(&self) -> Touch {
        Touch { range: self.range.clone(), writes: true }
    }

    /// The addresses of `size` bytes at `offset`. `name` is the buffer's part in the call.
    pub(super) fn part(&self, offset: usize, size: usize, name: &str) -> Result<Range<Address>> {
        if offset > self.size() || size > self.size() - offset {
            return Err(Error::invalid(format!(
                "{size} bytes at offset {offset} run past the end of {name}, which has {}",
                self.size()
            )));
        }
        Ok(self.range.start + offset..self.range.start + offset + size)
    }
}

/// What a caller's range is, which is not empty. One that is known not to be memory is refused.
pub(super) fn residence(device: Device, address: Address, size: usize) -> Result<Residence> {
    if address == 0 || address.checked_add(size).is_none() {
        return Err(Error::invalid(format!("there cannot be {size} bytes at address {address:#x}")));
    }
    // To the host, a GPU's memory looks like any other mapping. Asking an unused GPU would start it.
    let mut gpus = (0..).map_while(|ordinal| device::get(ordinal).ok().filter(|gpu| !gpu.is_host()));
    if device.is_host()
        && let Some(gpu) = gpus.find(|gpu| gpu.call_counts().memory > 0)
        && let Ok(Residence::Device(home)) = gpu.locate(address, size)
    {
        return Ok(Residence::Device(home));
    }
    match locate(device.0, address, size)?.residence {
        Residence::Nowhere => Err(Error::invalid(format!("{size} bytes at {address:#x} are not all mapped"))),
        residence => Ok(residence),
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Buffer");
        fields
            .field("device", &self.device())
            .field("address", &self.address())
            .field("size", &self.size())
            .finish()
    }
}

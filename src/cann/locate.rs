//! Finds out what an address is, and whether a range may be used.

use std::ops::Range;

use super::{memory, pages, registered};
use crate::device::{Access, Address, Device, Residence};
use crate::error::{Error, ErrorCode, Result};
use crate::router::windows::window_around;

/// What is known of a range.
#[derive(Clone, Copy)]
pub(crate) struct Located {
    pub(crate) residence: Residence,
    /// What may be done with the whole range, as far as is known.
    pub(crate) access: Access,
    /// Host memory that the caller has mapped for the device, and may use as device memory.
    pub(crate) is_mapped_host: bool,
}

impl Located {
    fn open(residence: Residence) -> Self {
        Self { residence, access: Access::ReadWrite, is_mapped_host: false }
    }

    pub(crate) fn device(self) -> Option<Device> {
        if let Residence::Device(device) = self.residence { Some(device) } else { None }
    }
}

/// Classifies a range that is not empty, and refuses one that runs out of its allocation. `device`
/// is asked about memory that the runtime did not make.
pub(crate) fn locate(device: Device, address: Address, size: usize) -> Result<Located> {
    let range = memory::span(address, size)?;
    let registration = registered::holding(address).filter(|(registered, _)| range.end <= registered.end);
    let mut place = if let Some((allocation, place)) = allocation_around(address) {
        if range.end > allocation.end {
            let (start, length, excess) = (allocation.start, allocation.len(), range.end - allocation.end);
            return Err(Error::refused(format!(
                "{size} bytes at {address:#x} run {excess} past the end of the {length} allocated at {start:#x}"
            )));
        }
        place
    } else if registration.as_ref().is_some_and(|(_, registration)| registration.pinned_here) {
        Located::open(Residence::Pinned)
    } else if let Some((residence, access)) = pages::locate(&range) {
        Located { access, ..Located::open(residence) }
    } else if memory::is_withheld(&range) {
        Located::open(Residence::Nowhere)
    } else {
        Located::open(locate_foreign(device, &range)?)
    };
    place.is_mapped_host = registration.is_some_and(|(_, registration)| registration.alias.is_some());
    Ok(place)
}

/// This process's own, or memory that it shares with others.
fn allocation_around(address: Address) -> Option<(Range<Address>, Located)> {
    let own = memory::holding(address).map(|(range, residence)| (range, Located::open(residence)));
    own.or_else(|| {
        let (range, device, access) = window_around(address)?;
        Some((range, Located { access, ..Located::open(Residence::Device(device)) }))
    })
}

/// The allocation or mapping of the runtime's that holds `address`.
pub(crate) fn extent_around(address: Address) -> Option<Range<Address>> {
    allocation_around(address).map(|(range, _)| range).or_else(|| pages::mapping_around(address))
}

fn locate_foreign(device: Device, range: &Range<Address>) -> Result<Residence> {
    let residence = match device.locate(range.start, range.len()) {
        // Pageable memory is handled with the most care, which is right for any other too.
        Err(error) if error.code() == ErrorCode::NOT_SUPPORTED => Residence::Pageable,
        residence => residence?,
    };
    // To the driver, freed device memory looks pageable. The CPU would fault on it.
    let needs_cpu = match residence {
        Residence::Device(home) => home.is_host(),
        Residence::Pageable => true,
        Residence::Pinned | Residence::Nowhere => false,
    };
    let would_fault = needs_cpu && !(is_readable(range.start) && is_readable(range.end - 1));
    Ok(if would_fault { Residence::Nowhere } else { residence })
}

/// Has the kernel read the word around `address`, in a call that no sandbox forbids.
fn is_readable(address: Address) -> bool {
    const COMPARE: libc::c_int = libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG;
    let word = address & !3;
    // SAFETY: with both counts at 0 the call only compares the word, and a bad address is an error.
    let result = unsafe { libc::syscall(libc::SYS_futex, word, COMPARE, 0, 0usize, word, 0) };
    result >= 0 || std::io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT)
}

/// As [`locate`], for a range that is about to be read or written.
pub(crate) fn locate_for(needed: Access, device: Device, address: Address, size: usize) -> Result<Located> {
    let place = locate(device, address, size)?;
    let fault = match place.residence {
        Residence::Nowhere => {
            "are not all mapped; they may have been freed, or lost in a reset of their device"
        }
        _ if place.access < needed => {
            "do not allow this access; shared data is read-only once it is published, and other pages follow \
             aclrtMemSetAccess"
        }
        _ => return Ok(place),
    };
    Err(Error::refused(format!("{size} bytes at {address:#x} {fault}")))
}

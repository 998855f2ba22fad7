//! Virtual memory management.

use std::ffi::c_void;

use super::arguments::{device_at, no_flags, non_zero};
use super::enums::*;
use super::memory::is_ddr;
use super::structs::*;
use crate::cann::context::current_device;
use crate::cann::pages;
use crate::device::{self, Access, Device};
use crate::error::{Error, Result};
use crate::ffi::raw::{array, load, non_null, store};
use crate::ffi::{aclError, aclrtDrvMemHandle};
use crate::guard::guard;

/// The device that serves a location, and the NUMA node if the location is the host.
fn resolve(location: aclrtMemLocation) -> Result<(Device, Option<i32>)> {
    match location.r#type {
        ACL_MEM_LOCATION_TYPE_DEVICE => Ok((device_at(location)?, None)),
        ACL_MEM_LOCATION_TYPE_HOST => Ok((current_device()?, Some(0))),
        ACL_MEM_LOCATION_TYPE_HOST_NUMA => Ok((current_device()?, Some(location.id as i32))),
        other => Err(Error::invalid(format!("location.type must be DEVICE, HOST or HOST_NUMA, not {other}"))),
    }
}

/// The device whose access to a mapping a location stands for.
pub(super) fn user_at(location: aclrtMemLocation) -> Result<Device> {
    resolve(location).map(|(device, host_node)| host_node.map_or(device, |_| device::host()))
}

fn resolve_properties(prop: &aclrtPhysicalMemProp) -> Result<(Device, Option<i32>)> {
    match is_ddr(prop.memAttr) {
        None => {
            Err(Error::invalid(format!("prop->memAttr is {}, which is not an aclrtMemAttr", prop.memAttr)))
        }
        Some(true) if prop.location.r#type == ACL_MEM_LOCATION_TYPE_DEVICE => {
            Err(Error::invalid("a device has no DDR memory; set prop->memAttr to ACL_HBM_MEM_HUGE"))
        }
        Some(_) => resolve(prop.location),
    }
}

/// Stores the size of which physical memory and its mappings are multiples.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMemGetAllocationGranularity(
    prop: *mut aclrtPhysicalMemProp,
    option: aclrtMemGranularityOptions,
    granularity: *mut usize,
) -> aclError {
    let granule = |prop| {
        if option > ACL_RT_MEM_ALLOC_GRANULARITY_RECOMMENDED {
            return Err(Error::invalid(format!("option must be MINIMUM or RECOMMENDED, not {option}")));
        }
        pages::granule(resolve_properties(&prop)?.0)
    };
    // SAFETY: the properties are NULL or valid, and an output is NULL or writable.
    guard("aclrtMemGetAllocationGranularity", || unsafe {
        store(granularity, "granularity", || granule(load(prop, "prop")?))
    })
}

/// Reserves addresses with no memory behind them. `alignment` is 0 or a power of two, `expectPtr`
/// is NULL or a hint, and `flags` is 0 or 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtReserveMemAddress(
    virPtr: *mut *mut c_void,
    size: usize,
    alignment: usize,
    expectPtr: *mut c_void,
    flags: u64,
) -> aclError {
    let reserve = || {
        let size = non_zero(size, "size")?;
        if flags > 1 {
            return Err(Error::invalid(format!("flags must be 0 or 1, not {flags}")));
        }
        Ok(pages::reserve(current_device()?, size, alignment, expectPtr as usize)? as *mut c_void)
    };
    // SAFETY: an output is NULL or writable.
    guard("aclrtReserveMemAddress", || unsafe { store(virPtr, "virPtr", reserve) })
}

/// Ends the reservation that starts at `virPtr`, in which nothing may be mapped.
#[unsafe(no_mangle)]
pub extern "C" fn aclrtReleaseMemAddress(virPtr: *mut c_void) -> aclError {
    guard("aclrtReleaseMemAddress", || pages::unreserve(non_null(virPtr, "virPtr")?))
}

/// Makes physical memory, whose bytes last wherever it is mapped. The size is rounded up to the
/// granularity. `flags` must be 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMallocPhysical(
    handle: *mut aclrtDrvMemHandle,
    size: usize,
    prop: *const aclrtPhysicalMemProp,
    flags: u64,
) -> aclError {
    let create = |prop: aclrtPhysicalMemProp| {
        let size = non_zero(size, "size")?;
        no_flags(flags)?;
        if prop.handleType != ACL_MEM_HANDLE_TYPE_NONE
            || prop.allocationType != ACL_MEM_ALLOCATION_TYPE_PINNED
        {
            return Err(Error::invalid(
                "prop must have ACL_MEM_HANDLE_TYPE_NONE and ACL_MEM_ALLOCATION_TYPE_PINNED",
            ));
        }
        let (device, host_node) = resolve_properties(&prop)?;
        Ok(pages::create_physical(device, size, host_node, [prop.memAttr, prop.location.r#type])?
            as aclrtDrvMemHandle)
    };
    // SAFETY: the properties are NULL or valid, and an output is NULL or writable.
    guard("aclrtMallocPhysical", || unsafe { store(handle, "handle", || create(load(prop, "prop")?)) })
}

/// Gives up a handle. Memory that is still mapped goes back when it is unmapped.
#[unsafe(no_mangle)]
pub extern "C" fn aclrtFreePhysical(handle: aclrtDrvMemHandle) -> aclError {
    guard("aclrtFreePhysical", || pages::free_physical(non_null(handle, "handle")?))
}

/// Maps a whole handle inside a reservation, for its device to read and write at once. `offset` and
/// `flags` must be 0.
#[unsafe(no_mangle)]
pub extern "C" fn aclrtMapMem(
    virPtr: *mut c_void,
    size: usize,
    offset: usize,
    handle: aclrtDrvMemHandle,
    flags: u64,
) -> aclError {
    guard("aclrtMapMem", || {
        let (address, size, handle) =
            (non_null(virPtr, "virPtr")?, non_zero(size, "size")?, non_null(handle, "handle")?);
        no_flags(flags)?;
        if offset != 0 {
            return Err(Error::refused(format!(
                "a handle is mapped whole, so offset must be 0, not {offset}"
            )));
        }
        pages::map(address, size, handle)
    })
}

/// Waits for all work on the devices that may use it, and removes the mapping that starts at `virPtr`.
/// It is refused while a graph is being captured.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtUnmapMem(virPtr: *mut c_void) -> aclError {
    guard("aclrtUnmapMem", || pages::unmap(non_null(virPtr, "virPtr")?))
}

fn right(desc: &aclrtMemAccessDesc) -> Result<(Device, Access)> {
    let access = match desc.flags {
        ACL_RT_MEM_ACCESS_FLAGS_NONE => Access::None,
        ACL_RT_MEM_ACCESS_FLAGS_READ => Access::Read,
        ACL_RT_MEM_ACCESS_FLAGS_READWRITE => Access::ReadWrite,
        other => return Err(Error::invalid(format!("{other} is not an aclrtMemAccessFlags"))),
    };
    Ok((user_at(desc.location)?, access))
}

/// Sets what each of `count` devices may do with one whole mapping. To take a right away, it
/// first waits as aclrtUnmapMem does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMemSetAccess(
    virPtr: *mut c_void,
    size: usize,
    desc: *mut aclrtMemAccessDesc,
    count: usize,
) -> aclError {
    guard("aclrtMemSetAccess", || {
        let (address, size) = (non_null(virPtr, "virPtr")?, non_zero(size, "size")?);
        // SAFETY: the descriptors are NULL or as many as stated.
        let descriptors = unsafe { array(desc, non_zero(count, "count")?, "desc") }?;
        pages::set_access(address, size, &descriptors.iter().map(right).collect::<Result<Vec<_>>>()?)
    })
}

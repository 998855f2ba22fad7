//! Questions about the allocation or mapping that holds an address.

use std::ffi::c_void;

use super::arguments::{no_flags, non_zero};
use super::enums::*;
use super::pages::user_at;
use super::structs::aclrtMemLocation;
use crate::cann::context::current_device;
use crate::cann::locate::{extent_around, locate};
use crate::cann::pages;
use crate::device::Access;
use crate::error::{Error, Result};
use crate::ffi::aclError;
use crate::ffi::raw::{array, load, non_null, required, store};
use crate::guard::guard;

/// Device memory that is not in a reservation made by aclrtReserveMemAddress.
pub const ACL_RT_MEM_TYPE_DEV: u32 = 0x2;
/// Memory of the image processor, which no device here has.
pub const ACL_RT_MEM_TYPE_DVPP: u32 = 0x8;
/// An address in a reservation made by aclrtReserveMemAddress.
pub const ACL_RT_MEM_TYPE_RSVD: u32 = 0x10;

fn memory_type(pointer: *mut c_void) -> Result<u32> {
    let address = non_null(pointer, "an address in addrList")?;
    if pages::is_reserved(address) {
        return Ok(ACL_RT_MEM_TYPE_RSVD);
    }
    Ok(locate(current_device()?, address, 1)?.device().map_or(0, |_| ACL_RT_MEM_TYPE_DEV))
}

/// Stores 1 if each of `size` addresses has one of the ACL_RT_MEM_TYPE_ bits in `memType`, else 0.
/// `reserve` must be 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtCheckMemType(
    addrList: *mut *mut c_void,
    size: u32,
    memType: u32,
    checkResult: *mut u32,
    reserve: u32,
) -> aclError {
    let check = |pointers: &[*mut c_void]| {
        no_flags(reserve.into())?;
        pointers.iter().try_fold(1, |all, &pointer| Ok(all & u32::from(memory_type(pointer)? & memType != 0)))
    };
    // SAFETY: the list is NULL or as long as stated, and an output is NULL or writable.
    guard("aclrtCheckMemType", || unsafe {
        store(checkResult, "checkResult", || {
            check(array(addrList, non_zero(size as usize, "size")?, "addrList")?)
        })
    })
}

/// Stores the start and size of what holds `ptr`: an allocation of aclrtMalloc (with its padding) or
/// of aclrtMallocHost, or a mapping of aclrtMapMem.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMemGetAddressRange(
    ptr: *mut c_void,
    pbase: *mut *mut c_void,
    psize: *mut usize,
) -> aclError {
    guard("aclrtMemGetAddressRange", || {
        let (address, base, size) =
            (non_null(ptr, "ptr")?, required(pbase, "pbase")?, required(psize, "psize")?);
        let extent = extent_around(address).ok_or_else(|| {
            Error::refused(format!("{address:#x} is not from aclrtMalloc, aclrtMallocHost or aclrtMapMem"))
        })?;
        // SAFETY: an output that is not NULL is writable.
        unsafe {
            base.write(extent.start as *mut c_void);
            size.write(extent.len());
        }
        Ok(())
    })
}

/// Stores what a location may do with the mapping that holds `virPtr`, as an aclrtMemAccessFlags.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMemGetAccess(
    virPtr: *mut c_void,
    location: *mut aclrtMemLocation,
    flag: *mut u64,
) -> aclError {
    let ask = |location| {
        Ok(u64::from(match pages::access(non_null(virPtr, "virPtr")?, user_at(location)?)? {
            Access::None => ACL_RT_MEM_ACCESS_FLAGS_NONE,
            Access::Read => ACL_RT_MEM_ACCESS_FLAGS_READ,
            Access::ReadWrite => ACL_RT_MEM_ACCESS_FLAGS_READWRITE,
        }))
    };
    // SAFETY: the location is NULL or valid, and an output is NULL or writable.
    guard("aclrtMemGetAccess", || unsafe { store(flag, "flag", || ask(load(location, "location")?)) })
}

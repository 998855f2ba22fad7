//! Pinned and registered host memory.

use std::ffi::c_void;

use super::arguments::{no_flags, non_zero};
use super::enums::*;
use super::memory::configured_device;
use super::structs::aclrtMallocConfig;
use crate::cann::context::Context;
use crate::cann::locate::locate;
use crate::cann::memory::{self, HOST_PAGE, Space};
use crate::cann::registered::{self, Purpose};
use crate::device::{Address, Pinning};
use crate::error::{Error, Result};
use crate::ffi::aclError;
use crate::ffi::raw::{non_null, store};
use crate::guard::guard;

/// Gives the memory an address on the device.
pub const ACL_HOST_REG_MAPPED: u64 = 0x2;
/// The memory is another device's I/O window.
pub const ACL_HOST_REG_IOMEMORY: u64 = 0x4;
/// The device will only read the memory.
pub const ACL_HOST_REG_READONLY: u64 = 0x8;
/// Pins the memory, so that copies with it are asynchronous.
pub const ACL_HOST_REG_PINNED: u64 = 0x1000_0000;

fn allocate(size: usize) -> Result<*mut c_void> {
    let size = non_zero(size, "size")?;
    Ok(memory::allocate(Context::current()?.device(), Space::PinnedHost, size)? as *mut c_void)
}

/// Allocates page-aligned host memory, with which copies are asynchronous.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMallocHost(hostPtr: *mut *mut c_void, size: usize) -> aclError {
    // SAFETY: an output is NULL or writable.
    guard("aclrtMallocHost", || unsafe { store(hostPtr, "hostPtr", || allocate(size)) })
}

/// As aclrtMallocHost. `cfg` is checked, and may be NULL; the memory serves every device anyway.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMallocHostWithCfg(
    ptr: *mut *mut c_void,
    size: u64,
    cfg: *mut aclrtMallocConfig,
) -> aclError {
    // SAFETY: an output is NULL or writable, and the configuration NULL or valid.
    guard("aclrtMallocHostWithCfg", || unsafe {
        store(ptr, "ptr", || configured_device(cfg).and_then(|_| allocate(size as usize)))
    })
}

/// Frees memory from aclrtMallocHost. It returns at once, and the memory goes back when the work
/// already queued has ended. NULL is an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtFreeHost(hostPtr: *mut c_void) -> aclError {
    guard("aclrtFreeHost", || memory::free(non_null(hostPtr, "hostPtr")?, Space::PinnedHost))
}

/// As aclrtFreeHost, after waiting for the work already queued.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtFreeHostWithDevSync(hostPtr: *mut c_void) -> aclError {
    guard("aclrtFreeHostWithDevSync", || {
        memory::free_after_waiting(non_null(hostPtr, "hostPtr")?, Space::PinnedHost)
    })
}

fn register(address: Address, size: usize, flags: u64) -> Result<()> {
    let known = ACL_HOST_REG_MAPPED | ACL_HOST_REG_IOMEMORY | ACL_HOST_REG_READONLY | ACL_HOST_REG_PINNED;
    if flags == 0 || flags & !known != 0 {
        return Err(Error::refused(format!("flag {flags:#x} is not a mix of the ACL_HOST_REG_ flags")));
    }
    let has = |flag| flags & flag != 0;
    let pinning = Pinning { read_only: has(ACL_HOST_REG_READONLY), io_memory: has(ACL_HOST_REG_IOMEMORY) };
    let purpose = Purpose { maps: flags != ACL_HOST_REG_PINNED, must_pin: has(ACL_HOST_REG_PINNED), pinning };
    let device = Context::current()?.device();
    let residence = locate(device, address, size)?.residence;
    registered::register(device, address..address + size, residence, purpose)
}

/// Pins and maps the caller's memory, which starts at a multiple of 4096, and stores its address on
/// the device. The memory must stay allocated until aclrtHostUnregister.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtHostRegister(
    ptr: *mut c_void,
    size: u64,
    r#type: aclrtHostRegisterType,
    devPtr: *mut *mut c_void,
) -> aclError {
    let alias = || {
        let (address, size) = (non_null(ptr, "ptr")?, non_zero(size as usize, "size")?);
        if r#type & !(ACL_HOST_REGISTER_IOMEMORY | ACL_HOST_REGISTER_READONLY) != 0 {
            return Err(Error::not_supported(format!("{type:#x} is not an aclrtHostRegisterType")));
        }
        if !address.is_multiple_of(HOST_PAGE) {
            return Err(Error::refused(format!("{address:#x} is not a multiple of {HOST_PAGE}")));
        }
        // The two types that are not 0 have the values of the flags with their names.
        register(address, size, ACL_HOST_REG_MAPPED | u64::from(r#type))?;
        Ok(registered::device_alias(address)? as *mut c_void)
    };
    // SAFETY: an output is NULL or writable.
    guard("aclrtHostRegister", || unsafe { store(devPtr, "devPtr", alias) })
}

/// Registers the caller's memory as its ACL_HOST_REG_ flags say. ACL_HOST_REG_MAPPED also suits memory
/// from aclrtMallocHost. The memory must stay allocated until aclrtHostUnregister.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtHostRegisterV2(ptr: *mut c_void, size: u64, flag: u32) -> aclError {
    guard("aclrtHostRegisterV2", || {
        register(non_null(ptr, "ptr")?, non_zero(size as usize, "size")?, flag.into())
    })
}

/// Stores the device's address for a byte of mapped, registered memory. `flag` must be 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtHostGetDevicePointer(
    pHost: *mut c_void,
    pDevice: *mut *mut c_void,
    flag: u32,
) -> aclError {
    let alias = || {
        no_flags(flag.into())?;
        Ok(registered::device_alias(non_null(pHost, "pHost")?)? as *mut c_void)
    };
    // SAFETY: an output is NULL or writable.
    guard("aclrtHostGetDevicePointer", || unsafe { store(pDevice, "pDevice", alias) })
}

/// Waits as aclrtUnmapMem does, and ends the registration that starts at `ptr`.
#[unsafe(no_mangle)]
pub extern "C" fn aclrtHostUnregister(ptr: *mut c_void) -> aclError {
    guard("aclrtHostUnregister", || registered::unregister(non_null(ptr, "ptr")?))
}

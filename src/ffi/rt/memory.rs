//! Device memory.

use std::ffi::c_void;

use super::arguments::non_zero;
use super::enums::*;
use super::structs::*;
use crate::cann::context::{Context, current_device, numbered_device};
use crate::cann::keys;
use crate::cann::locate::locate;
use crate::cann::memory::{self, HOST_PAGE, Space};
use crate::device::{Device, MemoryInfo, Residence};
use crate::error::{Error, ErrorCode, Result};
use crate::ffi::aclError;
use crate::ffi::raw::{array, non_null, required, store};
use crate::guard::guard;

/// CANN's kernels read whole blocks of this size, and one block beyond.
const KERNEL_BLOCK: usize = 32;

fn allocate(device: Option<Device>, size: usize, extra: usize) -> Result<*mut c_void> {
    let padded = non_zero(size, "size")?
        .checked_next_multiple_of(KERNEL_BLOCK)
        .and_then(|size| size.checked_add(extra));
    let padded = padded.ok_or_else(|| memory::too_large(size))?;
    let current = Context::current()?.device();
    Ok(memory::allocate(device.unwrap_or(current), Space::Device, padded)? as *mut c_void)
}

/// The device that a configuration names, if it names one. Its other attributes are only labels.
///
/// # Safety
/// `config` must be NULL or valid, and so must its list.
pub(super) unsafe fn configured_device(config: *const aclrtMallocConfig) -> Result<Option<Device>> {
    // SAFETY: the caller's promise, and `attr` says which member of the union is set.
    unsafe {
        let Some(config) = config.as_ref().filter(|config| config.numAttrs > 0) else { return Ok(None) };
        let attributes = array(config.attrs, config.numAttrs, "cfg->attrs")?;
        let named = attributes.iter().rfind(|attribute| attribute.attr == ACL_RT_MEM_ATTR_DEVICE_ID);
        named.map(|attribute| numbered_device(attribute.value.deviceId as i32)).transpose()
    }
}

/// Whether a kind of memory is DDR, which no device here has. `None` if it is no kind at all.
pub(super) fn is_ddr(attr: aclrtMemAttr) -> Option<bool> {
    let ddr =
        [ACL_DDR_MEM, ACL_DDR_MEM_HUGE, ACL_DDR_MEM_NORMAL, ACL_DDR_MEM_P2P_HUGE, ACL_DDR_MEM_P2P_NORMAL];
    (attr <= ACL_MEM_P2P_HUGE1G).then(|| ddr.contains(&attr))
}

/// Makes one driver allocation on the current device, outside the pool and any registered allocator.
/// The size is rounded up to 32 bytes, plus 32. Every policy gives the same memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMalloc(
    devPtr: *mut *mut c_void,
    size: usize,
    _policy: aclrtMemMallocPolicy,
) -> aclError {
    // SAFETY: an output is NULL or writable.
    guard("aclrtMalloc", || unsafe { store(devPtr, "devPtr", || allocate(None, size, KERNEL_BLOCK)) })
}

/// As aclrtMalloc, without the extra 32 bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMallocAlign32(
    devPtr: *mut *mut c_void,
    size: usize,
    _policy: aclrtMemMallocPolicy,
) -> aclError {
    // SAFETY: an output is NULL or writable.
    guard("aclrtMallocAlign32", || unsafe { store(devPtr, "devPtr", || allocate(None, size, 0)) })
}

/// As aclrtMalloc. The name refers to the CPU's cache, not to pooling.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMallocCached(
    devPtr: *mut *mut c_void,
    size: usize,
    _policy: aclrtMemMallocPolicy,
) -> aclError {
    // SAFETY: an output is NULL or writable.
    guard("aclrtMallocCached", || unsafe { store(devPtr, "devPtr", || allocate(None, size, KERNEL_BLOCK)) })
}

/// As aclrtMalloc, on the device that `cfg` names, if it is not NULL and names one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMallocWithCfg(
    devPtr: *mut *mut c_void,
    size: usize,
    _policy: aclrtMemMallocPolicy,
    cfg: *mut aclrtMallocConfig,
) -> aclError {
    // SAFETY: an output is NULL or writable, and the configuration NULL or valid.
    guard("aclrtMallocWithCfg", || unsafe {
        store(devPtr, "devPtr", || allocate(configured_device(cfg)?, size, KERNEL_BLOCK))
    })
}

/// Frees memory from aclrtMalloc and its kin. It returns at once, and the memory goes back when the
/// work already queued has ended and the device is idle, or when a request needs it. NULL is an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtFree(devPtr: *mut c_void) -> aclError {
    guard("aclrtFree", || keys::free_with(non_null(devPtr, "devPtr")?, memory::free))
}

/// As aclrtFree, after waiting for the work already queued.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtFreeWithDevSync(devPtr: *mut c_void) -> aclError {
    guard("aclrtFreeWithDevSync", || keys::free_with(non_null(devPtr, "devPtr")?, memory::free_after_waiting))
}

/// Stores the free and total bytes of the current device. Both are 0 for the DDR kinds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtGetMemInfo(
    attr: aclrtMemAttr,
    free: *mut usize,
    total: *mut usize,
) -> aclError {
    guard("aclrtGetMemInfo", || {
        let (free, total) = (required(free, "free")?, required(total, "total")?);
        let device = Context::current()?.device();
        let unknown = || Error::new(ErrorCode::INVALID_MEMORY_TYPE, format!("{attr} is not an aclrtMemAttr"));
        let is_lacking = is_ddr(attr).ok_or_else(unknown)?;
        let info = if is_lacking { MemoryInfo { free: 0, total: 0 } } else { memory::memory_info(device)? };
        // SAFETY: an output that is not NULL is writable.
        unsafe {
            free.write(info.free);
            total.write(info.total);
        }
        Ok(())
    })
}

/// Stores whether an address is device memory, pinned host memory or neither.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtPointerGetAttributes(
    ptr: *const c_void,
    attributes: *mut aclrtPtrAttributes,
) -> aclError {
    let describe = || {
        let address = non_null(ptr, "ptr")?;
        let (r#type, id, page_size) = match locate(current_device()?, address, 1)?.residence {
            Residence::Device(device) => {
                let page_size = device.paging().map_or(HOST_PAGE, |paging| paging.granule);
                (ACL_MEM_LOCATION_TYPE_DEVICE, device.ordinal() as u32, page_size)
            }
            Residence::Pinned => (ACL_MEM_LOCATION_TYPE_HOST, 0, HOST_PAGE),
            Residence::Pageable | Residence::Nowhere => (ACL_MEM_LOCATION_TYPE_UNREGISTERED, 0, 0),
        };
        Ok(aclrtPtrAttributes {
            location: aclrtMemLocation { id, r#type },
            pageSize: page_size as u32,
            rsv: [0; 4],
        })
    };
    // SAFETY: an output is NULL or writable.
    guard("aclrtPointerGetAttributes", || unsafe { store(attributes, "attributes", describe) })
}

fn check_cached_range(address: *const c_void, size: usize) -> Result<()> {
    let (address, size) = (non_null(address, "devPtr")?, non_zero(size, "size")?);
    locate(current_device()?, address, size).map(drop)
}

/// Checks the range. No CPU cache holds device memory here, so there is nothing to write back.
#[unsafe(no_mangle)]
pub extern "C" fn aclrtMemFlush(devPtr: *mut c_void, size: usize) -> aclError {
    guard("aclrtMemFlush", || check_cached_range(devPtr, size))
}

/// Checks the range. No CPU cache holds device memory here, so there is nothing to drop.
#[unsafe(no_mangle)]
pub extern "C" fn aclrtMemInvalidate(devPtr: *mut c_void, size: usize) -> aclError {
    guard("aclrtMemInvalidate", || check_cached_range(devPtr, size))
}

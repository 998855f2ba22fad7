//! Sharing memory between processes.

use std::ffi::{c_char, c_void};

use super::arguments::{no_flags, non_zero};
use super::enums::*;
use super::structs::*;
use crate::cann::context::{Context, current_device, numbered_device};
use crate::cann::keys::{self, KEY_ROOM};
use crate::cann::{memory, pages, tokens};
use crate::error::{Error, Result};
use crate::ffi::raw::{array, load, non_null, required, required_str, store};
use crate::ffi::{aclError, aclrtDrvMemHandle};
use crate::group::export::Admission;
use crate::guard::guard;

/// Only the processes that are then listed may import the memory.
pub const ACL_RT_IPC_MEM_EXPORT_FLAG_DEFAULT: u64 = 0;
/// Any process of the same user may.
pub const ACL_RT_IPC_MEM_EXPORT_FLAG_DISABLE_PID_VALIDATION: u64 = 1;
pub const ACL_RT_IPC_MEM_IMPORT_FLAG_DEFAULT: u64 = 0;
/// Also lets the current device use the other memory of the exporter's device.
pub const ACL_RT_IPC_MEM_IMPORT_FLAG_ENABLE_PEER_ACCESS: u64 = 1;
pub const ACL_RT_VMM_EXPORT_FLAG_DEFAULT: u64 = 0;
pub const ACL_RT_VMM_EXPORT_FLAG_DISABLE_PID_VALIDATION: u64 = 1;

/// A shareable handle. Here it reaches the processes of one machine only.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct aclrtMemFabricHandle {
    pub data: [u8; 128],
}

/// A token as it lies at the start of either form.
type Token = [u8; size_of::<u64>()];

fn is_set(flags: u64) -> Result<bool> {
    if flags > 1 { Err(Error::invalid(format!("flags must be 0 or 1, not {flags}"))) } else { Ok(flags == 1) }
}

fn admission(flags: u64) -> Result<Admission> {
    Ok(if is_set(flags)? { Admission::Any } else { Admission::Listed(Vec::new()) })
}

fn size_of_form(form: aclrtMemSharedHandleType) -> Result<usize> {
    match form {
        ACL_MEM_SHARE_HANDLE_TYPE_DEFAULT => Ok(size_of::<u64>()),
        ACL_MEM_SHARE_HANDLE_TYPE_FABRIC => Ok(size_of::<aclrtMemFabricHandle>()),
        other => {
            Err(Error::invalid(format!("shareType is {other}, which is not an aclrtMemSharedHandleType")))
        }
    }
}

/// # Safety
/// `shareable` must be NULL, or a handle of that form.
unsafe fn token_in(shareable: *mut c_void, form: aclrtMemSharedHandleType) -> Result<u64> {
    size_of_form(form)?;
    // SAFETY: the caller's promise.
    unsafe { load(shareable.cast::<Token>(), "shareableHandle") }.map(u64::from_ne_bytes)
}

/// Writes `start` and then zeros, `room` bytes in all.
///
/// # Safety
/// `output` must be valid for writing them, and `start` no longer.
unsafe fn write_padded(output: *mut u8, room: usize, start: &[u8]) {
    // SAFETY: the caller's promise.
    unsafe {
        output.write_bytes(0, room);
        output.copy_from_nonoverlapping(start.as_ptr(), start.len());
    }
}

/// Stores the id by which an exporter admits this process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtDeviceGetBareTgid(pid: *mut i32) -> aclError {
    // SAFETY: an output is NULL or writable.
    guard("aclrtDeviceGetBareTgid", || unsafe { store(pid, "pid", || Ok(std::process::id() as i32)) })
}

/// Offers `size` bytes of an allocation from aclrtMalloc to other processes, and stores a text for them to import
/// it by. `len`, the room in `key`, is at least 65.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtIpcMemGetExportKey(
    devPtr: *mut c_void,
    size: usize,
    key: *mut c_char,
    len: usize,
    flags: u64,
) -> aclError {
    guard("aclrtIpcMemGetExportKey", || {
        let (address, size, key) =
            (non_null(devPtr, "devPtr")?, non_zero(size, "size")?, required(key, "key")?);
        if len < KEY_ROOM {
            return Err(Error::invalid(format!("len is {len}, and a key needs room for {KEY_ROOM} bytes")));
        }
        let text = keys::export(memory::span(address, size)?, admission(flags)?)?;
        // SAFETY: the key has that much room, which is more than the text takes.
        unsafe { write_padded(key.as_ptr().cast(), KEY_ROOM, text.as_bytes()) };
        Ok(())
    })
}

/// Adds `num` processes to those that may import a key of this process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtIpcMemSetImportPid(key: *const c_char, pid: *mut i32, num: usize) -> aclError {
    // SAFETY: the key is NULL or a string, and the list NULL or as long as stated.
    guard("aclrtIpcMemSetImportPid", || unsafe {
        keys::admit(required_str(key, "key")?, array(pid, non_zero(num, "num")?, "pid")?)
    })
}

/// Maps what another process exports, for the current device to read and write. The exporter must still have the
/// key open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtIpcMemImportByKey(
    devPtr: *mut *mut c_void,
    key: *const c_char,
    flags: u64,
) -> aclError {
    // SAFETY: an output is NULL or writable, and the key NULL or a string.
    guard("aclrtIpcMemImportByKey", || unsafe {
        store(devPtr, "devPtr", || {
            let (key, enables_peer_access) = (required_str(key, "key")?, is_set(flags)?);
            Ok(keys::import(Context::current()?.device(), key, enables_peer_access)? as *mut c_void)
        })
    })
}

/// Undoes one import or export. An importer first waits as aclrtUnmapMem does. The exporter closes last, and
/// then frees the memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtIpcMemClose(key: *const c_char) -> aclError {
    // SAFETY: the key is NULL or a string.
    guard("aclrtIpcMemClose", || keys::close(unsafe { required_str(key, "key") }?))
}

/// Offers a handle from aclrtMallocPhysical to other processes, once, and stores a number for them to import it
/// by. `handleType` must be NONE. The memory lives until every process has freed its handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMemExportToShareableHandle(
    handle: aclrtDrvMemHandle,
    handleType: aclrtMemHandleType,
    flags: u64,
    shareableHandle: *mut u64,
) -> aclError {
    let export = || {
        let handle = non_null(handle, "handle")?;
        if handleType != ACL_MEM_HANDLE_TYPE_NONE {
            return Err(Error::invalid(format!(
                "handleType must be ACL_MEM_HANDLE_TYPE_NONE, not {handleType}"
            )));
        }
        tokens::export(handle, admission(flags)?)
    };
    // SAFETY: an output is NULL or writable.
    guard("aclrtMemExportToShareableHandle", || unsafe { store(shareableHandle, "shareableHandle", export) })
}

/// As aclrtMemExportToShareableHandle, in the form that `shareType` names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMemExportToShareableHandleV2(
    handle: aclrtDrvMemHandle,
    flags: u64,
    shareType: aclrtMemSharedHandleType,
    shareableHandle: *mut c_void,
) -> aclError {
    guard("aclrtMemExportToShareableHandleV2", || {
        let (output, room) = (required(shareableHandle, "shareableHandle")?, size_of_form(shareType)?);
        let token = tokens::export(non_null(handle, "handle")?, admission(flags)?)?;
        // SAFETY: an output that is not NULL is writable, and has that form.
        unsafe { write_padded(output.as_ptr().cast(), room, &token.to_ne_bytes()) };
        Ok(())
    })
}

/// Adds `pidNum` processes to those that may import a shareable handle of this process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMemSetPidToShareableHandle(
    shareableHandle: u64,
    pid: *mut i32,
    pidNum: usize,
) -> aclError {
    // SAFETY: the list is NULL or as long as stated.
    guard("aclrtMemSetPidToShareableHandle", || unsafe {
        tokens::admit(shareableHandle, array(pid, non_zero(pidNum, "pidNum")?, "pid")?)
    })
}

/// As aclrtMemSetPidToShareableHandle, for the form that `shareType` names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMemSetPidToShareableHandleV2(
    shareableHandle: *mut c_void,
    shareType: aclrtMemSharedHandleType,
    pid: *mut i32,
    pidNum: usize,
) -> aclError {
    // SAFETY: the handle is NULL or has that form, and the list is NULL or as long as stated.
    guard("aclrtMemSetPidToShareableHandleV2", || unsafe {
        tokens::admit(token_in(shareableHandle, shareType)?, array(pid, non_zero(pidNum, "pidNum")?, "pid")?)
    })
}

/// Stores a handle, for `deviceId` to map, of the physical memory that another process exports. That process
/// must still have the memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMemImportFromShareableHandle(
    shareableHandle: u64,
    deviceId: i32,
    handle: *mut aclrtDrvMemHandle,
) -> aclError {
    let import = || Ok(tokens::import(numbered_device(deviceId)?, shareableHandle)? as aclrtDrvMemHandle);
    // SAFETY: an output is NULL or writable.
    guard("aclrtMemImportFromShareableHandle", || unsafe { store(handle, "handle", import) })
}

/// As aclrtMemImportFromShareableHandle, for the form that `shareType` names and the current device. `flags` must
/// be 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMemImportFromShareableHandleV2(
    shareableHandle: *mut c_void,
    shareType: aclrtMemSharedHandleType,
    flags: u64,
    handle: *mut aclrtDrvMemHandle,
) -> aclError {
    // SAFETY: the shareable handle is NULL or has that form, and an output is NULL or writable.
    guard("aclrtMemImportFromShareableHandleV2", || unsafe {
        store(handle, "handle", || {
            let token = no_flags(flags).and_then(|()| token_in(shareableHandle, shareType))?;
            Ok(tokens::import(current_device()?, token)? as aclrtDrvMemHandle)
        })
    })
}

/// Stores the handle whose mapping starts at `virPtr`. It then needs one more aclrtFreePhysical.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMemRetainAllocationHandle(
    virPtr: *mut c_void,
    handle: *mut aclrtDrvMemHandle,
) -> aclError {
    let retain = || Ok(pages::retain(non_null(virPtr, "virPtr")?)? as aclrtDrvMemHandle);
    // SAFETY: an output is NULL or writable.
    guard("aclrtMemRetainAllocationHandle", || unsafe { store(handle, "handle", retain) })
}

/// Stores the properties that a handle was made with. An imported one names the device that it was imported for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMemGetAllocationPropertiesFromHandle(
    handle: aclrtDrvMemHandle,
    prop: *mut aclrtPhysicalMemProp,
) -> aclError {
    let properties = || {
        let physical = pages::physical(non_null(handle, "handle")?)?;
        let ([memAttr, r#type], id) =
            (physical.labels, physical.host_node.unwrap_or(physical.device.ordinal()));
        Ok(aclrtPhysicalMemProp {
            memAttr,
            location: aclrtMemLocation { id: id as u32, r#type },
            ..Default::default()
        })
    };
    // SAFETY: an output is NULL or writable.
    guard("aclrtMemGetAllocationPropertiesFromHandle", || unsafe { store(prop, "prop", properties) })
}

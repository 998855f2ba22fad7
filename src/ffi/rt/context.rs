//! Devices, contexts and peers.

use super::arguments::{NO_TIMEOUT, deadline};
use super::enums::*;
use crate::cann::context::{self, Context, numbered_device};
use crate::cann::null_stream;
use crate::cann::peers;
use crate::device;
use crate::error::{Error, ErrorCode, Result};
use crate::ffi::raw::{non_null, store, store_or_null};
use crate::ffi::{aclError, aclrtContext, aclrtStream};
use crate::guard::guard;

/// Adds a reference to the device's default context, and makes it this thread's current context.
/// On CUDA the device's primary context becomes current too.
#[unsafe(no_mangle)]
pub extern "C" fn aclrtSetDevice(deviceId: i32) -> aclError {
    guard("aclrtSetDevice", || context::set_device(numbered_device(deviceId)?))
}

/// Drops a reference to the device's default context. With the last, waits for that context's
/// streams and destroys them and it. Memory and events stay valid.
#[unsafe(no_mangle)]
pub extern "C" fn aclrtResetDevice(deviceId: i32) -> aclError {
    guard("aclrtResetDevice", || context::reset_device(numbered_device(deviceId)?, 1))
}

/// As aclrtResetDevice, dropping all references.
#[unsafe(no_mangle)]
pub extern "C" fn aclrtResetDeviceForce(deviceId: i32) -> aclError {
    guard("aclrtResetDeviceForce", || context::reset_device(numbered_device(deviceId)?, u64::MAX))
}

/// Stores the device of this thread's current context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtGetDevice(deviceId: *mut i32) -> aclError {
    // Programs ask in order to learn whether a device is set.
    let ordinal = || Ok(Context::current().map_err(Error::quiet)?.device().ordinal());
    // SAFETY: an output is NULL or writable.
    guard("aclrtGetDevice", || unsafe { store(deviceId, "deviceId", ordinal) })
}

/// Stores the number of devices. The host back end has one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtGetDeviceCount(count: *mut u32) -> aclError {
    // SAFETY: an output is NULL or writable.
    guard("aclrtGetDeviceCount", || unsafe { store(count, "count", || Ok(device::count()? as u32)) })
}

/// Stores a property of a device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtGetDeviceInfo(deviceId: u32, attr: aclrtDevAttr, value: *mut i64) -> aclError {
    let ask = || {
        let device = numbered_device(deviceId as i32)?;
        if attr != ACL_DEV_ATTR_TOTAL_GLOBAL_MEM_SIZE {
            let message = format!("the only attribute is ACL_DEV_ATTR_TOTAL_GLOBAL_MEM_SIZE, not {attr}");
            return Err(Error::not_supported(message));
        }
        Ok(device.total_memory() as i64)
    };
    // SAFETY: an output is NULL or writable.
    guard("aclrtGetDeviceInfo", || unsafe { store(value, "value", ask) })
}

fn synchronize_device(timeout: i32) -> Result<()> {
    let deadline = deadline(timeout)?;
    null_stream::synchronize_context(deadline)
}

/// Waits for every stream that the library knows on the current device, but for those of other contexts.
/// It is refused while a stream of the current context is being captured.
#[unsafe(no_mangle)]
pub extern "C" fn aclrtSynchronizeDevice() -> aclError {
    guard("aclrtSynchronizeDevice", || synchronize_device(NO_TIMEOUT))
}

/// As aclrtSynchronizeDevice, for at most `timeout` milliseconds; -1 is no limit.
#[unsafe(no_mangle)]
pub extern "C" fn aclrtSynchronizeDeviceWithTimeout(timeout: i32) -> aclError {
    guard("aclrtSynchronizeDeviceWithTimeout", || synchronize_device(timeout))
}

/// Makes a context with a default stream of its own, and makes it this thread's current context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtCreateContext(context: *mut aclrtContext, deviceId: i32) -> aclError {
    let create = || Ok(Context::create(numbered_device(deviceId)?)?.handle() as aclrtContext);
    // SAFETY: an output is NULL or writable.
    guard("aclrtCreateContext", || unsafe { store(context, "context", create) })
}

/// Waits for the streams of a context made by aclrtCreateContext, and destroys them and it.
#[unsafe(no_mangle)]
pub extern "C" fn aclrtDestroyContext(context: aclrtContext) -> aclError {
    guard("aclrtDestroyContext", || context::destroy_context(non_null(context, "context")?))
}

/// Makes a context, and so its device, current on this thread. Threads may share a context.
#[unsafe(no_mangle)]
pub extern "C" fn aclrtSetCurrentContext(context: aclrtContext) -> aclError {
    guard("aclrtSetCurrentContext", || Context::get(non_null(context, "context")?)?.make_current())
}

/// Stores this thread's current context. Without one, stores NULL and fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtGetCurrentContext(context: *mut aclrtContext) -> aclError {
    let current = || Ok(Context::current().map_err(Error::quiet)?.handle());
    // SAFETY: an output is NULL or writable.
    guard("aclrtGetCurrentContext", || unsafe { store_or_null(context, "context", current) })
}

/// Stores the handle of the stream that NULL stands for in the current context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtCtxGetCurrentDefaultStream(stream: *mut aclrtStream) -> aclError {
    let default = || Ok(Context::current()?.default_stream().raw().0 as aclrtStream);
    // SAFETY: an output is NULL or writable.
    guard("aclrtCtxGetCurrentDefaultStream", || unsafe { store(stream, "stream", default) })
}

/// Stores 1 if one device can be given access to the memory of another, else 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtDeviceCanAccessPeer(
    canAccessPeer: *mut i32,
    deviceId: i32,
    peerDeviceId: i32,
) -> aclError {
    let ask = || Ok(peers::can_access(numbered_device(deviceId)?, numbered_device(peerDeviceId)?)?.into());
    // SAFETY: an output is NULL or writable.
    guard("aclrtDeviceCanAccessPeer", || unsafe { store(canAccessPeer, "canAccessPeer", ask) })
}

/// Lets the current device use what aclrtMalloc gives on the peer. `flags` must be 0.
#[unsafe(no_mangle)]
pub extern "C" fn aclrtDeviceEnablePeerAccess(peerDeviceId: i32, flags: u32) -> aclError {
    guard("aclrtDeviceEnablePeerAccess", || {
        if flags != 0 {
            return Err(Error::new(
                ErrorCode::OPTION_UNSUPPORTED,
                format!("flags must be 0, not {flags:#x}"),
            ));
        }
        peers::set_access(Context::current()?.device(), numbered_device(peerDeviceId)?, true)
    })
}

/// Undoes aclrtDeviceEnablePeerAccess, also after the peer was reset.
#[unsafe(no_mangle)]
pub extern "C" fn aclrtDeviceDisablePeerAccess(peerDeviceId: i32) -> aclError {
    guard("aclrtDeviceDisablePeerAccess", || {
        peers::set_access(Context::current()?.device(), numbered_device(peerDeviceId)?, false)
    })
}

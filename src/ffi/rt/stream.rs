//! Streams.

use std::ffi::c_void;

use super::arguments::{NO_TIMEOUT, deadline};
use super::enums::*;
use crate::cann::context::{self, Context, stream_to_use, stream_to_watch};
use crate::cann::null_stream::{self, queue_on};
use crate::device::LEAST_PRIORITY;
use crate::error::{Error, Result};
use crate::ffi::raw::{non_null, store, write_optional};
use crate::ffi::{aclError, aclrtStream};
use crate::foreign::host_function;
use crate::guard::guard;

/// A hint to spend more at creation and less at each launch. It is kept, and has no effect.
pub const ACL_STREAM_FAST_LAUNCH: u32 = 0x1;
/// A hint to spin while waiting. It is kept, and has no effect.
pub const ACL_STREAM_FAST_SYNC: u32 = 0x2;
/// A stream that holds the tasks of one of CANN's compiled models. Not supported.
pub const ACL_STREAM_PERSISTENT: u32 = 0x4;
/// A hint that the queue will be long. It is kept, and has no effect.
pub const ACL_STREAM_HUGE: u32 = 0x8;
/// A stream that the device's CPU schedules for such a model. Not supported.
pub const ACL_STREAM_CPU_SCHEDULE: u32 = 0x10;
/// A stream that only the device uses. Not supported.
pub const ACL_STREAM_DEVICE_USE_ONLY: u32 = 0x20;

/// After a failed task, a stream runs the later ones.
pub const ACL_CONTINUE_ON_FAILURE: u32 = 0;
/// After a failed task, a stream skips the later ones.
pub const ACL_STOP_ON_FAILURE: u32 = 1;

/// Host code that a stream runs in its turn.
pub type aclrtHostFunc = Option<unsafe extern "C-unwind" fn(args: *mut c_void)>;

fn create(priority: u32, flags: u32) -> Result<aclrtStream> {
    let context = Context::current()?;
    if flags & (ACL_STREAM_PERSISTENT | ACL_STREAM_CPU_SCHEDULE | ACL_STREAM_DEVICE_USE_ONLY) != 0 {
        return Err(Error::not_supported(format!(
            "flag {flags:#x} asks for a stream of CANN's compiled models, which are left out"
        )));
    }
    let hints = flags & (ACL_STREAM_FAST_LAUNCH | ACL_STREAM_FAST_SYNC | ACL_STREAM_HUGE);
    Ok(context.create_stream(priority, hints)?.raw().0 as aclrtStream)
}

/// Makes a stream in the current context. It is ordered with no other, not even the default stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtCreateStream(stream: *mut aclrtStream) -> aclError {
    // SAFETY: an output is NULL or writable.
    guard("aclrtCreateStream", || unsafe { store(stream, "stream", || create(0, 0)) })
}

/// As aclrtCreateStream, with a priority from 0 (the most urgent) to 7, and ACL_STREAM_ flags.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtCreateStreamWithConfig(
    stream: *mut aclrtStream,
    priority: u32,
    flag: u32,
) -> aclError {
    // SAFETY: an output is NULL or writable.
    guard("aclrtCreateStreamWithConfig", || unsafe { store(stream, "stream", || create(priority, flag)) })
}

/// Waits for the stream's work, ends the attachment of a built-in allocator, and destroys the stream.
#[unsafe(no_mangle)]
pub extern "C" fn aclrtDestroyStream(stream: aclrtStream) -> aclError {
    guard("aclrtDestroyStream", || context::destroy_stream(non_null(stream, "stream")?, true))
}

/// As aclrtDestroyStream, without waiting. The queued work still runs.
#[unsafe(no_mangle)]
pub extern "C" fn aclrtDestroyStreamForce(stream: aclrtStream) -> aclError {
    guard("aclrtDestroyStreamForce", || context::destroy_stream(non_null(stream, "stream")?, false))
}

fn synchronize(handle: aclrtStream, timeout: i32) -> Result<()> {
    null_stream::synchronize(handle as usize, deadline(timeout)?)
}

/// Waits for the work queued on the stream, and returns the error of a task that failed. NULL also
/// covers the work that CUDA was given with no stream.
#[unsafe(no_mangle)]
pub extern "C" fn aclrtSynchronizeStream(stream: aclrtStream) -> aclError {
    guard("aclrtSynchronizeStream", || synchronize(stream, NO_TIMEOUT))
}

/// As aclrtSynchronizeStream, for at most `timeout` milliseconds; -1 is no limit.
#[unsafe(no_mangle)]
pub extern "C" fn aclrtSynchronizeStreamWithTimeout(stream: aclrtStream, timeout: i32) -> aclError {
    guard("aclrtSynchronizeStreamWithTimeout", || synchronize(stream, timeout))
}

/// Stores whether the work that aclrtSynchronizeStream would wait for has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtStreamQuery(stream: aclrtStream, status: *mut aclrtStreamStatus) -> aclError {
    let ask = || {
        let is_done = null_stream::is_done(stream as usize)?;
        Ok(if is_done { ACL_STREAM_STATUS_COMPLETE } else { ACL_STREAM_STATUS_NOT_READY })
    };
    // SAFETY: an output is NULL or writable.
    guard("aclrtStreamQuery", || unsafe { store(status, "status", ask) })
}

/// With ACL_STOP_ON_FAILURE, a host function that throws makes the stream skip later ones and refuse
/// new work, until a wait has reported it. There is no way back to ACL_CONTINUE_ON_FAILURE.
#[unsafe(no_mangle)]
pub extern "C" fn aclrtSetStreamFailureMode(stream: aclrtStream, mode: u64) -> aclError {
    guard("aclrtSetStreamFailureMode", || {
        stream_to_use(stream as usize)?.set_stops_on_failure(mode & u64::from(ACL_STOP_ON_FAILURE) != 0)
    })
}

/// Queues `func(args)`, which runs on another thread and holds up the stream until it returns.
/// It must not call this library or CUDA, or wait for work that was queued after it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtLaunchHostFunc(
    stream: aclrtStream,
    func: aclrtHostFunc,
    args: *mut c_void,
) -> aclError {
    guard("aclrtLaunchHostFunc", || {
        let func = func.ok_or_else(|| Error::refused("the host function is NULL"))?;
        // SAFETY: the caller keeps the function and its argument usable until the stream gets here.
        let call = unsafe { host_function(func, args) };
        queue_on(stream as usize, |stream| stream.launch(call))
    })
}

/// Stores a small number that tells the stream from the others.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtStreamGetId(stream: aclrtStream, streamId: *mut i32) -> aclError {
    let id = || Ok(stream_to_watch(stream as usize)?.origin()?.id);
    // SAFETY: an output is NULL or writable.
    guard("aclrtStreamGetId", || unsafe { store(streamId, "streamId", id) })
}

/// Stores the known flags among those that the stream was made with.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtStreamGetFlags(stream: aclrtStream, flags: *mut u32) -> aclError {
    let given = || Ok(stream_to_watch(stream as usize)?.origin()?.flags);
    // SAFETY: an output is NULL or writable.
    guard("aclrtStreamGetFlags", || unsafe { store(flags, "flags", given) })
}

/// Stores the priority that the stream was made with, at most 7.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtStreamGetPriority(stream: aclrtStream, priority: *mut u32) -> aclError {
    let given = || Ok(stream_to_watch(stream as usize)?.origin()?.priority);
    // SAFETY: an output is NULL or writable.
    guard("aclrtStreamGetPriority", || unsafe { store(priority, "priority", given) })
}

/// Stores the least and the most urgent stream priority, 7 and 0. Either output may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtDeviceGetStreamPriorityRange(least: *mut i32, greatest: *mut i32) -> aclError {
    guard("aclrtDeviceGetStreamPriorityRange", || {
        // SAFETY: an output is NULL or writable.
        unsafe {
            write_optional(least, LEAST_PRIORITY as i32);
            write_optional(greatest, 0);
        }
        Ok(())
    })
}

//! Streams as objects, and a user's own work on them.

use std::ffi::c_void;

use super::references::{aclallocStreamObject, get, give, release};
use super::{aclallocAllocator, aclallocBuffer, aclallocEvent};
use crate::api::{Buffer, Device, Stream};
use crate::error::{Error, ErrorCode, Result};
use crate::ffi::raw::{required, store, write_optional};
use crate::ffi::{aclError, aclrtStream};
use crate::foreign::{call_catching, host_function};
use crate::guard::guard;

/// An ordered queue of work, which owns or wraps an `aclrtStream`. It needs no `aclInit` or context.
pub type aclallocStream = *mut aclallocStreamObject;

/// Queues work on a native stream. Returns 0, or an error number for `aclallocStreamSubmit` to return.
pub type aclallocTask =
    Option<unsafe extern "C-unwind" fn(native: aclrtStream, userData: *mut c_void) -> aclError>;

/// Host code that a stream runs in its turn.
pub type aclallocHostFunc = Option<unsafe extern "C-unwind" fn(userData: *mut c_void)>;

/// Stores the stream that the whole process shares on a device, which is made on first use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocStreamGetDefault(stream: *mut aclallocStream, device: i32) -> aclError {
    let find = || Device::new(device)?.default_stream().map(Some);
    // SAFETY: an output is NULL or writable.
    guard("aclallocStreamGetDefault", || unsafe { give(stream, find) })
}

/// Makes a stream that is ordered with no other. On any back end, device -1 is the host.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocStreamCreate(stream: *mut aclallocStream, device: i32) -> aclError {
    // SAFETY: an output is NULL or writable.
    guard("aclallocStreamCreate", || unsafe { give(stream, || Stream::new(Device::new(device)?).map(Some)) })
}

/// Wraps a stream of `device`, and never destroys it. NULL is CUDA's legacy stream. While the
/// wrapper lives, the `aclrt` functions accept the native stream.
///
/// # Safety
/// A CUDA stream that this library did not make is trusted. It must live until the wrapper, its
/// allocator and that allocator's buffers have been released.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocStreamWrap(
    stream: *mut aclallocStream,
    device: i32,
    native: aclrtStream,
) -> aclError {
    // SAFETY: an output is NULL or writable, and the caller vouches for the stream.
    guard("aclallocStreamWrap", || unsafe {
        give(stream, || Stream::from_native(Device::new(device)?, native).map(Some))
    })
}

/// Stores the native stream, which on CUDA is the `CUstream`, and its device. Each output may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocStreamGetInfo(
    stream: aclallocStream,
    native: *mut aclrtStream,
    device: *mut i32,
) -> aclError {
    guard("aclallocStreamGetInfo", || {
        let stream = get(stream)?;
        // SAFETY: an output is NULL or writable.
        unsafe {
            write_optional(native, stream.native());
            write_optional(device, stream.device().ordinal());
        }
        Ok(())
    })
}

/// Stores the stream's allocator, which allocates and frees in the stream's order. It uses whatever
/// is attached or registered on the native stream at the time, and otherwise the device's pool.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocStreamGetAllocator(
    stream: aclallocStream,
    allocator: *mut aclallocAllocator,
) -> aclError {
    // SAFETY: an output is NULL or writable.
    guard("aclallocStreamGetAllocator", || unsafe { give(allocator, || Ok(Some(get(stream)?.allocator()))) })
}

/// Makes later work on the stream wait for the event's latest record, which may be of another GPU.
#[unsafe(no_mangle)]
pub extern "C" fn aclallocStreamWaitEvent(stream: aclallocStream, event: aclallocEvent) -> aclError {
    guard("aclallocStreamWaitEvent", || get(stream)?.wait_event(&get(event)?))
}

/// Stores whether all the queued work has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocStreamQuery(stream: aclallocStream, isDone: *mut bool) -> aclError {
    // SAFETY: an output is NULL or writable.
    guard("aclallocStreamQuery", || unsafe { store(isDone, "isDone", || get(stream)?.is_done()) })
}

/// Waits for the queued work, and returns the error of a host function that threw.
#[unsafe(no_mangle)]
pub extern "C" fn aclallocStreamSynchronize(stream: aclallocStream) -> aclError {
    guard("aclallocStreamSynchronize", || get(stream)?.synchronize())
}

/// Calls `task` now, with the native stream and the device current, so that it can queue kernels
/// or other work.
///
/// That work counts as writing all of the `bufferCount` buffers: it runs behind earlier work on
/// them, ahead of later work, and keeps their memory alive. `buffers` may be NULL if there are none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocStreamSubmit(
    stream: aclallocStream,
    task: aclallocTask,
    userData: *mut c_void,
    buffers: *const aclallocBuffer,
    bufferCount: usize,
) -> aclError {
    guard("aclallocStreamSubmit", || {
        let task = task.ok_or_else(|| Error::invalid("the task is NULL"))?;
        // SAFETY: the caller guarantees that many handles.
        let buffers = unsafe { get_all(buffers, bufferCount) }?;
        // SAFETY: the caller guarantees that the task takes this data.
        let call = |native| call_catching(|| unsafe { task(native, userData) });
        match get(stream)?.submit(&Vec::from_iter(&buffers), call)? {
            Ok(0) => Ok(()),
            Ok(code) => Err(Error::new(ErrorCode(code), "the task failed")),
            Err(thrown) => Err(Error::new(ErrorCode::FAILURE, format!("the task threw: {thrown}"))),
        }
    })
}

/// Queues `func(userData)`, which runs on another thread in the stream's turn and holds up later
/// work until it returns. `buffers` are treated as by `aclallocStreamSubmit`.
///
/// It may release objects and ask for their info. It must make no other call of this library or CUDA.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocStreamLaunchHostFunc(
    stream: aclallocStream,
    func: aclallocHostFunc,
    userData: *mut c_void,
    buffers: *const aclallocBuffer,
    bufferCount: usize,
) -> aclError {
    guard("aclallocStreamLaunchHostFunc", || {
        let func = func.ok_or_else(|| Error::invalid("the host function is NULL"))?;
        // SAFETY: the caller guarantees that many handles, and keeps the function and its argument usable until
        // the stream gets here.
        let (buffers, call) = unsafe { (get_all(buffers, bufferCount)?, host_function(func, userData)) };
        get(stream)?.launch_fallible(&Vec::from_iter(&buffers), call)
    })
}

/// Drops a reference, without waiting: the queued work still runs. Releasing NULL succeeds.
#[unsafe(no_mangle)]
pub extern "C" fn aclallocStreamRelease(stream: aclallocStream) -> aclError {
    guard("aclallocStreamRelease", || release(stream))
}

/// # Safety
/// `first` must be NULL or the start of `count` handles.
unsafe fn get_all(first: *const aclallocBuffer, count: usize) -> Result<Vec<Buffer>> {
    // SAFETY: not NULL, so the caller guarantees the handles.
    (0..count).map(|index| get(unsafe { required(first.cast_mut(), "buffers")?.add(index).read() })).collect()
}

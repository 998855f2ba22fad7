//! Data buffers: a pointer and a size, which own nothing.

use std::ffi::c_void;
use std::ptr;

use super::aclError;
use crate::cann::handles::{Handles, new_handle};
use crate::error::ErrorCode;
use crate::ffi::raw::non_null;
use crate::guard::{guard, guard_or};
use crate::process::PerProcess;

/// An address and a size. It does not own the memory.
pub struct aclDataBuffer {
    _opaque: [u8; 0],
}

#[derive(Clone, Copy, Default)]
struct View {
    address: usize,
    size: usize,
}

static BUFFERS: PerProcess<Handles<View>> =
    PerProcess::new(|| Handles::new("data buffer", ErrorCode::INVALID_PARAM));

fn view(function: &str, buffer: *const aclDataBuffer) -> View {
    let empty = View::default();
    guard_or(
        function,
        empty,
        || if buffer.is_null() { Ok(empty) } else { BUFFERS.get().get(buffer as usize) },
    )
}

/// Makes a data buffer for `size` bytes at `data`, which may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn aclCreateDataBuffer(data: *mut c_void, size: usize) -> *mut aclDataBuffer {
    guard_or("aclCreateDataBuffer", ptr::null_mut(), || {
        let handle = new_handle();
        BUFFERS.get().insert(handle, View { address: data as usize, size });
        Ok(handle as *mut aclDataBuffer)
    })
}

/// Destroys a data buffer, and leaves its memory alone.
#[unsafe(no_mangle)]
pub extern "C" fn aclDestroyDataBuffer(dataBuffer: *const aclDataBuffer) -> aclError {
    guard("aclDestroyDataBuffer", || BUFFERS.get().remove(non_null(dataBuffer, "dataBuffer")?).map(drop))
}

/// Points a data buffer at other memory.
#[unsafe(no_mangle)]
pub extern "C" fn aclUpdateDataBuffer(
    dataBuffer: *mut aclDataBuffer,
    data: *mut c_void,
    size: usize,
) -> aclError {
    guard("aclUpdateDataBuffer", || {
        let (buffers, handle) = (BUFFERS.get(), non_null(dataBuffer, "dataBuffer")?);
        buffers.get(handle).map(|_| buffers.insert(handle, View { address: data as usize, size }))
    })
}

/// Returns a data buffer's address, or NULL if there is no such buffer.
#[unsafe(no_mangle)]
pub extern "C" fn aclGetDataBufferAddr(dataBuffer: *const aclDataBuffer) -> *mut c_void {
    view("aclGetDataBufferAddr", dataBuffer).address as *mut c_void
}

/// Returns a data buffer's size, or 0 if there is no such buffer.
#[unsafe(no_mangle)]
pub extern "C" fn aclGetDataBufferSizeV2(dataBuffer: *const aclDataBuffer) -> usize {
    view("aclGetDataBufferSizeV2", dataBuffer).size
}

/// Returns the low 32 bits of what aclGetDataBufferSizeV2 returns.
#[unsafe(no_mangle)]
pub extern "C" fn aclGetDataBufferSize(dataBuffer: *const aclDataBuffer) -> u32 {
    view("aclGetDataBufferSize", dataBuffer).size as u32
}

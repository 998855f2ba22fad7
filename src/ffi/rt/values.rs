//! Setting memory by the word, and waiting for a word.

use std::ffi::c_void;

use super::arguments::no_flags;
use super::copy::in_order;
use crate::cann::copy::{self, Order};
use crate::cann::locate::locate;
use crate::cann::null_stream::queue_on;
use crate::device::{Comparison, Residence};
use crate::error::{Error, Result};
use crate::ffi::raw::non_null;
use crate::ffi::{aclError, aclrtStream};
use crate::guard::guard;

/// Waits until the word minus the value, as a signed number, is not negative.
pub const ACL_STREAM_WAIT_VALUE_GEQ: u32 = 0;
/// Waits until the word equals the value.
pub const ACL_STREAM_WAIT_VALUE_EQ: u32 = 1;
/// Waits until some bit is set in both the word and the value.
pub const ACL_STREAM_WAIT_VALUE_AND: u32 = 2;
/// Waits until some bit is clear in both the word and the value.
pub const ACL_STREAM_WAIT_VALUE_NOR: u32 = 3;

/// # Safety
/// The range must be valid until it has been set.
unsafe fn set_words(
    pointer: *mut c_void,
    capacity: usize,
    value: u32,
    count: usize,
    stream: Option<aclrtStream>,
) -> Result<()> {
    if count == 0 {
        return Ok(());
    }
    let address = non_null(pointer, "ptr")?;
    // Unlike the other fills, CANN counts these two as bad arguments.
    if !address.is_multiple_of(size_of::<u32>()) {
        return Err(Error::invalid(format!("{address:#x} is not a multiple of 4")));
    }
    if count > capacity / size_of::<u32>() {
        return Err(Error::invalid(format!(
            "{count} words do not fit a destination of {capacity} bytes (memSize)"
        )));
    }
    in_order(stream, |order| {
        // SAFETY: the caller's promise.
        unsafe { copy::fill_words(address, count, value, order) }?;
        let Order::Queued(stream) = order else { return Ok(()) };
        // CANN has set host memory on return, so its programs read it at once.
        let (device, raw) = (stream.device(), stream.raw());
        if matches!(locate(device, address, 1)?.residence, Residence::Pinned) && !device.is_capturing(raw)? {
            stream.wait(None)?;
        }
        Ok(())
    })
}

/// As aclrtMemset, for `count` 32-bit words in `memSize` bytes. `ptr` is a multiple of 4.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMemsetD32(
    ptr: *mut c_void,
    memSize: usize,
    value: u32,
    count: usize,
) -> aclError {
    // SAFETY: the caller vouches for the range.
    guard("aclrtMemsetD32", || unsafe { set_words(ptr, memSize, value, count, None) })
}

/// As aclrtMemsetD32, queued on a stream. For host memory it waits until the words are set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMemsetD32Async(
    ptr: *mut c_void,
    memSize: usize,
    value: u32,
    count: usize,
    stream: aclrtStream,
) -> aclError {
    // SAFETY: the caller vouches for the range.
    guard("aclrtMemsetD32Async", || unsafe { set_words(ptr, memSize, value, count, Some(stream)) })
}

/// Queues a write of the 64-bit word at `devAddr`, a multiple of 8. `flag` must be 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtValueWrite(
    devAddr: *mut c_void,
    value: u64,
    flag: u32,
    stream: aclrtStream,
) -> aclError {
    guard("aclrtValueWrite", || {
        let address = non_null(devAddr, "devAddr")?;
        no_flags(flag.into())?;
        // SAFETY: the caller vouches for the word.
        queue_on(stream as usize, |stream| unsafe { copy::write_value(address, value, stream) })
    })
}

/// Holds up the stream until the 64-bit word at `devAddr`, a multiple of 8, compares with `value`
/// as the ACL_STREAM_WAIT_VALUE_ `flag` says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtValueWait(
    devAddr: *mut c_void,
    value: u64,
    flag: u32,
    stream: aclrtStream,
) -> aclError {
    guard("aclrtValueWait", || {
        let address = non_null(devAddr, "devAddr")?;
        let comparison = match flag {
            ACL_STREAM_WAIT_VALUE_GEQ => Comparison::AtLeast,
            ACL_STREAM_WAIT_VALUE_EQ => Comparison::Equal,
            ACL_STREAM_WAIT_VALUE_AND => Comparison::BitSetInBoth,
            ACL_STREAM_WAIT_VALUE_NOR => Comparison::BitClearInBoth,
            _ => return Err(Error::refused(format!("flag must be from 0 to 3, not {flag}"))),
        };
        // SAFETY: the caller vouches for the word.
        queue_on(stream as usize, |stream| unsafe { copy::wait_value(address, comparison, value, stream) })
    })
}

//! Setting memory by the word, and waiting for a word.

use std::ffi::c_void;

use super::arguments::{no_flags, non_null};
use super::copy::{check_fits, in_order};
use crate::device::Comparison;
use crate::error::{Error, Result};
use crate::ffi::{aclError, aclrtStream};
use crate::guard::guard;
use crate::runtime::context::stream_to_use;
use crate::runtime::copy;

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
    check_fits(count.saturating_mul(size_of::<u32>()), capacity, "memSize")?;
    // SAFETY: the caller's promise.
    in_order(stream, |order| unsafe { copy::fill_words(address, count, value, order) })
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

/// As aclrtMemsetD32, queued like aclrtMemcpyAsync.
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
        unsafe { copy::write_value(address, value, &*stream_to_use(stream as usize)?) }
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
        unsafe { copy::wait_value(address, comparison, value, &*stream_to_use(stream as usize)?) }
    })
}

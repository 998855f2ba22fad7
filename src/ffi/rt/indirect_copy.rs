//! Copies within a device whose addresses lie in that device's memory.
//!
//! Earlier work on the stream may still write those addresses, and no back end can follow one on
//! its own. So each call waits for the stream, fetches them, and queues an ordinary copy.

use std::ffi::c_void;

use super::arguments::non_zero;
use super::copy::{check_fits, in_order};
use super::enums::*;
use crate::cann::context::Context;
use crate::cann::copy::{CheckedCopy, Order};
use crate::device::{Address, Transfer};
use crate::error::{Error, Result};
use crate::ffi::raw::{non_null, store};
use crate::ffi::{aclError, aclrtStream};
use crate::guard::guard;

/// `WRITTEN`, the destination, the source and the count.
type Descriptor = [usize; 4];
/// Tells a descriptor from memory that was never set.
const WRITTEN: usize = 0x0AC2_C0B1_DE5C_0001;

fn check_kind(kind: aclrtMemcpyKind) -> Result<()> {
    if kind == ACL_MEMCPY_INNER_DEVICE_TO_DEVICE {
        return Ok(());
    }
    Err(Error::invalid(format!("kind must be ACL_MEMCPY_INNER_DEVICE_TO_DEVICE, not {kind}")))
}

/// Reads words behind the work of the stream.
///
/// # Safety
/// The range must be valid.
unsafe fn fetch<const COUNT: usize>(address: Address, order: Order<'_>) -> Result<[usize; COUNT]> {
    let mut words = [0; COUNT];
    let transfer = Transfer::linear(words.as_mut_ptr() as Address, address, size_of_val(&words));
    // SAFETY: the caller's promise, and `words` outlives the wait.
    unsafe { CheckedCopy::new(transfer, order)?.run_and_wait() }.map(|()| words)
}

/// # Safety
/// Both ranges must be valid until the copy has ended.
unsafe fn copy_within_device(to: Address, from: Address, count: usize, order: Order<'_>) -> Result<()> {
    let copy = CheckedCopy::new(Transfer::linear(to, from, non_zero(count, "count")?), order)?;
    if copy.to.device().is_none() || copy.from.device().is_none() {
        return Err(Error::refused(format!("{to:#x} and {from:#x} are not both device memory")));
    }
    // SAFETY: the caller's promise.
    unsafe { copy.run() }
}

/// Waits for the stream, reads two addresses from the device memory at `dst` and `src`, and queues a
/// copy of `count` bytes between them, each moved by its offset.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMemcpyAsyncWithOffset(
    dst: *mut *mut c_void,
    destMax: usize,
    dstDataOffset: usize,
    src: *mut *const c_void,
    count: usize,
    srcDataOffset: usize,
    kind: aclrtMemcpyKind,
    stream: aclrtStream,
) -> aclError {
    guard("aclrtMemcpyAsyncWithOffset", || {
        if count == 0 {
            return Ok(());
        }
        let (dst, src) = (non_null(dst, "dst")?, non_null(src, "src")?);
        check_kind(kind)?;
        check_fits(count, destMax, "destMax")?;
        // SAFETY: the caller vouches for both addresses, and for the ranges that they lead to.
        in_order(Some(stream), |order| unsafe {
            let ([to], [from]) = (fetch(dst, order)?, fetch(src, order)?);
            copy_within_device(
                to.saturating_add(dstDataOffset),
                from.saturating_add(srcDataOffset),
                count,
                order,
            )
        })
    })
}

/// Stores the bytes of device memory that a copy's descriptor needs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtGetMemcpyDescSize(kind: aclrtMemcpyKind, descSize: *mut usize) -> aclError {
    let size = || check_kind(kind).map(|()| size_of::<Descriptor>());
    // SAFETY: an output is NULL or writable.
    guard("aclrtGetMemcpyDescSize", || unsafe { store(descSize, "descSize", size) })
}

/// Writes the description of a copy into the device memory at `desc`. `config` must be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtSetMemcpyDesc(
    desc: *mut c_void,
    kind: aclrtMemcpyKind,
    srcAddr: *mut c_void,
    dstAddr: *mut c_void,
    count: usize,
    config: *mut c_void,
) -> aclError {
    guard("aclrtSetMemcpyDesc", || {
        let descriptor: Descriptor = [
            WRITTEN,
            non_null(dstAddr, "dstAddr")?,
            non_null(srcAddr, "srcAddr")?,
            non_zero(count, "count")?,
        ];
        let transfer = Transfer::linear(
            non_null(desc, "desc")?,
            descriptor.as_ptr() as Address,
            size_of_val(&descriptor),
        );
        check_kind(kind)?;
        if !config.is_null() {
            return Err(Error::invalid("config must be NULL"));
        }
        // SAFETY: the caller vouches for `desc`, and the copy has ended on return.
        unsafe { CheckedCopy::new(transfer, Order::Now(Context::current()?.device()))?.run() }
    })
}

/// Waits for the stream, and queues the copy that `desc` then describes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMemcpyAsyncWithDesc(
    desc: *mut c_void,
    kind: aclrtMemcpyKind,
    stream: aclrtStream,
) -> aclError {
    guard("aclrtMemcpyAsyncWithDesc", || {
        let desc = non_null(desc, "desc")?;
        check_kind(kind)?;
        // SAFETY: the caller vouches for the descriptor, and for the ranges in it.
        in_order(Some(stream), |order| unsafe {
            match fetch(desc, order)? {
                [WRITTEN, to, from, count] => copy_within_device(to, from, count, order),
                _ => Err(Error::refused(format!("{desc:#x} was not filled by aclrtSetMemcpyDesc"))),
            }
        })
    })
}

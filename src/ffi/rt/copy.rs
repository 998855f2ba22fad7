//! Copies and memsets.

use std::ffi::c_void;

use super::enums::*;
use crate::cann::context::Context;
use crate::cann::copy::{self, CheckedCopy, Order};
use crate::cann::null_stream::queue_on;
use crate::device::{Rows, Transfer};
use crate::error::{Error, Result};
use crate::ffi::raw::non_null;
use crate::ffi::{aclError, aclrtStream};
use crate::guard::guard;

const MAX_WIDTH: usize = 5_000_000;
const MAX_HEIGHT: usize = 5 << 20;

/// Runs `work` in the order of `stream` or, for a synchronous call, of none.
pub(super) fn in_order(
    stream: Option<aclrtStream>,
    work: impl FnOnce(Order<'_>) -> Result<()>,
) -> Result<()> {
    match stream {
        None => work(Order::Now(Context::current()?.device())),
        Some(stream) => queue_on(stream as usize, |stream| work(Order::Queued(stream))),
    }
}

pub(super) fn check_fits(count: usize, capacity: usize, capacity_name: &str) -> Result<()> {
    if count > capacity {
        return Err(Error::refused(format!(
            "{count} bytes do not fit a destination of {capacity} ({capacity_name})"
        )));
    }
    Ok(())
}

fn linear(
    dst: *mut c_void,
    capacity: usize,
    src: *const c_void,
    count: usize,
    kind: aclrtMemcpyKind,
) -> Result<Option<Transfer>> {
    if count == 0 {
        return Ok(None);
    }
    let (to, from) = (non_null(dst, "dst")?, non_null(src, "src")?);
    if kind > ACL_MEMCPY_HOST_TO_BUF_TO_DEVICE {
        return Err(Error::invalid(format!("kind must be from 0 to 5, not {kind}; try ACL_MEMCPY_DEFAULT")));
    }
    check_fits(count, capacity, "destMax")?;
    Ok((to != from).then(|| Transfer::linear(to, from, count)))
}

fn rectangle(
    (dst, dpitch): (*mut c_void, usize),
    (src, spitch): (*const c_void, usize),
    (width, height): (usize, usize),
    kind: aclrtMemcpyKind,
) -> Result<Option<Transfer>> {
    if width == 0 || height == 0 {
        return Ok(None);
    }
    let to = Rows { start: non_null(dst, "dst")?, pitch: dpitch };
    let from = Rows { start: non_null(src, "src")?, pitch: spitch };
    if width > dpitch.min(spitch) {
        return Err(Error::invalid(format!("a width of {width} exceeds a pitch, {dpitch} or {spitch}")));
    }
    if !(ACL_MEMCPY_HOST_TO_DEVICE..=ACL_MEMCPY_DEFAULT).contains(&kind) {
        return Err(Error::invalid(format!("kind must be from 1 to 4, not {kind}; try ACL_MEMCPY_DEFAULT")));
    }
    if width > MAX_WIDTH || height > MAX_HEIGHT {
        return Err(Error::refused(format!(
            "{width} by {height} exceeds the limit, {MAX_WIDTH} by {MAX_HEIGHT}"
        )));
    }
    Ok(Some(Transfer { to, from, width, height }))
}

/// # Safety
/// Both ranges must be valid until the copy has ended.
unsafe fn run(transfer: Option<Transfer>, kind: aclrtMemcpyKind, stream: Option<aclrtStream>) -> Result<()> {
    let Some(transfer) = transfer else { return Ok(()) };
    in_order(stream, |order| {
        let copy = CheckedCopy::new(transfer, order)?;
        if stream.is_some()
            && copy.stays_on_host(![ACL_MEMCPY_HOST_TO_HOST, ACL_MEMCPY_DEFAULT].contains(&kind))
        {
            return Err(Error::not_supported("a copy from host to host cannot be queued; use aclrtMemcpy"));
        }
        // SAFETY: the caller's promise.
        unsafe { copy.run() }
    })
}

/// Copies `count` bytes into a destination of `destMax`, and returns when they are there. It waits
/// for no stream. The addresses decide the direction, whatever `kind` says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMemcpy(
    dst: *mut c_void,
    destMax: usize,
    src: *const c_void,
    count: usize,
    kind: aclrtMemcpyKind,
) -> aclError {
    // SAFETY: the caller vouches for both ranges.
    guard("aclrtMemcpy", || unsafe { run(linear(dst, destMax, src, count, kind)?, kind, None) })
}

/// As aclrtMemcpy, queued on a stream. With pageable memory it waits for the stream and copies
/// before it returns. One end must be device memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMemcpyAsync(
    dst: *mut c_void,
    destMax: usize,
    src: *const c_void,
    count: usize,
    kind: aclrtMemcpyKind,
    stream: aclrtStream,
) -> aclError {
    // SAFETY: the caller vouches for both ranges.
    guard("aclrtMemcpyAsync", || unsafe { run(linear(dst, destMax, src, count, kind)?, kind, Some(stream)) })
}

/// As aclrtMemcpy, for `height` rows of `width` bytes that start a pitch apart.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMemcpy2d(
    dst: *mut c_void,
    dpitch: usize,
    src: *const c_void,
    spitch: usize,
    width: usize,
    height: usize,
    kind: aclrtMemcpyKind,
) -> aclError {
    // SAFETY: the caller vouches for both ranges.
    guard("aclrtMemcpy2d", || unsafe {
        run(rectangle((dst, dpitch), (src, spitch), (width, height), kind)?, kind, None)
    })
}

/// As aclrtMemcpy2d, queued like aclrtMemcpyAsync.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMemcpy2dAsync(
    dst: *mut c_void,
    dpitch: usize,
    src: *const c_void,
    spitch: usize,
    width: usize,
    height: usize,
    kind: aclrtMemcpyKind,
    stream: aclrtStream,
) -> aclError {
    // SAFETY: the caller vouches for both ranges.
    guard("aclrtMemcpy2dAsync", || unsafe {
        run(rectangle((dst, dpitch), (src, spitch), (width, height), kind)?, kind, Some(stream))
    })
}

/// # Safety
/// The range must be valid until it has been set.
unsafe fn set(
    pointer: *mut c_void,
    capacity: usize,
    value: i32,
    count: usize,
    stream: Option<aclrtStream>,
) -> Result<()> {
    if count == 0 {
        return Ok(());
    }
    let address = non_null(pointer, "devPtr")?;
    check_fits(count, capacity, "maxCount")?;
    // SAFETY: the caller's promise.
    in_order(stream, |order| unsafe { copy::fill(address, count, value as u8, order) })
}

/// Sets `count` of `maxCount` bytes to the low byte of `value`, and returns when they are set.
/// It waits for no stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMemset(
    devPtr: *mut c_void,
    maxCount: usize,
    value: i32,
    count: usize,
) -> aclError {
    // SAFETY: the caller vouches for the range.
    guard("aclrtMemset", || unsafe { set(devPtr, maxCount, value, count, None) })
}

/// As aclrtMemset, queued like aclrtMemcpyAsync.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMemsetAsync(
    devPtr: *mut c_void,
    maxCount: usize,
    value: i32,
    count: usize,
    stream: aclrtStream,
) -> aclError {
    // SAFETY: the caller vouches for the range.
    guard("aclrtMemsetAsync", || unsafe { set(devPtr, maxCount, value, count, Some(stream)) })
}

//! Batches of copies between host and device.

use std::ffi::c_void;

use super::arguments::non_zero;
use super::copy::in_order;
use super::enums::*;
use super::structs::*;
use crate::cann::copy::CheckedCopy;
use crate::cann::locate::Located;
use crate::device::Transfer;
use crate::error::{Error, Result};
use crate::ffi::raw::{array, non_null, required};
use crate::ffi::{aclError, aclrtStream};
use crate::guard::guard;

const MAX_SYNCHRONOUS_ITEMS: usize = 4096;

/// The arguments that the functions share.
struct Batch {
    dsts: *mut *mut c_void,
    destMaxs: *mut usize,
    srcs: *mut *mut c_void,
    sizes: *mut usize,
    numBatches: usize,
    attrs: *mut aclrtMemcpyBatchAttr,
    attrsIndexes: *mut usize,
    numAttrs: usize,
    failIndex: *mut usize,
}

impl Batch {
    /// Checks every item before it copies any.
    ///
    /// # Safety
    /// Each array must be NULL or have its stated length, and the items' ranges must be valid.
    unsafe fn run(&self, stream: Option<aclrtStream>) -> Result<()> {
        let fail_index = required(self.failIndex, "failIndex")?;
        // SAFETY: an output that is not NULL is writable.
        let set_fail_index = |index| unsafe { fail_index.write(index) };
        set_fail_index(usize::MAX);
        let blame = |index, error: Error| {
            set_fail_index(index);
            Error::new(error.code(), format!("item {index}: {error}"))
        };

        let count = non_zero(self.numBatches, "numBatches")?;
        // SAFETY: the caller's promise.
        let (dsts, capacities, srcs, sizes, attrs, starts) = unsafe {
            (
                array(self.dsts, count, "dsts")?,
                array(self.destMaxs, count, "destMaxs")?,
                array(self.srcs, count, "srcs")?,
                array(self.sizes, count, "sizes")?,
                array(self.attrs, self.numAttrs, "attrs")?,
                array(self.attrsIndexes, self.numAttrs, "attrsIndexes")?,
            )
        };
        let transfer = |index: usize| match (sizes[index], capacities[index]) {
            (size, capacity) if size > capacity => {
                Err(Error::invalid(format!("{size} bytes do not fit a destination of {capacity}")))
            }
            (size, _) => {
                Ok(Transfer::linear(non_null(dsts[index], "dst")?, non_null(srcs[index], "src")?, size))
            }
        };
        let transfers = (0..count)
            .filter(|&index| sizes[index] > 0)
            .map(|index| Ok((index, transfer(index).map_err(|error| blame(index, error))?)))
            .collect::<Result<Vec<_>>>()?;
        if transfers.is_empty() {
            return Ok(());
        }
        check_attributes(attrs, starts, count)?;
        if stream.is_none() && count > MAX_SYNCHRONOUS_ITEMS {
            return Err(Error::refused(format!("{count} items exceed the limit, {MAX_SYNCHRONOUS_ITEMS}")));
        }

        in_order(stream, |order| {
            let check = |(index, transfer)| {
                let attr = &attrs[starts.partition_point(|&start| start <= index) - 1];
                let copy =
                    CheckedCopy::new(transfer, order).and_then(|copy| check_ends(&copy, attr).map(|()| copy));
                Ok((index, copy.map_err(|error| blame(index, error))?))
            };
            let copies = transfers.into_iter().map(check).collect::<Result<Vec<_>>>()?;
            // SAFETY: the caller's promise.
            copies
                .iter()
                .try_for_each(|(index, copy)| unsafe { copy.run() }.map_err(|error| blame(*index, error)))
        })
    }
}

fn check_attributes(attrs: &[aclrtMemcpyBatchAttr], starts: &[usize], count: usize) -> Result<()> {
    if attrs.is_empty() || attrs.len() > count {
        return Err(Error::refused(format!("numAttrs must be from 1 to numBatches, not {}", attrs.len())));
    }
    if let Some(index) = attrs.iter().position(|attr| attr.rsv != [0; 16]) {
        return Err(Error::invalid(format!("attrs[{index}].rsv must be zero")));
    }
    if starts[0] != 0 || !starts.is_sorted_by(|left, right| left < right) || starts[starts.len() - 1] >= count
    {
        return Err(Error::refused("attrsIndexes must rise from 0 and stay below numBatches"));
    }
    Ok(())
}

fn check_ends(copy: &CheckedCopy<'_>, attr: &aclrtMemcpyBatchAttr) -> Result<()> {
    let is_at = |place: Located, location: aclrtMemLocation| match place.device() {
        Some(device) => {
            location.r#type == ACL_MEM_LOCATION_TYPE_DEVICE && location.id as i32 == device.ordinal()
        }
        None => matches!(
            location.r#type,
            ACL_MEM_LOCATION_TYPE_HOST | ACL_MEM_LOCATION_TYPE_UNREGISTERED | ACL_MEM_LOCATION_TYPE_HOST_NUMA
        ),
    };
    if !is_at(copy.to, attr.dstLoc) || !is_at(copy.from, attr.srcLoc) {
        return Err(Error::refused("a pointer is not where its attribute says"));
    }
    if copy.to.device().is_some() == copy.from.device().is_some() {
        return Err(Error::refused("a batch copies from host to device or from device to host"));
    }
    Ok(())
}

/// Makes up to 4096 copies between host and device, in any order. `attrs[k]` describes the items from
/// `attrsIndexes[k]` on. Stores the item at fault in `failIndex`, or SIZE_MAX if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMemcpyBatch(
    dsts: *mut *mut c_void,
    destMaxs: *mut usize,
    srcs: *mut *mut c_void,
    sizes: *mut usize,
    numBatches: usize,
    attrs: *mut aclrtMemcpyBatchAttr,
    attrsIndexes: *mut usize,
    numAttrs: usize,
    failIndex: *mut usize,
) -> aclError {
    let batch = Batch { dsts, destMaxs, srcs, sizes, numBatches, attrs, attrsIndexes, numAttrs, failIndex };
    // SAFETY: the caller vouches for the arrays and the ranges.
    guard("aclrtMemcpyBatch", || unsafe { batch.run(None) })
}

/// As aclrtMemcpyBatch, for any number of copies, queued like aclrtMemcpyAsync. The arrays are not
/// needed after the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMemcpyBatchAsync(
    dsts: *mut *mut c_void,
    destMaxs: *mut usize,
    srcs: *mut *mut c_void,
    sizes: *mut usize,
    numBatches: usize,
    attrs: *mut aclrtMemcpyBatchAttr,
    attrsIndexes: *mut usize,
    numAttrs: usize,
    failIndex: *mut usize,
    stream: aclrtStream,
) -> aclError {
    let batch = Batch { dsts, destMaxs, srcs, sizes, numBatches, attrs, attrsIndexes, numAttrs, failIndex };
    // SAFETY: the caller vouches for the arrays and the ranges.
    guard("aclrtMemcpyBatchAsync", || unsafe { batch.run(Some(stream)) })
}

/// As aclrtMemcpyBatch, without `failIndex`. The error's text names the item at fault.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMemcpyBatchV2(
    dsts: *mut *mut c_void,
    destMaxs: *mut usize,
    srcs: *mut *mut c_void,
    sizes: *mut usize,
    numBatches: usize,
    attrs: *mut aclrtMemcpyBatchAttr,
    attrsIndexes: *mut usize,
    numAttrs: usize,
) -> aclError {
    let failIndex = &mut 0;
    let batch = Batch { dsts, destMaxs, srcs, sizes, numBatches, attrs, attrsIndexes, numAttrs, failIndex };
    // SAFETY: the caller vouches for the arrays and the ranges.
    guard("aclrtMemcpyBatchV2", || unsafe { batch.run(None) })
}

/// As aclrtMemcpyBatchAsync, without `failIndex`. The error's text names the item at fault.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtMemcpyBatchAsyncV2(
    dsts: *mut *mut c_void,
    destMaxs: *mut usize,
    srcs: *mut *mut c_void,
    sizes: *mut usize,
    numBatches: usize,
    attrs: *mut aclrtMemcpyBatchAttr,
    attrsIndexes: *mut usize,
    numAttrs: usize,
    stream: aclrtStream,
) -> aclError {
    let failIndex = &mut 0;
    let batch = Batch { dsts, destMaxs, srcs, sizes, numBatches, attrs, attrsIndexes, numAttrs, failIndex };
    // SAFETY: the caller vouches for the arrays and the ranges.
    guard("aclrtMemcpyBatchAsyncV2", || unsafe { batch.run(Some(stream)) })
}

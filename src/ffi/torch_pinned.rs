//! What the allocator of pinned memory in `aclalloc/torch.hpp` needs.

use std::ffi::{c_int, c_void};

use crate::api::dispatch::torch;
use crate::device::{self, Device, get_gpu};
use crate::error::{Error, Result};
use crate::ffi::raw::{store, store_or_null};
use crate::ffi::{aclError, aclrtStream};
use crate::guard::guard;
use crate::order::Runtime;
use crate::pool::pinned::{self, Level};
use crate::router;

/// An amount that rises and falls.
#[repr(C)]
pub struct aclallocTorchLevel {
    /// What it is.
    pub current: usize,
    /// The most that it has been since the peaks were reset.
    pub peak: usize,
    /// All that it has ever risen by.
    pub gained: usize,
}

/// The pinned pool.
#[repr(C)]
pub struct aclallocTorchPinnedFigures {
    /// The blocks that are live, or wait for their copies.
    pub blocks: aclallocTorchLevel,
    /// Their bytes.
    pub blockBytes: aclallocTorchLevel,
    /// The pinned ranges.
    pub ranges: aclallocTorchLevel,
    /// Their bytes.
    pub rangeBytes: aclallocTorchLevel,
    /// All the time that pinning has taken.
    pub pinningMicroseconds: u64,
    /// The same for unpinning.
    pub unpinningMicroseconds: u64,
}

/// A block of the pinned pool. `device` pins more only if no other has started, since that would start it.
/// A failure is not logged.
///
/// # Safety
/// `ptr` must be NULL or valid for writing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocTorchMallocPinned(
    ptr: *mut *mut c_void,
    size: usize,
    device: c_int,
) -> aclError {
    let allocate = || started_or(device).and_then(|gpu| router::lend_pinned(gpu, size)).map_err(Error::quiet);
    // SAFETY: the caller guarantees NULL or a writable place.
    guard("aclallocTorchMallocPinned", || unsafe { store_or_null(ptr, "ptr", allocate) })
}

fn started_or(device: c_int) -> Result<Device> {
    let (wanted, others) = (get_gpu(device)?, (0..device::count()? as i32).flat_map(get_gpu));
    Ok([wanted].into_iter().chain(others).find(|gpu| gpu.is_started() == Ok(true)).unwrap_or(wanted))
}

/// Makes the free of the pinned block that holds `ptr` wait for a stream, and says whether there is one.
///
/// # Safety
/// `isOurs` must be NULL or valid for writing. The stream is trusted to be alive during the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocTorchRecordPinned(
    ptr: *mut c_void,
    device: c_int,
    stream: aclrtStream,
    isOurs: *mut bool,
) -> aclError {
    let stream = || Ok(torch::on_gpu(device, stream as usize)?.resolve()?.0);
    let record = || pinned::record_stream(ptr as usize, stream, Runtime::Torch);
    // SAFETY: the caller guarantees NULL or a writable place.
    guard("aclallocTorchRecordPinned", || unsafe { store(isOurs, "isOurs", record) })
}

/// Frees a block of `aclallocTorchMallocPinned`, after the work on its recorded streams. A bad pointer is logged.
///
/// # Safety
/// The block must be the caller's to free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocTorchFreePinned(ptr: *mut c_void) {
    guard("aclallocTorchFreePinned", || pinned::end_loan(ptr as usize));
}

/// Unpins the pinned pool's idle memory. Like `cudaFreeHost`, it may wait for every device.
#[unsafe(no_mangle)]
pub extern "C" fn aclallocTorchEmptyPinnedCache() -> aclError {
    guard("aclallocTorchEmptyPinnedCache", pinned::empty)
}

/// Reads the figures, with no driver call. With `resetsPeaks`, it first lowers each peak to the present value.
///
/// # Safety
/// `figures` must be NULL or valid for writing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocTorchGetPinnedFigures(
    figures: *mut aclallocTorchPinnedFigures,
    resetsPeaks: bool,
) -> aclError {
    let read = || {
        if resetsPeaks {
            pinned::reset_peaks();
        }
        let all = pinned::figures();
        let level = |Level { current, peak, gained }| aclallocTorchLevel { current, peak, gained };
        Ok(aclallocTorchPinnedFigures {
            blocks: level(all.pieces),
            blockBytes: level(all.live),
            ranges: level(all.ranges),
            rangeBytes: level(all.reserved),
            pinningMicroseconds: all.pinning_time.as_micros() as u64,
            unpinningMicroseconds: all.unpinning_time.as_micros() as u64,
        })
    };
    // SAFETY: the caller guarantees NULL or a writable place.
    guard("aclallocTorchGetPinnedFigures", || unsafe { store(figures, "figures", read) })
}

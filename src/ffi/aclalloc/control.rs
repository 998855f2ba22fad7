//! Settings, attachments, trimming and statistics.

use std::ffi::{CString, c_char};
use std::ptr;

use once_cell::race::OnceBox;

use crate::config::{self, AttachSettings, BackendChoice};
use crate::ffi::allocator::stream_key;
use crate::ffi::raw::{optional_str, required, required_str, write_optional};
use crate::ffi::{aclError, aclrtStream};
use crate::guard::{guard, guard_or};
use crate::insight::stats;
use crate::order::Stream;
use crate::router;

/// The version of the library that is loaded, such as `"0.1.0"`. The string lives as long as the process.
#[unsafe(no_mangle)]
pub extern "C" fn aclallocGetVersion() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// The value of the setting `backend`: `"auto"`, `"cuda"` or `"host"`. Asking starts no driver, and leaves the
/// setting open to change. The string lives as long as the process.
#[unsafe(no_mangle)]
pub extern "C" fn aclallocGetBackendSetting() -> *const c_char {
    let name = || match config::asked_backend() {
        BackendChoice::Auto => c"auto",
        BackendChoice::Cuda => c"cuda",
        BackendChoice::Host => c"host",
    };
    guard_or("aclallocGetBackendSetting", c"auto", || Ok(name())).as_ptr()
}

/// Changes process-wide settings, given as `"key=value,key=value"`: `backend=auto|cuda|host`,
/// `limit=SIZE` and the others of the manual's page on settings.
///
/// Only the keys named change, and they override `ACLALLOC_CONFIG`. A new limit applies at once;
/// the back end is fixed at first use. A bad string is error 100000 and changes nothing.
///
/// # Safety
/// `config` must be a string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocConfigure(config: *const c_char) -> aclError {
    guard("aclallocConfigure", || {
        // SAFETY: the caller guarantees a string.
        let settings = unsafe { required_str(config, "config") }?;
        router::configure(settings)?;
        log::info!("aclallocConfigure: applied {settings:?}");
        Ok(())
    })
}

/// Registers a built-in allocator on a stream, in place of any other.
///
/// `config` is NULL for the pool, or settings such as `"allocator=direct,quiet=on"`.
/// `aclrtAllocatorGetByStream` then returns the allocator's callbacks. Any CUDA stream will do,
/// with or without `aclInit`.
///
/// # Safety
/// `config` must be NULL or a string. A stream that `aclrtCreateStream` did not make must be alive,
/// and be detached before it is destroyed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocAttach(stream: aclrtStream, config: *const c_char) -> aclError {
    guard("aclallocAttach", || {
        let raw = stream_key(stream)?;
        // SAFETY: the caller guarantees NULL or a string.
        let settings = AttachSettings::parse(unsafe { optional_str(config, "config") }?.unwrap_or_default())?;
        router::attach(Stream::new(crate::device::of_stream(raw)?, raw), &settings)?;
        log::info!("aclallocAttach: attached a built-in allocator to stream {stream:p}");
        Ok(())
    })
}

/// Unregisters the stream's built-in allocator, and succeeds if it has none.
///
/// Live blocks stay valid, and their frees stay ordered. The free callback can no longer touch a stream
/// that this library did not make, so such a block waits for all of the device's work.
#[unsafe(no_mangle)]
pub extern "C" fn aclallocDetach(stream: aclrtStream) -> aclError {
    guard("aclallocDetach", || {
        router::detach(stream_key(stream)?)?;
        log::info!("aclallocDetach: stream {stream:p} has no built-in allocator now");
        Ok(())
    })
}

/// Waits for earlier frees on a device, then gives idle memory back to the driver until at most
/// `keepBytes` of it are left. `releasedBytes` may be NULL.
///
/// # Safety
/// `releasedBytes` must be NULL or valid for writing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocTrim(device: i32, keepBytes: usize, releasedBytes: *mut usize) -> aclError {
    guard("aclallocTrim", || {
        let released = router::trim(device, keepBytes)?;
        // SAFETY: the caller guarantees NULL or a writable place.
        unsafe { write_optional(releasedBytes, released) };
        Ok(())
    })
}

/// Like `cuMemGetInfo`, for a program that sizes itself to fit. `totalBytes` is the lower of the device's
/// memory and `limit`. `freeBytes` is what the pool could still add, so the program can also have the pool's
/// idle memory. In a group the total is at most `group_limit`, and the other members' idle memory counts as
/// free. Either may be NULL.
///
/// # Safety
/// Each pointer must be NULL or valid for writing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocGetMemoryInfo(
    device: i32,
    freeBytes: *mut usize,
    totalBytes: *mut usize,
) -> aclError {
    guard("aclallocGetMemoryInfo", || {
        let info = router::memory_info(device)?;
        // SAFETY: the caller guarantees NULL or writable places.
        unsafe {
            write_optional(freeBytes, info.free);
            write_optional(totalBytes, info.total);
        }
        Ok(())
    })
}

/// Reads one statistic of the built-in allocators on a device, with no driver call.
///
/// The main names are `live_bytes`, `reserved_bytes`, `peak_live_bytes`, `peak_reserved_bytes`,
/// `alloc_count`, `free_count` and `failed_count`; the error for an unknown one lists them all.
/// Those that start with `descriptor_` need no device. `tag` is NULL for all blocks.
///
/// # Safety
/// `tag` and `name` must be NULL or strings, and `value` NULL or valid for writing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocGetStat(
    device: i32,
    tag: *const c_char,
    name: *const c_char,
    value: *mut u64,
) -> aclError {
    guard("aclallocGetStat", || {
        // SAFETY: the caller guarantees NULL or strings.
        let (tag, name) = unsafe { (optional_str(tag, "tag")?, required_str(name, "name")?) };
        let value = required(value, "value")?;
        let read = tag.map_or_else(|| stats::stat(device, name), |tag| stats::tag_stat(device, tag, name))?;
        // SAFETY: the caller guarantees a writable place.
        unsafe { value.write(read) };
        Ok(())
    })
}

/// The name of a device's statistic number `index`, counted from 0, or NULL after the last. The
/// string lives as long as the process.
#[unsafe(no_mangle)]
pub extern "C" fn aclallocGetStatName(index: usize) -> *const c_char {
    static NAMES: OnceBox<Vec<CString>> = OnceBox::new();
    guard_or("aclallocGetStatName", ptr::null(), || Ok(name_at(index, &NAMES, stats::stat_names())))
}

/// Like `aclallocGetStatName`, for the statistics of a tag.
#[unsafe(no_mangle)]
pub extern "C" fn aclallocGetTagStatName(index: usize) -> *const c_char {
    static NAMES: OnceBox<Vec<CString>> = OnceBox::new();
    guard_or("aclallocGetTagStatName", ptr::null(), || Ok(name_at(index, &NAMES, stats::tag_stat_names())))
}

fn name_at(
    index: usize,
    kept: &'static OnceBox<Vec<CString>>,
    names: impl Iterator<Item = &'static str>,
) -> *const c_char {
    let names = kept.get_or_init(|| Box::new(names.flat_map(CString::new).collect()));
    names.get(index).map_or(ptr::null(), |name| name.as_ptr())
}

/// Lowers `peak_live_bytes` and `peak_reserved_bytes` of a device to the present values.
#[unsafe(no_mangle)]
pub extern "C" fn aclallocResetPeaks(device: i32) -> aclError {
    guard("aclallocResetPeaks", || stats::reset_peaks(device))
}

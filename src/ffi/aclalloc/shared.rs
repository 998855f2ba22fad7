//! Read-only data of which a group of processes holds one copy.

use std::ffi::{c_char, c_void};

use crate::api::shared::copies;
use crate::ffi::aclError;
use crate::ffi::raw::{non_null, required, required_str, store_or_null};
use crate::guard::guard;

/// Stores the address of the group's copy of `key` on a device. It needs the setting `group`.
///
/// If no process has the key, `*isFirst` is 1 and the `size` bytes are zeros: fill them, and publish them.
/// Otherwise it is 0, and they are the same memory as the first's, read-only. The call waits for as long as the
/// first is filling them. If that dies, closes the key or does not answer within `group_timeout`, the next becomes
/// the first. The copy counts once against the group, and lives until its last holder has closed it or died.
///
/// # Safety
/// `ptr` and `isFirst` must be NULL or valid for writing, and `key` NULL or a string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocOpenShared(
    ptr: *mut *mut c_void,
    key: *const c_char,
    size: usize,
    device: i32,
    isFirst: *mut i32,
) -> aclError {
    // SAFETY: the caller's promise.
    guard("aclallocOpenShared", || unsafe {
        store_or_null(ptr, "ptr", || {
            let (key, is_first) = (required_str(key, "key")?, required(isFirst, "isFirst")?);
            let opened = copies::open(key, Some(size), device)?;
            Ok(opened
                .inspect(|opened| is_first.write(opened.is_first.into()))
                .map_or(0, |opened| opened.bytes.start))
        })
    })
}

/// Like `aclallocOpenShared`, for a caller that does not know the size. Where this process would be the first, it
/// stores NULL and 0, and opens nothing.
///
/// # Safety
/// `ptr` and `size` must be NULL or valid for writing, and `key` NULL or a string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocFindShared(
    ptr: *mut *mut c_void,
    size: *mut usize,
    key: *const c_char,
    device: i32,
) -> aclError {
    // SAFETY: the caller's promise.
    guard("aclallocFindShared", || unsafe {
        store_or_null(ptr, "ptr", || {
            let (key, size) = (required_str(key, "key")?, required(size, "size")?);
            let bytes = copies::open(key, None, device)?.map_or(0..0, |opened| opened.bytes);
            size.write(bytes.len());
            Ok(bytes.start)
        })
    })
}

/// For the first of a key: waits for the device's work, makes the bytes read-only, and lets the others have them.
/// It is refused while a graph is being captured.
#[unsafe(no_mangle)]
pub extern "C" fn aclallocPublishShared(ptr: *mut c_void) -> aclError {
    guard("aclallocPublishShared", || copies::publish(non_null(ptr, "ptr")?))
}

/// Undoes one opening. The last in a process waits for the device's work, and unmaps the bytes.
///
/// # Safety
/// The opening must be the caller's to close, and not that of Rust's `Shared`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocCloseShared(ptr: *mut c_void) -> aclError {
    guard("aclallocCloseShared", || copies::close(non_null(ptr, "ptr")?))
}

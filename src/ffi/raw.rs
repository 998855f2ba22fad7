//! Checks of the raw pointers that an export is given.

use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::NonNull;

use crate::error::{Error, Result};

/// Refuses a NULL argument by its name.
pub(super) fn required<T>(pointer: *mut T, name: &str) -> Result<NonNull<T>> {
    NonNull::new(pointer).ok_or_else(|| Error::invalid(format!("{name} is NULL")))
}

/// The value of an address or handle that must not be NULL.
pub(super) fn non_null<T>(pointer: *const T, name: &str) -> Result<usize> {
    required(pointer.cast_mut(), name).map(|pointer| pointer.as_ptr() as usize)
}

/// Refuses a NULL output before `produce` runs, and leaves it untouched on failure.
///
/// # Safety
/// `output` must be NULL or valid for writing.
pub(super) unsafe fn store<T>(output: *mut T, name: &str, produce: impl FnOnce() -> Result<T>) -> Result<()> {
    let output = required(output, name)?;
    // SAFETY: not NULL, so the caller guarantees that it is writable.
    produce().map(|value| unsafe { output.write(value) })
}

/// # Safety
/// `input` must be NULL or valid for reading.
pub(super) unsafe fn load<T: Copy>(input: *const T, name: &str) -> Result<T> {
    // SAFETY: not NULL, so the caller guarantees that it is readable.
    required(input.cast_mut(), name).map(|input| unsafe { input.read() })
}

/// # Safety
/// `first` must be NULL or the start of `count` values that outlive `'a`.
pub(super) unsafe fn array<'a, T>(first: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    let first = required(first.cast_mut(), name)?;
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(Error::invalid(format!("{name} cannot have {count} items")));
    }
    // SAFETY: not NULL, so the caller guarantees the values.
    Ok(unsafe { std::slice::from_raw_parts(first.as_ptr(), count) })
}

/// Like [`store`], but a failure stores NULL.
///
/// # Safety
/// As for [`store`].
#[inline(always)]
pub(super) unsafe fn store_or_null<T>(
    output: *mut *mut T,
    name: &str,
    produce: impl FnOnce() -> Result<usize>,
) -> Result<()> {
    let output = required(output, name)?;
    let outcome = produce();
    // SAFETY: not NULL, so the caller guarantees that it is writable.
    unsafe { output.write(*outcome.as_ref().unwrap_or(&0) as *mut T) };
    outcome.map(drop)
}

/// Stores a result that the caller may decline with NULL.
///
/// # Safety
/// `output` must be NULL or valid for writing.
pub(super) unsafe fn write_optional<T>(output: *mut T, value: T) {
    if !output.is_null() {
        // SAFETY: not NULL, so the caller guarantees that it is writable.
        unsafe { output.write(value) };
    }
}

/// Reads the name of a file, which need not be UTF-8.
///
/// # Safety
/// As for [`optional_str`].
pub(super) unsafe fn optional_path<'a>(path: *const c_char) -> Option<&'a Path> {
    // SAFETY: not NULL, so the caller guarantees a string.
    (!path.is_null()).then(|| Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes())))
}

/// Reads a string argument that may be NULL.
///
/// # Safety
/// `text` must be NULL or a NUL-terminated string that outlives `'a`.
pub(super) unsafe fn optional_str<'a>(text: *const c_char, name: &str) -> Result<Option<&'a str>> {
    if text.is_null() {
        return Ok(None);
    }
    // SAFETY: not NULL, so the caller guarantees a string.
    let text = unsafe { CStr::from_ptr(text) };
    text.to_str().map(Some).map_err(|_| Error::invalid(format!("{name} is not UTF-8: {text:?}")))
}

/// Reads a string argument, and refuses NULL by its name.
///
/// # Safety
/// As for [`optional_str`].
pub(super) unsafe fn required_str<'a>(text: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: the caller's promise.
    unsafe { optional_str(text, name) }?.ok_or_else(|| Error::invalid(format!("{name} is NULL")))
}

//! Where log messages go, which of them, and why a call has failed.

use std::ffi::{c_char, c_void};

use log::LevelFilter;

use crate::error::Error;
use crate::ffi::aclError;
use crate::ffi::raw::write_optional;
use crate::guard::{guard, guard_or, take_last_error};
use crate::logging::{self, Sink};

/// Nothing is logged.
pub const ACLALLOC_LOG_OFF: i32 = 0;
/// Failed calls. This is the default level.
pub const ACLALLOC_LOG_ERROR: i32 = 1;
/// Problems that no call failed for.
pub const ACLALLOC_LOG_WARN: i32 = 2;
/// The choice of back end, and changes to descriptors and registrations.
pub const ACLALLOC_LOG_INFO: i32 = 3;
/// Detail for finding faults.
pub const ACLALLOC_LOG_DEBUG: i32 = 4;
/// Everything.
pub const ACLALLOC_LOG_TRACE: i32 = 5;

/// Receives a log message: one line of UTF-8 with no line end, valid until the function returns.
/// `level` is one of the `ACLALLOC_LOG_` values.
pub type aclallocLogCallback =
    Option<unsafe extern "C-unwind" fn(level: i32, message: *const c_char, userData: *mut c_void)>;

/// Sends log messages to `callback` instead of standard error. NULL restores standard error.
///
/// The callback runs with no lock held, and may call this library: what those calls log goes to
/// standard error. So does a message for which the callback throws a C++ exception.
/// Returns 207000 in a Rust program that has installed a logger of its own.
///
/// # Safety
/// The callback may run on several threads at once. A call that another thread has begun may
/// still use the previous callback and its `userData` after this function returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocSetLogCallback(
    callback: aclallocLogCallback,
    userData: *mut c_void,
) -> aclError {
    guard("aclallocSetLogCallback", || {
        // SAFETY: the caller guarantees that the callback takes this data on any thread.
        logging::set_sink(callback.map(|callback| unsafe { Sink::new(callback, userData) }))
    })
}

/// Logs messages up to `level`, one of the `ACLALLOC_LOG_` values, whatever the environment says.
///
/// Returns 207000 in a Rust program that has installed a logger of its own.
#[unsafe(no_mangle)]
pub extern "C" fn aclallocSetLogLevel(level: i32) -> aclError {
    guard("aclallocSetLogLevel", || {
        let filter = LevelFilter::iter().find(|filter| *filter as i32 == level).ok_or_else(|| {
            Error::invalid(format!(
                "level {level} is not from ACLALLOC_LOG_OFF (0) to ACLALLOC_LOG_TRACE (5)"
            ))
        })?;
        logging::set_level(filter)
    })
}

/// Returns the sentence about this thread's latest failure, or NULL if none is unread, and clears
/// the text of `aclGetRecentErrMsg`. Unless `function` is NULL, it receives the failed function's
/// name, or NULL. Both strings are valid until the thread's next call of either function.
///
/// # Safety
/// `function` must be NULL or valid for writing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocTakeLastError(function: *mut *const c_char) -> *const c_char {
    guard_or("aclallocTakeLastError", std::ptr::null(), || {
        let [name, sentence] = take_last_error();
        // SAFETY: the caller guarantees NULL or a writable place.
        unsafe { write_optional(function, name) };
        Ok(sentence)
    })
}

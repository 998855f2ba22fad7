//! C++ exceptions: catching those of a user's code, and throwing those that a runtime expects.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;

use crate::error::{Error, ErrorCode, Result};

const MAX_REASON: usize = 256;

unsafe extern "C-unwind" {
    fn aclalloc_call_catching(
        body: unsafe extern "C-unwind" fn(*mut c_void),
        data: *mut c_void,
        reason: *mut c_char,
        capacity: usize,
    ) -> bool;
    fn aclalloc_throw_bad_alloc(message: *const c_char, length: usize) -> !;
    fn aclalloc_try_throw_torch_out_of_memory(message: *const c_char, length: usize);
}

/// Throws PyTorch's `c10::OutOfMemoryError`, under the rules of [`throw_bad_alloc`]. Returns if
/// the process has no PyTorch that offers it.
pub(crate) fn try_throw_torch_out_of_memory(message: &str) {
    // SAFETY: the pointer and the length are one string's.
    unsafe { aclalloc_try_throw_torch_out_of_memory(message.as_ptr().cast(), message.len()) }
}

/// Throws a `std::bad_alloc` whose `what()` is `message`.
///
/// No lock may be held, and the way back to C++ must lead through `extern "C-unwind"` functions
/// only: `catch_unwind` aborts on such an exception.
pub(crate) fn throw_bad_alloc(message: &str) -> ! {
    // SAFETY: the pointer and the length are one string's.
    unsafe { aclalloc_throw_bad_alloc(message.as_ptr().cast(), message.len()) }
}

/// Runs `call`, and returns the text of the C++ exception that it throws, if any.
///
/// `call` must not panic, and must reach the user's function through an `extern "C-unwind"`
/// pointer: an exception that leaves an `extern "C"` one is undefined behaviour.
pub fn call_catching<T, F: FnOnce() -> T>(call: F) -> Result<T, String> {
    unsafe extern "C-unwind" fn run<T, F: FnOnce() -> T>(data: *mut c_void) {
        // SAFETY: `data` is the pair below, which outlives this call.
        let (call, result) = unsafe { &mut *data.cast::<(Option<F>, Option<T>)>() };
        *result = call.take().map(|call| call());
    }

    let mut pair: (Option<F>, Option<T>) = (Some(call), None);
    let mut reason = MaybeUninit::<[c_char; MAX_REASON]>::uninit();
    let reason = reason.as_mut_ptr().cast::<c_char>();
    // SAFETY: `run` matches the pair's type, and `reason` has the stated capacity.
    let returned = unsafe { aclalloc_call_catching(run::<T, F>, (&raw mut pair).cast(), reason, MAX_REASON) };
    match pair.1 {
        Some(value) if returned => Ok(value),
        // SAFETY: without a result the call threw, and then `reason` holds a terminated string.
        _ => Err(unsafe { CStr::from_ptr(reason) }.to_string_lossy().into_owned()),
    }
}

/// A C program's host function as a stream's task, whose exception is its failure.
///
/// # Safety
/// The function must take `data` on any thread, whenever the result is called.
pub(crate) unsafe fn host_function(
    function: unsafe extern "C-unwind" fn(*mut c_void),
    data: *mut c_void,
) -> impl FnOnce() -> Result<()> + Send {
    let data = data as usize;
    let failure = |thrown| Error::new(ErrorCode::RT_INTERNAL, format!("a host function threw: {thrown}"));
    // SAFETY: the caller's promise.
    move || call_catching(|| unsafe { function(data as *mut c_void) }).map_err(failure)
}

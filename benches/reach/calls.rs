//! Checked calls of the C interface.

use std::ffi::{CStr, c_void};
use std::hint::black_box;
use std::ptr::null_mut;

use aclalloc::ffi::*;

/// The library has logged the reason for a failure.
#[track_caller]
pub fn check(code: aclError) {
    assert_eq!(code, ACL_SUCCESS);
}

/// Makes a call that has one output, and returns that.
#[track_caller]
pub fn output(call: impl FnOnce(*mut *mut c_void) -> aclError) -> *mut c_void {
    let mut value = null_mut();
    check(call(&mut value));
    value
}

pub fn new_stream() -> aclrtStream {
    check(aclrtSetDevice(0));
    // SAFETY: the output is writable.
    output(|stream| unsafe { aclrtCreateStream(stream) })
}

pub fn attached_stream(settings: &CStr) -> aclrtStream {
    let stream = new_stream();
    // SAFETY: the settings are a string, and the stream is never destroyed.
    check(unsafe { aclallocAttach(stream, settings.as_ptr()) });
    stream
}

pub fn statistic(name: &str) -> u64 {
    aclalloc::stat(0, name).unwrap()
}

/// A way to allocate on an attached stream.
pub trait Interface: Copy + 'static {
    fn of(stream: aclrtStream) -> Self;
    fn allocate(self, size: usize) -> *mut c_void;
    /// # Safety
    /// The block is live, and came from this stream's `allocate`.
    unsafe fn free(self, block: *mut c_void);
}

/// What `aclrtAllocatorGetByStream` returns.
#[derive(Clone, Copy)]
pub struct Callbacks {
    object: aclrtAllocator,
    alloc: unsafe extern "C-unwind" fn(aclrtAllocator, usize) -> aclrtAllocatorBlock,
    free: unsafe extern "C-unwind" fn(aclrtAllocator, aclrtAllocatorBlock),
}

impl Interface for Callbacks {
    fn of(stream: aclrtStream) -> Self {
        let (mut object, mut alloc, mut free) = (null_mut(), None, None);
        // SAFETY: each output is NULL or writable.
        output(|desc| unsafe {
            aclrtAllocatorGetByStream(
                stream,
                desc,
                &mut object,
                &mut alloc,
                &mut free,
                null_mut(),
                null_mut(),
            )
        });
        black_box(Self { object, alloc: alloc.unwrap(), free: free.unwrap() })
    }

    fn allocate(self, size: usize) -> *mut c_void {
        // SAFETY: the callback gets its own object.
        let block = unsafe { (self.alloc)(self.object, size) };
        assert!(!block.is_null());
        block
    }

    unsafe fn free(self, block: *mut c_void) {
        // SAFETY: the callback gets its own object, and the caller vouches for the block.
        unsafe { (self.free)(self.object, block) }
    }
}

/// `aclallocMalloc` and `aclallocFree`.
#[derive(Clone, Copy)]
pub struct Pointers(aclrtStream);

impl Interface for Pointers {
    fn of(stream: aclrtStream) -> Self {
        Self(stream)
    }

    fn allocate(self, size: usize) -> *mut c_void {
        // SAFETY: the output is writable, and the stream is alive.
        output(|block| unsafe { aclallocMalloc(block, size, self.0) })
    }

    unsafe fn free(self, block: *mut c_void) {
        // SAFETY: the stream is alive, and the caller vouches for the block.
        check(unsafe { aclallocFree(block, self.0) });
    }
}

/// The C library's allocator, with blocks about as large as the pool's bookkeeping for one.
#[derive(Clone, Copy)]
pub struct Malloc;

impl Interface for Malloc {
    fn of(_: aclrtStream) -> Self {
        Self
    }

    fn allocate(self, size: usize) -> *mut c_void {
        // SAFETY: any size may be asked for.
        black_box(unsafe { libc::malloc(32 + size / 1024) })
    }

    unsafe fn free(self, block: *mut c_void) {
        // SAFETY: the caller vouches for the block.
        unsafe { libc::free(block) }
    }
}

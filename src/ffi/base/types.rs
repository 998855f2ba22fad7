//! The types of results and handles.

use std::ffi::{c_int, c_void};

/// The result of a call: 0, or an error number that `aclGetRecentErrMsg` explains.
pub type aclError = c_int;
/// An ordered queue of device work. On CUDA it is the `CUstream`.
pub type aclrtStream = *mut c_void;
/// A point in a stream. On CUDA it is the `CUevent`.
pub type aclrtEvent = *mut c_void;
/// A set of streams on one device, one of them the default.
pub type aclrtContext = *mut c_void;
/// Physical device memory that has no address until it is mapped.
pub type aclrtDrvMemHandle = *mut c_void;
/// An allocator's object and callbacks, gathered for registration.
pub type aclrtAllocatorDesc = *mut c_void;
/// An allocator's own object, which its callbacks receive.
pub type aclrtAllocator = *mut c_void;
/// What an allocator returns for a request: an address, or a record of its own.
pub type aclrtAllocatorBlock = *mut c_void;
/// The device address of a block.
pub type aclrtAllocatorAddr = *mut c_void;

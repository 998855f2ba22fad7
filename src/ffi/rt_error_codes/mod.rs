//! The runtime's error numbers, of `acl/error_codes/rt_error_codes.h`.

mod unused;

pub use unused::*;

use super::aclError;

/// The call succeeded.
pub const ACL_RT_SUCCESS: aclError = 0;
/// An argument that the runtime or the driver refuses.
pub const ACL_ERROR_RT_PARAM_INVALID: aclError = 107_000;
/// A device number out of range.
pub const ACL_ERROR_RT_INVALID_DEVICEID: aclError = 107_001;
/// The thread has no current context, or the context is not a usable one.
pub const ACL_ERROR_RT_CONTEXT_NULL: aclError = 107_002;
/// The stream belongs to another context.
pub const ACL_ERROR_RT_STREAM_CONTEXT: aclError = 107_003;
/// The event has no time yet.
pub const ACL_ERROR_RT_EVENT_TIMESTAMP_INVALID: aclError = 107_006;
/// Two events' times are in the wrong order.
pub const ACL_ERROR_RT_EVENT_TIMESTAMP_REVERSAL: aclError = 107_007;
/// An address is misaligned.
pub const ACL_ERROR_RT_ADDR_UNALIGNED: aclError = 107_008;
/// A stream's report subscription is wrong.
pub const ACL_ERROR_RT_STREAM_SUBSCRIBE: aclError = 107_011;
/// A thread's report subscription is wrong.
pub const ACL_ERROR_RT_THREAD_SUBSCRIBE: aclError = 107_012;
/// The stream has no report thread.
pub const ACL_ERROR_RT_STREAM_NO_CB_REG: aclError = 107_015;
/// An unknown kind of memory.
pub const ACL_ERROR_RT_INVALID_MEMORY_TYPE: aclError = 107_016;
/// A destroyed or made-up handle.
pub const ACL_ERROR_RT_INVALID_HANDLE: aclError = 107_017;
/// A wait ran out of time.
pub const ACL_ERROR_RT_WAIT_TIMEOUT: aclError = 107_019;
/// The stream was aborted.
pub const ACL_ERROR_RT_STREAM_ABORT: aclError = 107_023;
/// Something that the back end cannot do.
pub const ACL_ERROR_RT_FEATURE_NOT_SUPPORT: aclError = 207_000;
/// Out of memory, or over the limit.
pub const ACL_ERROR_RT_MEMORY_ALLOCATION: aclError = 207_001;
/// Memory could not be freed.
pub const ACL_ERROR_RT_MEMORY_FREE: aclError = 207_002;
/// The back end has no device.
pub const ACL_ERROR_RT_NO_DEVICE: aclError = 207_004;
/// No more events can be made.
pub const ACL_ERROR_RT_NO_EVENT_RESOURCE: aclError = 207_007;
/// No more streams can be made.
pub const ACL_ERROR_RT_NO_STREAM_RESOURCE: aclError = 207_008;
/// The runtime is in no state to answer.
pub const ACL_ERROR_RT_INTERNAL_ERROR: aclError = 507_000;
/// The stream still has work.
pub const ACL_ERROR_RT_STREAM_NOT_COMPLETE: aclError = 507_004;
/// The event is still pending.
pub const ACL_ERROR_RT_EVENT_NOT_COMPLETE: aclError = 507_006;
/// The device has no reference to drop.
pub const ACL_ERROR_RT_CONTEXT_RELEASE_ERROR: aclError = 507_007;
/// No report came in time.
pub const ACL_ERROR_RT_REPORT_TIMEOUT: aclError = 507_012;
/// A stream's work did not end in time.
pub const ACL_ERROR_RT_STREAM_SYNC_TIMEOUT: aclError = 507_046;
/// An event did not complete in time.
pub const ACL_ERROR_RT_EVENT_SYNC_TIMEOUT: aclError = 507_047;
/// Any other failure of the driver.
pub const ACL_ERROR_RT_DRV_INTERNAL_ERROR: aclError = 507_899;
/// The host memory is already registered.
pub const ACL_ERROR_HOST_MEMORY_ALREADY_REGISTERED: aclError = 507_910;
/// No registration starts at the address.
pub const ACL_ERROR_HOST_MEMORY_NOT_REGISTERED: aclError = 507_911;

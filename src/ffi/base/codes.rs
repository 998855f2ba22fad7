//! The general error numbers.

use super::aclError;

/// The call succeeded.
pub const ACL_SUCCESS: aclError = 0;
/// Another name for success.
pub const ACL_ERROR_NONE: aclError = 0;
/// A bad argument, setting or pointer.
pub const ACL_ERROR_INVALID_PARAM: aclError = 100_000;
/// The library is not initialised.
pub const ACL_ERROR_UNINITIALIZE: aclError = 100_001;
/// The library was already initialised.
pub const ACL_ERROR_REPEAT_INITIALIZE: aclError = 100_002;
/// A file or package cannot be read.
pub const ACL_ERROR_INVALID_FILE: aclError = 100_003;
/// A file is malformed.
pub const ACL_ERROR_PARSE_FILE: aclError = 100_006;
/// The library was already finalised.
pub const ACL_ERROR_REPEAT_FINALIZE: aclError = 100_037;
/// Host memory ran out.
pub const ACL_ERROR_BAD_ALLOC: aclError = 200_000;
/// The function is not offered.
pub const ACL_ERROR_API_NOT_SUPPORT: aclError = 200_001;
/// The device cannot be used.
pub const ACL_ERROR_INVALID_DEVICE: aclError = 200_002;
/// An option is not offered.
pub const ACL_ERROR_FEATURE_UNSUPPORTED: aclError = 200_006;
/// A fault in the library.
pub const ACL_ERROR_INTERNAL_ERROR: aclError = 500_000;
/// A failure with no number of its own.
pub const ACL_ERROR_FAILURE: aclError = 500_001;
/// The runtime failed.
pub const ACL_ERROR_RT_FAILURE: aclError = 500_003;
/// The driver failed.
pub const ACL_ERROR_DRV_FAILURE: aclError = 500_004;

//! Reports of hardware faults, which programs ask for on their error paths.

use std::ffi::c_void;

use super::enums::*;
use crate::error::Error;
use crate::ffi::aclError;
use crate::ffi::raw::required;
use crate::guard::guard;
use crate::runtime::context::numbered_device;

/// The most ranges of damaged memory in one report.
pub const ACL_RT_MEM_UCE_INFO_MAX_NUM: usize = 20;

/// A range of memory with an error that cannot be corrected.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct aclrtMemUceInfo {
    pub addr: *mut c_void,
    pub len: usize,
    pub reserved: [usize; 14],
}

/// A list of such ranges.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct aclrtMemUceInfoArray {
    pub arraySize: usize,
    pub memUceInfoArray: [aclrtMemUceInfo; ACL_RT_MEM_UCE_INFO_MAX_NUM],
}

/// What more is known of a fault, by its type.
#[repr(C)]
#[derive(Clone, Copy)]
pub union aclrtErrorInfoDetail {
    pub uceInfo: aclrtMemUceInfoArray,
    pub aicoreErrType: aclrtAicoreErrorType,
}

/// A report of a fault in an Ascend chip.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct aclrtErrorInfo {
    pub tryRepair: u8,
    pub hasDetail: u8,
    pub reserved: [u8; 2],
    pub errorType: aclrtErrorType,
    pub detail: aclrtErrorInfoDetail,
}

/// Checks its arguments and returns ACL_ERROR_RT_FEATURE_NOT_SUPPORT: no back end has such reports.
#[unsafe(no_mangle)]
pub extern "C" fn aclrtGetErrorVerbose(deviceId: i32, errorInfo: *mut aclrtErrorInfo) -> aclError {
    guard("aclrtGetErrorVerbose", || {
        required(errorInfo, "errorInfo")?;
        numbered_device(deviceId)?;
        Err(Error::not_supported("only Ascend chips report their faults this way"))
    })
}

//! Checks that many runtime functions share.

use std::time::{Duration, Instant};

use super::aclrtMemLocation;
use crate::cann::context::numbered_device;
use crate::device::Device;
use crate::error::{Error, Result};

pub(super) fn non_zero(size: usize, name: &str) -> Result<usize> {
    if size == 0 { Err(Error::invalid(format!("{name} is 0"))) } else { Ok(size) }
}

pub(super) fn no_flags(flags: u64) -> Result<()> {
    if flags == 0 { Ok(()) } else { Err(Error::invalid(format!("the flags must be 0, not {flags:#x}"))) }
}

pub(super) const NO_TIMEOUT: i32 = -1;

/// When a wait of `timeout` milliseconds ends, if ever.
pub(super) fn deadline(timeout: i32) -> Result<Option<Instant>> {
    match timeout {
        NO_TIMEOUT => Ok(None),
        1.. => Ok(Some(Instant::now() + Duration::from_millis(timeout as u64))),
        _ => Err(Error::refused(format!("a timeout must be positive, or -1 for none, not {timeout}"))),
    }
}

pub(super) fn device_at(location: aclrtMemLocation) -> Result<Device> {
    numbered_device(location.id as i32)
}

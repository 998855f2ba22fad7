//! Contexts, streams, events, memory and copies, with CANN's rules on top of a device.

pub(crate) mod claims;
pub(crate) mod clock;
pub(crate) mod context;
pub(crate) mod copy;
pub(crate) mod event;
pub(crate) mod handles;
pub(crate) mod init;
pub(crate) mod keys;
pub(crate) mod lifetime;
pub(crate) mod locate;
mod marker;
pub(crate) mod memory;
pub(crate) mod null_stream;
pub(crate) mod pages;
pub(crate) mod peers;
pub(crate) mod pending;
pub(crate) mod registered;
pub(crate) mod remains;
pub(crate) mod standalone;
pub(crate) mod stream;
pub(crate) mod tokens;
pub(crate) mod wait;

pub(crate) use self::context::resolve_stream;
pub(crate) use self::stream::Stream;

use crate::device::Device;
use crate::error::{Result, unless_shutdown};
use crate::order::release;
use crate::router;

/// A caller that has waited expects what it freed before to be back. No lock may be held.
pub(crate) fn after_synchronize(device: Device) {
    release::run_due_releases();
    router::run_due_frees(device);
}

/// Reports what a destructor cannot return.
pub(crate) fn log_failed_release(what: &str, outcome: Result<()>) {
    if let Err(error) = unless_shutdown(outcome) {
        log::error!("{what} could not be released: {error}");
    }
}

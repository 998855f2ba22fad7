//! Proofs and waits that cover all of a device's streams, and the check that they spoil no capture.

use std::sync::Arc;

use super::device_fence::{self, Urgency};
use super::fence::Fence;
use super::graphs::{self, scopes};
use super::promise::Promise;
use crate::device::Device;
use crate::error::Result;

/// Runs `act`, which would spoil a capture, unless one is announced, was seen or is on a known stream.
/// None is announced meanwhile. No lock may be held.
pub(crate) fn unless_capturing<T>(device: Device, act: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
    let act = || {
        if device.is_started()? {
            for promise in Promise::all(device) {
                if promise.is_capturing()? {
                    return Ok(None);
                }
            }
        }
        if graphs::is_any_watched_capture_open(device)? { Ok(None) } else { act().map(Some) }
    };
    scopes::without_announcements(device, act).unwrap_or(Ok(None))
}

/// Waits for all work on a device. False if a capture is in the way. No lock may be held.
pub(crate) fn wait(device: Device) -> Result<bool> {
    let wait = || {
        let stand_ins = device_fence::seal(device);
        if device.is_started()? {
            device.synchronize()?;
        }
        stand_ins.iter().for_each(|stand_in| stand_in.follow(None));
        Ok(())
    };
    unless_capturing(device, wait).map(|waited| waited.is_some())
}

/// Waits for those of the fences that no graph or capture holds. No lock may be held.
pub(crate) fn wait_for_all(fences: &[Arc<Fence>]) -> Result<()> {
    fences.iter().try_for_each(|fence| {
        if fence.needs_the_device() {
            wait(fence.stream().device)?;
        }
        fence.wait()
    })
}

/// Gives the device's stand-ins an event, if one of them has this urgency and no capture is in the way.
/// False if only waiting for the device would do. No lock may be held.
pub(crate) fn prove(device: Device, urgency: Urgency) -> Result<bool> {
    if !device_fence::is_wanted(device, urgency) {
        return Ok(true);
    }
    let prove = || {
        if !device.has_event_for_all_streams() {
            return Ok(false);
        }
        let stand_ins = device_fence::seal(device);
        let fence = device.is_started()?.then(|| Fence::record_on_all_streams(device)).transpose()?;
        stand_ins.iter().for_each(|stand_in| stand_in.follow(fence.clone()));
        Ok(true)
    };
    Ok(unless_capturing(device, prove)? != Some(false))
}

/// Like `prove`, for a request that lacks memory. One unfinished proof at a time is enough.
pub(crate) fn prove_if_due(device: Device) -> Result<bool> {
    if !device_fence::is_wanted(device, Urgency::Soon) {
        return Ok(true);
    }
    match device_fence::latest(device) {
        Some(latest) if latest.can_be_awaited() && !latest.is_done()? => Ok(true),
        _ => prove(device, Urgency::Soon),
    }
}

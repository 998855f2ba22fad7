//! Events.

use std::sync::Arc;

use super::arguments::deadline;
use super::enums::*;
use crate::cann::Stream;
use crate::cann::context::Context;
use crate::cann::event::{EVENTS, Event, EventKind, EventOptions};
use crate::cann::null_stream::queue_on;
use crate::error::{Error, Result};
use crate::ffi::raw::{non_null, store};
use crate::ffi::{aclError, aclrtEvent, aclrtStream};
use crate::guard::guard;

/// A stream can wait for the event.
pub const ACL_EVENT_SYNC: u32 = 0x1;
/// The host can query and wait for the event, as it can for any here.
pub const ACL_EVENT_CAPTURE_STREAM_PROGRESS: u32 = 0x2;
/// The event keeps the time at which it completed.
pub const ACL_EVENT_TIME_LINE: u32 = 0x8;
/// An event that only the device uses. Not supported.
pub const ACL_EVENT_DEVICE_USE_ONLY: u32 = 0x10;
/// An event that one of CANN's captured models shares with the outside. Not supported.
pub const ACL_EVENT_EXTERNAL: u32 = 0x20;
/// An event that other processes can open. Not supported.
pub const ACL_EVENT_IPC: u32 = 0x40;

/// Lets a stream wait too. CANN accepts this bit, and its public headers have no name for it.
const UNNAMED_SYNC: u32 = 0x4;

fn create(kind: EventKind, flags: u32) -> Result<aclrtEvent> {
    let device = Context::current()?.device();
    if let (EventKind::Flagged, ACL_EVENT_DEVICE_USE_ONLY | ACL_EVENT_EXTERNAL)
    | (EventKind::Reusable, ACL_EVENT_IPC) = (kind, flags)
    {
        return Err(Error::not_supported(format!(
            "flag {flags:#x} asks for an event of CANN's compiled models or of several processes"
        )));
    }
    let syncs = ACL_EVENT_SYNC | UNNAMED_SYNC;
    if flags == 0 || flags & !(syncs | ACL_EVENT_CAPTURE_STREAM_PROGRESS | ACL_EVENT_TIME_LINE) != 0 {
        return Err(Error::refused(format!(
            "flag {flags:#x} is not a mix of ACL_EVENT_SYNC, ACL_EVENT_CAPTURE_STREAM_PROGRESS and ACL_EVENT_TIME_LINE"
        )));
    }
    let (orders_streams, timed) = (flags & syncs != 0, flags & ACL_EVENT_TIME_LINE != 0);
    let event = Event::new(device, EventOptions { kind, orders_streams, timed })?;
    let handle = event.raw().0;
    EVENTS.get().insert(handle, Arc::new(event));
    Ok(handle as aclrtEvent)
}

fn live(event: aclrtEvent) -> Result<Arc<Event>> {
    Event::get(non_null(event, "event")?)
}

fn queue(event: aclrtEvent, stream: aclrtStream, act: fn(&Event, &Stream) -> Result<()>) -> Result<()> {
    let event = live(event)?;
    queue_on(stream as usize, |stream| act(&event, stream))
}

/// Makes an event on the current device that can be waited for, timed and reset.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtCreateEvent(event: *mut aclrtEvent) -> aclError {
    let plain = || create(EventKind::Plain, ACL_EVENT_SYNC | ACL_EVENT_TIME_LINE);
    // SAFETY: an output is NULL or writable.
    guard("aclrtCreateEvent", || unsafe { store(event, "event", plain) })
}

/// Makes an event that can do what its ACL_EVENT_ flags say. The bit 0x4 counts as ACL_EVENT_SYNC.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtCreateEventWithFlag(event: *mut aclrtEvent, flag: u32) -> aclError {
    // SAFETY: an output is NULL or writable.
    guard("aclrtCreateEventWithFlag", || unsafe {
        store(event, "event", || create(EventKind::Flagged, flag))
    })
}

/// As aclrtCreateEventWithFlag, for an event that is complete until recorded and is never reset.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtCreateEventExWithFlag(event: *mut aclrtEvent, flag: u32) -> aclError {
    // SAFETY: an output is NULL or writable.
    guard("aclrtCreateEventExWithFlag", || unsafe {
        store(event, "event", || create(EventKind::Reusable, flag))
    })
}

/// Destroys an event without waiting. Streams that wait for its record go on waiting.
#[unsafe(no_mangle)]
pub extern "C" fn aclrtDestroyEvent(event: aclrtEvent) -> aclError {
    guard("aclrtDestroyEvent", || EVENTS.get().remove(non_null(event, "event")?).map(drop))
}

/// Makes the event stand for the work queued on the stream so far, in place of its earlier record.
#[unsafe(no_mangle)]
pub extern "C" fn aclrtRecordEvent(event: aclrtEvent, stream: aclrtStream) -> aclError {
    guard("aclrtRecordEvent", || queue(event, stream, Event::record))
}

/// Makes the event count as never recorded once the stream gets here, unless it is recorded again.
#[unsafe(no_mangle)]
pub extern "C" fn aclrtResetEvent(event: aclrtEvent, stream: aclrtStream) -> aclError {
    guard("aclrtResetEvent", || queue(event, stream, Event::reset))
}

/// Makes later work on the stream wait for the event's latest record, which may be on another device.
#[unsafe(no_mangle)]
pub extern "C" fn aclrtStreamWaitEvent(stream: aclrtStream, event: aclrtEvent) -> aclError {
    guard("aclrtStreamWaitEvent", || queue(event, stream, Event::hold_up))
}

/// Stores whether the event has completed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtQueryEventStatus(
    event: aclrtEvent,
    status: *mut aclrtEventRecordedStatus,
) -> aclError {
    let ask = || {
        let is_complete = live(event)?.is_complete()?;
        Ok(if is_complete { ACL_EVENT_RECORDED_STATUS_COMPLETE } else { ACL_EVENT_RECORDED_STATUS_NOT_READY })
    };
    // SAFETY: an output is NULL or writable.
    guard("aclrtQueryEventStatus", || unsafe { store(status, "status", ask) })
}

/// The older form of aclrtQueryEventStatus, with other numbers for its answers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtQueryEvent(event: aclrtEvent, status: *mut aclrtEventStatus) -> aclError {
    let ask = || {
        let event = live(event)?;
        if event.kind() == EventKind::Reusable {
            return Err(Error::not_supported(
                "an event from aclrtCreateEventExWithFlag needs aclrtQueryEventStatus",
            ));
        }
        Ok(if event.is_complete()? { ACL_EVENT_STATUS_COMPLETE } else { ACL_EVENT_STATUS_NOT_READY })
    };
    // SAFETY: an output is NULL or writable.
    guard("aclrtQueryEvent", || unsafe { store(status, "status", ask) })
}

/// Stores whether a stream that waits for the event may go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtQueryEventWaitStatus(
    event: aclrtEvent,
    status: *mut aclrtEventWaitStatus,
) -> aclError {
    let ask = || {
        let holds_up = live(event)?.holds_streams_up()?;
        Ok(if holds_up { ACL_EVENT_WAIT_STATUS_NOT_READY } else { ACL_EVENT_WAIT_STATUS_COMPLETE })
    };
    // SAFETY: an output is NULL or writable.
    guard("aclrtQueryEventWaitStatus", || unsafe { store(status, "status", ask) })
}

/// Waits for the event's latest record. Without one, returns at once.
#[unsafe(no_mangle)]
pub extern "C" fn aclrtSynchronizeEvent(event: aclrtEvent) -> aclError {
    guard("aclrtSynchronizeEvent", || live(event)?.synchronize(None))
}

/// As aclrtSynchronizeEvent, for at most `timeout` milliseconds; -1 is no limit.
#[unsafe(no_mangle)]
pub extern "C" fn aclrtSynchronizeEventWithTimeout(event: aclrtEvent, timeout: i32) -> aclError {
    guard("aclrtSynchronizeEventWithTimeout", || live(event)?.synchronize(deadline(timeout)?))
}

/// Stores the milliseconds between two completed, timed events; negative if the end came first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtEventElapsedTime(
    ms: *mut f32,
    startEvent: aclrtEvent,
    endEvent: aclrtEvent,
) -> aclError {
    let elapsed = || Ok(live(startEvent)?.milliseconds_until(&*live(endEvent)?)? as f32);
    // SAFETY: an output is NULL or writable.
    guard("aclrtEventElapsedTime", || unsafe { store(ms, "ms", elapsed) })
}

/// Stores when a timed event completed, in microseconds since the machine started.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclrtEventGetTimestamp(event: aclrtEvent, timestamp: *mut u64) -> aclError {
    // SAFETY: an output is NULL or writable.
    guard("aclrtEventGetTimestamp", || unsafe { store(timestamp, "timestamp", || live(event)?.timestamp()) })
}

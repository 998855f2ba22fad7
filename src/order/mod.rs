//! Stream order: which streams may be touched, and what proves that their work has ended.
//!
//! # Invariant
//!
//! A stream is touched only inside a call that passed it, or under a [`Promise`]. Work that neither
//! reaches is covered by a fence for the whole device.
//!
//! Locks are taken in this order: the recorded uses, a runtime's streams, one promise, the graphs' holds
//! or their released pools, their scopes, the captures that were seen, a pool's joins, and then those that
//! guard nothing but a list. None is held while the host waits.

#![forbid(unsafe_code)]

mod clock;
mod device_fence;
mod fence;
mod fences;
pub(crate) mod graphs;
pub(crate) mod known_work;
mod pending;
mod promise;
pub(crate) mod release;
pub(crate) mod runtime_streams;
mod stream;
pub(crate) mod uses;
pub(crate) mod whole_device;

pub(crate) use clock::Stamp;
pub(crate) use device_fence::{Urgency, device_fence};
pub(crate) use fence::{Fence, wait_for};
pub(crate) use fences::Fences;
pub(crate) use known_work::KnownWork;
pub(crate) use pending::Pending;
pub(crate) use promise::{Promise, Vouch};
pub(crate) use stream::{After, Runtime, Stream, StreamId, this_thread};

use std::sync::Arc;

use crate::device::Device;
use crate::error::Result;

/// Takes the last fence of a stream that is about to be destroyed, for all that may want one later.
/// If this fails, the stream must stay.
pub(crate) fn end_stream(stream: Stream) -> Result<Arc<Promise>> {
    let promise = Promise::close(stream)?;
    uses::end_stream(&promise);
    runtime_streams::end_stream(&promise);
    Ok(promise)
}

/// Gives the driver the events and streams that serve nothing just now.
pub(crate) fn tidy(device: Device) {
    Promise::all(device).iter().for_each(|promise| promise.drop_passed_fence());
    drop(Promise::left_behind(device));
    device_fence::drop_passed(device);
    graphs::drop_idle_witnesses(device);
    fence::destroy_spare_events(device);
}

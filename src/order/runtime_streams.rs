//! The streams that a runtime uses on a device.
//!
//! PyTorch's and CuPy's own allocators give a freed block only to its own stream. So their programs read
//! a block on another stream and drop it without a word, and it may go elsewhere only after the work on
//! all of the runtime's streams. ONNX Runtime's arena gives a block away only through `cudaFree`, and its
//! outputs are read on the program's streams, so its streams are all those of the device.

use std::collections::HashSet;
use std::sync::Arc;

use super::clock::Stamp;
use super::device_fence::{Urgency, device_fence};
use super::fence::Fence;
use super::fences::Fences;
use super::graphs::scopes::unless_capture_is_starting;
use super::promise::{Promise, Vouch};
use super::stream::{Runtime, Stream, StreamId};
use crate::device::{Device, PerDevice, RawStream, Scope};
use crate::error::Result;
use crate::sync::Mutex;

/// Beyond so many, strangers are no longer told apart.
const MAX_STRANGERS: usize = 256;

static STREAMS: PerDevice<[Mutex<Streams>; Runtime::ALL.len()]> = PerDevice::new();

type RuntimeWork = (Vec<Arc<Promise>>, Vec<Arc<Fence>>);

#[derive(Default)]
struct Streams {
    /// The adapter's word for the runtime's own streams.
    owned: Vec<Vouch>,
    /// Those in use that have a promise, but for the legacy stream, which always counts.
    members: Vec<Arc<Promise>>,
    /// Those in use that have none. `None` stands for any whose id is not known.
    strangers: HashSet<Option<StreamId>>,
    /// Everlasting ones that the runtime may start to use without a word, and that are no members. They are
    /// nearly always idle, which one query shows.
    spares: Vec<RawStream>,
    /// When they were last looked at, and the fences of those that were busy.
    spares_fenced: Option<(Stamp, Vec<Arc<Fence>>)>,
    uses_per_thread_streams: bool,
}

fn of(runtime: Runtime, device: Device) -> &'static Mutex<Streams> {
    &STREAMS.get(device)[runtime as usize]
}

/// Notes that the stream is the runtime's own, and lives until [`super::end_stream`].
pub(crate) fn vouch_for(runtime: Runtime, stream: Stream) -> Result<()> {
    let vouch = Vouch::new(stream)?;
    let mut streams = of(runtime, stream.device).lock();
    streams.owned.retain(|owned| owned.promise.holds());
    if vouch.promise.id.is_some() && streams.strangers.remove(&vouch.promise.id) {
        streams.members.push(Arc::clone(&vouch.promise));
    }
    if !stream.is_everlasting()
        && !streams.owned.iter().any(|owned| Arc::ptr_eq(&owned.promise, &vouch.promise))
    {
        streams.owned.push(vouch);
    }
    Ok(())
}

/// Notes that the runtime may use the stream at any time, and that it lives for ever.
pub(crate) fn add_spare(runtime: Runtime, stream: Stream) {
    let mut streams = of(runtime, stream.device).lock();
    let is_member = streams.members.iter().any(|member| member.stream == stream);
    if !is_member && !streams.spares.contains(&stream.raw) {
        streams.spares.push(stream.raw);
        streams.spares_fenced = None;
    }
}

/// Notes that the runtime uses the stream, and returns its promise. Only inside a call that passed it.
pub(crate) fn note_use(runtime: Runtime, stream: Stream) -> Result<Option<Arc<Promise>>> {
    let promise = Promise::on(stream);
    if !runtime.shares_blocks() || runtime == Runtime::Ort || stream.raw == RawStream::LEGACY {
        return Ok(promise);
    }
    let id = promise.as_ref().map_or_else(|| stream.identify(), |promise| Ok(promise.id))?;
    let mut streams = of(runtime, stream.device).lock();
    match &promise {
        _ if stream.raw == RawStream::PER_THREAD => streams.uses_per_thread_streams = true,
        Some(promise) if streams.members.iter().any(|member| Arc::ptr_eq(member, promise)) => {}
        Some(promise) => {
            streams.drop_ended();
            streams.strangers.remove(&id);
            streams.spares.retain(|&spare| spare != stream.raw);
            streams.members.push(Arc::clone(promise));
        }
        None => {
            streams.add_stranger(id);
            // Whoever finds the pool too large then gets the proof before it borrows.
            device_fence(stream.device, Stamp::now(), Urgency::WhenShort);
        }
    }
    Ok(promise)
}

/// Fences behind the work that all of the runtime's streams were given before `stamp`. `None` while one
/// of them is capturing, or if that takes an event on the legacy stream and that is to be spared.
pub(crate) fn fences_since(
    runtime: Runtime,
    device: Device,
    stamp: Stamp,
    is_legacy_spared: bool,
) -> Result<Option<Fences>> {
    let (mut streams, mut fences) = (of(runtime, device).lock(), Fences::default());
    if runtime == Runtime::Ort {
        fences.push(None, device_fence(device, stamp, Urgency::Soon));
        return Ok(Some(fences));
    }
    streams.drop_ended();
    let legacy = Promise::unlisted(Stream::legacy(device));
    let fence = match streams.uses_per_thread_streams {
        true => legacy.fence_since(stamp, Urgency::WhenShort),
        false if is_legacy_spared => legacy.prove_since(stamp, Urgency::WhenShort, prove_if_idle),
        false => legacy.prove_since(stamp, Urgency::WhenShort, prove_without_barrier),
    };
    let Some(fence) = fence? else { return Ok(None) };
    fences.push(legacy.id, fence);
    for member in &streams.members {
        let Some(fence) = member.fence_since(stamp, Urgency::WhenShort)? else { return Ok(None) };
        fences.push(member.id, fence);
    }
    let Some(of_spares) = streams.fence_spares(device, stamp)? else { return Ok(None) };
    of_spares.iter().for_each(|fence| fences.push(None, Arc::clone(fence)));
    if streams.has_strangers() {
        fences.push(None, device_fence(device, stamp, Urgency::WhenShort));
    }
    Ok(Some(fences))
}

/// The runtime's streams that have promises, and fences behind the work from before `stamp` on all its others.
/// `None` while one of those is capturing.
pub(crate) fn members_and_other_work(
    runtime: Runtime,
    device: Device,
    stamp: Stamp,
) -> Result<Option<RuntimeWork>> {
    let mut streams = of(runtime, device).lock();
    streams.drop_ended();
    let Some(mut fences) = streams.fence_spares(device, stamp)?.map(<[_]>::to_vec) else { return Ok(None) };
    if streams.uses_per_thread_streams || streams.has_strangers() {
        fences.push(device_fence(device, stamp, Urgency::WhenShort));
    }
    Ok(Some((streams.members.clone(), fences)))
}

/// About how many events `fences_since` would record. It fences all the streams together.
pub(crate) fn events_since(runtime: Runtime, device: Device, stamp: Stamp) -> usize {
    let streams = of(runtime, device).lock();
    let is_fenced = streams.members.last().is_some_and(|member| member.is_fenced_since(stamp));
    // A spare takes one call, and an event two.
    if is_fenced { 0 } else { streams.members.len() + 1 + streams.spares.len() / 2 }
}

/// An event on the legacy stream makes all blocking streams wait for each other, so an idle one gets none.
pub(crate) fn prove_without_barrier(legacy: Stream) -> Result<Option<Arc<Fence>>> {
    prove_if_idle(legacy)?.map_or_else(|| Fence::try_record(legacy), |done| Ok(Some(done)))
}

pub(crate) fn prove_if_idle(legacy: Stream) -> Result<Option<Arc<Fence>>> {
    let Stream { device, raw, .. } = legacy;
    let is_idle = || -> Result<_> {
        if !device.is_started()? {
            return Ok(true);
        }
        // For the legacy stream both calls need the context.
        let _scope = (raw == RawStream::LEGACY).then(|| Scope::enter(device)).transpose()?;
        Ok(!device.is_capturing(raw)? && device.is_stream_done(raw)?)
    };
    Ok((unless_capture_is_starting(device, is_idle).transpose()? == Some(true)).then(|| Fence::done(legacy)))
}

/// A stranger that is destroyed with a word leaves its last fence, like any other.
pub(super) fn end_stream(closed: &Arc<Promise>) {
    for streams in STREAMS.get(closed.stream.device) {
        let mut streams = streams.lock();
        streams.drop_ended();
        if closed.id.is_some() && streams.strangers.remove(&closed.id) {
            streams.members.push(Arc::clone(closed));
        }
    }
}

/// After a reset no stream is left, and none has work.
pub(crate) fn forget(device: Device) {
    for streams in STREAMS.get(device) {
        let mut streams = streams.lock();
        streams.owned.retain(|owned| !owned.promise.was_reset());
        streams.members.retain(|member| !member.was_reset());
        streams.strangers.clear();
        (streams.spares, streams.spares_fenced) = Default::default();
    }
}

impl Streams {
    /// One look at the spares serves all earlier frees. `None` while one of them is capturing.
    fn fence_spares(&mut self, device: Device, stamp: Stamp) -> Result<Option<&[Arc<Fence>]>> {
        if !self.spares.is_empty() && self.spares_fenced.as_ref().is_none_or(|(at, _)| *at <= stamp) {
            let (at, mut busy) = (Stamp::tick(), Vec::new());
            for &spare in &self.spares {
                let Some(fence) = prove_without_barrier(Stream::new(device, spare))? else { return Ok(None) };
                busy.extend((!fence.was_seen_done()).then_some(fence));
            }
            self.spares_fenced = Some((at, busy));
        }
        Ok(Some(self.spares_fenced.as_ref().map_or(&[], |(_, busy)| busy)))
    }

    fn has_strangers(&self) -> bool {
        !self.strangers.is_empty()
    }

    fn add_stranger(&mut self, id: Option<StreamId>) {
        self.strangers
            .insert(id.filter(|_| self.strangers.len() < MAX_STRANGERS || self.strangers.contains(&id)));
    }

    /// A member that was only detached may still be in use.
    fn drop_ended(&mut self) {
        let has_left =
            |member: &mut Arc<Promise>| !member.holds() && (member.is_over() || !member.was_closed());
        for member in Vec::from_iter(self.members.extract_if(.., has_left)) {
            if !member.was_closed() {
                self.add_stranger(member.id);
            }
        }
    }
}

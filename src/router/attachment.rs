//! Attachments: built-in allocators registered on streams. Every change of the registry passes
//! through here, since it may end one.
//!
//! # Invariant
//!
//! A stream has an attachment exactly while its registry entry holds that attachment's object. The
//! stream is promised to live until then, and is not touched afterwards.

use std::collections::HashMap;
use std::sync::Arc;

use super::memory::DeviceMemory;
use crate::books::blocks::Origin;
use crate::books::object::{Object, not_attached};
use crate::books::stream_tags;
use crate::books::tag::{Held, TagId};
use crate::config::{AllocatorKind, MemoryKind};
use crate::device::{self, Device, RawStream};
use crate::error::Result;
use crate::insight::debug;
use crate::order::{Promise, Stream, Vouch};
use crate::plain::direct::Tally;
use crate::process::PerProcess;
use crate::registry::descriptor::{self, Created};
use crate::registry::{self, Callbacks};
use crate::sync::Mutex;

static ATTACHMENTS: PerProcess<Mutex<Attachments>> = PerProcess::new(Mutex::default);

/// By object.
#[derive(Default)]
pub(super) struct Attachments(pub(super) HashMap<usize, Attachment>);

pub(super) struct Attachment {
    pub(super) stream: RawStream,
    pub(super) callbacks: Callbacks,
    pub(super) descriptor: Created,
    /// `None` for a special handle, which means another stream in each call and is never destroyed.
    pub(super) vouch: Option<Arc<Vouch>>,
    pub(super) tag: TagId,
    pub(super) _held: Vec<Held>,
    /// Whether the tag was made for this stream's settings, which end with the attachment.
    pub(super) owns_tag: bool,
    pub(super) memory: MemoryKind,
    pub(super) tally: Arc<Tally>,
}

/// What the direct and thread-local allocators need of their attachment.
pub(crate) struct Terms {
    pub(crate) vouch: Arc<Vouch>,
    pub(crate) tag: TagId,
    pub(crate) memory: MemoryKind,
    pub(crate) tally: Arc<Tally>,
}

/// Ends the attachments of the streams that a reset of the device has destroyed.
pub(crate) fn end_those_destroyed(device: Device) {
    let is_destroyed = |promise: &Promise| device::same(promise.stream.device, device) && promise.was_reset();
    let end_one = |attachments: &mut Attachments| {
        let mut vouches = attachments.0.values().flat_map(|attachment| &attachment.vouch);
        let Some(stream) =
            vouches.find(|vouch| is_destroyed(&vouch.promise)).map(|vouch| vouch.promise.stream.raw)
        else {
            return Err(not_attached());
        };
        attachments.end(stream).inspect(|_| registry::set(stream, None))
    };
    while change(end_one).is_ok() {}
}

/// The device of a stream that is promised to live by an attachment. Makes no driver call.
pub(crate) fn attached_device(stream: RawStream) -> Option<Device> {
    registry::get(stream)?.attached_on
}

/// `special` is the stream that the attachment's special handle, if it has one, means in this call.
pub(crate) fn terms(object: Object, special: Option<Stream>) -> Result<Terms> {
    let attachments = ATTACHMENTS.get().lock();
    let attachment = attachments.0.get(&object.0).ok_or_else(not_attached)?;
    let vouch = match &attachment.vouch {
        Some(vouch) => Arc::clone(vouch),
        None => Arc::new(Vouch::new(special.ok_or_else(not_attached)?)?),
    };
    Ok(Terms { vouch, tag: attachment.tag, memory: attachment.memory, tally: Arc::clone(&attachment.tally) })
}

/// Whom this thread's request to the attachment is for. `stream` is its stream, if the caller knows it.
pub(crate) fn origin(object: Object, stream: Option<Stream>) -> Option<Origin> {
    let (raw, tag) = ATTACHMENTS.get().lock().0.get(&object.0).map(|found| (found.stream, found.tag))?;
    let here = || Some(Stream::new(attached_device(raw).or_else(|| device::current().ok())?, raw));
    Some(Origin { stream: stream.or_else(here)?, tag: tag.unless_scoped() })
}

/// Gives the tag to the streams that have no attachment, and to those that get one without a tag.
pub(super) fn retag_process(tag: TagId) -> Result<()> {
    change(|_| {
        tag.give_to_process();
        // The warm path trusts the tag that it has found for a stream until the registry is next written.
        registry::set(RawStream::LEGACY, registry::get(RawStream::LEGACY));
        Ok(None)
    })
}

/// Runs a change under the lock, and then reports on the attachment that it ended, if any.
pub(super) fn change(edit: impl FnOnce(&mut Attachments) -> Result<Option<Attachment>>) -> Result<()> {
    let ended = edit(&mut ATTACHMENTS.get().lock())?;
    debug::release_users(|block| !block.is_registered());
    if let Some(ended) = ended {
        descriptor::discard(ended.descriptor);
        if ended.owns_tag && registry::get(ended.stream).is_none_or(|entry| entry.tag != ended.tag.0) {
            stream_tags::end(ended.tag);
        }
        if Object(ended.callbacks.object).is(AllocatorKind::Direct) {
            log::info!("the direct allocator of stream {:#x} has ended: {}", ended.stream.0, ended.tally);
        }
    }
    Ok(())
}

impl Attachments {
    /// Ends the stream's attachment, if any. The caller replaces or removes the registry's entry.
    pub(super) fn end(&mut self, stream: RawStream) -> Result<Option<Attachment>> {
        let Some(object) = registry::get(stream).map(|entry| entry.callbacks.object) else { return Ok(None) };
        if let Some(vouch) = self.0.get(&object).and_then(|attachment| attachment.vouch.as_ref()) {
            let memory = DeviceMemory::of(vouch.promise.stream.device);
            memory.pool.detach(&vouch.promise, || vouch.end())?;
            if Object(object).is(AllocatorKind::ThreadLocal) {
                memory.locals.wait_for_warm_calls();
            }
        }
        Ok(self.0.remove(&object))
    }
}

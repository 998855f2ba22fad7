//! Changes which allocator serves a stream.

use std::sync::Arc;

use super::attachment::{Attachment, attached_device, change};
use super::callbacks::BUILT_IN;
use super::reset::notice_reset;
use super::settings::with_tag_settings;
use crate::books::object::Object;
use crate::books::tag::TagId;
use crate::books::{naming, stream_tags};
use crate::config::{AllocatorKind, AttachSettings, TagSettings};
use crate::device::RawStream;
use crate::error::{Error, Result, unless_shutdown};
use crate::insight::debug;
use crate::order::{self, Stream, Vouch};
use crate::pool::{Pool, Seat, Sleepers};
use crate::registry::{self, Callbacks, Entry, descriptor};

/// Registers a built-in allocator in place of whatever the stream has.
pub(crate) fn attach(stream: Stream, settings: &AttachSettings) -> Result<()> {
    let with =
        |tag| with_tag_settings(tag, settings.of_tag, Some(stream.device), || bind(stream, settings, tag));
    match &settings.tag {
        Some(name) => with(naming::hold_for(name, settings.of_tag)?.id()),
        None if settings.of_tag == TagSettings::default() => with(TagId::of_process()),
        None => {
            let (tag, is_handed_on) = stream_tags::take(stream.raw, settings.of_tag)?;
            // Its last stream may have left it asleep.
            let woken = if is_handed_on { Pool::of(stream.device).wake(Sleepers::Tag(tag)) } else { Ok(()) };
            woken.and_then(|()| with(tag)).inspect_err(|_| {
                if registry::get(stream.raw).is_none_or(|entry| entry.tag != tag.0) {
                    stream_tags::end(tag);
                }
            })
        }
    }
}

fn bind(stream: Stream, settings: &AttachSettings, tag: TagId) -> Result<()> {
    let raw = stream.raw;
    let object = Object::new(settings, tag != TagId::NONE, raw);
    let vouch = (!raw.is_special()).then(|| Vouch::new(stream).map(Arc::new)).transpose()?;
    let id = vouch.as_ref().and_then(|vouch| vouch.promise.id);
    change(|attachments| {
        let seat =
            id.filter(|_| settings.allocator == AllocatorKind::Pool).map(|id| Seat::new(stream, id, tag));
        // All that can fail comes before the old attachment ends.
        let heap = seat.map(|seat| Pool::of(stream.device).heap_for(&seat)).transpose()?;
        let descriptor = descriptor::create(BUILT_IN.into())?;
        let ended = attachments.end(raw).inspect_err(|_| descriptor::discard(descriptor))?;
        let object = heap.as_ref().map_or(object, |heap| object.with_heap(heap.number));
        if let (Some(_anchor), Some(vouch)) = (heap, &vouch) {
            Pool::of(stream.device).attach(object, &vouch.promise);
        }

        let callbacks = Callbacks { object: object.0, ..BUILT_IN };
        descriptor::edit(descriptor.address, |fields| {
            *fields = callbacks.into();
            Ok(())
        })?;
        let attachment = Attachment {
            stream: raw,
            callbacks,
            descriptor,
            vouch,
            tag,
            _held: tag.hold(),
            owns_tag: settings.tag.is_none() && settings.of_tag != TagSettings::default(),
            memory: settings.memory,
            tally: Arc::default(),
        };
        attachments.0.insert(object.0, attachment);
        let attached_on = (!raw.is_special()).then_some(stream.device);
        registry::set(
            raw,
            Some(Entry {
                descriptor: descriptor.address,
                callbacks,
                is_built_in: true,
                attached_on,
                tag: tag.0,
            }),
        );
        Ok(ended)
    })
}

/// Stores a copy of the descriptor under the stream.
pub(crate) fn register(stream: RawStream, descriptor: usize) -> Result<()> {
    let callbacks = descriptor::complete(descriptor)?;
    change(|attachments| {
        let mut entry = Entry { descriptor, callbacks, is_built_in: false, attached_on: None, tag: 0 };
        let ended = match attachments.0.get(&callbacks.object) {
            Some(own) if own.stream == stream => {
                entry.is_built_in = callbacks.same_functions(&own.callbacks);
                (entry.attached_on, entry.tag) = (attached_device(stream), own.tag.0);
                None
            }
            _ if Object(callbacks.object).is_built_in() => {
                return Err(Error::invalid(
                    "a built-in allocator's object serves only the stream that it is attached to; call \
                     aclallocAttach on this stream instead",
                ));
            }
            _ => attachments.end(stream)?,
        };
        registry::set(stream, Some(entry));
        Ok(ended)
    })
}

/// Removes the stream's entry, whoever's it is.
pub(crate) fn unregister(stream: RawStream) -> Result<()> {
    change(|attachments| attachments.end(stream).inspect(|_| registry::set(stream, None)))
}

/// Removes the stream's entry if it is a built-in allocator's, and leaves a user's own.
pub(crate) fn detach(stream: RawStream) -> Result<()> {
    change(|attachments| match registry::get(stream) {
        Some(entry) if Object(entry.callbacks.object).is_built_in() => {
            attachments.end(stream).inspect(|_| registry::set(stream, None))
        }
        _ => Ok(None),
    })
}

/// Lets go of a stream that is about to be destroyed. If this fails, the stream must stay.
pub(crate) fn end_stream(stream: Stream) -> Result<()> {
    notice_reset(stream.device);
    debug::release_users(|block| block.stream == stream);
    let closed = detach(stream.raw).and_then(|()| order::end_stream(stream));
    unless_shutdown(closed.map(|promise| Pool::of(stream.device).end_stream(&promise)))
}

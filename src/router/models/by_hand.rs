//! The sleeps and wakes that the program asks for itself: of a tag, of a model, or of the whole pool.

use super::roster::{self, is_pinned};
use super::swap::{self, Swap};
use super::waking;
use crate::books::naming;
use crate::books::tag::{Held, TagId};
use crate::device;
use crate::device::callback::check_outside;
use crate::error::{Error, Result};
use crate::pool::{Bedtime, Contents, SleepWait, Sleepers};
use crate::router::memory::DeviceMemory;
use crate::router::shortage;

/// Gives the physical memory of a tag, or of the whole pool, back to the driver and keeps its
/// addresses. Nothing may touch its blocks until [`wake`]. Sleeping again does nothing.
pub(crate) fn sleep(device: i32, tag: Option<&str>, contents: Contents, wait: SleepWait) -> Result<()> {
    check_outside()?;
    let (memory, held) = (DeviceMemory::of(device::get(device)?), tag.map(naming::find).transpose()?);
    let tag = held.as_ref().map(Held::id);
    let touched = tag.map(|tag| memory.pool.models_with_part_of(tag)).unwrap_or_default();
    let is_meant = |model: TagId| tag.is_none_or(|tag| tag == model) || touched.contains(&model);
    let roster = swap::lock_between_swaps(|model, _| is_meant(model));
    let models: Vec<_> = roster.models.keys().copied().filter(|&model| is_meant(model)).collect();
    for model in &models {
        let refuse = |why| {
            Err(Error::invalid(format!("model {:?} cannot sleep {why}", model.name().unwrap_or_default())))
        };
        if roster.models[model].stays > 0 || roster.models[model].swap.is_some() {
            return refuse("while it is active; leave it first");
        } else if tag.is_some() && is_pinned(*model) {
            return refuse("while it is pinned");
        }
    }
    let sleepers = tag.map_or(Sleepers::All, |tag| {
        if models.contains(&tag) { Sleepers::Model(tag) } else { Sleepers::Tag(tag) }
    });
    if matches!(sleepers, Sleepers::Tag(tag) if memory.accounts.of(tag).is_some_and(|own| own.has_unpooled_blocks()))
    {
        return Err(Error::not_supported(
            "the tag has blocks of the direct or thread-local allocator, and only the pool's can sleep",
        ));
    }
    let is_discarding = matches!(sleepers, Sleepers::Model(model) if model.settings().discard == Some(true));
    let contents = if is_discarding { Contents::Discard } else { contents };
    let mut swap = Swap::begin(roster, models, memory.device);
    swap::sleep(memory, Bedtime { sleepers, contents, wait }).inspect(|()| swap.has_slept = true)
}

/// Gives a sleeping tag, or all that sleep, memory again. Waking again does nothing.
pub fn wake(device: i32, tag: Option<&str>) -> Result<()> {
    check_outside()?;
    let (memory, held) = (DeviceMemory::of(device::get(device)?), tag.map(naming::find).transpose()?);
    let tag = held.as_ref().map(Held::id);
    let model = tag.filter(|tag| roster::lock().models.contains_key(tag));
    shortage::overcome_to_wake(memory, tag, || match model {
        Some(model) => waking::wake_model(memory, model),
        None => waking::wake(memory, tag.map_or(Sleepers::All, Sleepers::Tag)),
    })
}

/// Whether some of a tag's memory is asleep, on any device.
pub(crate) fn is_asleep(tag: &str) -> Result<bool> {
    let tag = naming::hold(tag)?;
    Ok(DeviceMemory::all().any(|memory| memory.pool.asleep_bytes(Sleepers::Tag(tag.id())) > 0))
}

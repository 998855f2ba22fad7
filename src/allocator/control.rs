//! What a program decides for its memory: settings, tags, trimming and sleep.

use super::insight::{self, debug};
use super::memory::{DeviceMemory, Patience};
use super::startup::{keep_floors, start, used_devices};
use super::tag::TagId;
use super::{idle, shortage, user};
use crate::config::{self, TagSettings};
use crate::device::{self, Device};
use crate::error::{Error, Result};

/// What becomes of a sleeping tag's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contents {
    /// They wait in the host's memory.
    Keep,
    /// They are undefined after waking.
    Discard,
}

/// Changes the process-wide settings that `settings` names, as in `"limit=8GiB"`.
///
/// A bad string changes nothing. Idle memory above a new limit is released at once.
pub fn configure(settings: &str) -> Result<()> {
    let earlier = config::configure(settings)?;
    let now = config::current();
    let apply = || -> Result<_> {
        if now.reserve.is_some() && now.reserve != earlier.reserve {
            start(DeviceMemory::of(device::current()?))?;
        }
        for memory in used_devices() {
            if now.avoids_vmm != earlier.avoids_vmm {
                switch_vmm(memory)?;
            }
            if now.reserve != earlier.reserve {
                keep_floors(memory)?;
            }
            if now.peers != earlier.peers {
                memory.pool.open_to_peers()?;
            }
            idle::watch();
        }
        if now.trace != earlier.trace { insight::follow_settings() } else { Ok(()) }
    };
    let outcome = apply().inspect_err(|_| config::restore(earlier));
    insight::follow_settings_or_log();
    outcome?;
    // The setting stands. What cannot be released now is released at the next miss.
    DeviceMemory::all().for_each(|memory| drop(memory.shrink_to_limit()));
    Ok(())
}

/// Changes the settings of a tag that `settings` names: `budget`, `reserve` and `vmm`.
///
/// They hold on each device apart. A budget below the tag's live bytes only stops new allocations.
pub fn configure_tag(tag: &str, settings: &str) -> Result<()> {
    let settings = TagSettings::parse(settings)?;
    let place = settings.reserve.flatten().map(|_| device::current()).transpose()?;
    with_tag_settings(TagId::named(tag)?, settings, place, || Ok(()))
}

/// Changes a tag's settings and runs `then`, or changes nothing. The tag counts as used on `device`.
pub(super) fn with_tag_settings<T>(
    tag: TagId,
    settings: TagSettings,
    device: Option<Device>,
    then: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let earlier = edit_tag(tag, |earlier| settings.over(earlier));
    let apply = || -> Result<_> {
        if settings.vmm.is_some() && settings.vmm != earlier.vmm {
            used_devices().try_for_each(switch_vmm)?;
        }
        if let Some(memory) = device.map(DeviceMemory::of) {
            start(memory)?;
            memory.pool.open_section(memory, tag);
        }
        if tag.settings().reserve.flatten().is_some() {
            used_devices().try_for_each(keep_floors)?;
        }
        then()
    };
    apply().inspect_err(|_| _ = edit_tag(tag, |_| earlier))
}

pub(super) fn drop_budget_and_floor(tag: TagId) {
    edit_tag(tag, |settings| TagSettings { budget: None, reserve: None, ..settings });
}

/// Changes a tag's settings on every device, and returns the earlier ones.
fn edit_tag(tag: TagId, edit: impl FnOnce(TagSettings) -> TagSettings) -> TagSettings {
    let earlier = tag.edit(edit);
    DeviceMemory::all().for_each(|memory| memory.accounts.update(tag));
    earlier
}

/// Waits for earlier frees on a device, then releases idle memory until at most `keep` bytes of it
/// are left. Returns the bytes released.
pub fn trim(device: i32, keep: usize) -> Result<usize> {
    let device = device::get(device)?;
    device::wait_for_prompt_releases(device);
    user::finish_delayed_on(device)?;
    DeviceMemory::of(device).trim(keep, Patience::Wait)
}

/// Waits for all work on a device, unless that would spoil an announced capture.
pub(crate) fn synchronize(device: Device) -> Result<()> {
    if DeviceMemory::of(device).graphs.synchronize(device)? {
        return Ok(());
    }
    let message =
        "a graph is being captured, and waiting for its device would spoil it; try again afterwards";
    Err(Error::not_supported(message).quiet())
}

/// Keeps one device's allocators within a share of its memory, beside the process's limit.
pub(crate) fn limit_to_share(device: Device, share: f64) -> Result<()> {
    if !(0.0..=1.0).contains(&share) {
        return Err(Error::invalid(format!("the fraction {share} is not from 0 to 1")));
    }
    let memory = DeviceMemory::of(device);
    memory.ledger.limit_to_share(share);
    memory.shrink_to_limit()
}

/// Trims each GPU that has been used. Goes on after a failure, and reports the first.
pub(crate) fn trim_gpus() -> Result<()> {
    let gpus = used_devices().filter(|memory| !memory.device.is_host());
    gpus.map(|memory| trim(memory.device.ordinal(), 0).map(drop)).fold(Ok(()), Result::and)
}

/// Gives the physical memory of a tag, or of the whole pool, back to the driver and keeps its
/// addresses. Nothing may touch its blocks until [`wake`]. Sleeping again does nothing.
pub(crate) fn sleep(device: i32, tag: Option<&str>, contents: Contents) -> Result<()> {
    let (memory, tag) = (DeviceMemory::of(device::get(device)?), tag.map(TagId::find).transpose()?);
    if tag.and_then(|tag| memory.accounts.of(tag)).is_some_and(|account| account.has_unpooled_blocks()) {
        return Err(Error::not_supported(
            "the tag has blocks of the direct or thread-local allocator, and only the pool's can sleep",
        ));
    }
    debug::around_sleep(memory.device, tag, contents, || memory.pool.sleep(memory, tag, contents))
}

/// Gives a sleeping tag, or all that sleep, memory again. Waking again does nothing.
pub fn wake(device: i32, tag: Option<&str>) -> Result<()> {
    let (memory, tag) = (DeviceMemory::of(device::get(device)?), tag.map(TagId::find).transpose()?);
    let wake = || memory.pool.wake(memory.page, tag);
    let size = memory.pool.asleep_bytes(tag);
    shortage::overcome(memory, tag.unwrap_or(TagId::NONE), size, || memory.retry_with_relief(wake(), wake))?;
    debug::restore_guards();
    // Sleep has released the idle part of the floor. The blocks are back whether or not that is.
    let _ = memory.pool.fill_floors(memory);
    Ok(())
}

fn switch_vmm(memory: &DeviceMemory) -> Result<()> {
    if memory.pool.has_memory_of_wrong_kind(memory) {
        memory.trim(0, Patience::Wait)?;
    }
    if memory.pool.has_memory_of_wrong_kind(memory) {
        return Err(Error::invalid(
            "bad setting \"vmm\": memory of the other kind is in use; set it before the first allocation",
        ));
    }
    Ok(())
}

//! Puts changed settings into effect: the process's, and a tag's.

use std::sync::atomic::Ordering::Relaxed;

use super::memory::DeviceMemory;
use super::startup::{keep_floors, start, used_devices};
use super::{attachment, caches, idle, neighbours};
use crate::books::tag::{Held, TagId};
use crate::books::{Patience, edit_tag, naming};
use crate::config::{self, TagSettings};
use crate::device::callback::check_outside;
use crate::device::{self, Device};
use crate::error::{Error, Result};
use crate::pool::pinned;
use crate::{group, insight};

/// Changes the process-wide settings that `settings` names, as in `"limit=8GiB"`.
///
/// A bad string changes nothing. Idle memory above a new limit is released at once.
pub fn configure(settings: &str) -> Result<()> {
    check_outside()?;
    let earlier_tag = TagId::of_process();
    let earlier_group = group::settings();
    let earlier = config::configure(settings)?;
    let now = config::current();
    let apply = || -> Result<_> {
        let tag = now.tag.map_or(Ok(TagId::NONE), |name| naming::hold(name).map(Held::keep))?;
        if now.group != earlier_group {
            follow_group()?;
        }
        let has_new_guarantee =
            now.group.guarantee.is_some() && now.group.name.is_some() && now.group != earlier_group;
        if (now.reserve.is_some() && now.reserve != earlier.reserve) || has_new_guarantee {
            start(DeviceMemory::of(device::current()?))?;
        }
        for memory in used_devices() {
            if now.vmm != earlier.vmm {
                switch_vmm(memory)?;
            }
            if now.reserve != earlier.reserve {
                keep_floors(memory)?;
            }
            if now.peers != earlier.peers {
                memory.pool.open_to_peers()?;
            }
        }
        if used_devices().next().is_some() || pinned::figures().reserved.current > 0 {
            idle::watch();
        }
        if now.trace != earlier.trace {
            insight::follow_settings()?;
        }
        if config::names_the_tag(settings) {
            edit_tag(tag, |earlier| now.of_tag.over(earlier));
        }
        if tag == earlier_tag { Ok(()) } else { attachment::retag_process(tag) }
    };
    let outcome = apply().inspect_err(|_| {
        config::restore(earlier);
        // The caller reports the failure that led here.
        let _ = (now.group != earlier_group).then(follow_group);
    });
    insight::follow_settings_or_log();
    outcome?;
    // The setting stands. What cannot be released now is released at the next miss.
    DeviceMemory::all().for_each(|memory| drop(caches::shrink_to_limit(memory)));
    let _ = pinned::shrink_to_limit();
    if now.headroom != earlier.headroom {
        used_devices().for_each(|memory| drop(memory.pool.check_headroom()));
    }
    Ok(())
}

fn follow_group() -> Result<()> {
    group::follow_name()?;
    let is_in_use =
        |memory: &&DeviceMemory| memory.is_used.load(Relaxed) || memory.ledger.grants.place().is_some();
    DeviceMemory::all().filter(is_in_use).try_for_each(neighbours::join)
}

/// Changes the settings of a tag that `settings` names: `budget`, `reserve` and `vmm`, and a model's.
///
/// They hold on each device apart. A budget below the tag's live bytes only stops new allocations.
pub fn configure_tag(tag: &str, settings: &str) -> Result<()> {
    check_outside()?;
    let settings = TagSettings::parse(settings)?;
    let place = settings.reserve.flatten().map(|_| device::current()).transpose()?;
    with_tag_settings(naming::hold_for(tag, settings)?.id(), settings, place, || Ok(()))
}

/// Changes a tag's settings and runs `then`, or changes nothing. The tag counts as used on `device`.
pub(crate) fn with_tag_settings<T>(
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
            memory.pool.open_section(tag);
        }
        if tag.settings().reserve.flatten().is_some() {
            used_devices().try_for_each(keep_floors)?;
        }
        then()
    };
    apply().inspect_err(|_| _ = edit_tag(tag, |_| earlier))
}

fn switch_vmm(memory: &DeviceMemory) -> Result<()> {
    if memory.pool.has_memory_of_wrong_kind() {
        caches::trim(memory, 0, Patience::Wait)?;
    }
    if memory.pool.has_memory_of_wrong_kind() {
        return Err(Error::invalid(
            "bad setting \"vmm\": memory of the other kind is in use; set it before the first allocation",
        ));
    }
    Ok(())
}

//! Keeps callers out of a model while it falls asleep or wakes on one device, and puts it to sleep.

use std::sync::Arc;

use super::roster::{self, LOOK_AGAIN, Locked};
use crate::books::Books;
use crate::books::tag::TagId;
use crate::device::{self, Device};
use crate::error::{Error, ErrorCode, Result, retry_after};
use crate::insight::debug;
use crate::order::{KnownWork, this_thread};
use crate::pool::{self, Bedtime, Contents, SleepWait, Sleepers};
use crate::router::memory::DeviceMemory;
use crate::router::reset::notice_reset;

/// Keeps callers out of some models. They count as asleep on the device afterwards, unless they were woken, since
/// a failure may leave any part so.
pub(super) struct Swap {
    models: Vec<TagId>,
    device: Device,
    pub(super) has_woken: bool,
    pub(super) has_slept: bool,
    /// Whether a sleep has left all as it was.
    keeps_its_place: bool,
}

impl Swap {
    /// None of the models may have a stay or a swap.
    pub(super) fn begin(mut roster: Locked, models: Vec<TagId>, device: Device) -> Self {
        for (_, model) in roster.models.iter_mut().filter(|(tag, _)| models.contains(tag)) {
            model.swap = Some((device, this_thread()));
            model.asleep_on.retain(|&other| !device::same(other, device));
        }
        Self { models, device, has_woken: false, has_slept: false, keeps_its_place: false }
    }
}

impl Drop for Swap {
    fn drop(&mut self) {
        let mut roster = roster::lock();
        let now = roster.tick();
        for (_, model) in roster.models.iter_mut().filter(|(tag, _)| self.models.contains(tag)) {
            model.swap = None;
            if self.has_woken {
                model.used_at = now;
            } else if !self.keeps_its_place {
                model.asleep_on.push(self.device);
            }
        }
        if self.has_woken || self.has_slept {
            roster.swaps_ended += 1;
            roster.note_change();
        }
        roster.admit(true);
        roster::notify();
    }
}

/// Waits until no other thread is swapping one of the wanted models.
pub(super) fn lock_between_swaps(is_wanted: impl Fn(TagId, Device) -> bool) -> Locked {
    let (mut roster, own) = (roster::lock(), this_thread());
    let is_in_the_way =
        |tag, swap: Option<_>| swap.is_some_and(|(device, by)| by != own && is_wanted(tag, device));
    while roster.models.iter().any(|(&tag, model)| is_in_the_way(tag, model.swap)) {
        roster = roster::wait(roster, LOOK_AGAIN);
    }
    roster
}

/// That of every device in use, since a peer's streams may read a model too.
pub(super) fn known_work() -> Result<Option<KnownWork>> {
    KnownWork::on(Books::in_use().map(|books| books.device))
}

pub(super) fn sleep(memory: &DeviceMemory, bedtime: Bedtime) -> Result<()> {
    notice_reset(memory.device);
    let attempt = || {
        debug::around_sleep(memory.device, bedtime.sleepers, bedtime.contents, || memory.pool.sleep(bedtime))
    };
    // The backup of a sleep that failed may hold the pinned memory that this one lacks.
    let retry_releases =
        || Ok(device::has_kept_releases(memory.device) && device::retry_releases(memory.device).is_ok());
    retry_after(attempt(), retry_releases, attempt)
}

/// Whether only this model cannot sleep just now: the host has no room for it, or a capture is in the way.
pub(super) fn is_obstacle(error: &Error) -> bool {
    error.is_out_of_memory() || error.code() == ErrorCode::NOT_SUPPORTED
}

/// Puts a model that has no stay and no swap to sleep, after the work from before it was last left.
pub(super) fn evict(mut roster: Locked, memory: &DeviceMemory, model: TagId) -> Result<()> {
    let work = roster.models.get_mut(&model).and_then(|model| model.work.clone());
    let mut swap = Swap::begin(roster, vec![model], memory.device);
    let sleep = || {
        let work = work.map_or_else(|| known_work()?.map(Arc::new).ok_or_else(pool::capturing), Ok)?;
        if work.fences_near(memory.device).any(|fence| fence.is_done() != Ok(true)) {
            roster::lock().note_hold_up();
        }
        let contents =
            if model.settings().discard == Some(true) { Contents::Discard } else { Contents::Keep };
        sleep(
            memory,
            Bedtime { sleepers: Sleepers::Model(model), contents, wait: SleepWait::SinceLeft(model, &work) },
        )
    };
    let outcome = sleep();
    (swap.has_slept, swap.keeps_its_place) =
        (outcome.is_ok(), !memory.pool.is_any_asleep(Sleepers::Tag(model)));
    outcome
}

//! Entering a model, waiting for that, and leaving it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::roster::{self, Grip, Guest, LOOK_AGAIN, Locked, Manner, Roster, Waiter, is_pinned};
use super::{swap, usher, waking};
use crate::books::naming;
use crate::books::scope::{self, Scope};
use crate::books::tag::{Role, TagId};
use crate::device::sleepers;
use crate::error::{Error, ErrorCode, Result};
use crate::order::this_thread;
use crate::process;
use crate::router::memory::DeviceMemory;

/// A place in the queue, and then inside the model.
struct Stay {
    number: u64,
    /// A forked child has a roster of its own.
    epoch: u32,
}

/// The scope of a stay that has begun, or `None` if the caller would have to queue.
pub(crate) fn try_enter(name: &str, manner: Manner) -> Result<Option<Scope>> {
    let (mut roster, guest) = arrive(name, manner)?;
    if !(roster.is_ready(guest.model) && (roster.is_open() || roster.usher == guest.thread)) {
        return Ok(None);
    }
    roster.let_in(guest);
    Ok(Some(scope_of(guest)))
}

/// The scope of a stay that begins when it is the caller's turn: see [`Scope::await_turn`].
pub(crate) fn request(name: &str, manner: Manner, timeout: Option<Duration>) -> Result<Scope> {
    if let Some(scope) = try_enter(name, manner)? {
        return Ok(scope);
    }
    let stays = Scope::present().map(|around| around.stays()).unwrap_or_default();
    let grip = Grip { stays, thread: (!manner.is_asynchronous).then(this_thread) };
    let (mut roster, guest) = arrive(name, manner)?;
    if roster.usher == guest.thread {
        return Err(Error::not_supported(format!(
            "model {name:?} is asleep, and a pressure callback that runs for a wake cannot wait for another"
        )));
    }
    roster.queue.push_back(Waiter { guest, grip, since: Instant::now(), timeout });
    roster.admit(true);
    usher::call(roster);
    Ok(scope_of(guest))
}

/// Has the model woken once there is room for it, and nobody is waiting.
pub(crate) fn prefetch(name: &str) -> Result<()> {
    let (mut roster, Guest { model, number, .. }) = arrive(name, Manner::default())?;
    if !roster.is_ready(model) && !roster.prefetches.contains(&model) {
        roster.prefetches.push_back(model);
    }
    // It is about to be used, and so is the last that should sleep.
    roster.models.entry(model).and_modify(|model| model.used_at = number);
    usher::call(roster);
    Ok(())
}

/// Lets go of what is kept for models whose blocks were all freed, and says whether any is gone. No lock may
/// be held.
pub(crate) fn tidy(memory: &DeviceMemory) -> bool {
    memory.pool.forget_freed_sleepers();
    waking::wake_empty_models(memory);
    let mut roster = roster::lock();
    let before = roster.models.len();
    roster.drop_spent_models();
    roster.models.len() < before
}

fn arrive(name: &str, manner: Manner) -> Result<(Locked, Guest)> {
    let (held, mut roster) = (naming::hold(name)?, roster::lock());
    let guest = Guest { model: roster.enrol(held), number: roster.tick(), manner, thread: this_thread() };
    if sleepers::was_asleep_at_fork(guest.model.0)
        && !(manner.is_loading || roster.models[&guest.model].has_loaded)
    {
        return Err(Error::not_supported(format!(
            "model {name:?} was asleep when this process was forked, and only its parent has the bytes; load it \
             after the fork"
        )));
    }
    Ok((roster, guest))
}

fn scope_of(Guest { number, model, manner, .. }: Guest) -> Scope {
    let role = if manner.is_loading { Role::Loaded } else { Role::Working };
    Scope::of_model(model, role, Arc::new(Stay { number, epoch: process::epoch() }))
}

impl scope::Stay for Stay {
    fn number(&self) -> u64 {
        if self.epoch == process::epoch() { self.number } else { 0 }
    }

    fn await_turn(&self, at_most: Duration) -> Result<bool> {
        let (mut roster, mut start) = (roster::lock(), None);
        while self.epoch == process::epoch() && !roster.inside.contains_key(&self.number) {
            let until_timeout = roster.time_left(self.number);
            if let Some(refusal) = roster.refused.get(&self.number) {
                return Err(refusal.clone());
            }
            let left = at_most.saturating_sub(start.get_or_insert_with(Instant::now).elapsed());
            if left.is_zero() {
                return Ok(false);
            }
            roster = roster::wait(roster, left.min(until_timeout));
        }
        Ok(true)
    }

    fn hand_on(&self) {
        roster::lock().inside.entry(self.number()).and_modify(|guest| guest.manner.may_change_threads = true);
    }
}

impl Roster {
    /// Refuses a caller whose time is up, unless all that it waits for is the copying for its own model.
    fn time_left(&mut self, number: u64) -> Duration {
        let waiter = self.queue.iter().find(|waiter| waiter.guest.number == number);
        let Some(&Waiter { guest, since, timeout: Some(timeout), .. }) = waiter else { return Duration::MAX };
        if let Some(left) = timeout.checked_sub(since.elapsed()) {
            return left;
        }
        let is_next = self.queue.front().is_some_and(|first| first.guest.model == guest.model);
        if !is_next || self.hold_up.is_some() || !self.hungry.is_empty() {
            let (name, active) = (guest.model.name().unwrap_or_default(), self.active_names());
            let message =
                format!("model {name:?} did not get its turn within {timeout:?}; active now: {active}");
            self.refuse(number, Error::new(ErrorCode::WAIT_TIMEOUT, message).quiet());
        }
        LOOK_AGAIN
    }
}

impl Drop for Stay {
    fn drop(&mut self) {
        if self.epoch != process::epoch() {
            return;
        }
        let mut roster = roster::lock();
        let Some(Guest { model: tag, .. }) = roster.inside.remove(&self.number) else {
            roster.refused.remove(&self.number);
            roster.leave_queue(self.number);
            roster.admit(true);
            return usher::call(roster);
        };
        let (now, can_sleep) = (roster.tick(), !is_pinned(tag));
        let model = roster.models.get_mut(&tag).expect("a model with callers stays enrolled");
        (model.stays, model.used_at) = (model.stays - 1, now);
        let (_outdated, is_last) = (model.work.take(), model.stays == 0 && model.has_loaded);
        if can_sleep {
            roster.note_change();
        }
        usher::call(roster);
        if is_last && can_sleep && !scope::is_thread_ending() {
            note_work(tag, now);
        }
    }
}

/// Without this, a sleep takes its fences when it begins, and so waits for later work too.
fn note_work(model: TagId, left_at: u64) {
    let Ok(Some(work)) = swap::known_work() else { return };
    let (mut work, mut roster) = (Some(Arc::new(work)), roster::lock());
    if let Some(model) = roster.models.get_mut(&model).filter(|model| model.used_at == left_at) {
        std::mem::swap(&mut model.work, &mut work);
    }
    drop(roster);
}

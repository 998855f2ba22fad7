//! Makes room on a device out of its models: at once from those that rest, and in time from those that are active.

use std::time::Instant;

use super::outlook::Outlook;
use super::roster::{self, Grip, Hunger, LOOK_AGAIN, STANDSTILL};
use super::swap;
use crate::books::account::is_device_short;
use crate::books::scope::{self, Scope};
use crate::books::tag::TagId;
use crate::device::{self, Device};
use crate::error::{Error, ErrorCode, Result};
use crate::order::this_thread;
use crate::router::memory::DeviceMemory;
use crate::router::{neighbours, relief};

/// How often a request tries again because other threads' swaps have ended meanwhile.
const LOST_RACES: usize = 64;

/// A refusal that the resting models could not help.
pub(super) struct Lack {
    pub(super) refusal: Error,
    /// Whether one of them will be able to sleep when a capture has ended.
    pub(super) is_passing: bool,
}

/// The neighbours' idle memory counts as free.
pub(super) fn outlook(memory: &DeviceMemory) -> Result<Outlook<'_>> {
    Ok(Outlook::new(memory, neighbours::free_memory(memory)?.min(memory.ledger.room_within_limit())))
}

/// Runs `attempt`, which needs `size` bytes, and puts resting models to sleep while that can help.
pub(super) fn evicting<T>(
    memory: &DeviceMemory,
    size: usize,
    spared: TagId,
    attempt: impl Fn() -> Result<T>,
) -> Result<Result<T, Lack>> {
    let (mut spared, mut obstacle, mut races) = (vec![spared], None::<Error>, 0..LOST_RACES);
    let between_swaps = || swap::lock_between_swaps(|_, device| device::same(device, memory.device));
    loop {
        let swaps = roster::lock().swaps_ended;
        let refusal = match attempt() {
            Err(error) if is_device_short(&error) => error,
            outcome => return outcome.map(Ok),
        };
        let (outlook, roster) = (outlook(memory)?, between_swaps());
        if roster.swaps_ended != swaps && races.next().is_some() {
            continue;
        }
        let victim = outlook.resting(&roster, &spared).first().map(|&(tag, _)| tag);
        let Some(victim) = victim.filter(|_| outlook.shortfall(&roster, size, &spared) == 0) else {
            let is_passing = obstacle.as_ref().is_some_and(|error| error.code() == ErrorCode::NOT_SUPPORTED);
            let with_reason = |reason| Error::out_of_memory(format!("{refusal}, and {reason}"));
            return Ok(Err(Lack {
                refusal: obstacle.map_or_else(|| refusal.clone(), with_reason),
                is_passing,
            }));
        };
        match swap::evict(roster, memory, victim) {
            Err(error) if swap::is_obstacle(&error) => {
                let name = victim.name().unwrap_or_default();
                obstacle = Some(Error::new(error.code(), format!("model {name:?} cannot sleep: {error}")));
                spared.push(victim);
            }
            outcome => outcome?,
        }
    }
}

/// Runs a request for `size` bytes that was refused again, as models other than `spared` make room. No lock may
/// be held.
pub(in crate::router) fn relieve<T>(
    memory: &DeviceMemory,
    (size, spared): (usize, TagId),
    outcome: Result<T>,
    attempt: &dyn Fn() -> Result<T>,
) -> Result<T> {
    match outcome {
        Err(error) if is_device_short(&error) && !roster::lock().models.is_empty() => {
            feed(memory, size, spared, attempt)
        }
        outcome => outcome,
    }
}

/// Runs a request for memory that is not entered in the books, and makes room for it.
pub(crate) fn with_room_outside<T>(
    device: Device,
    size: usize,
    attempt: impl Fn() -> Result<T>,
) -> Result<T> {
    let attempt = || relief::with_room_outside(device, size, &attempt);
    relieve(DeviceMemory::of(device), (size, TagId::NONE), attempt(), &attempt)
}

/// Inside a model, an allocation also waits for other threads to leave theirs. It may hold a lock that they
/// need, such as Python's, so a standstill ends that. An event loop does not wait at all.
#[cold]
fn feed<T>(memory: &DeviceMemory, size: usize, spared: TagId, attempt: &dyn Fn() -> Result<T>) -> Result<T> {
    struct Hungry(u64);
    impl Drop for Hungry {
        fn drop(&mut self) {
            let mut roster = roster::lock();
            roster.hungry.remove(&self.0);
            roster.admit(true);
            roster::notify();
        }
    }

    let (own, thread) = (scope::present_model(), this_thread());
    let grip = Grip {
        stays: Scope::present().map(|around| around.stays()).unwrap_or_default(),
        thread: Some(thread),
    };
    let loaded = own.and_then(|own| memory.pool.bytes_of_models().get(&own).copied()).unwrap_or(0);
    let working = own
        .and_then(|own| memory.accounts.get(own))
        .map_or(0, |own| own.usage().resident())
        .saturating_sub(loaded);
    let is_loading = TagId::NONE.unless_scoped().sleeps_with().is_some();
    let mut roster = roster::lock();
    let is_on_a_loop =
        roster.inside.values().any(|guest| guest.thread == thread && guest.manner.is_asynchronous);
    let (hungry, mut progress) = (Hungry(roster.tick()), (roster.changes, Instant::now()));
    roster.hungry.insert(hungry.0, Hunger { grip, tried_at: None });
    drop(roster);
    loop {
        let changes = roster::lock().changes;
        let refusal = match evicting(memory, size, spared, attempt)? {
            Ok(granted) => {
                if let Some(own) = own.filter(|_| !is_loading) {
                    roster::lock()
                        .models
                        .entry(own)
                        .and_modify(|model| model.margin = model.margin.max(working + size));
                }
                return Ok(granted);
            }
            Err(lack) if own.is_none() || is_on_a_loop => return Err(lack.refusal),
            Err(lack) => lack.refusal,
        };
        let (outlook, mut roster) = (outlook(memory)?, roster::lock());
        roster.hungry.entry(hungry.0).and_modify(|hunger| hunger.tried_at = Some(changes));
        if roster.changes != progress.0 {
            progress = (roster.changes, Instant::now());
        }
        if roster.changes == changes {
            if !outlook.has_hope(&roster, size, &[]) || progress.1.elapsed() > STANDSTILL {
                // Its stays can end now, so the others keep their hope.
                roster.hungry.remove(&hungry.0);
                drop(roster);
                return Err(refusal);
            }
            roster = roster::wait(roster, LOOK_AGAIN);
        }
        roster.hungry.entry(hungry.0).and_modify(|hunger| hunger.tried_at = None);
    }
}

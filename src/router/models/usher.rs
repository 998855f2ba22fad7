//! The thread that makes room for the queue, wakes its models, and refuses those who would wait for ever.

use std::time::{Duration, Instant};

use super::outlook::Outlook;
use super::room::{evicting, outlook};
use super::roster::{self, LOOK_AGAIN, Locked, Roster};
use super::{swap, waking};
use crate::books::tag::TagId;
use crate::device::background;
use crate::error::{Error, ErrorCode, Result};
use crate::order::this_thread;
use crate::pool::Sleepers;
use crate::router::memory::DeviceMemory;
use crate::router::neighbours::{Errand, Need};
use crate::router::shortage;

/// A capture that lasts longer than this is probably waiting for the caller.
const LONGEST_CAPTURE: Duration = Duration::from_secs(10);
/// Few requests take longer.
const SUSPICIOUS_STANDSTILL: Duration = Duration::from_secs(20);

/// A model to wake, and the caller who waits for it. A prefetch has none.
#[derive(Clone, Copy, PartialEq)]
struct Wish {
    model: TagId,
    caller: Option<u64>,
}

/// What a wish lacks on one device.
struct Demand {
    memory: &'static DeviceMemory,
    size: usize,
    is_passing: bool,
}

/// Says that the roster has changed, and starts the thread if it has work.
pub(super) fn call(mut roster: Locked) {
    /// A thread that panics, is stopped or never starts must leave nobody waiting.
    struct OnDuty(bool);
    impl Drop for OnDuty {
        fn drop(&mut self) {
            if self.0 {
                let mut roster = roster::lock();
                while let Some(number) = roster.queue.back().map(|last| last.guest.number) {
                    roster.refuse(
                        number,
                        Error::new(ErrorCode::FAILURE, "the thread that wakes models cannot run"),
                    );
                }
                roster.has_usher = false;
            }
        }
    }

    if !roster.has_waiters() {
        return;
    }
    roster::notify();
    if !std::mem::replace(&mut roster.has_usher, true) {
        drop(roster);
        let mut duty = OnDuty(true);
        background::repeat("aclalloc-models", Duration::ZERO, move |pause| {
            let duty = &mut duty;
            background::act_for_callers();
            duty.0 = step();
            duty.0.then_some(pause)
        });
    }
}

/// False once it has gone off duty.
fn step() -> bool {
    let mut roster = roster::lock();
    roster.usher = this_thread();
    let (wishes, changes) = (roster.wishes(), roster.changes);
    drop(roster);
    let mut unmet = Vec::new();
    for wish in wishes {
        match serve(wish) {
            Ok(Some(demand)) => unmet.push((wish, demand)),
            outcome => return settle(wish, outcome.map(drop)),
        }
    }
    let outlooks: Vec<_> = unmet.iter().map(|(_, demand)| outlook(demand.memory)).collect();
    let mut roster = roster::lock();
    if unmet.iter().any(|(wish, _)| wish.caller.is_some()) {
        roster.note_hold_up();
    }
    if roster.changes != changes {
        return true;
    }
    let is_brief = roster.hold_up.is_none_or(|(since, _)| since.elapsed() < LONGEST_CAPTURE);
    let has_hope = |((wish, demand), outlook): (&(Wish, Demand), &Result<Outlook>)| {
        (demand.is_passing && is_brief && wish.caller.is_some())
            || outlook.as_ref().is_ok_and(|outlook| outlook.has_hope(&roster, demand.size, &[wish.model]))
    };
    let (is_hopeless, is_unchanged) = (
        !unmet.iter().zip(&outlooks).any(has_hope),
        roster.wishes().into_iter().eq(unmet.iter().map(|(wish, _)| *wish)),
    );
    if !is_unchanged {
        return true;
    }
    if let Some((wish, demand)) = unmet.last().filter(|_| is_hopeless) {
        let obstacle = roster.obstacle_to(wish);
        drop(roster);
        return settle(*wish, wish.caller.map_or(Ok(()), |_| last_resort(wish.model, demand, &obstacle)));
    }
    // The end of a stay calls it back for the prefetches.
    if roster.queue.is_empty() && roster.hungry.is_empty() {
        roster.has_usher = false;
        return false;
    }
    let suspects = roster.end_standstill().then(|| roster.active_names());
    drop(roster::wait(roster, LOOK_AGAIN));
    if let Some(active) = suspects {
        log::warn!(
            "callers have long been waiting for room, and no model has been left; active now: {active}. If the code \
             inside waits for one of those callers, such as a task that it has started, none of them will go on"
        );
    }
    true
}

/// Wakes the model on each device, or says what is lacking.
fn serve(Wish { model, caller }: Wish) -> Result<Option<Demand>> {
    let roster = swap::lock_between_swaps(|tag, _| tag == model);
    let (devices, margin) =
        roster.models.get(&model).map(|own| (own.asleep_on.clone(), own.margin)).unwrap_or_default();
    drop(roster);
    for memory in devices.into_iter().map(DeviceMemory::of) {
        let size = memory.pool.asleep_bytes(Sleepers::Tag(model));
        if margin > 0 && caller.is_some() {
            // Its callers would only run short inside, where fewer can give way.
            let (outlook, roster, size) = (outlook(memory)?, roster::lock(), size + margin);
            if outlook.shortfall(&roster, size, &[model]) > 0 && outlook.has_hope(&roster, size, &[model]) {
                return Ok(Some(Demand { memory, size, is_passing: false }));
            }
        }
        let errand = Errand::new(memory, Need::Own(size));
        if let Err(lack) =
            evicting(memory, size, model, || errand.attempt(&|| waking::wake_model(memory, model)))?
        {
            return Ok(Some(Demand { memory, size, is_passing: lack.is_passing }));
        }
    }
    Ok(None)
}

/// Asks the program for memory, as any request does before it fails.
fn last_resort(model: TagId, &Demand { memory, .. }: &Demand, obstacle: &str) -> Result<()> {
    shortage::overcome_to_wake(memory, Some(model), || waking::wake_model(memory, model))
        .map_err(|error| Error::new(error.code(), format!("{obstacle}{error}")))
}

fn settle(Wish { model, caller }: Wish, outcome: Result<()>) -> bool {
    let mut roster = roster::lock();
    roster.prefetches.retain(|&wanted| wanted != model);
    roster.hold_up = None;
    match (outcome, caller) {
        (Err(error), Some(caller)) => {
            let name = model.name().unwrap_or_default();
            roster.refuse(caller, Error::new(error.code(), format!("model {name:?} cannot wake: {error}")));
        }
        // Whoever enters the model next learns of the failure, if it lasts.
        _ => roster.admit(true),
    }
    true
}

impl Roster {
    /// Callers who hold a model come first, since the others may need that one. Allocations come before all.
    fn wishes(&self) -> Vec<Wish> {
        let asleep = self.queue.iter().filter(|waiter| !self.is_ready(waiter.guest.model));
        let wish =
            |waiter: &roster::Waiter| Wish { model: waiter.guest.model, caller: Some(waiter.guest.number) };
        let holders: Vec<_> =
            asleep.clone().filter(|waiter| self.holds_a_stay(&waiter.grip)).map(wish).collect();
        match asleep.map(wish).next() {
            _ if !self.hungry.is_empty() => Vec::new(),
            _ if !holders.is_empty() => holders,
            Some(first) => vec![first],
            None => self.prefetches.iter().map(|&model| Wish { model, caller: None }).collect(),
        }
    }

    /// Those inside may be waiting for one of the callers in the queue, by means that we do not see. So all
    /// whose models are awake get in. The wait doubles each time, or long stays could starve the first.
    /// Says whether it has lasted so long that the user should be told.
    fn end_standstill(&mut self) -> bool {
        let Some((_, patience)) = self.hold_up.filter(|(since, patience)| since.elapsed() > *patience) else {
            return false;
        };
        self.admit(false);
        self.forget_margins(|_| true);
        self.hold_up = (!self.queue.is_empty()).then(|| (Instant::now(), patience * 2));
        self.hold_up.is_some() && patience > SUSPICIOUS_STANDSTILL
    }

    /// The start of the error of a wish that no waiting can meet.
    fn obstacle_to(&self, wish: &Wish) -> String {
        if wish.caller.is_none() || !self.inside.values().any(|guest| self.is_stuck(guest)) {
            return String::new();
        }
        format!(
            "waiting would be a deadlock, since the code inside {} is itself waiting to enter a model; leave one \
             model before entering another, or make room for both. Now it is ",
            self.active_names()
        )
    }
}

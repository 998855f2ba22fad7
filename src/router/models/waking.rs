//! Wakes tags and models with the memory that is free or idle.

use super::roster;
use super::swap::{Swap, lock_between_swaps};
use crate::books::tag::TagId;
use crate::error::Result;
use crate::insight::debug;
use crate::pool::Sleepers;
use crate::router::memory::DeviceMemory;
use crate::router::relief;

pub(super) fn wake(memory: &DeviceMemory, sleepers: Sleepers) -> Result<()> {
    let live = match sleepers {
        Sleepers::All => memory.ledger.usage().asleep,
        Sleepers::Tag(tag) | Sleepers::Model(tag) => {
            memory.accounts.of(tag).map_or(0, |own| own.usage().asleep)
        }
    };
    relief::with_room(memory, live, || memory.pool.wake(sleepers))?;
    debug::restore_guards();
    // Sleep has released the idle part of the floor. The blocks are back whether or not that is.
    let _ = memory.pool.fill_floors();
    Ok(())
}

/// Likewise for all of a model.
pub(super) fn wake_model(memory: &DeviceMemory, model: TagId) -> Result<()> {
    let roster = lock_between_swaps(|tag, _| tag == model);
    if roster.models.get(&model).is_some_and(|model| model.stays > 0 || model.swap.is_some()) {
        // Only a plain tag within it can be asleep, by the program's own choice.
        drop(roster);
        return wake(memory, Sleepers::Tag(model));
    }
    let mut swap = Swap::begin(roster, vec![model], memory.device);
    wake(memory, Sleepers::Tag(model)).inspect(|()| swap.has_woken = true)
}

/// Waking them takes no memory, and leaves nothing of them behind.
pub(super) fn wake_empty_models(memory: &DeviceMemory) {
    let asleep: Vec<_> = roster::lock()
        .models
        .iter()
        .filter(|(_, model)| model.swap.is_none() && !model.is_ready())
        .map(|(&tag, _)| tag)
        .collect();
    let is_empty = |&model: &TagId| {
        memory.accounts.get(model).is_some_and(|own| own.usage().live == 0)
            && memory.pool.asleep_bytes(Sleepers::Tag(model)) == 0
    };
    // What fails is tried again the next time.
    asleep.into_iter().filter(is_empty).for_each(|model| drop(wake_model(memory, model)));
}

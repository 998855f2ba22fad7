//! Whom a request turns to when the device's own idle memory is not enough, and in which order.

use super::explanation::explain;
use super::memory::DeviceMemory;
use super::models;
use super::neighbours::{Errand, Need};
use super::pressure::ask_program;
use crate::books::tag::TagId;
use crate::error::{Error, Result};
use crate::pool::Sleepers;

/// Runs `attempt` until it gets its `size` bytes or the program has no more to give. No lock may be held.
#[inline]
pub(super) fn overcome<T>(
    memory: &DeviceMemory,
    tag: TagId,
    size: usize,
    attempt: impl Fn() -> Result<T>,
) -> Result<T> {
    match attempt() {
        Err(error) if error.is_out_of_memory() => ask_around(memory, tag, Need::Own(size), error, &attempt),
        outcome => outcome,
    }
}

/// Likewise for the wake of a tag, or of all that sleep. Then no model makes room, since it would have to wake too.
pub(super) fn overcome_to_wake(
    memory: &DeviceMemory,
    tag: Option<TagId>,
    wake: impl Fn() -> Result<()>,
) -> Result<()> {
    let size = memory.pool.asleep_bytes(tag.map_or(Sleepers::All, Sleepers::Tag));
    match wake() {
        Err(error) if error.is_out_of_memory() => {
            ask_in_turn(memory, (tag.unwrap_or(TagId::NONE), tag), Need::Own(size), error, &wake)
        }
        outcome => outcome,
    }
}

#[cold]
pub(super) fn ask_around<T>(
    memory: &DeviceMemory,
    tag: TagId,
    need: Need,
    refusal: Error,
    attempt: &dyn Fn() -> Result<T>,
) -> Result<T> {
    ask_in_turn(memory, (tag, Some(TagId::NONE)), need, refusal, attempt)
}

/// The group, the models other than `spared`, and the program. Each is asked again for whatever the later ones
/// leave lacking. Without `spared` no model is.
fn ask_in_turn<T>(
    memory: &DeviceMemory,
    (tag, spared): (TagId, Option<TagId>),
    need: Need,
    refusal: Error,
    attempt: &dyn Fn() -> Result<T>,
) -> Result<T> {
    let (errand, size) = (Errand::new(memory, need), need.size());
    let with_models = |outcome| match spared {
        Some(spared) => models::relieve(memory, (size, spared), outcome, &|| errand.attempt(attempt)),
        None => outcome,
    };
    let outcome = match with_models(errand.retry(Err(refusal), attempt)) {
        Err(error) if error.is_out_of_memory() => {
            ask_program(memory, tag, size, error, &|| with_models(errand.attempt(attempt)))
        }
        outcome => outcome,
    };
    outcome.map_err(|error| explain(memory, tag, size, error))
}

//! Requests to a user's own allocator, as the recording and the debug checks see them.

use super::memory::DeviceMemory;
use super::startup;
use crate::books::blocks::Origin;
use crate::books::tag::TagId;
use crate::detours;
use crate::device::{self, Device};
use crate::error::{Result, is_refusal, retry_after};
use crate::insight;
use crate::insight::debug::{self, Remains};
use crate::order::{After, Stream, graphs, whole_device};
use crate::plain::user::{self, UserBlock};
use crate::registry::Callbacks;

pub(crate) fn allocate_users(callbacks: Callbacks, stream: Stream, size: usize) -> Result<UserBlock> {
    startup::start(DeviceMemory::of(stream.device))?;
    if user::has_delayed_frees() {
        whole_device::prove_if_due(stream.device)?;
    }
    let origin = Origin { stream, tag: TagId::NONE.unless_scoped() };
    if !(detours::is_observed() && insight::watches_new_blocks()) {
        return request(callbacks, origin, size);
    }
    let padded = debug::padded(size);
    // An allocator of fixed slots, say, may have no room for guards.
    let outcome = match padded.map(|padded| request(callbacks, origin, padded)) {
        Some(outcome) if !is_refusal(&outcome) => outcome,
        _ => request(callbacks, origin, size),
    };
    let mut block = outcome.map_err(|error| insight::note_failure(origin, size, error))?;
    if padded.is_some() {
        (block.address, block.size) = (debug::guard_users(block, origin, size), size);
    }
    insight::note_allocation(block.key(), origin, size);
    Ok(block)
}

fn request(callbacks: Callbacks, origin: Origin, size: usize) -> Result<UserBlock> {
    let attempt = || UserBlock::request(callbacks, origin, size);
    // Its own delayed frees may be what it lacks.
    let relieve = || finish_delayed(|delayed| delayed.callbacks.object == callbacks.object);
    // No account counts the block, so it holds its tag itself.
    retry_after(attempt(), relieve, attempt)
        .inspect(|_| origin.tag.hold().into_iter().for_each(|held| _ = held.keep()))
}

/// If this fails, the block is live.
pub(crate) fn free_users(block: UserBlock, after: After) -> Result<()> {
    let fences = block.retire(after)?;
    if detours::is_observed() {
        insight::note_free(block.key(), after.named());
        debug::after_free(block.key(), after.named(), fences, Remains::User(block));
    } else {
        block.release_after(fences);
    }
    block.tag.let_go();
    Ok(())
}

/// Waits for the delayed frees on a device and runs them.
pub(super) fn finish_delayed_on(device: Device) -> Result<()> {
    graphs::settle(device)?;
    finish_delayed(|delayed| device::same(delayed.stream.device, device)).map(drop)
}

/// Says whether there were any.
fn finish_delayed(is_wanted: impl Fn(&UserBlock) -> bool) -> Result<bool> {
    Ok(!user::is_in_callback() && debug::release_users(&is_wanted) | user::finish_delayed(is_wanted)?)
}

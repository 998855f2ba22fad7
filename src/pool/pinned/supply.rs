//! Finds a piece its bytes: in the pool, in a new range, or after making room.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use super::shelf::{Figures, Need, Purpose};
use super::store::{self, shelf};
use crate::common::text::rounded_size;
use crate::device::{self, Address, PinnedRange};
use crate::error::{Error, Result, is_refusal};
use crate::order::whole_device;
use crate::pool::plan::pinning;
use crate::process;

/// No lock may be held.
pub(super) fn obtain(need: Need) -> Result<Address> {
    let limit = store::limit();
    if need.len > limit {
        return Err(over_limit(limit));
    }
    store::finish_due();
    if let Some(address) = take(need, limit, false)? {
        return Ok(address);
    }
    let outcome = grow(need, range_for(need)?, limit);
    if is_refusal(&outcome) { make_room(need, limit) } else { outcome }
}

/// A pool that is above a lowered limit still serves no more than that.
fn take(need: Need, limit: usize, is_short: bool) -> Result<Option<Address>> {
    let mut shelf = shelf();
    if shelf.figures.live.current + need.len > limit { Ok(None) } else { shelf.take(need, is_short) }
}

/// The length of the range to add. First it unpins idle ranges that are too short for the request, if the
/// pool would otherwise outgrow its need. Only longer ones replace them, so a workload that repeats settles.
fn range_for(need: Need) -> Result<usize> {
    let shelf = shelf();
    let (size, live) = (shelf.figures.reserved.current, shelf.figures.live.current);
    let usual = pinning::usual_range(need.len, size);
    // The next sleep wants those ranges again, and a sleep must not wait for the devices.
    if need.purpose == Purpose::Backup {
        return Ok(usual);
    }
    let excess = pinning::excess(size + usual, shelf.most_needed.max(live + need.len));
    let too_short = shelf.vacancies().into_iter().filter(|vacancy| vacancy.range.len() < need.len);
    drop(shelf);
    let outgrown = store::enough_of(too_short, excess);
    if store::may_unpin(&outgrown) {
        store::unpin(&outgrown).map(|()| usual)
    } else {
        Ok(pinning::lasting_range(need.len, size))
    }
}

/// Adds a range of `wanted` bytes, or of what the limit leaves if that is enough.
fn grow(need: Need, wanted: usize, limit: usize) -> Result<Address> {
    let len = {
        let mut shelf = shelf();
        let room = limit.saturating_sub(shelf.figures.reserved.current + shelf.incoming);
        let len = wanted.min(pinning::longest_range(room));
        if len < need.len {
            return Err(over_limit(limit));
        }
        shelf.incoming += len;
        len
    };
    watch_forks();
    let start = Instant::now();
    let pinned = PinnedRange::new(need.device, len, need.purpose == Purpose::Backup);
    let mut shelf = shelf();
    shelf.incoming -= len;
    shelf.figures.pinning_time += start.elapsed();
    Ok(shelf.add_and_take(pinned?, need))
}

/// Waits for freed pieces, and at last unpins all that is idle.
#[cold]
fn make_room(need: Need, limit: usize) -> Result<Address> {
    let least = pinning::least_range(need.len);
    let attempt = || {
        store::finish_all_due();
        take(need, limit, true)?.map_or_else(|| grow(need, least, limit), Ok)
    };
    let mut outcome = attempt();
    if need.len > device::host().total_memory() {
        return outcome;
    }
    for fence in store::pending_fences().chunks(1) {
        if is_refusal(&outcome) && !fence[0].was_seen_done() {
            whole_device::wait_for_all(fence)?;
            outcome = attempt();
        }
    }
    if is_refusal(&outcome) {
        store::empty()?;
        outcome = attempt();
    }
    outcome
}

fn over_limit(limit: usize) -> Error {
    Error::out_of_memory(format!("pinned_limit, which is {limit} bytes, leaves no room"))
}

/// Says where the pinned memory is.
#[cold]
pub(super) fn explain(size: usize, refusal: &Error) -> Error {
    let Figures { reserved, live, .. } = store::figures();
    let [reserved, live] = [reserved, live].map(|level| rounded_size(level.current as u64, 1));
    Error::out_of_memory(format!(
        "out of pinned host memory for {size} bytes: {refusal}. The pinned pool holds {reserved}, of which \
         {live} are in use"
    ))
}

fn watch_forks() {
    /// A child inherits the handler, and this with it.
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    extern "C" fn prepare() {
        // The panic hook has reported a panic.
        let _ = std::panic::catch_unwind(|| shelf().prepare_for_fork());
    }
    if !IS_WATCHING.swap(true, Relaxed) {
        process::before_each_fork(prepare);
    }
}

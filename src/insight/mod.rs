//! Seeing where the memory goes: metrics, snapshots, recordings, stacks and debug checks.
//!
//! The last three have to see every request. While any is in use, the warm paths step aside and
//! each allocation and free passes through here.

#![forbid(unsafe_code)]

pub(crate) mod debug;
mod failures;
mod journal;
mod recording;
mod sanitizer;
mod sites;
pub(crate) mod stats;
mod survey;
mod trend;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

pub use self::debug::check_blocks;
pub(crate) use self::failures::note_failure;
pub(crate) use self::journal::set_teardown;
pub(crate) use self::recording::{note_allocation, note_free, try_free};
pub(crate) use self::sites::largest_sites;
pub use self::survey::metrics;
pub(crate) use self::survey::snapshot;
use crate::books::Books;
use crate::books::blocks::{self, Block, Key, Origin};
use crate::config;
use crate::detours;
use crate::device::Address;
use crate::error::{Error, Result};
use crate::plain::user;
use crate::process::PerProcess;

/// Whether this process has acted on its settings.
static HAS_STARTED: PerProcess<AtomicBool> = PerProcess::new(AtomicBool::default);

/// Whether the budget and the limit leave room for so many more live bytes.
fn has_room_for(origin: Origin, bytes: usize) -> bool {
    let books = Books::of(origin.stream.device);
    books.accounts.of(origin.tag).is_none_or(|account| account.has_room_for(bytes))
        && books.check_feasible(bytes).is_ok()
}

/// Acts on the present settings. If the trace file cannot be made, the recording stays as it was.
pub(crate) fn follow_settings() -> Result<()> {
    // In this order, no request takes the warm path in between.
    debug::follow_settings();
    sanitizer::follow_environment();
    recording::follow_settings()?;
    HAS_STARTED.get().store(true, Release);
    Ok(())
}

/// For a trace file that the environment or a parent process named, which must not stop the program.
#[cold]
pub(crate) fn follow_settings_or_log() {
    if let Err(error) = follow_settings() {
        config::forget_trace();
        let _ = follow_settings();
        log::error!("{error}; nothing is recorded");
    }
}

/// Whether a new block is to be watched. One that a user's allocator takes for itself is not, since
/// the blocks that it hands out are. No lock may be held.
#[inline]
pub(crate) fn watches_new_blocks() -> bool {
    if !HAS_STARTED.get().load(Acquire) {
        follow_settings_or_log();
    }
    detours::is_observed() && !user::is_in_callback()
}

/// Once the driver has shut down, a free that fails still ends the block for the program.
#[cold]
pub(crate) fn note_failed_free(key: Key, error: &Error) {
    if error.is_shutdown() && detours::is_observed() {
        note_free(key, None);
        debug::forget(key);
    }
}

/// Runs `allocate`, a request to a built-in allocator for some bytes and at a hint. `origin` is not
/// asked on the way of a request that is only recorded.
#[inline]
pub(crate) fn allocate(
    (size, hint): (usize, Option<Address>),
    origin: impl Fn() -> Option<Origin>,
    allocate: impl FnOnce(usize, Option<Address>) -> Result<Block>,
) -> Result<Block> {
    let is_watched = watches_new_blocks();
    let allocate = |size, hint| {
        let is_annotated = detours::is_annotating();
        is_annotated.then(|| sanitizer::before_request(origin()));
        allocate(size, hint).inspect(|&block| _ = is_annotated.then(|| sanitizer::note_allocation(block)))
    };
    if !is_watched {
        return allocate(size, hint);
    }
    let padded = debug::padded(size);
    let taken = padded.filter(|&padded| origin().is_some_and(|origin| has_room_for(origin, padded)));
    let block = allocate(taken.unwrap_or(size), hint.filter(|_| taken.is_none())).map_err(|error| {
        match origin() {
            Some(origin) => note_failure(origin, size, error),
            None => error,
        }
    })?;
    let found = blocks::find(block.handle()).expect("it was just issued");
    let origin = found.origin().expect("it was just issued");
    if padded.is_some() {
        debug::guard_built_in(found, origin, size);
    }
    note_allocation(found.key(), origin, size);
    Ok(block)
}

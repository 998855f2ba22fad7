//! What happens when a request finds no memory: the program is asked for some, and then told why.

use std::cell::Cell;
use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::memory::DeviceMemory;
use super::models;
use super::neighbours::{Errand, Need, Neighbourhood};
use crate::books::account::is_over_budget;
use crate::books::tag::TagId;
use crate::common::text::Bytes;
use crate::error::{Error, Result, is_refusal};
use crate::insight;
use crate::pool::Sleepers;
use crate::process::Inherited;

const TAGS_NAMED: usize = 3;
/// How often a callback is asked again although others took all the room that it made. The bound is for
/// one that only frees what it has just allocated, which looks the same.
const LOST_RACES: usize = 64;

type Callback = Arc<dyn Fn(&Shortage) -> bool + Send + Sync>;

static CALLBACKS: Inherited<Vec<(PressureCallback, Callback)>> = Inherited::new(Vec::new());

thread_local! {
    /// A callback's own requests fail without calling it again.
    static IS_RELIEVING: Cell<bool> = const { Cell::new(false) };
}

/// A request that is about to fail.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Shortage<'a> {
    /// The device's number.
    pub device: i32,
    /// The bytes that are wanted.
    pub size: usize,
    /// The tag whose budget is in the way. Without one, any freed block of the device helps.
    pub tag: Option<&'a str>,
}

/// Names a callback, for [`remove_pressure_callback`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PressureCallback(u64);

/// Has `callback` called before a request fails for lack of memory, on the requesting thread and with
/// no lock held. The request is then tried again, and for as long as the callback frees blocks and
/// returns true.
pub fn add_pressure_callback(
    callback: impl Fn(&Shortage) -> bool + Send + Sync + 'static,
) -> PressureCallback {
    static ADDED: AtomicU64 = AtomicU64::new(0);
    let entry = (PressureCallback(ADDED.fetch_add(1, Relaxed)), Arc::new(callback) as Callback);
    CALLBACKS.with(|callbacks| callbacks.push(entry.clone()));
    entry.0
}

/// Says whether the callback was there. A call that another thread has begun may still be running.
pub fn remove_pressure_callback(callback: PressureCallback) -> bool {
    let removed: Vec<_> = CALLBACKS.with(|all| all.extract_if(.., |(name, _)| *name == callback).collect());
    !removed.is_empty()
}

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

/// The callbacks take turns in the order of their adding, each for as long as it helps.
#[cold]
fn ask_program<T>(
    memory: &DeviceMemory,
    tag: TagId,
    size: usize,
    refusal: Error,
    attempt: &dyn Fn() -> Result<T>,
) -> Result<T> {
    struct Relieving;
    impl Drop for Relieving {
        fn drop(&mut self) {
            IS_RELIEVING.set(false);
        }
    }

    let mut outcome = Err(refusal);
    if size > memory.capacity() || IS_RELIEVING.replace(true) {
        return outcome;
    }
    let _relieving = Relieving;
    for (name, callback) in CALLBACKS.with(|callbacks| callbacks.clone()) {
        let mut races = 0..LOST_RACES;
        while is_refusal(&outcome) && CALLBACKS.with(|all| all.iter().any(|(known, _)| *known == name)) {
            let tag = outcome
                .as_ref()
                .is_err_and(is_over_budget)
                .then(|| memory.accounts.tightest(tag).name())
                .flatten();
            let tag = tag.as_deref();
            let before = memory.ledger.usage();
            let claims_progress = callback(&Shortage { device: memory.device.ordinal(), size, tag });
            let after = memory.ledger.usage();
            let has_helped = after.resident() < before.resident()
                || (after.frees > before.frees && races.next().is_some());
            outcome = attempt();
            if !(claims_progress && has_helped) {
                break;
            }
        }
    }
    outcome
}

/// Counts a request that ran out of memory, and says where the memory is.
#[cold]
pub(super) fn explain(memory: &DeviceMemory, tag: TagId, size: usize, error: Error) -> Error {
    if !error.is_out_of_memory() {
        return error;
    }
    memory.accounts.of(tag).inspect(|account| account.add(|each| &each.failed, 1));
    let tag = if is_over_budget(&error) { memory.accounts.tightest(tag) } else { tag };
    let (ledger, account) = (&memory.ledger, memory.accounts.of(tag));
    ledger.failed.fetch_add(1, Relaxed);

    let (live, reserved, pending) =
        (ledger.usage().resident(), ledger.reserved(), ledger.pending.load(Relaxed));
    let group = (!is_over_budget(&error)).then(|| Neighbourhood::after_failure(memory)).flatten();
    let (bound, cure) = match (account.filter(|_| is_over_budget(&error)), ledger.limit()) {
        (Some(account), _) => {
            let (budget, live) = (Bytes(account.budget().unwrap_or(0)), Bytes(account.usage().live));
            (
                format!("the budget is {budget}, of which {live} are live"),
                "free some of its blocks or raise its budget",
            )
        }
        (None, Some(limit))
            if size <= memory.capacity().saturating_sub(live)
                && ledger.room_within_limit() < size.saturating_add(memory.page) =>
        {
            (
                format!("the limit is {}", Bytes(limit)),
                "free some blocks, put a tag to sleep or raise the limit",
            )
        }
        _ => group.as_ref().and_then(|group| group.obstacle(memory, size)).unwrap_or_else(|| {
            (
                format!("the device holds {}", Bytes(memory.capacity())),
                "free some blocks or put a tag to sleep",
            )
        }),
    };
    let whose = tag.name().map(|name| format!(" of tag {name:?}")).unwrap_or_default();
    let mut text = format!(
        "out of memory on device {} for {}{whose}: {error} ({bound}). Of {} reserved, {} are live, {} pending and {} cached",
        memory.device.ordinal(),
        Bytes(size),
        Bytes(reserved),
        Bytes(live),
        Bytes(pending),
        Bytes(reserved.saturating_sub(live + pending)),
    );
    if let Ok(free) = memory.free_on_device() {
        let outside = memory.capacity().saturating_sub(free + reserved);
        let _ = write!(text, "; {} are in use outside the pool, and {} free", Bytes(outside), Bytes(free));
    }
    let sites = insight::largest_sites(memory.device.ordinal(), is_over_budget(&error).then_some(tag));
    let neighbours = group.map(|group| group.describe()).unwrap_or_default();
    Error::out_of_memory(format!("{text}. {}{sites}{neighbours}To make room, {cure}", largest_tags(memory)))
}

fn largest_tags(memory: &DeviceMemory) -> String {
    let sizes = memory.accounts.all().into_iter().map(|(tag, account)| (account.usage().resident(), tag));
    let mut sizes: Vec<_> = sizes.filter(|&(live, _)| live > 0).collect();
    sizes.sort_unstable_by(|left, right| right.cmp(left));
    let describe =
        |&(live, tag): &(usize, TagId)| format!("{:?} with {}", tag.name().unwrap_or_default(), Bytes(live));
    let named: Vec<_> = sizes.iter().take(TAGS_NAMED).map(describe).collect();
    if named.is_empty() { String::new() } else { format!("Largest tags: {}. ", named.join(", ")) }
}

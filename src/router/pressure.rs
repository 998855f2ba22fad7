//! The program's pressure callbacks, which are asked for memory before a request fails.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::memory::DeviceMemory;
use crate::books::account::is_over_budget;
use crate::books::tag::TagId;
use crate::error::{Error, Result, is_refusal};
use crate::process::Inherited;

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

/// The callbacks take turns in the order of their adding, each for as long as it helps.
#[cold]
pub(super) fn ask_program<T>(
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

//! The features that keep requests off the warm path while they are in use.
//!
//! They share one word, so that all of them together cost one branch while they are off.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Some thread has opened a tag scope.
const TAG_SCOPES: usize = 1;
/// The journal is on: for a trace file, the history, stacks or a failure's snapshot.
const RECORDING: usize = 2;
/// `debug` is on, or blocks from when it was are left.
const DEBUGGING: usize = 4;
/// The program may be running under compute-sanitizer.
const ANNOTATING: usize = 8;
/// The bits from this one up count the announced captures that are open.
const CAPTURE: usize = 16;

#[repr(align(128))]
struct Word(AtomicUsize);

/// The first request has to find out whether the environment asks for a recording or for checks.
static DETOURS: Word = Word(AtomicUsize::new(RECORDING));

#[inline(always)]
pub(crate) fn any() -> bool {
    DETOURS.0.load(Relaxed) != 0
}

/// A tag scope decides only where a block comes from, so the warm paths can still serve it.
#[inline(always)]
pub(crate) fn any_but_tag_scopes() -> bool {
    DETOURS.0.load(Relaxed) > TAG_SCOPES
}

pub(crate) fn note_tag_scope() {
    if DETOURS.0.load(Relaxed) & TAG_SCOPES == 0 {
        DETOURS.0.fetch_or(TAG_SCOPES, Relaxed);
    }
}

/// Whether allocations and frees have to be shown to the journal, the debug checks or a sanitizer.
#[inline(always)]
pub(crate) fn is_observed() -> bool {
    DETOURS.0.load(Relaxed) & (RECORDING | DEBUGGING | ANNOTATING) != 0
}

/// Whether a heap can serve a request as on the warm path, as long as that is recorded.
#[inline(always)]
pub(crate) fn is_only_recording() -> bool {
    DETOURS.0.load(Relaxed) & !TAG_SCOPES == RECORDING
}

#[inline(always)]
pub(crate) fn is_debugging() -> bool {
    DETOURS.0.load(Relaxed) & DEBUGGING != 0
}

#[inline(always)]
pub(crate) fn is_annotating() -> bool {
    DETOURS.0.load(Relaxed) & ANNOTATING != 0
}

pub(crate) fn set_annotating(is_on: bool) {
    set(ANNOTATING, is_on);
}

pub(crate) fn set_recording(is_on: bool) {
    set(RECORDING, is_on);
}

pub(crate) fn set_debugging(is_on: bool) {
    set(DEBUGGING, is_on);
}

fn set(bit: usize, is_on: bool) {
    match (DETOURS.0.load(Relaxed) & bit != 0, is_on) {
        (false, true) => _ = DETOURS.0.fetch_or(bit, Relaxed),
        (true, false) => _ = DETOURS.0.fetch_and(!bit, Relaxed),
        _ => {}
    }
}

pub(crate) fn is_capture_announced() -> bool {
    DETOURS.0.load(Relaxed) >= CAPTURE
}

/// Counts as an announced capture for as long as it lives.
pub(crate) struct Announcement(());

impl Announcement {
    pub(crate) fn new() -> Self {
        DETOURS.0.fetch_add(CAPTURE, Relaxed);
        Self(())
    }
}

impl Drop for Announcement {
    fn drop(&mut self) {
        DETOURS.0.fetch_sub(CAPTURE, Relaxed);
    }
}

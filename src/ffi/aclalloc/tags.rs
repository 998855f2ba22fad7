//! Tags: their names, settings and sleep.

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::ptr::null;
use std::sync::Arc;

use crate::api::dispatch::torch;
use crate::books::naming;
use crate::books::tag::TagId;
use crate::error::Error;
use crate::ffi::aclError;
use crate::ffi::raw::{optional_str, required_str, write_optional};
use crate::guard::{guard, guard_or};
use crate::pool::{Contents, SleepWait};
use crate::router;

thread_local! {
    /// So that another thread's new tags cannot take a name away from under its reader.
    static LAST_NAME: Cell<Option<Arc<CStr>>> = const { Cell::new(None) };
}

/// For `aclallocSleep`: the blocks' bytes wait in the host's memory.
pub const ACLALLOC_SLEEP_KEEP: u32 = 0;
/// For `aclallocSleep`: the blocks' bytes are undefined after waking.
pub const ACLALLOC_SLEEP_DISCARD: u32 = 1;
/// For `aclallocSleep`, beside one of those: the program promises that only the streams that the blocks
/// were allocated or recorded on still use them, so that no other is waited for.
pub const ACLALLOC_SLEEP_OWN_STREAMS: u32 = 16;

/// Changes the settings of a tag that `config` names: `budget=SIZE`, `reserve=SIZE` and `vmm=on|off`, and for
/// a model the switches `pinned`, `read_only` and `discard`.
///
/// They hold on each device apart. A budget below the tag's live bytes only stops new allocations.
///
/// # Safety
/// Both arguments must be strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocConfigureTag(tag: *const c_char, config: *const c_char) -> aclError {
    guard("aclallocConfigureTag", || {
        // SAFETY: the caller guarantees strings.
        unsafe { router::configure_tag(required_str(tag, "tag")?, required_str(config, "config")?) }
    })
}

/// The name of tag number `index`, counted from 0 in the order of their making, or NULL after the
/// last. The string lives as long as the tag is remembered, and at least until this thread asks for another.
#[unsafe(no_mangle)]
pub extern "C" fn aclallocGetTagName(index: usize) -> *const c_char {
    guard_or("aclallocGetTagName", null(), || {
        let name = naming::name_at(index).and_then(|name| naming::c_name(&name));
        let start = name.as_ref().map_or(null(), |name| name.as_ptr());
        let _ = LAST_NAME.try_with(|last| last.set(name));
        Ok(start)
    })
}

/// A number for what the scopes give to the calling code, or 0 outside any. One plain tag has another number in
/// each model. Also stores whether that is a model that is loading, unless `isLoading` is NULL.
///
/// # Safety
/// `isLoading` must be NULL or valid for writing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocGetScopeNumber(isLoading: *mut bool) -> u32 {
    let tag = guard_or("aclallocGetScopeNumber", TagId::NONE, || Ok(TagId::NONE.unless_scoped()));
    // SAFETY: the caller's promise.
    unsafe { write_optional(isLoading, tag.sleeps_with().is_some()) };
    tag.0
}

/// Gives the physical memory of a tag, or with NULL of the whole pool, back to the driver and keeps
/// its addresses. Sleeping again does nothing.
///
/// It first waits for all work on the device, and fails with 207000 during a capture there. Until
/// `aclallocWake`, allocations with the tag fail and frees work. If the host has too little memory, nothing changes.
///
/// # Safety
/// `tag` must be NULL or a string. Nothing may touch the blocks while they sleep.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocSleep(device: i32, tag: *const c_char, flags: u32) -> aclError {
    guard("aclallocSleep", || {
        let contents = match flags & !ACLALLOC_SLEEP_OWN_STREAMS {
            ACLALLOC_SLEEP_KEEP => Contents::Keep,
            ACLALLOC_SLEEP_DISCARD => Contents::Discard,
            _ => {
                return Err(Error::invalid(format!(
                    "flags is {flags}; pass 0 to keep the contents or 1 to discard them, and add 16 to wait only for the blocks' own streams"
                )));
            }
        };
        let wait = if flags & ACLALLOC_SLEEP_OWN_STREAMS == 0 || torch::may_hide_records() {
            SleepWait::AllStreams
        } else {
            SleepWait::OwnStreams
        };
        // SAFETY: the caller guarantees NULL or a string.
        router::sleep(device, unsafe { optional_str(tag, "tag") }?, contents, wait)
    })
}

/// Gives a sleeping tag, or with NULL all that sleep, memory again at the same addresses. Waking
/// again does nothing. If the device has too little memory, the result is 207001 and nothing changes.
///
/// # Safety
/// `tag` must be NULL or a string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocWake(device: i32, tag: *const c_char) -> aclError {
    // SAFETY: the caller guarantees NULL or a string.
    guard("aclallocWake", || router::wake(device, unsafe { optional_str(tag, "tag") }?))
}

//! Models: tags that sleep and wake by themselves.

use std::ffi::c_char;
use std::time::Duration;

use super::scope_handles;
use crate::api::model;
use crate::books::scope::{self, Scope};
use crate::books::tag::TagId;
use crate::error::{Error, Result};
use crate::ffi::aclError;
use crate::ffi::raw::{optional_str, required_str, store};
use crate::guard::{attempt, guard};
use crate::router::models::{self, Manner};

/// For entering a model: what is allocated is charged to it, and never sleeps. Only graphs' memory does.
pub const ACLALLOC_MODEL_ACTIVE: u32 = 0;
/// For entering a model: what is allocated is the model itself, and sleeps when memory is short.
pub const ACLALLOC_MODEL_LOADING: u32 = 1;
/// For `aclallocRequestModel`, beside one of those: the thread goes on with other work while the caller waits.
pub const ACLALLOC_MODEL_ASYNCHRONOUS: u32 = 2;
/// Likewise: another thread may go on with the caller's work, as with a generator.
pub const ACLALLOC_MODEL_MAY_CHANGE_THREADS: u32 = 4;
/// A timeout that never ends.
pub const ACLALLOC_NO_TIMEOUT: i64 = -1;

/// Wakes a model if need be, keeps it awake and charges this thread's allocations to it, until
/// `aclallocLeaveModel`. A model is a tag, and `aclallocConfigureTag` has its settings.
///
/// If active models leave no room it waits for its turn, and fails with 107019 after `timeoutMs`. If no waiting
/// could help, it fails with 207001. A NULL `model` opens a scope that is outside all models, for memory that
/// they share.
///
/// # Safety
/// `model` must be NULL or a string. Blocks from `ACLALLOC_MODEL_LOADING` may be touched, and the model's graphs
/// launched, only while some thread is inside it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocEnterModel(model: *const c_char, flags: u32, timeoutMs: i64) -> aclError {
    guard("aclallocEnterModel", || {
        let manner = manner(flags, ACLALLOC_MODEL_LOADING)?;
        // SAFETY: the caller guarantees NULL or a string.
        let Some(name) = (unsafe { optional_str(model, "model") })? else {
            return Scope::outside_models().push();
        };
        model::enter(name, manner, timeout(timeoutMs))?.push()
    })
}

/// Like `aclallocEnterModel`, if that takes no waiting at all. Otherwise it gives false, and reports nothing.
///
/// # Safety
/// As there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocTryEnterModel(model: *const c_char, flags: u32) -> bool {
    let enter = || -> Result<_> {
        // SAFETY: the caller guarantees NULL or a string.
        let name = unsafe { required_str(model, "model") }?;
        models::try_enter(name, manner(flags, ACLALLOC_MODEL_LOADING)?)?.map(Scope::push).transpose()
    };
    attempt(|| matches!(enter(), Ok(Some(()))))
}

/// Ends this thread's innermost scope, which must be that model's. When the model next sleeps, that is after the
/// work that the known streams have by now.
///
/// # Safety
/// `model` must be NULL or a string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocLeaveModel(model: *const c_char) -> aclError {
    guard("aclallocLeaveModel", || {
        // SAFETY: the caller guarantees NULL or a string.
        let name = unsafe { optional_str(model, "model") }?;
        let is_named = |model: TagId| model.name().as_deref() == name;
        scope::pop(|innermost| match innermost.and_then(Scope::model).is_some_and(is_named) {
            true => Ok(()),
            false => Err(Error::invalid(format!(
                "this thread's innermost scope is not model {:?}; leave a model on the thread that has entered it, \
                 after the scopes within it",
                name.unwrap_or("NULL")
            ))),
        })
    })
}

/// Wakes a model in the background, as soon as there is room and nobody is waiting. It returns at once.
///
/// # Safety
/// `model` must be a string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocPrefetchModel(model: *const c_char) -> aclError {
    // SAFETY: the caller guarantees a string.
    guard("aclallocPrefetchModel", || models::prefetch(unsafe { required_str(model, "model") }?))
}

/// Stores whether some of a model's memory, or a tag's, is asleep on any device.
///
/// # Safety
/// `model` must be a string, and `isAsleep` valid for writing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocIsModelAsleep(model: *const c_char, isAsleep: *mut bool) -> aclError {
    // SAFETY: the caller guarantees both.
    guard("aclallocIsModelAsleep", || unsafe {
        store(isAsleep, "isAsleep", || models::is_asleep(required_str(model, "model")?))
    })
}

/// The first half of `aclallocEnterModel`, for a caller who must not block: it takes a place in the queue, and
/// stores a handle. Once `aclallocAwaitModel` says so, the model is active until the handle is released, and
/// `aclallocPushScope` charges a thread's allocations to it. Releasing the handle earlier gives up the place.
///
/// # Safety
/// As for `aclallocEnterModel`, and `handle` must be valid for writing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocRequestModel(
    handle: *mut u64,
    model: *const c_char,
    flags: u32,
    timeoutMs: i64,
) -> aclError {
    let allowed = ACLALLOC_MODEL_LOADING | ACLALLOC_MODEL_ASYNCHRONOUS | ACLALLOC_MODEL_MAY_CHANGE_THREADS;
    // SAFETY: the caller guarantees both.
    guard("aclallocRequestModel", || unsafe {
        let request = || match optional_str(model, "model")? {
            Some(name) => models::request(name, manner(flags, allowed)?, timeout(timeoutMs)),
            None => Ok(Scope::outside_models()),
        };
        store(handle, "handle", || request().map(scope_handles::insert))
    })
}

/// Waits for up to `waitMs` for a request's turn, and stores whether it has come. It fails as
/// `aclallocEnterModel` does, and the handle must then be released too.
///
/// # Safety
/// `isActive` must be valid for writing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocAwaitModel(handle: u64, waitMs: u32, isActive: *mut bool) -> aclError {
    let wait = || scope_handles::peek(handle)?.await_turn(Duration::from_millis(waitMs.into()));
    // SAFETY: the caller guarantees NULL or a writable place. Several threads may ask, so none logs a refusal.
    guard("aclallocAwaitModel", || unsafe { store(isActive, "isActive", || wait().map_err(Error::quiet)) })
}

fn manner(flags: u32, allowed: u32) -> Result<Manner> {
    if flags & !allowed != 0 {
        return Err(Error::invalid(format!(
            "flags is {flags}; pass ACLALLOC_MODEL_ACTIVE or ACLALLOC_MODEL_LOADING"
        )));
    }
    Ok(Manner {
        is_loading: flags & ACLALLOC_MODEL_LOADING != 0,
        is_asynchronous: flags & ACLALLOC_MODEL_ASYNCHRONOUS != 0,
        may_change_threads: flags & ACLALLOC_MODEL_MAY_CHANGE_THREADS != 0,
    })
}

fn timeout(milliseconds: i64) -> Option<Duration> {
    milliseconds.try_into().ok().map(Duration::from_millis)
}

//! Scopes: of a thread, of an interpreter's frame, and carried to where their work goes on.

use std::ffi::{c_char, c_void};
use std::sync::atomic::AtomicUsize;

use super::scope_handles;
use crate::books::scope::{self, Scope};
use crate::books::tag::frames::{self, Place};
use crate::error::{Error, Result};
use crate::ffi::aclError;
use crate::ffi::raw::{array, required, required_str, store};
use crate::guard::guard;
use crate::stacks::{self, interpreter};

/// Gives this thread's allocations from the built-in allocators a tag, in place of their stream's,
/// until `aclallocPopTag`. Scopes nest. A tag is made when it is first named.
///
/// # Safety
/// `tag` must be a string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocPushTag(tag: *const c_char) -> aclError {
    // SAFETY: the caller guarantees a string.
    guard("aclallocPushTag", || Scope::of_tag(unsafe { required_str(tag, "tag") }?)?.push())
}

/// Ends this thread's innermost tag scope.
#[unsafe(no_mangle)]
pub extern "C" fn aclallocPopTag() -> aclError {
    let is_plain = |scope: Option<&Scope>| match scope.and_then(Scope::model) {
        Some(_) => Err(Error::invalid("this thread's innermost scope is not a tag's; end that one first")),
        None => Ok(()),
    };
    guard("aclallocPopTag", || scope::pop(is_plain))
}

/// Stores a handle that stands for all the scopes around the calling code, or 0 if there are none. With it
/// another thread goes on under the same tag. The models stay active until it is released and closed.
///
/// # Safety
/// `handle` must be NULL or valid for writing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocCarryScopes(handle: *mut u64) -> aclError {
    let carry = || Ok(Scope::present().map_or(0, scope_handles::insert));
    // SAFETY: the caller guarantees NULL or a writable place.
    guard("aclallocCarryScopes", || unsafe { store(handle, "handle", carry) })
}

/// Ends a handle, on any thread. The scopes that were opened from it stay until they are closed.
#[unsafe(no_mangle)]
pub extern "C" fn aclallocReleaseScope(handle: u64) -> aclError {
    guard("aclallocReleaseScope", || scope_handles::remove(handle))
}

/// Opens a handle's scope on this thread, until `aclallocPopScope`.
#[unsafe(no_mangle)]
pub extern "C" fn aclallocPushScope(handle: u64) -> aclError {
    guard("aclallocPushScope", || scope_handles::get(handle)?.push())
}

/// Ends this thread's innermost scope, of whichever kind.
#[unsafe(no_mangle)]
pub extern "C" fn aclallocPopScope() -> aclError {
    guard("aclallocPopScope", || scope::pop(|_| Ok(())))
}

/// For the binding of a language with coroutines: says how to find a thread's frames, for
/// `aclallocOpenFrameScope`. The first description holds for the whole process.
///
/// `getThread` gives the interpreter's state of the calling thread, or NULL. The pointers at the
/// `pathLength` offsets of `path` lead from there to the innermost frame, and the one at `callerOffset`
/// from each frame to the next, or to NULL. The thread's state counts as its outermost frame.
///
/// # Safety
/// The description must be true. Any thread may call `getThread` at any time, and it must take no lock.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocFollowFrames(
    getThread: Option<unsafe extern "C" fn() -> *mut c_void>,
    path: *const usize,
    pathLength: usize,
    callerOffset: usize,
) -> aclError {
    guard("aclallocFollowFrames", || {
        let get_thread = getThread.ok_or_else(|| Error::invalid("getThread is NULL"))?;
        // SAFETY: the caller guarantees the description.
        unsafe { interpreter::follow(get_thread, array(path, pathLength, "path")?, callerOffset) };
        Ok(())
    })
}

/// From now on only the calling thread's frames are read. Call it before the interpreter ends and
/// frees those of the other threads.
#[unsafe(no_mangle)]
pub extern "C" fn aclallocFollowOnlyOwnFrames() -> aclError {
    guard("aclallocFollowOnlyOwnFrames", || {
        stacks::follow_only_this_thread();
        Ok(())
    })
}

/// Opens a scope that counts whenever the frame at `*frame` is on the allocating thread's stack, and
/// stores its number in `scope`. Among these scopes and those of `aclallocPushTag`, the innermost wins.
///
/// # Safety
/// `frame` must be readable until the scope is closed, and `*frame` must change before another frame
/// gets that address. `tag` must be a string, and `scope` valid for writing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocOpenFrameScope(
    scope: *mut usize,
    frame: *const *mut c_void,
    tag: *const c_char,
) -> aclError {
    // SAFETY: the caller guarantees all three.
    guard("aclallocOpenFrameScope", || unsafe {
        store(scope, "scope", || Scope::of_tag(required_str(tag, "tag")?)?.open_at(place_of(frame)?))
    })
}

/// Like `aclallocOpenFrameScope`, for a handle's scope.
///
/// # Safety
/// As there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocOpenScopeInFrame(
    scope: *mut usize,
    frame: *const *mut c_void,
    handle: u64,
) -> aclError {
    // SAFETY: the caller guarantees both places.
    guard("aclallocOpenScopeInFrame", || unsafe {
        store(scope, "scope", || scope_handles::get(handle)?.open_at(place_of(frame)?))
    })
}

/// # Safety
/// `frame` must be NULL, or readable until the scope is closed. It is not read afterwards.
unsafe fn place_of(frame: *const *mut c_void) -> Result<Place> {
    // SAFETY: the caller's promise.
    Ok(Place::Frame(unsafe { required(frame.cast_mut(), "frame")?.cast::<AtomicUsize>().as_ref() }))
}

/// For a runtime whose own threads work on numbered tasks, as in PyTorch's backward pass: opens a handle's
/// scope on each thread for as long as it works on the calling thread's present task. `getTask` gives that
/// task's number, or a negative one. The first function holds for the whole process.
///
/// # Safety
/// Any thread may call `getTask` at any time. `scope` must be NULL or valid for writing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocOpenScopeInTask(
    scope: *mut usize,
    getTask: Option<extern "C" fn() -> i32>,
    handle: u64,
) -> aclError {
    let open = || {
        let get_task = getTask.ok_or_else(|| Error::invalid("getTask is NULL"))?;
        let task = get_task().try_into().map_err(|_| Error::invalid("this thread works on no task"))?;
        frames::follow_tasks(get_task);
        scope_handles::get(handle)?.open_at(Place::Task(task))
    };
    // SAFETY: the caller guarantees NULL or a writable place.
    guard("aclallocOpenScopeInTask", || unsafe { store(scope, "scope", open) })
}

/// Ends a scope of a frame or a task, on any thread and in any order.
#[unsafe(no_mangle)]
pub extern "C" fn aclallocCloseFrameScope(scope: usize) -> aclError {
    guard("aclallocCloseFrameScope", || scope::close(scope))
}

//! What the Python package tells the library, so that stacks have Python's frames.

use std::ffi::{CStr, c_char, c_void};

use crate::error::Error;
use crate::ffi::aclError;
use crate::ffi::raw::{array, required};
use crate::guard::guard;
use crate::stacks::interpreter;
use crate::stacks::python::{self, Layout};
use crate::{insight, stacks};

/// For the Python package, after `aclallocFollowFrames`: says how to read what CPython's frames are running, under
/// `stacks=on`. The first description holds for the whole process. Frames of files in the folder `package` are
/// left out.
///
/// `getThread` is `PyGILState_GetThisThreadState`. `layout` has `count` numbers, which are the address of the
/// type of code objects and then the offsets that the package's `_interpreter.py` lists.
///
/// # Safety
/// The description must be true, and `package` a string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocFollowPython(
    getThread: Option<unsafe extern "C" fn() -> *mut c_void>,
    layout: *const usize,
    count: usize,
    package: *const c_char,
) -> aclError {
    guard("aclallocFollowPython", || {
        let get_thread = getThread.ok_or_else(|| Error::invalid("getThread is NULL"))?;
        if !interpreter::followed().is_some_and(|followed| std::ptr::fn_addr_eq(followed, get_thread)) {
            return Err(Error::invalid("aclallocFollowFrames has not described this interpreter"));
        }
        let package = required(package.cast_mut(), "package")?;
        // SAFETY: the caller guarantees the description and the string.
        let (layout, package) =
            unsafe { (Layout::new(array(layout, count, "layout")?), CStr::from_ptr(package.as_ptr())) };
        let layout =
            layout.ok_or_else(|| Error::invalid(format!("a layout does not have {count} numbers")))?;
        python::follow(layout, &package.to_string_lossy());
        insight::set_teardown(false);
        Ok(())
    })
}

/// For the Python package: says that the interpreter is about to end on this thread. Later events count as
/// teardown. It includes `aclallocFollowOnlyOwnFrames`.
#[unsafe(no_mangle)]
pub extern "C" fn aclallocNotePythonExit() -> aclError {
    guard("aclallocNotePythonExit", || {
        stacks::follow_only_this_thread();
        insight::set_teardown(true);
        Ok(())
    })
}

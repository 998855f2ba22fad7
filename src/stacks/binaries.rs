//! A thread's return addresses, and the binaries in which they lie.
//!
//! The loader's list of binaries has a lock, which older unwinders take too. A forked child that found it held
//! could never load a library, so no fork happens meanwhile.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, slice};

use crate::process::ForkDelay;

/// An instruction, by the address that it has in its binary's file.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Place {
    /// Empty for code that was made at run time.
    pub(super) binary: Arc<Path>,
    pub(super) address: usize,
}

struct Loaded {
    path: PathBuf,
    bias: usize,
    code: Range<usize>,
}

/// As many as fit, from the innermost. They end early at a function that has no unwinding table.
#[inline(always)]
pub(super) fn return_addresses(room: &mut [usize]) -> &[usize] {
    let (_delay, mut count) = (ForkDelay::begin(), 0);
    let keep = |frame: &backtrace::Frame| {
        room[count] = frame.ip().addr();
        count += usize::from(room[count] != 0);
        count < room.len()
    };
    // SAFETY: on Linux this is the system's unwinder, which any number of threads may use. The other form
    // takes a lock that a forked child may find held.
    unsafe { backtrace::trace_unsynchronized(keep) };
    &room[..count]
}

/// The calls that return to these addresses, without those in this library's own file.
pub(super) fn locate(addresses: &[usize]) -> Vec<Place> {
    let loaded = loaded();
    let place = |&address: &usize| {
        // The call is the instruction before, which may belong to another line.
        let call = address - 1;
        let Some(found) = loaded.iter().find(|each| each.code.contains(&call)) else {
            return Some(Place { binary: Path::new("").into(), address: call });
        };
        let is_ours =
            found.path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"libaclalloc.so"));
        (!is_ours)
            .then(|| Place { binary: whole(&found.path).into(), address: call.wrapping_sub(found.bias) })
    };
    addresses.iter().filter_map(place).collect()
}

/// The loader has no name for the program itself.
fn whole(path: &Path) -> PathBuf {
    let whole = if path.as_os_str().is_empty() { env::current_exe() } else { std::path::absolute(path) };
    whole.unwrap_or_else(|_| path.to_owned())
}

fn loaded() -> Vec<Loaded> {
    unsafe extern "C" fn add(about: *mut libc::dl_phdr_info, _: usize, list: *mut c_void) -> c_int {
        // SAFETY: the loader's description is valid during this call, and `list` is the one below.
        let (about, list) = unsafe { (&*about, &mut *list.cast::<Vec<Loaded>>()) };
        if about.dlpi_name.is_null() || about.dlpi_phdr.is_null() {
            return 0;
        }
        // SAFETY: the name is a string, and there are so many headers.
        let (name, headers) = unsafe {
            (CStr::from_ptr(about.dlpi_name), slice::from_raw_parts(about.dlpi_phdr, about.dlpi_phnum.into()))
        };
        for header in
            headers.iter().filter(|header| header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_X != 0)
        {
            let bias = about.dlpi_addr as usize;
            let start = bias.wrapping_add(header.p_vaddr as usize);
            let code = start..start + header.p_memsz as usize;
            list.push(Loaded { path: OsStr::from_bytes(name.to_bytes()).into(), bias, code });
        }
        0
    }
    let (_delay, mut list) = (ForkDelay::begin(), Vec::new());
    // SAFETY: `add` takes this list, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut list).cast()) };
    list
}

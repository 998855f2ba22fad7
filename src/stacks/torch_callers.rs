//! Tells the memory that PyTorch makes once, for all models, by the function that asks for it. PyTorch gives its
//! allocator no other sign. Some of those functions are not exported, so their names come from the symbol table.

use std::collections::HashMap;
use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use addr2line::Loader;

use super::binaries::return_addresses;
use crate::process::PerProcess;
use crate::sync::Mutex;

const LIBRARY: &CStr = c"libtorch_cuda.so";
/// Parts of their mangled names: cuBLASLt's workspace, the state of cuDNN's dropout, and the seed and offset that
/// all of a generator's graphs read.
const KEEPERS: [&str; 5] = [
    "CUDABlasLtWorkspace",
    "init_dropout_state",
    "CUDAGraph13capture_begin",
    "register_generator_state",
    "register_graph",
];
/// Those of cuBLAS's workspace. Later releases keep it only if this function says so, and else free it at once.
const KEEPER_IF: (&str, &CStr) = ("CUDABlasHandle", c"_ZN2at4cuda33isCUDABlasWorkspaceCachingEnabledEv");
/// They are never further up, even through PyTorch's dispatcher.
const FRAMES: usize = 64;

static KNOWN: PerProcess<Mutex<Known>> = PerProcess::new(Mutex::default);

#[derive(Default)]
struct Known {
    symbols: Option<Loader>,
    /// Whether the call that returns to this address is one of theirs.
    calls: HashMap<usize, bool>,
}

/// Whether one of them is on this thread's stack. That takes some microseconds.
pub(crate) fn is_torch_allocating_for_all() -> bool {
    return_addresses(&mut [0; FRAMES]).iter().any(|&call| {
        let known = KNOWN.get().lock().calls.get(&call).copied();
        known.unwrap_or_else(|| {
            let is_keepers = name_in_torch(call).is_some_and(|name| is_keeper(&name));
            *KNOWN.get().lock().calls.entry(call).or_insert(is_keepers)
        })
    })
}

/// It asks the dynamic loader, whose lock a thread may hold while it allocates. So ours is not held then.
fn name_in_torch(call: usize) -> Option<String> {
    // SAFETY: the address is only looked up, and on success the file's name is a string.
    let (file, start) = unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(call as *const c_void, &mut found) != 0)
            .then(|| (CStr::from_ptr(found.dli_fname), found.dli_fbase))?
    };
    let file = Some(Path::new(OsStr::from_bytes(file.to_bytes())));
    let file = file.filter(|file| file.ends_with(OsStr::from_bytes(LIBRARY.to_bytes())))?;
    let symbols = &mut KNOWN.get().lock().symbols;
    *symbols = symbols.take().or_else(|| Loader::new(file).ok());
    symbols.as_ref()?.find_symbol((call - start.addr() - 1) as u64).map(str::to_owned)
}

fn is_keeper(name: &str) -> bool {
    // SAFETY: the library is loaded already. The function takes nothing, and gives a bool.
    let is_kept = || unsafe {
        let ask = libc::dlsym(
            libc::dlopen(LIBRARY.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD),
            KEEPER_IF.1.as_ptr(),
        );
        ask.is_null() || std::mem::transmute::<*mut c_void, extern "C" fn() -> bool>(ask)()
    };
    KEEPERS.iter().any(|part| name.contains(part)) || (name.contains(KEEPER_IF.0) && is_kept())
}

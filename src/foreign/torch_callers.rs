//! Tells the memory that PyTorch makes once, for all models, by the function that asks for it. PyTorch gives its
//! allocator no other sign.

use std::ffi::{CStr, c_int, c_void};

use once_cell::race::OnceBox;

/// Those of any release. What they allocate is kept in a table of the process.
const KEEPERS: [&CStr; 10] = [
    // The workspaces of cuBLAS, one for each thread and stream.
    c"_ZN2at4cuda24getCurrentCUDABlasHandleEv",
    c"_ZN2at4cuda24getCurrentCUDABlasHandleEb",
    c"_ZN2at4cuda37getCurrentCUDABlasHandleWithWorkspaceEv",
    c"_ZN2at4cuda22getCUDABlasLtWorkspaceEv",
    c"_ZN2at4cuda22getCUDABlasLtWorkspaceEm",
    c"_ZN2at4cuda25allocateCUDABlasWorkspaceEm",
    // The state of cuDNN's dropout.
    c"_ZN2at6native25_cudnn_init_dropout_stateEdblSt8optionalIN3c1010ScalarTypeEES1_INS2_6LayoutEES1_INS2_6DeviceEES1_IbE",
    // The seed and offset that all of a generator's graphs read.
    c"_ZN2at4cuda9CUDAGraph13capture_beginESt4pairIyyE21cudaStreamCaptureMode",
    c"_ZN2at4cuda9CUDAGraph24register_generator_stateERKNS_9GeneratorE",
    c"_ZN2at17CUDAGeneratorImpl14register_graphEPNS_4cuda9CUDAGraphE",
];
/// They are never further up, even through PyTorch's dispatcher.
const FRAMES: usize = 64;

static ADDRESSES: OnceBox<Vec<usize>> = OnceBox::new();

// The unwinder that Rust's own panics use.
unsafe extern "C" {
    fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int, data: *mut c_void)
    -> c_int;
    fn _Unwind_GetRegionStart(frame: *mut c_void) -> usize;
}

struct Search {
    keepers: &'static [usize],
    frames_left: usize,
    is_found: bool,
}

/// Whether one of them is on this thread's stack. That takes some microseconds.
pub(crate) fn is_torch_allocating_for_all() -> bool {
    extern "C" fn visit(frame: *mut c_void, search: *mut c_void) -> c_int {
        // SAFETY: the unwinder passes its frame, and the search below.
        let (function, search) = unsafe { (_Unwind_GetRegionStart(frame), &mut *search.cast::<Search>()) };
        (search.is_found, search.frames_left) = (search.keepers.contains(&function), search.frames_left - 1);
        (search.is_found || search.frames_left == 0).into()
    }

    let mut search = Search { keepers: ADDRESSES.get_or_init(look_up), frames_left: FRAMES, is_found: false };
    if !search.keepers.is_empty() {
        // SAFETY: the search outlives the call.
        unsafe { _Unwind_Backtrace(visit, (&raw mut search).cast()) };
    }
    search.is_found
}

#[allow(clippy::box_collection, reason = "the cell takes a box")]
fn look_up() -> Box<Vec<usize>> {
    // SAFETY: the names are strings, and nothing is loaded. No handle means the program and all that it links.
    let address = |name: &&CStr| unsafe {
        let library = libc::dlopen(c"libtorch_cuda.so".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        libc::dlsym(library, name.as_ptr()).addr()
    };
    Box::new(KEEPERS.iter().map(address).filter(|&address| address != 0).collect())
}

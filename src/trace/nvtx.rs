//! NVTX's memory annotations, for a tool such as compute-sanitizer.
//!
//! NVIDIA ships NVTX as C headers, and its crate needs libclang to build. So this speaks the headers' protocol:
//! the tool names its library in the environment, and that writes its functions into tables of ours.

use std::ffi::{OsString, c_char, c_int, c_uint, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{env, mem, ptr};

use libloading::os::unix::Library;

const VARIABLE: &str = "NVTX_INJECTION64_PATH";
/// Nsight Systems and Nsight Compute set these. A profile must show the pool as it runs without them.
const OF_PROFILERS: [&str; 2] = ["NSYS_PROFILING_SESSION_ID", "NV_COMPUTE_PROFILER_PERFWORKS_DIR"];
const VERSION: u16 = 3;
const MEMORY_MODULE: u16 = 1;
const MEMORY_VERSION: u16 = 0x0102;
const MEMORY_SLOTS: usize = 63;
/// The core's modules are numbered from 1, and none has more functions than this.
const CORE_MODULES: usize = 6;
const CORE_SLOTS: usize = 16;
/// The module and the slot of `nvtxDomainCreateA`.
const CREATE_DOMAIN: (usize, usize) = (5, 12);
/// Of `nvtxMemHeapRegister`, `nvtxMemHeapUnregister`, `nvtxMemRegionsRegister` and `nvtxMemRegionsUnregister`.
const USED_SLOTS: [usize; 4] = [0, 1, 3, 5];
/// A slot that holds no more than this has no function.
const DISABLED: usize = 1;
const SUB_ALLOCATOR: u32 = 1;
const VIRTUAL_ADDRESS: u32 = 1;
const BY_POINTER: u32 = 1;
const ASCII: u32 = 1;

static CORE: [[AtomicUsize; CORE_SLOTS]; CORE_MODULES] =
    [const { [const { AtomicUsize::new(0) }; CORE_SLOTS] }; CORE_MODULES];
static MEMORY: [AtomicUsize; MEMORY_SLOTS] = [const { AtomicUsize::new(0) }; MEMORY_SLOTS];

/// `NvtxExportTableCallbacks`.
#[repr(C)]
struct Callbacks(usize, unsafe extern "C" fn(c_int, *mut *const *const AtomicUsize, *mut c_uint) -> c_int);

/// `NvtxExportTableVersionInfo`.
#[repr(C)]
struct VersionInfo(usize, u32, u32, extern "C" fn(u32));

/// `nvtxExtModuleSegment_t`: its number, and its slots.
#[repr(C)]
struct ModuleSegment(usize, usize, *const AtomicUsize);

/// How the extension's descriptions begin: a version, and their own size.
#[repr(C)]
struct Header(u16, u16);

/// `nvtxExtModuleInfo_t`.
#[repr(C)]
struct Module {
    header: Header,
    id: u16,
    version: u16,
    segment_count: usize,
    segments: *const ModuleSegment,
    unused: [usize; 2],
}

/// `nvtxMemVirtualRangeDesc_t`.
#[repr(C)]
struct Bytes {
    size: usize,
    address: usize,
}

/// `nvtxMemHeapDesc_t`.
#[repr(C)]
struct HeapDescription {
    header: Header,
    reserved: u32,
    usage: u32,
    kind: u32,
    bytes_size: usize,
    bytes: *const Bytes,
    category: u32,
    name_kind: u32,
    name: *const c_char,
}

/// `nvtxMemRegionsRegisterBatch_t`.
#[repr(C)]
struct NewRegions {
    header: Header,
    kind: u32,
    heap: Heap,
    count: usize,
    item_size: usize,
    items: *const Bytes,
    handles: *mut c_void,
}

/// `nvtxMemRegionsUnregisterBatch_t`.
#[repr(C)]
struct EndedRegions {
    header: Header,
    kind: u32,
    count: usize,
    item_size: usize,
    items: *const usize,
}

/// The tool's handle of one of the driver's allocations.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Heap(usize);

pub(super) struct Tool {
    domain: usize,
    register_heap: unsafe extern "C" fn(usize, &HeapDescription) -> Heap,
    unregister_heap: unsafe extern "C" fn(usize, Heap),
    register_regions: unsafe extern "C" fn(usize, &NewRegions),
    unregister_regions: unsafe extern "C" fn(usize, &EndedRegions),
}

/// The library of the tool that the program runs under, unless that is a profiler.
pub(super) fn library_of_tool() -> Option<OsString> {
    let is_profiled = || OF_PROFILERS.iter().any(|name| env::var_os(name).is_some());
    env::var_os(VARIABLE).filter(|path| !path.is_empty() && !is_profiled())
}

fn header<T>(version: u16) -> Header {
    Header(version, size_of::<T>() as u16)
}

extern "C" fn export_table(id: u32) -> *const c_void {
    extern "C" fn ignore_version(_: u32) {}
    static CALLBACKS: Callbacks = Callbacks(size_of::<Callbacks>(), module_table);
    static VERSION_INFO: VersionInfo =
        VersionInfo(size_of::<VersionInfo>(), VERSION as u32, 0, ignore_version);
    match id {
        1 => (&raw const CALLBACKS).cast(),
        3 => (&raw const VERSION_INFO).cast(),
        _ => ptr::null(),
    }
}

/// Gives the addresses of a module's slots, with NULL after the last.
unsafe extern "C" fn module_table(
    module: c_int,
    table: *mut *const *const AtomicUsize,
    size: *mut c_uint,
) -> c_int {
    let Some(slots) = CORE.get((module as usize).wrapping_sub(1)) else { return 0 };
    let addresses: Vec<_> = slots.iter().map(ptr::from_ref).chain([ptr::null()]).collect();
    // SAFETY: the tool passes NULL or places to write to.
    let (table, size) = unsafe { (table.as_mut(), size.as_mut()) };
    table.into_iter().for_each(|table| *table = addresses.clone().leak().as_ptr());
    size.into_iter().for_each(|size| *size = CORE_SLOTS as c_uint);
    1
}

impl Tool {
    /// `None` without a tool that takes memory annotations. The driver must have been started.
    pub(super) fn connect() -> Option<Self> {
        type StartCore = unsafe extern "C" fn(extern "C" fn(u32) -> *const c_void) -> c_int;
        type StartModule = unsafe extern "C" fn(&Module) -> c_int;
        type CreateDomain = unsafe extern "C" fn(*const c_char) -> usize;
        let path = library_of_tool()?;
        let segment = ModuleSegment(1, MEMORY_SLOTS, MEMORY.as_ptr());
        let module = Module {
            header: header::<Module>(VERSION),
            id: MEMORY_MODULE,
            version: MEMORY_VERSION,
            segment_count: 1,
            segments: &segment,
            unused: [0; 2],
        };
        // SAFETY: whoever sets the variable vouches that the library follows NVTX, whose types these are. It
        // is never unloaded.
        unsafe {
            let library = mem::ManuallyDrop::new(Library::new(path).ok()?);
            let start_core = *library.get::<StartCore>(b"InitializeInjectionNvtx2\0").ok()?;
            let start_module = *library.get::<StartModule>(b"InitializeInjectionNvtxExtension\0").ok()?;
            if start_core(export_table) == 0 || start_module(&module) == 0 {
                return None;
            }
            let create_domain = function::<CreateDomain>(&CORE[CREATE_DOMAIN.0 - 1][CREATE_DOMAIN.1]);
            let [first, second, third, fourth] = USED_SLOTS.map(|slot| &MEMORY[slot]);
            Some(Self {
                register_heap: function(first)?,
                unregister_heap: function(second)?,
                register_regions: function(third)?,
                unregister_regions: function(fourth)?,
                domain: create_domain.map_or(0, |create| create(c"aclalloc".as_ptr())),
            })
        }
    }

    /// From now on, only the regions in this allocation may be touched.
    pub(super) fn add_heap(&self, range: &Range<usize>) -> Heap {
        let description = HeapDescription {
            header: header::<HeapDescription>(MEMORY_VERSION),
            reserved: 0,
            usage: SUB_ALLOCATOR,
            kind: VIRTUAL_ADDRESS,
            bytes_size: size_of::<Bytes>(),
            bytes: &Bytes { size: range.len(), address: range.start },
            category: 0,
            name_kind: ASCII,
            name: c"aclalloc".as_ptr(),
        };
        // SAFETY: the description is valid during the call, like those below.
        unsafe { (self.register_heap)(self.domain, &description) }
    }

    pub(super) fn remove_heap(&self, heap: Heap) {
        // SAFETY: the handle is the tool's own.
        unsafe { (self.unregister_heap)(self.domain, heap) }
    }

    pub(super) fn add_region(&self, heap: Heap, range: &Range<usize>) {
        let regions = NewRegions {
            header: header::<NewRegions>(MEMORY_VERSION),
            kind: VIRTUAL_ADDRESS,
            heap,
            count: 1,
            item_size: size_of::<Bytes>(),
            items: &Bytes { size: range.len(), address: range.start },
            handles: ptr::null_mut(),
        };
        // SAFETY: as in `add_heap`.
        unsafe { (self.register_regions)(self.domain, &regions) }
    }

    pub(super) fn remove_region(&self, address: usize) {
        let header = header::<EndedRegions>(MEMORY_VERSION);
        let regions = EndedRegions {
            header,
            kind: BY_POINTER,
            count: 1,
            item_size: size_of::<usize>(),
            items: &address,
        };
        // SAFETY: as in `add_heap`.
        unsafe { (self.unregister_regions)(self.domain, &regions) }
    }
}

/// # Safety
/// `F` must be the type of the slot's function.
unsafe fn function<F>(slot: &AtomicUsize) -> Option<F> {
    let address = slot.load(Relaxed);
    // SAFETY: the caller's promise.
    (address > DISABLED).then(|| unsafe { mem::transmute_copy(&address) })
}

//! The driver's functions, as one table whose results are plain integers.
//!
//! The types and constants are cudarc's, but not its wrappers, which panic on a missing symbol. Its enums
//! are closed, so a newer driver's answer in one would be undefined behaviour: they only ever go in.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::mem::ManuallyDrop;
use std::ptr;

use cudarc::driver::sys::cudaError_enum::*;
use cudarc::driver::sys::{
    CUDA_MEMCPY2D, CUdevice, CUdevice_attribute, CUhostFn, CUmemAccessDesc, CUmemAllocationGranularity_flags,
    CUmemAllocationHandleType, CUmemAllocationProp, CUmemGenericAllocationHandle, CUpointer_attribute,
    CUresult,
};
use libloading::Library;

use crate::device::counters::{CallKind, Counters};
use crate::device::{LegacyHandle, Lookout};
use crate::error::{Error, ErrorCode, Result};
use crate::process;

/// The failures that CANN has a number for.
const CODES: [(CUresult, ErrorCode); 6] = [
    (CUDA_ERROR_OUT_OF_MEMORY, ErrorCode::OUT_OF_MEMORY),
    (CUDA_ERROR_INVALID_VALUE, ErrorCode::RT_PARAM_INVALID),
    (CUDA_ERROR_INVALID_DEVICE, ErrorCode::INVALID_DEVICE),
    (CUDA_ERROR_INVALID_HANDLE, ErrorCode::INVALID_HANDLE),
    (CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, ErrorCode::ALREADY_REGISTERED),
    (CUDA_ERROR_NOT_SUPPORTED, ErrorCode::NOT_SUPPORTED),
];

// Handles and addresses are pointer-sized, and are only passed on.
type Context = usize;
type Stream = usize;
type Event = usize;
type Pointer = usize;
type Graph = usize;
type UserObject = usize;
type Handle = CUmemGenericAllocationHandle;

/// `CUipcMemHandle`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct IpcHandle(pub(super) LegacyHandle);

/// A loaded driver, with a count of the calls made through this copy of the table.
pub(super) struct Driver {
    functions: Functions,
    pub(super) counters: Counters,
    loaded_in_epoch: u32,
}

/// What a call returned.
#[must_use]
pub(super) struct Reply<'a> {
    driver: &'a Driver,
    function: &'static str,
    /// `None` if the driver lacks the function.
    status: Option<c_int>,
}

macro_rules! driver_functions {
    ($($kind:ident $name:ident($($argument:ident: $type:ty),*);)*) => {
        #[derive(Clone, Copy)]
        #[allow(non_snake_case)]
        struct Functions {
            $($name: Option<unsafe extern "C" fn($($type),*) -> c_int>,)*
        }

        impl Functions {
            /// # Safety
            /// `library` must be a CUDA driver, and must never be unloaded.
            unsafe fn resolve(library: &Library) -> Self {
                // SAFETY: the signatures are those of `cuda.h`.
                unsafe { Self { $($name: library.get(stringify!($name).as_bytes()).ok().map(|found| *found),)* } }
            }
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Driver {
            $(pub(super) unsafe fn $name(&self, $($argument: $type),*) -> Reply<'_> {
                self.counters.count(CallKind::$kind);
                // SAFETY: the caller keeps the function's contract in `cuda.h`.
                let status = self.functions.$name.map(|function| unsafe { function($($argument),*) });
                Reply { driver: self, function: stringify!($name), status }
            })*
        }
    };
}

driver_functions! {
    Other cuInit(flags: c_uint);
    Other cuDriverGetVersion(version: &mut c_int);
    Other cuGetErrorString(status: c_int, text: &mut *const c_char);
    Other cuDeviceGetCount(count: &mut c_int);
    Other cuDeviceGet(device: &mut CUdevice, ordinal: c_int);
    Other cuDeviceGetName(name: *mut u8, capacity: c_int, device: CUdevice);
    Other cuDeviceGetUuid_v2(uuid: &mut [u8; 16], device: CUdevice);
    Other cuDeviceTotalMem_v2(bytes: &mut usize, device: CUdevice);
    Other cuDeviceGetAttribute(value: &mut c_int, attribute: CUdevice_attribute, device: CUdevice);
    Other cuDevicePrimaryCtxRetain(context: &mut Context, device: CUdevice);
    Other cuDevicePrimaryCtxGetState(device: CUdevice, flags: &mut c_uint, is_active: &mut c_int);
    Other cuCtxSynchronize();
    Other cuCtxRecordEvent(context: Context, event: Event);
    Other cuCtxGetId(context: Context, id: &mut u64);
    Other cuCtxGetCurrent(context: &mut Context);
    Other cuCtxSetCurrent(context: Context);
    Other cuCtxPushCurrent_v2(context: Context);
    Other cuCtxPopCurrent_v2(context: &mut Context);
    Other cuCtxGetDevice(device: &mut CUdevice);
    Other cuCtxGetStreamPriorityRange(least: &mut c_int, greatest: &mut c_int);
    Other cuDeviceCanAccessPeer(can: &mut c_int, device: CUdevice, peer: CUdevice);
    Other cuCtxEnablePeerAccess(peer: Context, flags: c_uint);
    Other cuCtxDisablePeerAccess(peer: Context);
    Other cuThreadExchangeStreamCaptureMode(mode: &mut c_int);

    Other cuMemGetInfo_v2(free: &mut usize, total: &mut usize);
    Memory cuMemAlloc_v2(address: &mut Pointer, size: usize);
    Memory cuMemFree_v2(address: Pointer);
    Other cuMemGetAllocationGranularity(
        granule: &mut usize, properties: &CUmemAllocationProp, option: CUmemAllocationGranularity_flags
    );
    Other cuMemAddressReserve(address: &mut Pointer, size: usize, alignment: usize, hint: Pointer, flags: u64);
    Memory cuMemCreate(handle: &mut Handle, size: usize, properties: &CUmemAllocationProp, flags: u64);
    Memory cuMemRelease(handle: Handle);
    Memory cuMemMap(address: Pointer, size: usize, offset: usize, handle: Handle, flags: u64);
    Memory cuMemSetAccess(address: Pointer, size: usize, descriptors: *const CUmemAccessDesc, count: usize);
    Memory cuMemUnmap(address: Pointer, size: usize);
    Other cuMemAddressFree(address: Pointer, size: usize);

    Memory cuMemExportToShareableHandle(file: &mut c_int, handle: Handle, kind: CUmemAllocationHandleType, flags: u64);
    Memory cuMemImportFromShareableHandle(handle: &mut Handle, file: usize, kind: CUmemAllocationHandleType);
    Other cuMemGetAddressRange_v2(base: &mut Pointer, size: &mut usize, address: Pointer);
    Memory cuIpcGetMemHandle(handle: &mut IpcHandle, address: Pointer);
    Memory cuIpcOpenMemHandle_v2(address: &mut Pointer, handle: IpcHandle, flags: c_uint);
    Memory cuIpcCloseMemHandle(address: Pointer);

    Memory cuMemHostAlloc(address: &mut Pointer, size: usize, flags: c_uint);
    Memory cuMemFreeHost(address: Pointer);
    Other cuMemHostRegister_v2(address: Pointer, size: usize, flags: c_uint);
    Other cuMemHostUnregister(address: Pointer);
    Other cuMemHostGetDevicePointer_v2(alias: &mut Pointer, address: Pointer, flags: c_uint);
    Other cuPointerGetAttribute(value: *mut c_void, attribute: CUpointer_attribute, address: Pointer);
    Other cuMemcpyAsync(to: Pointer, from: Pointer, size: usize, stream: Stream);
    Other cuMemcpy2DAsync_v2(copy: &CUDA_MEMCPY2D, stream: Stream);
    Other cuMemsetD8Async(address: Pointer, value: u8, size: usize, stream: Stream);
    Other cuMemsetD32Async(address: Pointer, value: c_uint, count: usize, stream: Stream);
    Other cuStreamWriteValue64_v2(stream: Stream, address: Pointer, value: u64, flags: c_uint);
    Other cuStreamWaitValue64_v2(stream: Stream, address: Pointer, value: u64, flags: c_uint);

    Other cuStreamCreateWithPriority(stream: &mut Stream, flags: c_uint, priority: c_int);
    Other cuStreamDestroy_v2(stream: Stream);
    Other cuStreamQuery(stream: Stream);
    Other cuStreamSynchronize(stream: Stream);
    Other cuStreamGetCtx(stream: Stream, context: &mut Context);
    Other cuStreamGetCtx_v2(stream: Stream, context: &mut Context, green_context: &mut Context);
    Other cuStreamGetId(stream: Stream, id: &mut u64);
    Other cuStreamIsCapturing(stream: Stream, status: &mut c_int);
    Other cuStreamWaitEvent(stream: Stream, event: Event, flags: c_uint);
    Other cuLaunchHostFunc(stream: Stream, function: CUhostFn, data: *mut c_void);

    Other cuStreamGetCaptureInfo_v2(
        stream: Stream, status: &mut c_int, id: &mut u64, graph: &mut Graph, nodes: Pointer, node_count: Pointer
    );
    Other cuStreamGetCaptureInfo_v3(
        stream: Stream, status: &mut c_int, id: &mut u64, graph: &mut Graph, nodes: &mut *const usize,
        edges: &mut *const c_void, node_count: &mut usize
    );
    Other cuGraphNodeGetDependencies_v2(node: usize, nodes: *mut usize, edges: *mut c_void, count: &mut usize);
    Other cuUserObjectCreate(
        object: &mut UserObject, data: *mut c_void, destroy: CUhostFn, references: c_uint, flags: c_uint
    );
    Other cuUserObjectRelease(object: UserObject, references: c_uint);
    Other cuGraphRetainUserObject(graph: Graph, object: UserObject, references: c_uint, flags: c_uint);

    Other cuEventCreate(event: &mut Event, flags: c_uint);
    Other cuEventDestroy_v2(event: Event);
    Other cuEventRecord(event: Event, stream: Stream);
    Other cuEventQuery(event: Event);
    Other cuEventSynchronize(event: Event);
    Other cuEventElapsedTime(milliseconds: &mut f32, start: Event, end: Event);
}

impl Driver {
    /// `None` if the machine has no driver.
    pub(super) fn load() -> Option<Self> {
        // CUDA's runtime loads this name. cudarc's loader tries `libcuda.so` too, which may be the toolkit's stub.
        // SAFETY: loading the driver runs only its own initialisers, and nobody unloads it.
        let functions = unsafe { Functions::resolve(&ManuallyDrop::new(Library::new("libcuda.so.1").ok()?)) };
        Some(Self { functions, counters: Counters::new(), loaded_in_epoch: process::epoch() })
    }

    /// The same functions, with a count of their own.
    pub(super) fn counted_apart(&self) -> Self {
        Self { counters: Counters::new(), ..*self }
    }

    pub(super) fn can_record_on_context(&self) -> bool {
        self.functions.cuCtxRecordEvent.is_some()
    }

    /// A driver that gives no ids shows no resets.
    pub(super) fn lookout(&self, context: Context, context_id: u64) -> Lookout {
        Lookout {
            is_capturing: self.functions.cuStreamIsCapturing.unwrap_or(Lookout::BLIND.is_capturing),
            get_context_id: self.functions.cuCtxGetId.unwrap_or(Lookout::CAREFREE.get_context_id),
            context,
            context_id,
        }
    }

    fn reason(&self, status: c_int) -> String {
        let mut text = ptr::null();
        // SAFETY: on success the driver stores a pointer to a static string.
        unsafe {
            if self.cuGetErrorString(status, &mut text).is(CUDA_SUCCESS) && !text.is_null() {
                return CStr::from_ptr(text).to_string_lossy().into_owned();
            }
        }
        "unknown error".to_owned()
    }
}

impl Reply<'_> {
    pub(super) fn is(&self, status: CUresult) -> bool {
        self.status == Some(status as c_int)
    }

    #[inline]
    pub(super) fn check(self) -> Result<()> {
        if self.is(CUDA_SUCCESS) { Ok(()) } else { Err(self.error()) }
    }

    pub(super) fn is_missing(&self) -> bool {
        self.status.is_none()
    }

    /// The answer to a query: whether the work is done.
    pub(super) fn readiness(self) -> Result<bool> {
        if self.is(CUDA_ERROR_NOT_READY) { Ok(false) } else { self.check().map(|()| true) }
    }

    #[cold]
    fn error(self) -> Error {
        let function = self.function;
        let Some(status) = self.status else {
            return Error::not_supported(format!("the CUDA driver has no {function}; update the driver"));
        };
        if self.is(CUDA_ERROR_DEINITIALIZED) {
            return Error::shutdown();
        }
        if self.driver.loaded_in_epoch != process::epoch() {
            return forked();
        }
        // WSL says that it could not make the pages resident by calling them not ready.
        let makes_pages = matches!(function, "cuMemCreate" | "cuMemMap" | "cuMemSetAccess");
        let code = match CODES.iter().find(|(status, _)| self.is(*status)) {
            Some(&(_, code)) => code,
            None if makes_pages && self.is(CUDA_ERROR_NOT_READY) => ErrorCode::OUT_OF_MEMORY,
            None => ErrorCode::DRIVER,
        };
        let cause = match () {
            () if self.is(CUDA_ERROR_CONTEXT_IS_DESTROYED) => "; cudaDeviceReset has destroyed it".to_owned(),
            () if self.is(CUDA_ERROR_ILLEGAL_ADDRESS) || self.is(CUDA_ERROR_LAUNCH_FAILED) => {
                crate::device::sleepers::as_suspects()
            }
            () => String::new(),
        };
        let reason = self.driver.reason(status);
        Error::new(code, format!("{function} failed: {reason} (CUDA error {status}){cause}"))
    }
}

pub(super) fn forked() -> Error {
    let cure = "fork before the first call, or start the child with exec";
    Error::new(
        ErrorCode::DRIVER,
        format!("CUDA cannot be used after a fork from a process that had started it; {cure}"),
    )
}

/// Makes a call that has one output, and returns that.
pub(super) fn output<'a, T: Default>(call: impl FnOnce(&mut T) -> Reply<'a>) -> Result<T> {
    let mut value = T::default();
    call(&mut value).check().map(|()| value)
}

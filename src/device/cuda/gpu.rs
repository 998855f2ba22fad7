//! One CUDA device, and the state that a thread needs in order to call it.

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::path::Path;
use std::sync::OnceLock;

use cudarc::driver::sys::CUdevice_attribute_enum::*;
use cudarc::driver::sys::cudaError_enum::*;
use cudarc::driver::sys::{
    CUdevice, CUmemAllocationGranularity_flags, CUmemAllocationHandleType, CUmemAllocationProp,
    CUmemAllocationProp_st__bindgen_ty_1 as AllocationFlags, CUmemAllocationType, CUmemLocation,
    CUmemLocationType, CUstreamCaptureMode,
};

use super::driver::{Driver, Reply, output};
use super::primary::Primary;
use crate::device::{Backend, Entered, Life, Paging, RawEvent, RawStream, Scope};
use crate::error::{Error, ErrorCode, Result};
use crate::sync::Mutex;

const CAPTURE_MODE_RELAXED: c_int = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as c_int;

// These have no destructors, so they also serve calls made while the thread ends.
thread_local! {
    /// The context of the innermost scope, or 0.
    static SCOPE_CONTEXT: Cell<usize> = const { Cell::new(0) };
    /// The capture mode to restore when the outermost scope ends, once it was relaxed.
    static CALLERS_CAPTURE_MODE: Cell<Option<c_int>> = const { Cell::new(None) };
}

pub(in crate::device) struct Gpu {
    pub(super) driver: Driver,
    pub(super) ordinal: i32,
    pub(super) id: CUdevice,
    pub(super) name: String,
    pub(super) total_memory: usize,
    pub(super) is_integrated: bool,
    pub(super) paging: Option<Paging>,
    pub(super) has_rdma: bool,
    pub(super) has_exportable_pages: bool,
    private_stream: Mutex<Option<(RawStream, Life)>>,
    pub(super) primary: Primary,
    /// All that the process can see, this one among them.
    pub(super) visible: OnceLock<&'static [Gpu]>,
}

impl Gpu {
    /// Reads the device's properties. Its context, which costs memory, waits for the first use.
    pub(super) fn open(driver: Driver, ordinal: i32, cuda_ordinal: c_int) -> Result<Self> {
        let mut name = [0; 256];
        // SAFETY: the driver is initialised, and the name's buffer is longer than stated.
        let (id, total_memory, has_paging) = unsafe {
            let id = output(|id| driver.cuDeviceGet(id, cuda_ordinal))?;
            driver.cuDeviceGetName(name.as_mut_ptr(), name.len() as c_int - 1, id).check()?;
            let has_paging = output(|value| {
                driver.cuDeviceGetAttribute(
                    value,
                    CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED,
                    id,
                )
            })?;
            (id, output(|bytes| driver.cuDeviceTotalMem_v2(bytes, id))?, has_paging != 0)
        };
        // SAFETY: the device exists.
        let integrated = output(|value| unsafe {
            driver.cuDeviceGetAttribute(value, CU_DEVICE_ATTRIBUTE_INTEGRATED, id)
        })?;
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
        let mut gpu = Self {
            driver,
            ordinal,
            id,
            name,
            total_memory,
            is_integrated: integrated != 0,
            paging: None,
            has_rdma: false,
            has_exportable_pages: false,
            private_stream: Mutex::default(),
            primary: Primary::default(),
            visible: OnceLock::new(),
        };
        if has_paging {
            // SAFETY: the device exists.
            let has =
                |feature| output(|value| unsafe { gpu.driver.cuDeviceGetAttribute(value, feature, id) });
            let [has_rdma, can_export] = [
                CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
                CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
            ]
            .map(|feature| has(feature).is_ok_and(|value| value != 0));
            (gpu.has_rdma, gpu.has_exportable_pages) = (has_rdma && !is_under_wsl(), can_export);
            gpu.paging = gpu.ask_paging()?;
        }
        Ok(gpu)
    }

    fn ask_paging(&self) -> Result<Option<Paging>> {
        let properties = self.page_properties(self.location());
        let minimum = CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        // SAFETY: the properties name this device.
        let granule = output(|granule| unsafe {
            self.driver.cuMemGetAllocationGranularity(granule, &properties, minimum)
        });
        match granule {
            Ok(granule) => Ok(granule.is_power_of_two().then_some(Paging { granule, aliases: true })),
            Err(error) if error.code() == ErrorCode::NOT_SUPPORTED => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(super) fn find_gpu(&self, is_wanted: impl Fn(&Self) -> bool) -> Result<&'static Self> {
        let found = self.visible.get().and_then(|all| all.iter().find(|gpu| is_wanted(gpu)));
        found.ok_or_else(|| {
            Error::new(ErrorCode::INVALID_DEVICE, "the other device is not visible to this process")
        })
    }

    pub(super) fn location(&self) -> CUmemLocation {
        CUmemLocation { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: self.id }
    }

    pub(super) fn page_properties(&self, location: CUmemLocation) -> CUmemAllocationProp {
        let rdma = (self.has_rdma && location == self.location()).into();
        CUmemAllocationProp {
            type_: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            // It costs nothing until an export.
            requestedHandleTypes: match self.has_exportable_pages {
                true => CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                false => CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            },
            location,
            win32HandleMetaData: std::ptr::null_mut(),
            allocFlags: AllocationFlags {
                compressionType: 0,
                gpuDirectRDMACapable: rdma,
                usage: 0,
                reserved: [0; 4],
            },
        }
    }

    pub(super) fn primary_context(&self) -> Result<usize> {
        self.primary.get(&self.driver, self.id)
    }

    /// The library's own, for copies that wait for no other stream.
    pub(super) fn private_stream(&self) -> Result<RawStream> {
        let (mut known, life) = (self.private_stream.lock(), self.life());
        let alive = known.filter(|&(_, made_in)| made_in == life).map(|(stream, _)| stream);
        Ok(known.insert((alive.map_or_else(|| self.create_stream(0), Ok)?, life)).0)
    }

    /// Whether a reset of the event's device has destroyed it.
    pub(super) fn has_outlived(&self, event: RawEvent) -> bool {
        let RawEvent(_, life) = event;
        match life.ordinal == self.ordinal {
            true => self.life() != life,
            false => self.find_gpu(|gpu| gpu.ordinal == life.ordinal).is_ok_and(|gpu| gpu.life() != life),
        }
    }

    /// Whether this thread's innermost scope is this device's, and so has just looked for a reset.
    pub(super) fn is_in_scope(&self) -> bool {
        self.primary.peek() == Some(SCOPE_CONTEXT.get())
    }

    pub(super) fn push_context(&self) -> Result<Entered> {
        let outer_context = SCOPE_CONTEXT.get();
        let context = if self.is_in_scope() { outer_context } else { self.primary_context()? };
        let current = match outer_context {
            // SAFETY: the driver is initialised.
            0 => output(|current| unsafe { self.driver.cuCtxGetCurrent(current) })?,
            known => known,
        };
        let pushed = current != context;
        if pushed {
            // SAFETY: the context is retained.
            unsafe { self.driver.cuCtxPushCurrent_v2(context) }.check()?;
        }
        SCOPE_CONTEXT.set(context);
        Ok(Entered { outer_context, pushed })
    }

    /// The calls fail only with a driver that is gone, whose thread state no longer matters.
    pub(super) fn pop_context(&self, entered: Entered) {
        SCOPE_CONTEXT.set(entered.outer_context);
        if entered.outer_context == 0
            && let Some(mut mode) = CALLERS_CAPTURE_MODE.take().filter(|&mode| mode != CAPTURE_MODE_RELAXED)
        {
            // SAFETY: the mode came from the driver.
            let _ = unsafe { self.driver.cuThreadExchangeStreamCaptureMode(&mut mode) };
        }
        if entered.pushed {
            // SAFETY: this undoes the scope's own push.
            let _ = unsafe { self.driver.cuCtxPopCurrent_v2(&mut 0) };
        }
    }

    pub(super) fn forget_scope() {
        SCOPE_CONTEXT.set(0);
    }

    pub(super) fn set_context(&self) -> Result<()> {
        let context = self.primary_context()?;
        // SAFETY: the context is retained.
        unsafe { self.driver.cuCtxSetCurrent(context) }.check()?;
        if SCOPE_CONTEXT.get() != 0 {
            SCOPE_CONTEXT.set(context);
        }
        Ok(())
    }

    /// Makes calls that need the context.
    pub(super) fn in_context<'a, T>(&'a self, calls: impl FnOnce(&'a Driver) -> Result<T>) -> Result<T> {
        let _scope = Scope::enter(self)?;
        calls(&self.driver)
    }

    /// Makes calls that need the context, and that a graph capture elsewhere forbids to a thread
    /// in the default mode.
    pub(super) fn relaxed<'a, T>(&'a self, calls: impl FnOnce(&'a Driver) -> Result<T>) -> Result<T> {
        self.in_context(|driver| {
            if CALLERS_CAPTURE_MODE.get().is_none() {
                let mut mode = CAPTURE_MODE_RELAXED;
                // SAFETY: the mode is a valid one.
                unsafe { driver.cuThreadExchangeStreamCaptureMode(&mut mode) }.check()?;
                CALLERS_CAPTURE_MODE.set(Some(mode));
            }
            calls(driver)
        })
    }

    /// As `relaxed`, on a stream. A green context's default stream needs that context to stay current.
    pub(super) fn relaxed_on<'a, T>(
        &'a self,
        stream: RawStream,
        call: impl FnOnce(&'a Driver) -> Result<T>,
    ) -> Result<T> {
        if stream != RawStream::GREEN_DEFAULT {
            return self.relaxed(call);
        }
        let mut mode = CAPTURE_MODE_RELAXED;
        // SAFETY: the mode is a valid one, or came from the driver.
        let mut exchange = || unsafe { self.driver.cuThreadExchangeStreamCaptureMode(&mut mode) }.check();
        exchange()?;
        let outcome = call(&self.driver);
        exchange().and(outcome)
    }

    /// Makes a call on a stream. An ordinary handle brings its own context, so the thread's is
    /// set only for a special one, or if the driver asks for it.
    pub(super) fn on_stream<'a>(
        &'a self,
        stream: RawStream,
        mut call: impl FnMut(&'a Driver) -> Reply<'a>,
    ) -> Result<Reply<'a>> {
        if !stream.is_special() {
            let reply = call(&self.driver);
            if !reply.is(CUDA_ERROR_INVALID_CONTEXT) {
                return Ok(reply);
            }
        }
        self.in_context(|driver| Ok(call(driver)))
    }
}

/// Before release 615, WSL's driver advertises RDMA-capable pages and then cannot open them.
fn is_under_wsl() -> bool {
    Path::new("/dev/dxg").exists() || std::env::var_os("WSL_DISTRO_NAME").is_some()
}

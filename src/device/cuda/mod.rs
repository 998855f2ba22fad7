//! The CUDA back end: finds the driver and its devices.

mod backend;
mod driver;
mod export;
mod gpu;
mod primary;
mod transfer;

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cudarc::driver::sys::cudaError_enum::*;

use self::driver::{Driver, output};
use self::gpu::Gpu;
use super::RawStream;
use crate::error::{Error, ErrorCode, Result};
use crate::process::PerProcess;

/// A forked child inherits the first flag but not the second.
static STARTED: AtomicBool = AtomicBool::new(false);
static STARTED_HERE: PerProcess<AtomicBool> = PerProcess::new(AtomicBool::default);

pub(super) enum Probe {
    Found(&'static Cuda),
    /// There is nothing to run on, for this reason.
    Absent(&'static str),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ContextKind {
    Primary,
    /// A share of the primary context, whose events its streams take.
    Green,
    /// By `cuCtxCreate`. None of the primary context's events or waits covers its work.
    Created,
}

impl ContextKind {
    /// `stream` is the one whose context this is, or `None` for the thread's.
    pub(super) fn check(self, stream: Option<RawStream>) -> Result<()> {
        if self != Self::Created {
            return Ok(());
        }
        let whose = stream.map_or("this thread".into(), |stream| format!("stream {:#x}", stream.0));
        Err(Error::not_supported(format!(
            "{whose} is not in its device's primary CUDA context; use cuDevicePrimaryCtxRetain \
             (pycuda.autoprimaryctx), the CUDA runtime or aclrtSetDevice instead of cuCtxCreate"
        )))
    }
}

pub(super) struct Cuda {
    driver: Driver,
    devices: Vec<Gpu>,
}

impl Cuda {
    /// Starts the driver. `visible` picks the devices to use, given how many there are.
    pub(super) fn probe(visible: impl FnOnce(c_int) -> Vec<c_int>) -> Result<Probe> {
        const NO_DEVICE: Probe = Probe::Absent("the CUDA driver reports no device");
        if STARTED.load(Relaxed) && !STARTED_HERE.get().load(Relaxed) {
            return Err(driver::forked());
        }
        let Some(driver) = Driver::load() else {
            return Ok(Probe::Absent("no CUDA driver (libcuda.so.1) could be loaded"));
        };
        // SAFETY: the flags must be 0.
        match unsafe { driver.cuInit(0) } {
            reply if reply.is(CUDA_ERROR_STUB_LIBRARY) => {
                return Ok(Probe::Absent("the libcuda that was found is the toolkit's stub, not a driver"));
            }
            reply if reply.is(CUDA_ERROR_NO_DEVICE) => return Ok(NO_DEVICE),
            // Another library may have started CUDA before the fork, or this one was loaded after it.
            reply if reply.is(CUDA_ERROR_NOT_INITIALIZED) => {
                const CURE: &str = "if this is a fork from a process that had started CUDA, use exec; \
                                    otherwise repair the driver";
                reply.check().map_err(|error| failed_start(error, CURE))?;
            }
            reply => reply.check().map_err(|error| failed_start(error, "repair the driver"))?,
        }
        // SAFETY: the driver is initialised.
        let present = output(|count| unsafe { driver.cuDeviceGetCount(count) })?;
        if present == 0 {
            return Ok(NO_DEVICE);
        }
        STARTED_HERE.get().store(true, Relaxed);
        STARTED.store(true, Relaxed);
        let open = |(ordinal, cuda_ordinal)| Gpu::open(driver.counted_apart(), ordinal, cuda_ordinal);
        let devices = (0..).zip(visible(present)).map(open).collect::<Result<_>>()?;
        let cuda: &'static Self = Box::leak(Box::new(Self { driver, devices }));
        cuda.devices.iter().for_each(|gpu| _ = gpu.visible.set(&cuda.devices));
        Ok(Probe::Found(cuda))
    }

    pub(super) fn devices(&self) -> &[Gpu] {
        &self.devices
    }

    /// The device with this number, if the driver gives it the same one.
    #[inline]
    pub(super) fn device_numbered_alike(&self, ordinal: i32) -> Option<&Gpu> {
        self.devices.get(ordinal as usize).filter(|device| device.id == ordinal)
    }

    pub(super) fn version(&self) -> Result<String> {
        // SAFETY: the call has no precondition.
        let version = output(|version| unsafe { self.driver.cuDriverGetVersion(version) })?;
        Ok(format!("{}.{}", version / 1000, version % 1000 / 10))
    }

    /// The device of this thread's context, if it has one.
    pub(super) fn current_device(&self) -> Result<Option<&Gpu>> {
        self.current_context()?.map(|(device, kind)| kind.check(None).map(|()| device)).transpose()
    }

    pub(super) fn current_context(&self) -> Result<Option<(&Gpu, ContextKind)>> {
        // SAFETY: the driver is initialised.
        let context = output(|context| unsafe { self.counted_driver().cuCtxGetCurrent(context) })?;
        if context == 0 {
            return Ok(None);
        }
        if let Some(device) = self.with_primary(context) {
            return Ok(Some((device, ContextKind::Primary)));
        }
        let device = self.ask_current_device()?;
        Ok(Some((device, self.kind_of(context, device, RawStream::LEGACY)?)))
    }

    pub(super) fn device_of(&self, stream: RawStream) -> Result<&Gpu> {
        let driver = self.counted_driver();
        // SAFETY: the caller vouches for the stream.
        let context = output(|context| unsafe { driver.cuStreamGetCtx(stream.0, context) })?;
        if let Some(device) = self.with_primary(context) {
            return Ok(device);
        }
        // SAFETY: a live stream's context is alive, and is popped again.
        let device = unsafe {
            driver.cuCtxPushCurrent_v2(context).check()?;
            let device = self.ask_current_device();
            driver.cuCtxPopCurrent_v2(&mut 0).check().and(device)?
        };
        self.kind_of(context, device, stream)?.check(Some(stream)).map(|()| device)
    }

    /// `stream` is a live one of `context`.
    fn kind_of(&self, context: usize, device: &Gpu, stream: RawStream) -> Result<ContextKind> {
        let (primary, mut behind) = (device.primary_context()?, 0);
        if context == primary {
            return Ok(ContextKind::Primary);
        }
        // SAFETY: the stream is alive. A driver from before CUDA 12.5 lacks the function.
        let reply = unsafe { self.counted_driver().cuStreamGetCtx_v2(stream.0, &mut behind, &mut 0) };
        let is_green = reply.is(CUDA_SUCCESS) && behind == primary;
        Ok(if is_green { ContextKind::Green } else { ContextKind::Created })
    }

    /// Calls that belong to no device yet are counted against the first.
    fn counted_driver(&self) -> &Driver {
        self.devices.first().map_or(&self.driver, |device| &device.driver)
    }

    fn with_primary(&self, context: usize) -> Option<&Gpu> {
        self.devices.iter().find(|device| device.primary.is(context))
    }

    fn ask_current_device(&self) -> Result<&Gpu> {
        // SAFETY: the callers have a current context.
        let id = output(|id| unsafe { self.counted_driver().cuCtxGetDevice(id) })?;
        self.devices.iter().find(|device| device.id == id).ok_or_else(|| {
            let message = format!("CUDA device {id} is in use, but ASCEND_RT_VISIBLE_DEVICES leaves it out");
            Error::new(ErrorCode::INVALID_DEVICE, message)
        })
    }
}

fn failed_start(error: Error, cure: &str) -> Error {
    if error.is_shutdown() {
        return error;
    }
    Error::new(error.code(), format!("{error}; {cure}, or set backend=host to run without the GPU"))
}

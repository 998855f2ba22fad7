//! Copies, pinned memory, peers and users' own pages on a CUDA device.

use std::ffi::{c_int, c_uint};
use std::ptr;

use cudarc::driver::sys::CUmemAccess_flags_enum::*;
use cudarc::driver::sys::CUmemorytype_enum::*;
use cudarc::driver::sys::CUpointer_attribute_enum::*;
use cudarc::driver::sys::CUstreamWaitValue_flags_enum::*;
use cudarc::driver::sys::cudaError_enum::*;
use cudarc::driver::sys::{
    self, CUDA_MEMCPY2D, CUdeviceptr, CUmemAccessDesc, CUmemLocation, CUpointer_attribute,
};

use super::driver::{Driver, output};
use super::gpu::Gpu;
use crate::device::*;
use crate::error::{Error, ErrorCode, Result};

/// The widest pitch that a two-dimensional copy takes.
const MAX_PITCH: usize = i32::MAX as usize;

fn host_location(node: i32) -> CUmemLocation {
    CUmemLocation { type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA, id: node }
}

fn copy_2d(Transfer { to, from, width, height }: Transfer) -> CUDA_MEMCPY2D {
    CUDA_MEMCPY2D {
        srcXInBytes: 0,
        srcY: 0,
        srcMemoryType: CU_MEMORYTYPE_UNIFIED,
        srcHost: ptr::null(),
        srcDevice: from.start as CUdeviceptr,
        srcArray: ptr::null_mut(),
        srcPitch: from.pitch,
        dstXInBytes: 0,
        dstY: 0,
        dstMemoryType: CU_MEMORYTYPE_UNIFIED,
        dstHost: ptr::null_mut(),
        dstDevice: to.start as CUdeviceptr,
        dstArray: ptr::null_mut(),
        dstPitch: to.pitch,
        WidthInBytes: width,
        Height: height,
    }
}

impl Gpu {
    pub(super) fn create_handle_at(&self, size: usize, location: CUmemLocation) -> Result<PhysicalHandle> {
        let properties = self.page_properties(location);
        // SAFETY: the driver checks the size and the location.
        self.relaxed(|driver| output(|handle| unsafe { driver.cuMemCreate(handle, size, &properties, 0) }))
            .map(PhysicalHandle)
    }

    pub(super) fn set_access_of(
        &self,
        users: &[CUmemLocation],
        address: Address,
        size: usize,
        access: Access,
    ) -> Result<()> {
        let flags = match access {
            Access::None => CU_MEM_ACCESS_FLAGS_PROT_NONE,
            Access::Read => CU_MEM_ACCESS_FLAGS_PROT_READ,
            Access::ReadWrite => CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        };
        let all: Vec<_> = users.iter().map(|&location| CUmemAccessDesc { location, flags }).collect();
        let count = all.len();
        // SAFETY: the count is that of the descriptors; the driver checks the range.
        self.relaxed(|driver| unsafe { driver.cuMemSetAccess(address, size, all.as_ptr(), count) }.check())
    }

    /// `None` for an address that the driver does not know.
    ///
    /// # Safety
    /// `T` must be the attribute's type.
    unsafe fn pointer_attribute<T: Default>(
        &self,
        attribute: CUpointer_attribute,
        address: Address,
    ) -> Result<Option<T>> {
        let mut value = T::default();
        self.in_context(|driver| {
            // SAFETY: the caller's promise, and the address is only looked up.
            match unsafe { driver.cuPointerGetAttribute((&raw mut value).cast(), attribute, address) } {
                reply if reply.is(CUDA_ERROR_INVALID_VALUE) => Ok(None),
                reply => reply.check().map(|()| Some(value)),
            }
        })
    }

    /// Queues work on `stream` or, without one, on a private stream that is then waited for. The
    /// driver's plain calls would wait for other streams, or return before the work has run.
    fn run(&self, stream: Option<RawStream>, queue: impl FnOnce(&Driver, usize) -> Result<()>) -> Result<()> {
        self.in_context(|driver| {
            if let Some(stream) = stream {
                return queue(driver, stream.0);
            }
            let private = self.private_stream()?.0;
            let queued = self.relaxed(|driver| queue(driver, private));
            queued.and(self.synchronize_stream(RawStream(private)))
        })
    }
}

impl Transfers for Gpu {
    unsafe fn copy(&self, transfer: Transfer, stream: Option<RawStream>) -> Result<()> {
        let Transfer { to, from, width, height } = transfer;
        // SAFETY: the caller vouches for the ranges, and by the trait's contract the stream is alive.
        self.run(stream, |driver, stream| unsafe {
            if height > 1 && to.pitch.max(from.pitch) <= MAX_PITCH {
                match driver.cuMemcpy2DAsync_v2(&copy_2d(transfer), stream) {
                    // Within a device, the driver may refuse a pitch that it did not choose.
                    reply if reply.is(CUDA_ERROR_INVALID_VALUE) => {}
                    reply => return reply.check(),
                }
            }
            transfer.rows().try_for_each(|(to, from)| driver.cuMemcpyAsync(to, from, width, stream).check())
        })
    }

    unsafe fn fill(&self, address: Address, size: usize, value: u8, stream: Option<RawStream>) -> Result<()> {
        self.run(stream, |driver, stream| {
            // SAFETY: the caller vouches for the range, and by the trait's contract the stream is alive.
            unsafe { driver.cuMemsetD8Async(address, value, size, stream) }.check()
        })
    }

    unsafe fn fill_words(
        &self,
        address: Address,
        count: usize,
        value: u32,
        stream: Option<RawStream>,
    ) -> Result<()> {
        self.run(stream, |driver, stream| {
            // SAFETY: as in `fill`.
            unsafe { driver.cuMemsetD32Async(address, value, count, stream) }.check()
        })
    }

    unsafe fn write_value(&self, address: Address, value: u64, stream: RawStream) -> Result<()> {
        self.in_context(|driver| {
            // SAFETY: as in `fill`.
            unsafe { driver.cuStreamWriteValue64_v2(stream.0, address, value, 0) }.check()
        })
    }

    unsafe fn wait_value(
        &self,
        address: Address,
        comparison: Comparison,
        value: u64,
        stream: RawStream,
    ) -> Result<()> {
        let comparison = match comparison {
            Comparison::AtLeast => CU_STREAM_WAIT_VALUE_GEQ,
            Comparison::Equal => CU_STREAM_WAIT_VALUE_EQ,
            Comparison::BitSetInBoth => CU_STREAM_WAIT_VALUE_AND,
            Comparison::BitClearInBoth => CU_STREAM_WAIT_VALUE_NOR,
        };
        self.in_context(|driver| {
            // SAFETY: as in `fill`.
            unsafe { driver.cuStreamWaitValue64_v2(stream.0, address, value, comparison as c_uint) }.check()
        })
    }

    unsafe fn start_copy(&self, transfer: Transfer) -> Result<()> {
        // SAFETY: the caller's promise, and the stream is our own.
        self.relaxed(|_| unsafe { self.copy(transfer, Some(self.private_stream()?)) })
    }

    fn finish_copies(&self) -> Result<()> {
        self.in_context(|_| self.synchronize_stream(self.private_stream()?))
    }

    fn locate(&self, address: Address, _: usize) -> Result<Residence> {
        // SAFETY: both attributes are an `int`.
        let ask = |attribute| unsafe { self.pointer_attribute::<c_int>(attribute, address) };
        self.in_context(|_| match ask(CU_POINTER_ATTRIBUTE_MEMORY_TYPE)? {
            None => Ok(Residence::Pageable),
            Some(kind) if kind == CU_MEMORYTYPE_HOST as c_int => Ok(Residence::Pinned),
            Some(_) => {
                let id = ask(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)?;
                Ok(Residence::Device(self.find_gpu(|gpu| Some(gpu.id) == id)?))
            }
        })
    }

    fn keeper_of(&self, address: Address) -> Result<Option<Device>> {
        // SAFETY: the attribute is a handle.
        let context = unsafe { self.pointer_attribute::<usize>(CU_POINTER_ATTRIBUTE_CONTEXT, address) }?;
        let keeper = |context| self.find_gpu(|gpu| gpu.primary.is(context)).ok().map(|gpu| gpu as Device);
        Ok(context.filter(|&context| context != 0).and_then(keeper))
    }

    fn allocate_pinned(&self, size: usize) -> Result<Address> {
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: the context is current.
        self.relaxed(|driver| output(|start| unsafe { driver.cuMemHostAlloc(start, size, flags) }))
    }

    fn free_pinned(&self, address: Address) -> Result<()> {
        // SAFETY: the driver checks the address.
        self.relaxed(|driver| unsafe { driver.cuMemFreeHost(address) }.check())
    }

    fn pin(&self, address: Address, size: usize, pinning: Pinning) -> Result<()> {
        let flags = sys::CU_MEMHOSTREGISTER_PORTABLE
            | sys::CU_MEMHOSTREGISTER_DEVICEMAP
            | if pinning.io_memory { sys::CU_MEMHOSTREGISTER_IOMEMORY } else { 0 }
            | if pinning.read_only { sys::CU_MEMHOSTREGISTER_READ_ONLY } else { 0 };
        // SAFETY: the driver checks the range.
        self.relaxed(|driver| unsafe { driver.cuMemHostRegister_v2(address, size, flags) }.check())
    }

    fn unpin(&self, address: Address) -> Result<()> {
        // SAFETY: the driver checks the address.
        self.relaxed(|driver| unsafe { driver.cuMemHostUnregister(address) }.check())
    }

    fn device_alias(&self, address: Address) -> Result<Address> {
        self.in_context(|driver| {
            // SAFETY: the driver checks the address.
            output(|alias| unsafe { driver.cuMemHostGetDevicePointer_v2(alias, address, 0) })
        })
    }

    fn can_access_peer(&self, peer: i32) -> Result<bool> {
        let peer = self.find_gpu(|gpu| gpu.ordinal == peer)?;
        // SAFETY: both devices exist.
        Ok(output(|can| unsafe { self.driver.cuDeviceCanAccessPeer(can, self.id, peer.id) })? != 0)
    }

    fn set_peer_access(&self, peer: i32, enabled: bool) -> Result<()> {
        let peer = self.find_gpu(|gpu| gpu.ordinal == peer)?.primary_context()?;
        self.relaxed(|driver| {
            // SAFETY: both contexts are retained.
            let reply = unsafe {
                if enabled {
                    driver.cuCtxEnablePeerAccess(peer, 0)
                } else {
                    driver.cuCtxDisablePeerAccess(peer)
                }
            };
            let is_repeat = reply.is(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
                || reply.is(CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
            if is_repeat { Ok(()) } else { reply.check() }
        })
    }

    fn reserve_near(&self, size: usize, alignment: usize, hint: Address) -> Result<Address> {
        self.relaxed(|driver| {
            // SAFETY: the driver checks the arguments.
            output(|start| unsafe { driver.cuMemAddressReserve(start, size, alignment, hint, 0) })
        })
    }

    fn unreserve(&self, address: Address, size: usize) -> Result<()> {
        // SAFETY: the driver checks the range.
        self.relaxed(|driver| unsafe { driver.cuMemAddressFree(address, size) }.check())
    }

    fn create_lasting_handle(&self, size: usize, host_node: Option<i32>) -> Result<PhysicalHandle> {
        let Some(node) = host_node else { return self.create_handle(size) };
        self.create_handle_at(size, host_location(node)).map_err(|error| match error.code() {
        ErrorCode::RT_PARAM_INVALID | ErrorCode::INVALID_DEVICE => Error::not_supported(format!(
            "{error}; physical memory on host node {node} needs that node, and a driver for CUDA 12.2 or later"
        )),
        _ => error,
    })
    }

    fn set_access(&self, address: Address, size: usize, access: Access) -> Result<()> {
        self.set_access_of(&[self.location()], address, size, access)
    }

    fn set_host_access(&self, address: Address, size: usize, node: i32, access: Access) -> Result<()> {
        self.set_access_of(&[host_location(node)], address, size, access)
    }
}

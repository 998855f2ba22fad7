//! Memory from the pool for cudarc's launches and copies.
//!
//! # Invariant
//!
//! The `CudaSlice` inside is never dropped, moved out or lent mutably, since cudarc would give its address
//! to the driver's free. Its events order the work on the buffer, and [`Home`] orders the free.

mod home;
mod part;

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::RangeBounds;
use std::sync::Arc;

use cudarc_of_program::driver::sys::{CUdeviceptr, CUresult};
use cudarc_of_program::driver::{
    CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, DeviceRepr, DeviceSlice,
    DriverError, HostSlice, LaunchArgs, PushKernelArg, SyncOnDrop, ValidAsZeroBits,
};

use self::home::Home;
pub use self::part::CudaPart;
use crate::device::callback::check_outside;
use crate::error::{Error, ErrorCode, Result};

/// Elements of `T` on a GPU, from the allocator of a cudarc stream: the pool, unless another is registered.
///
/// cudarc's launches, copies and libraries take it as they take a [`CudaSlice`], and order its uses on
/// several streams in the same way. Dropping it does not wait. If only its own stream has used it, that
/// stream can have the memory again at once. Otherwise it is used again after all of the device's work so far.
///
/// As with a `CudaSlice`, keep it until a copy to another GPU has ended and until the graphs that use it
/// are gone, and do not drop it in a host function.
pub struct CudaBuffer<T> {
    slice: ManuallyDrop<CudaSlice<T>>,
    home: Home,
}

impl<T: DeviceRepr> CudaBuffer<T> {
    /// Allocates `len` elements in the order of `stream`, like `CudaStream::alloc`.
    ///
    /// # Safety
    /// The bytes are arbitrary, so each element must be written before it is read.
    pub unsafe fn uninit(stream: &Arc<CudaStream>, len: usize) -> Result<Self> {
        check_outside()?;
        let size = len.checked_mul(size_of::<T>()).ok_or_else(|| {
            Error::invalid(format!("the size of {len} elements of {} bytes overflows", size_of::<T>()))
        })?;
        stream.context().bind_to_thread()?;
        let home = Home::allocate(stream, size)?;
        if !home.address.is_multiple_of(align_of::<T>()) {
            return Err(Error::invalid(format!(
                "the stream's allocator gave {:#x}, and the elements need a multiple of {}",
                home.address,
                align_of::<T>()
            )));
        }
        // SAFETY: the block has that size and outlives the slice, and the caller writes it first.
        let mut slice =
            ManuallyDrop::new(unsafe { stream.upgrade_device_ptr(home.address as CUdeviceptr, len) });
        // The bytes' last user may still have work on this stream. As a write, it holds up any other.
        drop(slice.device_ptr_mut(stream));
        let buffer = Self { slice, home };
        stream.context().check_err()?;
        Ok(buffer)
    }

    /// Like `CudaStream::alloc_zeros`.
    pub fn zeros(stream: &Arc<CudaStream>, len: usize) -> Result<Self>
    where
        T: ValidAsZeroBits,
    {
        // SAFETY: the closure writes every element.
        unsafe { Self::written(stream, len, |buffer| stream.memset_zeros(buffer)) }
    }

    /// A copy of the host's elements, like `CudaStream::clone_htod`.
    pub fn from_host(stream: &Arc<CudaStream>, elements: &(impl HostSlice<T> + ?Sized)) -> Result<Self> {
        // SAFETY: the closure writes every element.
        unsafe { Self::written(stream, elements.len(), |buffer| stream.memcpy_htod(elements, buffer)) }
    }

    /// A copy of elements on a device, like `CudaStream::clone_dtod`.
    pub fn from_device(stream: &Arc<CudaStream>, elements: &impl DevicePtr<T>) -> Result<Self> {
        // SAFETY: the closure writes every element.
        unsafe { Self::written(stream, elements.len(), |buffer| stream.memcpy_dtod(elements, buffer)) }
    }

    /// # Safety
    /// `write` must queue a write of every element, or fail.
    unsafe fn written(
        stream: &Arc<CudaStream>,
        len: usize,
        write: impl FnOnce(&mut Self) -> Result<(), DriverError>,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let mut buffer = unsafe { Self::uninit(stream, len) }?;
        if buffer.num_bytes() > 0 {
            write(&mut buffer)?;
        }
        Ok(buffer)
    }
}

impl<T> CudaBuffer<T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.slice.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.slice.is_empty()
    }

    /// The stream that allocated the buffer, and frees it.
    pub fn stream(&self) -> &Arc<CudaStream> {
        self.slice.stream()
    }

    /// Some of the elements, to read. Panics if they are not all in the buffer.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> CudaPart<'_, CudaView<'_, T>> {
        CudaPart { view: self.slice.slice(range), home: &self.home }
    }

    /// Some of the elements, to write. Panics if they are not all in the buffer.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> CudaPart<'_, CudaViewMut<'_, T>> {
        CudaPart { view: self.slice.slice_mut(range), home: &self.home }
    }

    /// The buffer as cudarc's own type, for code that takes no other. Its uses cannot be followed, so the
    /// buffer counts as used by other streams.
    pub fn as_cuda_slice(&self) -> &CudaSlice<T> {
        self.home.note_unknown_use();
        &self.slice
    }

    /// Like [`CudaBuffer::as_cuda_slice`], to write.
    pub fn as_cuda_view_mut(&mut self) -> CudaViewMut<'_, T> {
        self.home.note_unknown_use();
        self.slice.as_view_mut()
    }
}

impl<T> Drop for CudaBuffer<T> {
    fn drop(&mut self) {
        // SAFETY: the slice is not used again. Leaking it destroys its events, and `home` frees the block.
        unsafe { ManuallyDrop::take(&mut self.slice) }.leak();
    }
}

impl<T> DeviceSlice<T> for CudaBuffer<T> {
    fn len(&self) -> usize {
        self.slice.len()
    }

    fn stream(&self) -> &Arc<CudaStream> {
        self.slice.stream()
    }
}

impl<T> DevicePtr<T> for CudaBuffer<T> {
    fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        self.home.note_use(stream);
        self.slice.device_ptr(stream)
    }
}

impl<T> DevicePtrMut<T> for CudaBuffer<T> {
    fn device_ptr_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        self.home.note_use(stream);
        self.slice.device_ptr_mut(stream)
    }
}

// SAFETY: the argument is cudarc's own slice, which is borrowed for as long.
unsafe impl<'a, 'b: 'a, T> PushKernelArg<&'b CudaBuffer<T>> for LaunchArgs<'a> {
    fn arg(&mut self, buffer: &'b CudaBuffer<T>) -> &mut Self {
        buffer.home.note_launch(self);
        self.arg(&*buffer.slice)
    }
}

// SAFETY: as above. A launch only reads the slice's fields.
unsafe impl<'a, 'b: 'a, T> PushKernelArg<&'b mut CudaBuffer<T>> for LaunchArgs<'a> {
    fn arg(&mut self, buffer: &'b mut CudaBuffer<T>) -> &mut Self {
        buffer.home.note_launch(self);
        self.arg(&mut *buffer.slice)
    }
}

impl<T> fmt::Debug for CudaBuffer<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (address, mut fields) = (self.home.address as *const T, formatter.debug_struct("CudaBuffer"));
        fields.field("address", &address).field("len", &self.len()).finish_non_exhaustive()
    }
}

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        let is_full = error.0 == CUresult::CUDA_ERROR_OUT_OF_MEMORY;
        let code = if is_full { ErrorCode::OUT_OF_MEMORY } else { ErrorCode::DRIVER };
        Self::new(code, format!("a call of cudarc failed with {:?}", error.0))
    }
}

/// For a function that returns cudarc's error, which has no room for the sentence.
impl From<Error> for DriverError {
    fn from(error: Error) -> Self {
        Self(match error.code() {
            ErrorCode::OUT_OF_MEMORY => CUresult::CUDA_ERROR_OUT_OF_MEMORY,
            ErrorCode::INVALID_PARAM => CUresult::CUDA_ERROR_INVALID_VALUE,
            ErrorCode::NOT_SUPPORTED => CUresult::CUDA_ERROR_NOT_SUPPORTED,
            ErrorCode::NO_DEVICE => CUresult::CUDA_ERROR_NO_DEVICE,
            _ => CUresult::CUDA_ERROR_UNKNOWN,
        })
    }
}

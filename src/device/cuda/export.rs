//! Sharing a CUDA device's memory with other processes.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use cudarc::driver::sys::CUipcMem_flags_enum::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS;
use cudarc::driver::sys::CUmemAllocationHandleType_enum::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR as AS_FILE;

use super::driver::{IpcHandle, output};
use super::gpu::Gpu;
use crate::device::*;
use crate::error::Result;
use crate::placement::Range;

impl Exports for Gpu {
    fn can_export(&self) -> bool {
        self.has_exportable_pages
    }

    fn export_handle(&self, handle: PhysicalHandle) -> Result<OwnedFd> {
        if !self.can_export() {
            return Err(cannot_export());
        }
        // SAFETY: by the trait's contract the handle is live, and the new descriptor is nobody else's.
        self.relaxed(|driver| unsafe {
            output(|file: &mut c_int| driver.cuMemExportToShareableHandle(file, handle.0, AS_FILE, 0))
                .map(|file| OwnedFd::from_raw_fd(file))
        })
    }

    fn import_handle(&self, file: BorrowedFd, _size: usize) -> Result<PhysicalHandle> {
        let file = file.as_raw_fd() as usize;
        self.relaxed(|driver| {
            // SAFETY: the descriptor is open, and the driver checks what it is.
            output(|made| unsafe { driver.cuMemImportFromShareableHandle(made, file, AS_FILE) })
        })
        .map(PhysicalHandle)
    }

    fn export_allocation(&self, address: Address) -> Result<(Range, ExportedAllocation)> {
        let (mut base, mut size, mut handle) = (0, 0, IpcHandle([0; _]));
        // SAFETY: the driver checks the address.
        self.relaxed(|driver| unsafe {
            driver.cuMemGetAddressRange_v2(&mut base, &mut size, address).check()?;
            driver.cuIpcGetMemHandle(&mut handle, base).check()
        })?;
        Ok((base..base + size, ExportedAllocation::Legacy(handle.0)))
    }

    fn open_legacy(&self, handle: &LegacyHandle) -> Result<Address> {
        let (handle, flags) = (IpcHandle(*handle), CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as _);
        self.relaxed(|driver| {
            // SAFETY: the driver checks the handle.
            output(|address| unsafe { driver.cuIpcOpenMemHandle_v2(address, handle, flags) })
        })
    }

    fn close_legacy(&self, address: Address) -> Result<()> {
        // SAFETY: the driver checks the address.
        self.relaxed(|driver| unsafe { driver.cuIpcCloseMemHandle(address) }.check())
    }
}

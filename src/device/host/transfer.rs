//! Copies, pinned memory and users' own pages on the host.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{ptr, slice, thread};

use super::export::keep_bytes_in_place;
use super::memory::Kind;
use super::{HOST, Host, pages};
use crate::device::counters::CallKind;
use crate::device::*;
use crate::error::{Error, Result};

/// Anything may write a word that a stream waits for, so there is no signal but to look again.
const POLL_INTERVAL: Duration = Duration::from_micros(100);

impl Host {
    fn run(&self, stream: Option<RawStream>, write: impl FnOnce() + Send + 'static) -> Result<()> {
        let work = move || {
            let _in_place = keep_bytes_in_place();
            write();
        };
        if let Some(stream) = stream {
            return self.launch(stream, Box::new(work));
        }
        self.counters.count(CallKind::Other);
        work();
        Ok(())
    }
}

impl Transfers for Host {
    unsafe fn copy(&self, transfer: Transfer, stream: Option<RawStream>) -> Result<()> {
        self.run(stream, move || {
            for (to, from) in transfer.rows() {
                // SAFETY: the caller keeps both ranges valid until the copy has ended.
                unsafe { ptr::copy(from as *const u8, to as *mut u8, transfer.width) };
            }
        })
    }

    unsafe fn fill(&self, address: Address, size: usize, value: u8, stream: Option<RawStream>) -> Result<()> {
        // SAFETY: the caller keeps the range valid until the fill has ended.
        self.run(stream, move || unsafe { ptr::write_bytes(address as *mut u8, value, size) })
    }

    unsafe fn fill_words(
        &self,
        address: Address,
        count: usize,
        value: u32,
        stream: Option<RawStream>,
    ) -> Result<()> {
        // SAFETY: the caller keeps the aligned range valid until the fill has ended.
        self.run(stream, move || unsafe { slice::from_raw_parts_mut(address as *mut u32, count) }.fill(value))
    }

    unsafe fn write_value(&self, address: Address, value: u64, stream: RawStream) -> Result<()> {
        // SAFETY: the caller keeps the aligned word valid until it has been written.
        let word = move || unsafe { AtomicU64::from_ptr(address as *mut u64) };
        self.run(Some(stream), move || word().store(value, Ordering::Release))
    }

    unsafe fn wait_value(
        &self,
        address: Address,
        comparison: Comparison,
        value: u64,
        stream: RawStream,
    ) -> Result<()> {
        let passes = move |word: u64| match comparison {
            Comparison::AtLeast => word.wrapping_sub(value) as i64 >= 0,
            Comparison::Equal => word == value,
            Comparison::BitSetInBoth => word & value != 0,
            Comparison::BitClearInBoth => !(word | value) != 0,
        };
        let wait = move || {
            // SAFETY: the caller keeps the aligned word valid until the wait has ended.
            while !passes(unsafe { AtomicU64::from_ptr(address as *mut u64) }.load(Ordering::Acquire)) {
                thread::sleep(POLL_INTERVAL);
            }
        };
        self.launch(stream, Box::new(wait))
    }

    fn locate(&self, address: Address, size: usize) -> Result<Residence> {
        let memory = self.memory(CallKind::Other);
        let (first, whole) = (memory.kind_of(address, 1), memory.kind_of(address, size));
        drop(memory);
        Ok(match whole {
            Some(Kind::Allocation | Kind::Reservation) => Residence::Device(&HOST),
            Some(Kind::Pinned) => Residence::Pinned,
            None if first.is_none() && pages::is_mapped(address, size) => Residence::Pageable,
            None => Residence::Nowhere,
        })
    }

    fn allocate_pinned(&self, size: usize) -> Result<Address> {
        self.memory(CallKind::Memory).add_region(size, Kind::Pinned)
    }

    fn free_pinned(&self, address: Address) -> Result<()> {
        self.memory(CallKind::Memory).remove_region(address, Kind::Pinned)
    }

    // A worker thread can use any memory of the process where it lies, so nothing is locked in place.
    fn pin(&self, address: Address, size: usize, _: Pinning) -> Result<()> {
        if pages::is_mapped(address, size) {
            return Ok(());
        }
        Err(Error::refused(format!("{size} bytes at {address:#x} are not all mapped")))
    }

    fn unpin(&self, _: Address) -> Result<()> {
        Ok(())
    }

    fn device_alias(&self, address: Address) -> Result<Address> {
        Ok(address)
    }

    fn can_access_peer(&self, _: i32) -> Result<bool> {
        Ok(false)
    }

    fn set_peer_access(&self, _: i32, _: bool) -> Result<()> {
        Err(Error::not_supported("the host device has no peer"))
    }

    fn reserve_near(&self, size: usize, alignment: usize, hint: Address) -> Result<Address> {
        self.memory(CallKind::Other).reserve(size, alignment, hint)
    }

    fn unreserve(&self, address: Address, _: usize) -> Result<()> {
        self.memory(CallKind::Other).remove_region(address, Kind::Reservation)
    }

    /// The kernel puts a page on the node that first touches it.
    fn create_lasting_handle(&self, size: usize, _: Option<i32>) -> Result<PhysicalHandle> {
        self.memory(CallKind::Memory).create_lasting_handle(size)
    }

    fn set_host_access(&self, address: Address, size: usize, _: i32, access: Access) -> Result<()> {
        self.set_access(address, size, access)
    }

    fn set_access(&self, address: Address, size: usize, access: Access) -> Result<()> {
        let protection = match access {
            Access::None => libc::PROT_NONE,
            Access::Read => libc::PROT_READ,
            Access::ReadWrite => pages::READ_WRITE,
        };
        self.memory(CallKind::Memory).protect(address, size, protection)
    }
}

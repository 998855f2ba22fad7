//! The host back end: memory is mapped pages, and a stream is a queue on a worker thread.

mod export;
mod memory;
mod pages;
mod queue;
mod streams;
mod transfer;

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use self::memory::{GRANULE, Kind, Memory};
pub(super) use self::pages::page_size;
use self::queue::Fence;
use self::streams::Streams;
use super::backend::Backend;
use super::counters::{CallKind, Counters};
use super::values::*;
use super::{Access, Transfers};
use crate::error::Result;
use crate::process::PerProcess;
use crate::sync::{Mutex, MutexGuard};

pub(super) static HOST: Host = Host {
    ordinal: AtomicI32::new(-1),
    counters: Counters::new(),
    memory: PerProcess::new(Mutex::default),
    streams: PerProcess::new(Streams::default),
};

pub(super) struct Host {
    ordinal: AtomicI32,
    counters: Counters,
    memory: PerProcess<Mutex<Memory>>,
    streams: PerProcess<Streams>,
}

impl Host {
    pub(super) fn become_device_zero(&self) {
        self.ordinal.store(0, Relaxed);
    }

    /// Whether the handle is of the host's kind, alive or not.
    pub(super) fn could_have_made(&self, stream: RawStream) -> bool {
        stream.0 >= streams::FIRST_HANDLE
    }

    fn memory(&self, call: CallKind) -> MutexGuard<'static, Memory> {
        self.counters.count(call);
        self.memory.get().lock()
    }

    fn streams(&self) -> &'static Streams {
        self.counters.count(CallKind::Other);
        self.streams.get()
    }
}

impl Backend for Host {
    fn ordinal(&self) -> i32 {
        self.ordinal.load(Relaxed)
    }

    fn name(&self) -> String {
        "Host".to_owned()
    }

    fn is_host(&self) -> bool {
        true
    }

    fn call_counts(&self) -> CallCounts {
        self.counters.read()
    }

    // Every thread can always use the host, so there is nothing to make current.
    fn enter(&self) -> Result<Entered> {
        Ok(Entered::default())
    }

    fn leave(&self, _: Entered) {}

    fn make_current(&self) -> Result<()> {
        Ok(())
    }

    fn is_started(&self) -> Result<bool> {
        Ok(true)
    }

    fn synchronize(&self) -> Result<()> {
        self.streams().ends().iter().for_each(Fence::wait);
        Ok(())
    }

    fn record_on_all_streams(&self, event: RawEvent) -> Result<()> {
        self.streams().record_on_all(event)
    }

    fn total_memory(&self) -> usize {
        pages::installed_memory()
    }

    fn memory_info(&self) -> Result<MemoryInfo> {
        let total = self.total_memory();
        Ok(MemoryInfo { free: total.saturating_sub(self.memory(CallKind::Other).in_use()), total })
    }

    fn allocate(&self, size: usize) -> Result<Address> {
        self.memory(CallKind::Memory).add_region(size, Kind::Allocation)
    }

    fn free(&self, address: Address) -> Result<()> {
        self.memory(CallKind::Memory).remove_region(address, Kind::Allocation)
    }

    fn paging(&self) -> Option<Paging> {
        Some(Paging { granule: GRANULE, aliases: false })
    }

    fn reserve(&self, size: usize) -> Result<Address> {
        self.reserve_near(size, GRANULE, 0)
    }

    fn create_handle(&self, size: usize) -> Result<PhysicalHandle> {
        self.memory(CallKind::Memory).create_handle(size)
    }

    fn release_handle(&self, handle: PhysicalHandle) -> Result<()> {
        self.memory(CallKind::Memory).release_handle(handle)
    }

    fn map(&self, address: Address, size: usize, handle: PhysicalHandle) -> Result<()> {
        self.memory(CallKind::Memory).map(address, size, handle)
    }

    fn grant_access(&self, address: Address, size: usize, _peers: &[i32]) -> Result<()> {
        self.set_access(address, size, Access::ReadWrite)
    }

    fn unmap(&self, address: Address, size: usize) -> Result<()> {
        self.memory(CallKind::Memory).unmap(address, size)
    }

    fn discard(&self, address: Address, size: usize) {
        if self.memory(CallKind::Other).kind_of(address, size) == Some(Kind::Reservation) {
            // SAFETY: the range lies in our reservation, and its user has no use for its contents.
            unsafe { pages::forget_contents(address, size) };
        }
    }

    /// Each stream has a thread of its own, so none has to give way to another.
    fn create_stream(&self, _priority: u32) -> Result<RawStream> {
        Ok(self.streams().create())
    }

    fn destroy_stream(&self, stream: RawStream) -> Result<()> {
        self.streams().destroy(stream)
    }

    fn is_stream_done(&self, stream: RawStream) -> Result<bool> {
        Ok(self.streams().queue(stream)?.end().is_reached())
    }

    fn synchronize_stream(&self, stream: RawStream) -> Result<()> {
        self.streams().queue(stream).map(|queue| queue.end().wait())
    }

    fn launch(&self, stream: RawStream, task: Task) -> Result<()> {
        self.streams().queue(stream)?.push(task)
    }

    fn is_capturing(&self, stream: RawStream) -> Result<bool> {
        self.streams().id(stream).map(|_| false)
    }

    fn stream_id(&self, stream: RawStream) -> Result<u64> {
        self.streams().id(stream)
    }

    fn wait_event(&self, stream: RawStream, event: RawEvent) -> Result<()> {
        let streams = self.streams();
        let queue = streams.queue(stream)?;
        streams.fence(event)?.map_or(Ok(()), |fence| queue.follow(fence))
    }

    fn create_event(&self, timed: bool) -> Result<RawEvent> {
        Ok(self.streams().create_event(timed))
    }

    fn destroy_event(&self, event: RawEvent) -> Result<()> {
        self.streams().destroy_event(event)
    }

    fn record_event(&self, event: RawEvent, stream: RawStream) -> Result<()> {
        self.streams().record(event, stream)
    }

    fn is_event_done(&self, event: RawEvent) -> Result<bool> {
        Ok(self.streams().fence(event)?.as_ref().is_none_or(Fence::is_reached))
    }

    fn synchronize_event(&self, event: RawEvent) -> Result<()> {
        self.streams().fence(event).map(|fence| fence.iter().for_each(Fence::wait))
    }

    fn elapsed_ms(&self, start: RawEvent, end: RawEvent) -> Result<f64> {
        let streams = self.streams();
        let (start, end) = (streams.reached_at(start)?, streams.reached_at(end)?);
        Ok(((end - start).as_secs_f64() - (start - end).as_secs_f64()) * 1e3)
    }
}

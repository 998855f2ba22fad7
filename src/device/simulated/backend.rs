//! The back-end trait on a simulated device. What would need real memory or a thread is refused.

use super::card::Card;
use super::memory::GRANULE;
use super::timeline::Past;
use crate::device::*;
use crate::error::{Error, ErrorCode, Result};
use crate::sync::{Mutex, MutexGuard};

pub(super) struct Simulated(pub(super) Mutex<Card>);

impl Simulated {
    pub(super) fn card(&self) -> MutexGuard<'_, Card> {
        self.0.lock()
    }

    fn memory_call(&self, micros: f64) -> MutexGuard<'_, Card> {
        let mut card = self.card();
        card.count_memory_call(micros);
        card
    }

    fn event_call(&self) -> MutexGuard<'_, Card> {
        let mut card = self.card();
        card.count_event_call();
        card
    }

    fn other_call(&self) -> MutexGuard<'_, Card> {
        let mut card = self.card();
        card.tally.other_calls += 1;
        card
    }
}

fn recorded(card: &mut Card, event: RawEvent) -> Result<&mut Past> {
    let unknown = || Error::new(ErrorCode::INVALID_HANDLE, "the simulated device has no such event");
    card.events.get_mut(&event.0).ok_or_else(unknown)
}

fn lacks<T>(what: &str) -> Result<T> {
    Err(Error::not_supported(format!("the simulated device has no {what}")))
}

impl Exports for Simulated {}

impl Backend for Simulated {
    fn ordinal(&self) -> i32 {
        0
    }

    fn name(&self) -> String {
        "Simulated GPU".to_owned()
    }

    fn is_host(&self) -> bool {
        false
    }

    fn call_counts(&self) -> CallCounts {
        let tally = self.card().tally;
        CallCounts {
            memory: tally.memory_calls,
            all: tally.memory_calls + tally.event_calls + tally.other_calls,
        }
    }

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
        let mut card = self.event_call();
        let end = card.timeline.last_end();
        card.wait_until(end);
        Ok(())
    }

    fn record_on_all_streams(&self, event: RawEvent) -> Result<()> {
        let mut card = self.event_call();
        *recorded(&mut card, event)? = card.timeline.past_of_all();
        Ok(())
    }

    fn total_memory(&self) -> usize {
        self.card().memory.capacity
    }

    fn memory_info(&self) -> Result<MemoryInfo> {
        let memory = &self.other_call().memory;
        Ok(MemoryInfo { free: memory.capacity - memory.held, total: memory.capacity })
    }

    fn allocate(&self, size: usize) -> Result<Address> {
        let (mut card, size) = (self.memory_call(prices::ALLOCATE), size.next_multiple_of(GRANULE));
        let address = card.memory.reserve(size, GRANULE)?;
        let handle = card.create_handle(size)?;
        card.memory.map(address..address + size, handle)?;
        card.memory.open(address..address + size)?;
        card.memory.release(handle).map(|()| address)
    }

    /// Waits for the whole device, as CUDA's does.
    fn free(&self, address: Address) -> Result<()> {
        let mut card = self.memory_call(prices::FREE);
        let (allocation, end) = (card.memory.mapping_at(address)?, card.timeline.last_end());
        card.wait_until(end);
        card.unmap(allocation).map(drop)
    }

    fn paging(&self) -> Option<Paging> {
        Some(Paging { granule: GRANULE, aliases: true })
    }

    fn reserve(&self, size: usize) -> Result<Address> {
        self.reserve_near(size, GRANULE, 0)
    }

    fn create_handle(&self, size: usize) -> Result<PhysicalHandle> {
        self.memory_call(prices::CREATE).create_handle(size)
    }

    fn release_handle(&self, handle: PhysicalHandle) -> Result<()> {
        self.memory_call(prices::RELEASE).memory.release(handle)
    }

    fn map(&self, address: Address, size: usize, handle: PhysicalHandle) -> Result<()> {
        self.memory_call(prices::MAP).memory.map(address..address + size, handle)
    }

    /// Each mapping has paid for this already.
    fn grant_access(&self, address: Address, size: usize, _peers: &[i32]) -> Result<()> {
        self.memory_call(0.0).memory.open(address..address + size)
    }

    fn unmap(&self, address: Address, size: usize) -> Result<()> {
        let mut card = self.card();
        let mappings = card.unmap(address..address + size)?;
        card.count_memory_call(prices::UNMAP * mappings as f64);
        Ok(())
    }

    fn create_stream(&self, _priority: u32) -> Result<RawStream> {
        Ok(RawStream(self.other_call().new_name()))
    }

    fn destroy_stream(&self, _: RawStream) -> Result<()> {
        drop(self.other_call());
        Ok(())
    }

    fn is_stream_done(&self, stream: RawStream) -> Result<bool> {
        let timeline = &self.event_call().timeline;
        Ok(timeline.has_ended(timeline.past_of(stream).end()))
    }

    fn synchronize_stream(&self, stream: RawStream) -> Result<()> {
        let mut card = self.event_call();
        let end = card.timeline.past_of(stream).end();
        card.wait_until(end);
        Ok(())
    }

    fn launch(&self, _: RawStream, _: Task) -> Result<()> {
        lacks("host functions")
    }

    fn is_capturing(&self, _: RawStream) -> Result<bool> {
        drop(self.other_call());
        Ok(false)
    }

    fn stream_id(&self, stream: RawStream) -> Result<u64> {
        drop(self.other_call());
        Ok(stream.0 as u64)
    }

    fn wait_event(&self, stream: RawStream, event: RawEvent) -> Result<()> {
        let mut card = self.event_call();
        let past = recorded(&mut card, event)?.clone();
        let is_tied = card.timeline.put_behind(stream, &past);
        card.tally.ties += u64::from(is_tied);
        Ok(())
    }

    fn create_event(&self, _timed: bool) -> Result<RawEvent> {
        let mut card = self.event_call();
        let name = card.new_name();
        card.events.insert(name, Past::default());
        Ok(RawEvent(name, Life::default()))
    }

    fn destroy_event(&self, event: RawEvent) -> Result<()> {
        self.event_call().events.remove(&event.0);
        Ok(())
    }

    fn record_event(&self, event: RawEvent, stream: RawStream) -> Result<()> {
        let mut card = self.event_call();
        *recorded(&mut card, event)? = card.timeline.past_of(stream);
        Ok(())
    }

    fn is_event_done(&self, event: RawEvent) -> Result<bool> {
        let mut card = self.event_call();
        let end = recorded(&mut card, event)?.end();
        Ok(card.timeline.has_ended(end))
    }

    fn synchronize_event(&self, event: RawEvent) -> Result<()> {
        let mut card = self.event_call();
        let end = recorded(&mut card, event)?.end();
        card.wait_until(end);
        Ok(())
    }

    fn elapsed_ms(&self, _: RawEvent, _: RawEvent) -> Result<f64> {
        lacks("timestamps")
    }
}

impl Transfers for Simulated {
    unsafe fn copy(&self, _: Transfer, _: Option<RawStream>) -> Result<()> {
        lacks("bytes to copy")
    }

    unsafe fn fill(&self, _: Address, _: usize, _: u8, _: Option<RawStream>) -> Result<()> {
        lacks("bytes to write")
    }

    unsafe fn fill_words(&self, _: Address, _: usize, _: u32, _: Option<RawStream>) -> Result<()> {
        lacks("bytes to write")
    }

    unsafe fn write_value(&self, _: Address, _: u64, _: RawStream) -> Result<()> {
        lacks("bytes to write")
    }

    unsafe fn wait_value(&self, _: Address, _: Comparison, _: u64, _: RawStream) -> Result<()> {
        lacks("bytes to read")
    }

    fn locate(&self, _: Address, _: usize) -> Result<Residence> {
        lacks("bytes to copy")
    }

    fn allocate_pinned(&self, _: usize) -> Result<Address> {
        lacks("host memory")
    }

    fn free_pinned(&self, _: Address) -> Result<()> {
        lacks("host memory")
    }

    fn pin(&self, _: Address, _: usize, _: Pinning) -> Result<()> {
        lacks("host memory")
    }

    fn unpin(&self, _: Address) -> Result<()> {
        lacks("host memory")
    }

    fn device_alias(&self, _: Address) -> Result<Address> {
        lacks("host memory")
    }

    fn can_access_peer(&self, _: i32) -> Result<bool> {
        Ok(false)
    }

    fn set_peer_access(&self, _: i32, _: bool) -> Result<()> {
        lacks("peers")
    }

    fn reserve_near(&self, size: usize, alignment: usize, _hint: Address) -> Result<Address> {
        self.other_call().memory.reserve(size, alignment)
    }

    fn unreserve(&self, _: Address, _: usize) -> Result<()> {
        drop(self.other_call());
        Ok(())
    }

    fn create_lasting_handle(&self, _: usize, _: Option<i32>) -> Result<PhysicalHandle> {
        lacks("bytes to keep")
    }

    fn set_access(&self, _: Address, _: usize, _: Access) -> Result<()> {
        lacks("bytes to protect")
    }

    fn set_host_access(&self, _: Address, _: usize, _: i32, _: Access) -> Result<()> {
        lacks("host memory")
    }
}

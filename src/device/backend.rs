//! The one trait behind which CUDA and the host look alike.

use super::values::*;
use super::{Exports, Lookout};
use crate::error::Result;

/// Devices live as long as the process.
pub(crate) type Device = &'static dyn Backend;

pub(crate) fn same(left: Device, right: Device) -> bool {
    std::ptr::addr_eq(left, right)
}

/// What kind of memory an address is.
#[derive(Clone, Copy)]
pub(crate) enum Residence {
    Device(Device),
    /// Host memory that a stream can use after the call has returned.
    Pinned,
    Pageable,
    /// Known not to be memory at all.
    Nowhere,
}

/// One device of one back end.
///
/// Every method works from any thread, leaves the thread's CUDA context as it found it, spoils no
/// graph capture on a stream that it was not given, logs nothing, and changes nothing when it fails.
/// Special stream handles mean this device's streams.
/// Any other stream must be alive: on CUDA a dead one is undefined behaviour, so callers touch a
/// stream only inside a call that passed it, or while it is promised to live.
pub(crate) trait Backend: Transfers + Exports + Send + Sync {
    /// The number by which users know the device.
    fn ordinal(&self) -> i32;
    fn name(&self) -> String;
    /// The same in every process, unlike the number, and fit for a file's name: `GPU-` and the UUID, or `host`.
    fn stable_id(&self) -> Result<String> {
        Ok("host".to_owned())
    }
    fn is_host(&self) -> bool;
    fn call_counts(&self) -> CallCounts;

    /// Makes the device current on this thread until the matching `leave`: see [`super::Scope`].
    fn enter(&self) -> Result<Entered>;
    fn leave(&self, entered: Entered);
    /// Drops what the innermost `enter` has learnt of the thread's context.
    fn forget_context(&self) {}
    /// Makes the device current on this thread for good.
    fn make_current(&self) -> Result<()>;

    /// Whether anything in the process has started the device.
    fn is_started(&self) -> Result<bool>;
    /// Waits for all streams, and spoils every capture on the device. No lock may be held.
    fn synchronize(&self) -> Result<()>;
    /// Whether the driver offers `record_on_all_streams`.
    fn has_event_for_all_streams(&self) -> bool {
        true
    }
    /// Records `event` behind the work of all streams, and spoils every capture on the device.
    fn record_on_all_streams(&self, event: RawEvent) -> Result<()>;
    /// The present one. Asking starts nothing.
    fn life(&self) -> Life {
        Life::default()
    }
    /// For the present life, which it starts if need be.
    fn lookout(&self) -> Lookout {
        Lookout::CAREFREE
    }

    fn total_memory(&self) -> usize;
    /// Whether its memory is the system's, of which more can be had than is called free.
    fn shares_host_memory(&self) -> bool {
        self.is_host()
    }
    fn memory_info(&self) -> Result<MemoryInfo>;
    /// One driver allocation, aligned to at least 256 bytes.
    fn allocate(&self, size: usize) -> Result<Address>;
    /// May wait for all work on the device, so no lock may be held.
    fn free(&self, address: Address) -> Result<()>;

    /// `None` without virtual memory management, and then the six methods below are not called.
    fn paging(&self) -> Option<Paging>;
    /// Reserves addresses, aligned to a granule.
    fn reserve(&self, size: usize) -> Result<Address>;
    fn create_handle(&self, size: usize) -> Result<PhysicalHandle>;
    fn release_handle(&self, handle: PhysicalHandle) -> Result<()>;
    /// Maps a whole handle. Its contents are undefined, and inaccessible until `grant_access`.
    fn map(&self, address: Address, size: usize, handle: PhysicalHandle) -> Result<()>;
    /// Lets this device, and the `peers` with these numbers, read and write a run of whole mappings.
    fn grant_access(&self, address: Address, size: usize, peers: &[i32]) -> Result<()>;
    /// Unmaps a run of whole mappings, on which no work may be pending.
    fn unmap(&self, address: Address, size: usize) -> Result<()>;

    /// Without aliases: drops the whole pages of a mapped range on which no work is pending. They
    /// stay usable, with undefined contents.
    fn discard(&self, _address: Address, _size: usize) {}

    /// A stream that is not ordered with the legacy stream.
    fn create_stream(&self, priority: u32) -> Result<RawStream>;
    /// A stream that takes turns with the legacy stream, where kernels can be launched on that.
    fn create_blocking_stream(&self) -> Result<RawStream> {
        self.create_stream(0)
    }
    /// Returns at once. Queued work still runs, and events recorded behind it still complete.
    fn destroy_stream(&self, stream: RawStream) -> Result<()>;
    fn is_stream_done(&self, stream: RawStream) -> Result<bool>;
    /// Waits, so no lock may be held.
    fn synchronize_stream(&self, stream: RawStream) -> Result<()>;
    /// Queues `task`, which holds up the stream's later work until it returns.
    fn launch(&self, stream: RawStream, task: Task) -> Result<()>;
    /// Whether a graph capture stands in the way of using the stream normally.
    fn is_capturing(&self, stream: RawStream) -> Result<bool>;
    fn capture(&self, stream: RawStream) -> Result<Capture> {
        self.is_capturing(stream).map(|is_barred| if is_barred { Capture::Barred } else { Capture::None })
    }
    /// The id of the stream's active capture, and what its next node would depend on.
    fn frontier(&self, _stream: RawStream) -> Result<Option<(u64, Vec<Edge>)>> {
        Ok(None)
    }
    /// The node's capture must be active.
    fn dependencies(&self, _node: Node) -> Result<Vec<Edge>> {
        Ok(Vec::new())
    }
    /// Drops `token` once the graph of an active capture and all its copies are destroyed, and their
    /// launches have ended. That happens on a driver's thread, so the drop must not block.
    fn tie_to_graph(&self, _graph: usize, _token: Box<dyn Send>) -> Result<()> {
        Ok(())
    }
    /// Unique on this device for the life of the process, unlike the handle. The stream must not
    /// be capturing.
    fn stream_id(&self, stream: RawStream) -> Result<u64>;
    /// Makes later work on `stream` wait for the latest record of `event`, of any device.
    fn wait_event(&self, stream: RawStream, event: RawEvent) -> Result<()>;

    fn create_event(&self, timed: bool) -> Result<RawEvent>;
    /// Allowed while the event is pending.
    fn destroy_event(&self, event: RawEvent) -> Result<()>;
    fn record_event(&self, event: RawEvent, stream: RawStream) -> Result<()>;
    /// An event that was never recorded is done.
    fn is_event_done(&self, event: RawEvent) -> Result<bool>;
    /// Waits, so no lock may be held.
    fn synchronize_event(&self, event: RawEvent) -> Result<()>;
    /// Milliseconds from one completed, timed event to another; negative if `end` came first.
    fn elapsed_ms(&self, start: RawEvent, end: RawEvent) -> Result<f64>;
}

/// The part of [`Backend`] that no allocator needs, under the same rules: copies, host memory, peers and
/// pages that users map themselves.
pub(crate) trait Transfers {
    /// Queues the copy on `stream` or, without one, makes it now and waits for no stream.
    ///
    /// # Safety
    /// Both ranges must be valid, and free of conflicting use, until the copy has ended.
    unsafe fn copy(&self, transfer: Transfer, stream: Option<RawStream>) -> Result<()>;
    /// As `copy`, for setting bytes of device or pinned memory.
    ///
    /// # Safety
    /// As for `copy`.
    unsafe fn fill(&self, address: Address, size: usize, value: u8, stream: Option<RawStream>) -> Result<()>;
    /// As `fill`, for `count` 32-bit words.
    ///
    /// # Safety
    /// As for `copy`, and the address must be aligned.
    unsafe fn fill_words(
        &self,
        address: Address,
        count: usize,
        value: u32,
        stream: Option<RawStream>,
    ) -> Result<()>;
    /// Queues one atomic write of a word of device or pinned memory.
    ///
    /// # Safety
    /// The word must be aligned, and valid until the stream has got past it.
    unsafe fn write_value(&self, address: Address, value: u64, stream: RawStream) -> Result<()>;
    /// Holds up the stream until such a word passes the comparison.
    ///
    /// # Safety
    /// As for `write_value`.
    unsafe fn wait_value(
        &self,
        address: Address,
        comparison: Comparison,
        value: u64,
        stream: RawStream,
    ) -> Result<()>;
    /// Like `copy` without a stream, but the copy may run until `finish_copies`.
    ///
    /// # Safety
    /// As for `copy`.
    unsafe fn start_copy(&self, transfer: Transfer) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy(transfer, None) }
    }
    /// Waits for the copies without a stream that were only started, or that a failure may have left running.
    fn finish_copies(&self) -> Result<()> {
        Ok(())
    }
    /// Classifies a range that is not empty. A driver looks only at its first byte.
    fn locate(&self, address: Address, size: usize) -> Result<Residence>;
    /// The device whose reset would destroy the memory at `address`. Mapped handles have none.
    fn keeper_of(&self, _address: Address) -> Result<Option<Device>> {
        Ok(None)
    }

    /// Host memory that every device of the back end can use.
    fn allocate_pinned(&self, size: usize) -> Result<Address>;
    /// May wait for all work on the device, so no lock may be held.
    fn free_pinned(&self, address: Address) -> Result<()>;
    /// Pins the caller's own memory for every device of the back end.
    fn pin(&self, address: Address, size: usize, pinning: Pinning) -> Result<()>;
    fn unpin(&self, address: Address) -> Result<()>;
    /// The address at which the device sees pinned memory.
    fn device_alias(&self, address: Address) -> Result<Address>;

    /// `peer` is the number of another device of the same back end.
    fn can_access_peer(&self, peer: i32) -> Result<bool>;
    /// Opens or closes the peer's allocations to this device. A repeat is no error.
    fn set_peer_access(&self, peer: i32, enabled: bool) -> Result<()>;

    /// Like `reserve`, at `hint` if that is not 0 and is free. `alignment` is a power of two, at
    /// least a granule.
    fn reserve_near(&self, size: usize, alignment: usize, hint: Address) -> Result<Address>;
    /// Ends a whole reservation in which nothing is mapped.
    fn unreserve(&self, address: Address, size: usize) -> Result<()>;
    /// Like `create_handle`, but the bytes last as long as the handle, wherever it is mapped.
    /// With `host_node` they lie in the host's memory, on that NUMA node.
    fn create_lasting_handle(&self, size: usize, host_node: Option<i32>) -> Result<PhysicalHandle>;
    /// Sets what this device may do with whole mappings, its own or a peer's.
    fn set_access(&self, address: Address, size: usize, access: Access) -> Result<()>;
    /// Sets what the CPU may do with whole mappings of memory on a host node.
    fn set_host_access(&self, address: Address, size: usize, node: i32, access: Access) -> Result<()>;
}

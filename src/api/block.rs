//! Raw memory in a stream's order: `aclallocMalloc`, `aclallocRecordStream` and `aclallocFree`.
//!
//! # Invariant
//!
//! A block is freed once, and every stream that its free may touch lives until then.

use std::ffi::c_void;
use std::fmt;

use super::dispatch;
use super::host_function::release_outside;
use super::{Device, Stream};
use crate::cann::lifetime::Lifetime;
use crate::cann::log_failed_release;
use crate::device::Address;
use crate::error::Result;
use crate::order::Runtime;
use crate::router;
use crate::sync::Mutex;

/// Device memory for your own kernels and copies, which is freed in its stream's order when dropped.
///
/// Unlike a [`Buffer`](super::Buffer), it does not order the work on it and costs no event for it, and it
/// may be allocated and dropped while its stream is being captured into a graph. Its first contents are
/// arbitrary. Work on its stream may use it at once; another stream must first wait for that one.
pub struct Block {
    address: Address,
    size: usize,
    stream: Stream,
    /// `None` if the memory outlasts a reset, as the pool's pages do.
    lifetime: Option<Lifetime>,
    recorded: Mutex<Vec<Stream>>,
}

impl Stream {
    /// Allocates `size` bytes from whatever is registered on the stream, or else from the device's pool.
    ///
    /// A built-in allocator's addresses are multiples of 512. Size 0 allocates nothing, and has a null
    /// address. A stream that is [attached](Stream::attach) is the fastest.
    pub fn allocate(&self, size: usize) -> Result<Block> {
        self.live()?;
        let address = dispatch::allocate(size, self.place())?;
        let lifetime = dispatch::lifetime_of(self.device().0, address, size);
        Ok(Block { address, size, stream: self.clone(), lifetime, recorded: Mutex::default() })
    }
}

impl Block {
    /// The device address of the first byte.
    pub fn address(&self) -> *mut c_void {
        self.address as *mut c_void
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The device that holds the memory.
    pub fn device(&self) -> Device {
        self.stream.device()
    }

    /// The stream that allocated the block, and frees it.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Declares that `stream` uses the block too. Its memory is then not used again until the work that
    /// is queued there by the time of the drop has ended. No stream is made to wait.
    pub fn record_stream(&self, stream: &Stream) -> Result<()> {
        stream.live()?;
        self.device().check_can_follow("the block", stream.device(), "the stream")?;
        self.lifetime.map_or(Ok(()), |lifetime| lifetime.check("the block"))?;
        dispatch::record_stream(self.address, stream.place(), Runtime::Program)?;
        let mut recorded = self.recorded.lock();
        if !recorded.contains(stream) {
            recorded.push(stream.clone());
        }
        Ok(())
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let (address, stream, lifetime) = (self.address, self.stream.clone(), self.lifetime);
        let recorded = std::mem::take(&mut self.recorded);
        release_outside(move || {
            log_failed_release("a block", free(address, &stream, lifetime));
            drop(recorded);
        });
    }
}

fn free(address: Address, stream: &Stream, lifetime: Option<Lifetime>) -> Result<()> {
    if lifetime.is_some_and(Lifetime::is_over) {
        // The address may be another's by now.
        router::notice_reset(stream.device().0);
        Ok(())
    } else if stream.0.inner.was_reset() {
        dispatch::leave_to_device(address)
    } else {
        dispatch::free_surely(address, stream.place())
    }
}

impl fmt::Debug for Block {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Block");
        fields
            .field("stream", &self.stream)
            .field("address", &self.address())
            .field("size", &self.size)
            .finish()
    }
}

//! Block handles, and the records behind them.
//!
//! # Invariant
//!
//! Records lie in chunks that never move or go away, each chunk with one owner. A handle holds a
//! record's number and its generation, which rises at every free. So any value can be checked
//! without a lock, and a stale or made-up handle names no block.
//!
//! A record is issued and retired only under its owner's lock.

use std::ffi::CStr;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use super::peak::Counted;
use super::table::{NUMBER_BITS, Table};
use super::tag::TagId;
use crate::device::{Address, Device};
use crate::error::{Error, Result};
use crate::order::graphs::GraphPool;
use crate::order::{After, Fence, Runtime, Stream};
use crate::process;
use crate::trace::BlockFacts;

const CHUNK_LEN: usize = 128;

// A record's state is its generation above these bits.
const LIVE: u32 = 1;
/// Freeing the block takes more than giving one range back to its stream.
const INVOLVED: u32 = 2;
const GENERATION: u32 = 4;

static CHUNKS: Table<Chunk> = Table::new();

/// A block of a built-in allocator, as the C callbacks pass it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Block(NonZeroU64);

/// What a request asks for.
#[derive(Clone, Copy)]
pub(crate) struct Wish {
    /// Not 0.
    pub(crate) size: usize,
    /// The address to take, if it is free.
    pub(crate) hint: Option<Address>,
    pub(crate) runtime: Runtime,
}

/// Whom a block is for.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub(crate) stream: Stream,
    pub(crate) tag: TagId,
}

/// Tells a block from others at its address: one within it, or an earlier one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub(crate) address: Address,
    /// As its allocator's callbacks name it.
    pub(crate) handle: usize,
}

impl Origin {
    pub(crate) fn facts(self, address: Address, size: usize) -> BlockFacts {
        let (stream, device) = (self.stream.raw.0, self.stream.device.ordinal());
        BlockFacts { address, size, stream, tag: self.tag.name(), device, stack: None }
    }
}

/// An allocator that issues blocks. A free has two halves. *Retiring* makes the handle stale and counts
/// the free. *Reclaiming* makes the bytes usable again, once the other streams that used them are done.
pub(crate) trait Owner: Counted {
    fn device(&self) -> Device;
    fn name(&self) -> &'static CStr;
    /// `None` if the block has just been freed.
    fn stream_of(&self, block: Found) -> Option<Stream>;
    /// Whether the block's own stream is `stream`, and will be fenced when that is needed.
    fn covers(&self, block: Found, stream: Stream) -> bool;
    /// Makes a new block `size` bytes at `address`, within what it was. Returns the bytes that it loses.
    fn narrow(&self, block: Found, address: Address, size: usize) -> usize;
    /// Adds to `fences` what `reclaim` has to wait for on the streams that `after` names. Returns whether
    /// reclaiming gives memory back, and so should not be put off.
    fn retire(&self, block: Found, after: After, fences: &mut Vec<Arc<Fence>>) -> Result<bool>;
    /// Returns the bytes that went back to the driver. No lock may be held.
    fn reclaim(&self, index: u32) -> Result<usize>;

    /// Whether `reclaim` may call the driver's free, which waits for the whole device.
    fn calls_driver_free(&self) -> bool {
        false
    }

    /// The warm free, on `stream` or else on the block's own. False means that nothing was done.
    fn try_free(&self, _block: Found, _stream: Option<Stream>) -> bool {
        false
    }

    fn tag_of(&self, block: Found) -> TagId {
        block.peek_label()
    }

    /// The graph pool that it serves, if any, and the stream of its captures.
    fn graph(&self) -> Option<(Arc<GraphPool>, Stream)> {
        None
    }

    /// Whether its memory is pages, which a reset of the device leaves alone.
    fn outlasts_resets(&self) -> bool {
        false
    }

    /// Whether a block may lie in the bytes of an earlier one.
    fn reuses_memory(&self) -> bool {
        true
    }

    fn is_asleep(&self) -> bool {
        false
    }

    /// The number by which the warm path finds one of the pool's heaps, and otherwise 0.
    fn heap_number(&self) -> u32 {
        0
    }
}

#[derive(Default)]
struct Record {
    address: AtomicUsize,
    /// As requested.
    size: AtomicUsize,
    state: AtomicU32,
    /// The tag of a live block outside the pool, and otherwise 0.
    label: AtomicU32,
}

#[repr(C)]
struct Chunk {
    owner: &'static dyn Owner,
    heap_number: u32,
    epoch: u32,
    number: u32,
    /// The owner's index of the first record.
    first_index: u32,
    records: [Record; CHUNK_LEN],
}

/// A block that was live when it was looked up.
#[derive(Clone, Copy)]
pub(crate) struct Found {
    chunk: &'static Chunk,
    record: &'static Record,
    handle: u64,
}

impl Block {
    pub(crate) fn handle(self) -> usize {
        self.0.get() as usize
    }

    /// The address of a block that nobody else can have freed yet.
    #[inline]
    pub(crate) fn address(self) -> Address {
        find(self.handle()).expect("the block is live").address()
    }
}

#[inline(always)]
pub(crate) fn find(handle: usize) -> Option<Found> {
    let number = handle as u32 as usize;
    if number >= CHUNK_LEN << NUMBER_BITS || (handle >> 32) as u32 & LIVE == 0 {
        return None;
    }
    let chunk = CHUNKS.get(number / CHUNK_LEN)?;
    let found = Found { chunk, record: &chunk.records[number % CHUNK_LEN], handle: handle as u64 };
    found.is_live().then_some(found)
}

pub(crate) fn stale(handle: usize) -> Error {
    Error::invalid(format!("block {handle:#x} was already freed, or is not from a built-in allocator"))
}

/// The live block of this process that holds `address`. Visits every record.
pub(crate) fn find_around(address: Address) -> Option<Found> {
    all_live().find(|found| address.wrapping_sub(found.address()) < found.size() && found.is_live())
}

/// The blocks of this process, each live when it is reached.
pub(crate) fn all_live() -> impl Iterator<Item = Found> {
    CHUNKS.iter().filter(|chunk| chunk.epoch == process::epoch()).flat_map(|chunk| {
        chunk.records.iter().enumerate().filter_map(move |(at, record)| {
            let state = record.state.load(Acquire) & !INVOLVED;
            (state & LIVE != 0).then(|| Found { chunk, record, handle: chunk.handle(at, state) })
        })
    })
}

impl Chunk {
    #[inline(always)]
    fn handle(&self, at: usize, state: u32) -> u64 {
        u64::from(state) << 32 | (self.number as usize * CHUNK_LEN + at) as u64
    }
}

impl Found {
    #[inline(always)]
    pub(crate) fn address(self) -> Address {
        self.record.address.load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn size(self) -> usize {
        self.record.size.load(Relaxed)
    }

    pub(crate) fn device(self) -> Device {
        self.owner().device()
    }

    #[inline(always)]
    pub(crate) fn heap_number(self) -> usize {
        self.chunk.heap_number as usize
    }

    #[inline(always)]
    pub(crate) fn owner(self) -> &'static dyn Owner {
        self.chunk.owner
    }

    #[inline]
    pub(crate) fn key(self) -> Key {
        Key { address: self.address(), handle: self.handle as usize }
    }

    /// `None` if it has just been freed. Takes its owner's lock.
    #[inline]
    pub(crate) fn origin(self) -> Option<Origin> {
        let (stream, tag) = (self.owner().stream_of(self), self.owner().tag_of(self));
        Some(Origin { stream: stream.filter(|_| self.is_live())?, tag })
    }

    /// Like `origin`.
    pub(crate) fn facts(self) -> Option<BlockFacts> {
        let (address, size) = (self.address(), self.size());
        self.origin().map(|origin| origin.facts(address, size))
    }

    /// Shows the user only `size` bytes, from `address` on. Returns the bytes that it loses. Only
    /// under the owner's lock, and before the block is handed out.
    pub(crate) fn narrow(self, address: Address, size: usize) -> usize {
        self.record.address.store(address, Relaxed);
        self.record.size.swap(size, Relaxed) - size
    }

    /// The number under which its owner issued it.
    #[inline(always)]
    pub(crate) fn index(self) -> u32 {
        self.chunk.first_index + self.handle as u32 % CHUNK_LEN as u32
    }

    /// Whether a parent process allocated it.
    #[inline(always)]
    pub(crate) fn is_inherited(self) -> bool {
        self.chunk.epoch != process::epoch()
    }

    #[inline(always)]
    fn state(self) -> u32 {
        (self.handle >> 32) as u32
    }

    #[inline(always)]
    fn is_live(self) -> bool {
        self.record.state.load(Acquire) & !INVOLVED == self.state()
    }

    /// Under the owner's lock, refuses a block that another thread has just freed.
    pub(crate) fn check_live(self) -> Result<()> {
        if self.is_live() { Ok(()) } else { Err(stale(self.handle as usize)) }
    }

    /// Whether it is still live, and was never marked by `involve`.
    #[inline(always)]
    pub(crate) fn is_plain(self) -> bool {
        self.record.state.load(Relaxed) == self.state()
    }

    /// Keeps its free off the warm path.
    pub(crate) fn involve(self) {
        // Failure means that it is marked already, or freed.
        let _ = self.record.state.compare_exchange(self.state(), self.state() | INVOLVED, Relaxed, Relaxed);
    }

    /// Gives a tag to a block whose owner keeps none.
    pub(crate) fn label(self, tag: TagId) {
        self.involve();
        self.record.label.store(tag.0, Relaxed);
    }

    pub(crate) fn peek_label(self) -> TagId {
        TagId(self.record.label.load(Relaxed))
    }

    /// To be called before the block is retired, since the record may then be another block's.
    pub(crate) fn take_label(self) -> TagId {
        TagId(self.record.label.swap(0, Relaxed))
    }

    /// Makes the handle stale.
    #[inline(always)]
    pub(crate) fn retire(self) {
        self.record.state.store((self.state() & !LIVE).wrapping_add(GENERATION), Release);
    }
}

/// One owner's records, by an index of the owner's choosing. Indexes should be small and reused.
#[derive(Default)]
pub(crate) struct Records {
    chunks: Vec<&'static Chunk>,
    /// What [`Found::index`] adds to an index, for an owner with several lists.
    first_index: u32,
}

impl Records {
    pub(crate) fn starting_at(first_index: u32) -> Self {
        Self { chunks: Vec::new(), first_index }
    }

    #[inline(always)]
    pub(crate) fn has(&self, index: u32) -> bool {
        index as usize / CHUNK_LEN < self.chunks.len()
    }

    /// `None` if `index` was not provided for.
    #[inline(always)]
    pub(crate) fn issue(&self, index: u32, address: Address, size: usize) -> Option<Block> {
        let (chunk, at) = (self.chunks.get(index as usize / CHUNK_LEN)?, index as usize % CHUNK_LEN);
        let record = &chunk.records[at];
        let state = record.state.load(Relaxed) | LIVE;
        record.address.store(address, Relaxed);
        record.size.store(size, Relaxed);
        record.state.store(state, Release);
        NonZeroU64::new(chunk.handle(at, state)).map(Block)
    }

    /// Like `issue`, but makes the records that are lacking.
    #[cold]
    pub(crate) fn issue_new(
        &mut self,
        owner: &'static dyn Owner,
        index: u32,
        address: Address,
        size: usize,
    ) -> Result<Block> {
        loop {
            if let Some(block) = self.issue(index, address, size) {
                return Ok(block);
            }
            let first_index = self.first_index + (self.chunks.len() * CHUNK_LEN) as u32;
            let chunk = CHUNKS.push(|number| {
                let records = std::array::from_fn(|_| Record::default());
                Chunk {
                    owner,
                    heap_number: owner.heap_number(),
                    epoch: process::epoch(),
                    number,
                    first_index,
                    records,
                }
            });
            self.chunks.push(chunk.ok_or_else(|| Error::out_of_memory("there are too many blocks"))?);
        }
    }
}

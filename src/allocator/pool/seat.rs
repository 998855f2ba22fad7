//! Which heap a request belongs in.

use std::cell::Cell;
use std::sync::Arc;

use super::Request;
use super::heap::{Claim, Heap, Pinned};
use crate::allocator::blocks::Block;
use crate::allocator::graphs::GraphPool;
use crate::allocator::memory::DeviceMemory;
use crate::allocator::startup;
use crate::allocator::stream::{Stream, StreamId};
use crate::allocator::tag::TagId;
use crate::device::{self, Address};
use crate::error::Result;
use crate::placement::spread;

const RECENT_LINES: usize = 16;

thread_local! {
    /// The numbers of the heaps that this thread last used, other than attachments' usual ones.
    static RECENT_HEAPS: [Cell<u32>; RECENT_LINES] = const { [const { Cell::new(0) }; RECENT_LINES] };
}

/// There is one heap for each stream, tag and graph pool.
pub(in crate::allocator) struct Seat {
    pub(in crate::allocator) stream: Stream,
    pub(in crate::allocator) id: StreamId,
    pub(in crate::allocator) tag: TagId,
    pub(in crate::allocator) graph: Option<Arc<GraphPool>>,
}

impl Seat {
    /// Asks the driver which stream this is, and whether it is capturing.
    #[inline]
    pub(in crate::allocator) fn on(stream: Stream, tag: TagId) -> Result<Self> {
        loop {
            if let Some(id) = stream.identify()? {
                if let StreamId::Created(_) = id {
                    DeviceMemory::of(stream.device).graphs.revisit(stream, id)?;
                }
                return Ok(Self { stream, id, tag, graph: None });
            }
            if let Some(graph) = DeviceMemory::of(stream.device).graphs.pool_on(stream)? {
                return Ok(Self::in_graph(stream, tag, graph));
            }
        }
    }

    pub(in crate::allocator) fn in_graph(stream: Stream, tag: TagId, graph: Arc<GraphPool>) -> Self {
        Self { stream, id: stream.id_in(&graph), tag, graph: Some(graph) }
    }

    /// A guess, which the heap's own check of the claim confirms.
    #[inline]
    pub(in crate::allocator) fn recent_heap(&self, claim: Claim) -> Option<&'static Heap> {
        recent_heap(self.key(claim), self.tag)
            .filter(|heap| device::same(heap.memory.device, self.stream.device))
    }

    pub(in crate::allocator) fn heap(&self) -> Result<Pinned> {
        let memory = DeviceMemory::of(self.stream.device);
        memory.pool.state.lock().heap_for(memory, self)
    }

    pub(in crate::allocator) fn allocate(
        &self,
        claim: Claim,
        size: usize,
        hint: Option<Address>,
    ) -> Result<Block> {
        let heap = self.heap()?;
        RECENT_HEAPS.with(|recent| recent[line(self.key(claim), self.tag)].set(heap.number));
        let request = Request { heap: heap.get(), claim, size, hint };
        let Some(account) = heap.account else { return request.serve() };
        if heap.memory.pool.is_below_floor(heap.section) {
            startup::keep_floors(heap.memory)?;
        }
        account.spend(size, || request.serve())
    }

    #[inline]
    fn key(&self, claim: Claim) -> usize {
        match claim {
            Claim::Attachment(object) | Claim::Unwatched(object) => object,
            Claim::Stream(_) => self.stream.raw.0 ^ std::ptr::from_ref(self.stream.device).addr(),
        }
    }
}

/// The heap of this tag that this thread last used for `key`, which for an attachment is its object.
#[inline]
pub(in crate::allocator) fn recent_heap(key: usize, tag: TagId) -> Option<&'static Heap> {
    Heap::numbered(RECENT_HEAPS.with(|recent| recent[line(key, tag)].get()) as usize)
        .filter(|heap| heap.tag == tag)
}

#[inline]
fn line(key: usize, tag: TagId) -> usize {
    spread(key).wrapping_add(tag.0 as usize) % RECENT_LINES
}

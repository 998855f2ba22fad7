//! A heap: the part of the pool that one stream allocates from, and the warm path.
//!
//! # Invariant
//!
//! Whatever was done with a heap's free ranges is either finished or ordered before the later work
//! of the heap's stream. So that stream can have them at once, and the warm path needs no event.
//!
//! Heaps are never dropped. An empty one is given to another stream, so whoever holds one from
//! before checks its [`Claim`] under the lock.

use std::collections::HashMap;
use std::ffi::CStr;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::class::Class;
use super::order::StreamOrder;
use super::seat::{Claim, Passed, Seat};
use super::source::segments::address_of;
use crate::books::Books;
use crate::books::account::Account;
use crate::books::blocks::{self, Block, Found, Owner, Records};
use crate::books::ledger::Counters;
use crate::books::object::not_attached;
use crate::books::peak::{Counted, Share};
use crate::books::table::Table;
use crate::books::tag::TagId;
use crate::device::{Address, Device};
use crate::error::{Error, Result};
use crate::order::graphs::{self, GraphPool};
use crate::order::{After, Fence, Runtime, Stream};
use crate::placement::{ALIGNMENT, MAX_LEN, NodeId, Range, Ranges, Tlsf};
use crate::process;
use crate::sync::{SpinGuard, SpinLock};

/// A block's index is its node, and its class above this bit.
const CLASS_SHIFT: u32 = 31;

/// Held by each block in a view.
pub(super) type ViewUse = Arc<()>;

static HEAPS: Table<Heap> = Table::new();

#[repr(C, align(128))]
pub(crate) struct Heap {
    epoch: u32,
    pub(crate) number: u32,
    pub(super) counters: Counters,
    pub(crate) account: Option<&'static Account>,
    pub(crate) tag: TagId,
    anchors: AtomicU32,
    /// How many blocks have become free later than their frees.
    reclaims: AtomicU32,
    pub(super) section: usize,
    pub(crate) books: &'static Books,
    state: SpinLock<HeapState>,
}

/// Keeps a heap from going to another stream, however empty it is.
pub(crate) struct Anchor(&'static Heap);

#[repr(C)]
pub(super) struct HeapState {
    pub(super) order: StreamOrder,
    /// Below this many live bytes the next allocation misses, so that the pool can regroup its heaps.
    emptied_below: usize,
    arenas: [Arena; 2],
    /// By the node of their first piece.
    stitched: HashMap<NodeId, Stitched>,
    watch: Watch,
}

/// What the pool wants to know of a heap's frees, which leave the warm path while there is anything.
#[derive(Default)]
struct Watch {
    is_for_all: bool,
    /// Ranges that were idle at the pool's last look. A free within one moves it to `used`.
    unused: Ranges<()>,
    used: Vec<Range>,
}

struct Arena {
    /// By node number.
    records: Records,
    index: Tlsf,
}

/// A block that is several free ranges seen through one view.
struct Stitched {
    other_pieces: Vec<NodeId>,
    range: Range,
    _view: ViewUse,
}

impl Heap {
    pub(super) fn create(books: &'static Books, section: usize, seat: &Seat) -> Result<&'static Self> {
        let (tag, account, order) = (seat.tag, books.accounts.of(seat.tag), StreamOrder::new(seat));
        let heap = HEAPS.push(|number| {
            let records = |class| Records::starting_at((class as u32) << CLASS_SHIFT);
            let arenas = Class::ALL.map(|class| Arena { records: records(class), index: Tlsf::default() });
            let (stitched, counters, anchors, reclaims) = Default::default();
            let state = SpinLock::new(HeapState {
                order,
                emptied_below: 0,
                arenas,
                stitched,
                watch: Watch::default(),
            });
            Self {
                epoch: process::epoch(),
                number,
                counters,
                account,
                tag,
                anchors,
                reclaims,
                section,
                books,
                state,
            }
        });
        let heap = heap.ok_or_else(|| Error::out_of_memory("too many streams hold blocks of the pool"))?;
        books.ledger.enrol(heap, &heap.counters);
        account.inspect(|account| account.enrol(&heap.counters));
        Ok(heap)
    }

    /// The heap of this process whose number is in the low bits of `number`.
    #[inline(always)]
    pub(crate) fn numbered(number: usize) -> Option<&'static Self> {
        HEAPS.get(number).filter(|heap| heap.epoch == process::epoch())
    }

    pub(super) fn lock(&self) -> SpinGuard<'_, HeapState> {
        self.state.lock()
    }

    /// Only under the pool's lock.
    pub(super) fn anchor(&'static self) -> Anchor {
        self.anchors.fetch_add(1, Relaxed);
        Anchor(self)
    }

    pub(super) fn is_anchored(&self) -> bool {
        self.anchors.load(Relaxed) > 0
    }

    /// Rises whenever a block is taken or becomes free.
    pub(super) fn revision(&self) -> usize {
        self.counters.allocs() + self.counters.frees() + self.reclaims.load(Relaxed) as usize
    }

    /// Whether it is another heap of the same section.
    pub(super) fn is_sibling_of(&self, other: &Self) -> bool {
        self.section == other.section && self.number != other.number
    }

    /// Where this thread's request belongs, for the attachment whose usual heap this is.
    pub(crate) fn seat_for(&self, object: usize) -> Result<Seat> {
        let mut state = self.lock();
        let tenant = state
            .order
            .tenant
            .filter(|_| state.order.admits(Claim::Attachment(object)))
            .ok_or_else(not_attached)?;
        let (stream, tag) = (state.order.stream, self.tag.unless_scoped());
        Ok(match if state.order.is_watched() { graphs::pool_on(stream, Runtime::Program)? } else { None } {
            Some(graph) => Seat::in_graph(stream, Runtime::Program, tag, graph),
            None => Seat::new(stream, tenant.stream, tag),
        })
    }

    /// The warm allocation. `None` means only that the slow path must decide.
    #[inline(always)]
    pub(crate) fn try_allocate_warm(&self, claim: Claim, size: usize) -> Option<Block> {
        self.try_allocate(claim, size).inspect(|_| self.counters.share.note_peak())
    }

    /// Likewise, for a caller that notes the peak itself.
    #[inline(always)]
    pub(crate) fn try_allocate(&self, claim: Claim, size: usize) -> Option<Block> {
        self.try_allocate_and(claim, size, |block, _| block)
    }

    /// Likewise, and runs `then` on the new block and its address while the heap is still locked.
    #[inline(always)]
    pub(crate) fn try_allocate_and<T>(
        &self,
        claim: Claim,
        size: usize,
        then: impl FnOnce(Block, Address) -> T,
    ) -> Option<T> {
        if size.wrapping_sub(1) >= MAX_LEN {
            return None;
        }
        let mut state = self.state.lock();
        if !state.order.admits(claim)
            || self.counters.is_asleep.load(Relaxed)
            || self.counters.live() < state.emptied_below
        {
            return None;
        }
        let HeapState { order, arenas, .. } = &mut *state;
        let arena = &mut arenas[Class::of(size) as usize];
        let (node, start) = arena.index.take((size + ALIGNMENT - 1) & !(ALIGNMENT - 1))?;
        // The stream is asked last, since the slow path would ask it again.
        if !arena.records.has(node)
            || !order.glance(matches!(claim, Claim::Unwatched(_) | Claim::Handle(..)), false, &self.counters)
            || self.account.is_some_and(|account| !account.try_spend(size))
        {
            arena.undo(node);
            return None;
        }
        let block = arena.records.issue(node, address_of(start), size)?;
        self.counters.allocated(size);
        Some(then(block, address_of(start)))
    }

    /// The warm free, on `stream` or else on the heap's own. False means that nothing was done.
    #[inline(always)]
    pub(crate) fn free_warm(&self, block: Found, stream: Option<Stream>) -> bool {
        let is_own = |order: &StreamOrder| stream.is_none_or(|stream| order.covers(stream));
        self.free_if(block, is_own, stream.is_some(), || ())
    }

    /// Likewise for a stream that was not looked up. `first` runs under the lock, while the block is live.
    #[inline(always)]
    pub(crate) fn free_on_passed(&self, block: Found, stream: Option<Passed>, first: impl FnOnce()) -> bool {
        let is_own = |order: &StreamOrder| {
            stream.is_none_or(|stream| order.is_kept_by_program() && order.answers_to(stream))
        };
        self.free_if(block, is_own, stream.is_some(), first)
    }

    #[inline(always)]
    fn free_if(
        &self,
        block: Found,
        is_own: impl FnOnce(&StreamOrder) -> bool,
        is_stream_passed: bool,
        first: impl FnOnce(),
    ) -> bool {
        let mut state = self.state.lock();
        let order = &mut state.order;
        if !(block.is_plain() && is_own(order) && order.try_note_free(is_stream_passed, &self.counters)) {
            return false;
        }
        first();
        self.count_free(block);
        let (class, node) = place_of(block.index());
        state.index(class).give_back(node);
        true
    }

    #[inline(always)]
    fn count_free(&self, block: Found) {
        let size = block.size();
        block.retire();
        self.counters.freed(size);
        self.account.inspect(|account| account.refund(size));
    }

    /// Makes a block of a taken node.
    pub(super) fn issue(
        &'static self,
        state: &mut HeapState,
        class: Class,
        (node, start): (NodeId, usize),
        size: usize,
    ) -> Result<Block> {
        let arena = &mut state.arenas[class as usize];
        let issued = arena.records.issue_new(self, node, address_of(start), size);
        issued.inspect(|_| self.counters.allocated(size)).inspect_err(|_| arena.undo(node))
    }

    /// Makes a block of free `pieces` that `view` shows in a row from `address` on.
    pub(super) fn issue_stitched(
        &'static self,
        state: &mut HeapState,
        pieces: &[Range],
        (address, view): (Address, ViewUse),
        size: usize,
    ) -> Result<Block> {
        let index = state.index(Class::Large);
        let mut nodes: Vec<NodeId> =
            pieces.iter().map(|piece| index.take_at(piece).expect("the pieces are free")).collect();
        let first = nodes.remove(0);
        let block = self.issue(state, Class::Large, (first, address), size).inspect_err(|_| {
            nodes.iter().for_each(|&node| state.index(Class::Large).give_back(node));
        })?;
        blocks::find(block.handle()).expect("it was just issued").involve();
        pieces.iter().for_each(|piece| self.books.device.discard(piece.start, piece.len()));
        let range = address..address + size.next_multiple_of(ALIGNMENT);
        state.stitched.insert(first, Stitched { other_pieces: nodes, range, _view: view });
        Ok(block)
    }

    /// Whether a view shows the same memory as its pieces, instead of pages of its own.
    pub(super) fn aliases(&self) -> bool {
        self.books.device.paging().is_some_and(|paging| paging.aliases)
    }
}

#[inline(always)]
fn place_of(index: u32) -> (Class, NodeId) {
    let class = if index >> CLASS_SHIFT == Class::Small as u32 { Class::Small } else { Class::Large };
    (class, index & !(1 << CLASS_SHIFT))
}

impl Owner for Heap {
    fn device(&self) -> Device {
        self.books.device
    }

    fn name(&self) -> &'static CStr {
        c"pool"
    }

    fn tag_of(&self, _: Found) -> TagId {
        self.tag
    }

    fn heap_number(&self) -> u32 {
        self.number
    }

    fn try_free(&self, block: Found, stream: Option<Stream>) -> bool {
        self.free_warm(block, stream)
    }

    fn graph(&self) -> Option<(Arc<GraphPool>, Stream)> {
        let state = self.lock();
        state.order.graph.clone().map(|pool| (pool, state.order.stream))
    }

    fn covers(&self, _: Found, stream: Stream) -> bool {
        let state = self.lock();
        state.order.graph.is_none() && state.order.covers(stream)
    }

    fn outlasts_resets(&self) -> bool {
        !self.lock().order.has_segments
    }

    fn stream_of(&self, _: Found) -> Option<Stream> {
        Some(self.lock().order.stream)
    }

    fn is_asleep(&self) -> bool {
        self.counters.is_asleep.load(Relaxed)
    }

    fn narrow(&self, block: Found, address: Address, size: usize) -> usize {
        let _counting = self.lock();
        let lost = block.narrow(address, size);
        self.counters.narrowed(lost);
        self.account.inspect(|account| account.refund(lost));
        lost
    }

    fn retire(&self, block: Found, after: After, fences: &mut Vec<Arc<Fence>>) -> Result<bool> {
        let mut state = self.lock();
        block.check_live()?;
        let (class, node) = place_of(block.index());
        state.order.before_free(after, fences)?;
        // Such a view has pages of its own, which are dropped when the block is reclaimed.
        let drops_pages = class == Class::Large && !self.aliases() && state.stitched.contains_key(&node);
        if drops_pages && after != After::Device {
            fences.extend(state.order.fence_now()?);
        }
        self.account.inspect(|account| account.add(|each| &each.ties, 1));
        self.count_free(block);
        Ok(drops_pages)
    }

    fn reclaim(&self, index: u32) -> Result<usize> {
        let (class, node) = place_of(index);
        let state = &mut *self.lock();
        self.reclaims.fetch_add(1, Relaxed);
        self.account.inspect(|account| account.subtract(|each| &each.ties, 1));
        if class == Class::Large
            && let Some(stitched) = state.stitched.remove(&node)
        {
            self.books.device.discard(stitched.range.start, stitched.range.len());
            stitched.other_pieces.into_iter().for_each(|piece| state.give_back(class, piece));
        }
        state.give_back(class, node);
        Ok(0)
    }
}

impl Counted for Heap {
    fn share(&self) -> &Share {
        &self.counters.share
    }

    fn while_locked(&self, work: &mut dyn FnMut()) {
        let _locked = self.lock();
        work();
    }
}

impl Anchor {
    pub(super) fn get(&self) -> &'static Heap {
        self.0
    }
}

impl Deref for Anchor {
    type Target = Heap;

    fn deref(&self) -> &Heap {
        self.0
    }
}

impl Drop for Anchor {
    fn drop(&mut self) {
        self.0.anchors.fetch_sub(1, Relaxed);
    }
}

impl HeapState {
    /// Where the views show the stitched blocks.
    pub(super) fn stitched_ranges(&self) -> impl Iterator<Item = Range> {
        self.stitched.values().map(|stitched| stitched.range.clone())
    }

    /// Where their bytes lie otherwise.
    pub(super) fn stitched_pieces(&self) -> impl Iterator<Item = Range> {
        let nodes =
            self.stitched.iter().flat_map(|(first, stitched)| stitched.other_pieces.iter().chain([first]));
        nodes.map(|&node| self.arenas[Class::Large as usize].index.range_of(node))
    }

    pub(super) fn index(&mut self, class: Class) -> &mut Tlsf {
        &mut self.arenas[class as usize].index
    }

    /// The idle bytes that other heaps could use. Small blocks also fit the free end of a page.
    pub(super) fn lendable(&mut self, class: Class, page: usize) -> usize {
        self.index(class).sheddable_bytes(page, class.least_free_end(page))
    }

    pub(super) fn watch_all_frees(&mut self, is_wanted: bool) {
        self.watch.is_for_all = is_wanted;
        self.apply_watch();
    }

    /// Watches these idle ranges from now on, and returns those of the earlier ones that were used.
    pub(super) fn watch_for_use(&mut self, idle: Ranges<()>) -> Vec<Range> {
        self.watch.unused = idle;
        self.apply_watch();
        std::mem::take(&mut self.watch.used)
    }

    fn apply_watch(&mut self) {
        self.order.watch_frees(self.watch.is_for_all || !self.watch.unused.is_empty());
    }

    fn give_back(&mut self, class: Class, node: NodeId) {
        let freed = self.index(class).range_of(node);
        while let Some((used, ())) = self.watch.unused.last_overlapping(&freed) {
            self.watch.unused.remove(used.start);
            self.watch.used.push(used);
            self.apply_watch();
        }
        self.index(class).give_back(node);
    }

    /// Asks for a miss once fewer than so many bytes are live.
    pub(super) fn watch_for_emptying(&mut self, live: usize) {
        self.emptied_below = self.emptied_below.max(live);
    }

    /// Says once that this has happened.
    pub(super) fn take_emptied(&mut self, counters: &Counters) -> bool {
        let is_emptied = counters.live() < self.emptied_below;
        if is_emptied {
            self.emptied_below = 0;
        }
        is_emptied
    }

    /// Frees what bookkeeping it can of a heap that owns nothing. Records stay, since stale handles name them.
    pub(super) fn shrink(&mut self) {
        (self.emptied_below, self.stitched) = Default::default();
        self.arenas.iter_mut().for_each(|arena| arena.index = Tlsf::default());
    }

    pub(super) fn owns_nothing(&self) -> bool {
        self.arenas.iter().all(|arena| arena.index.owned() == 0)
    }
}

impl Arena {
    #[cold]
    #[inline(never)]
    fn undo(&mut self, node: NodeId) {
        self.index.give_back(node);
    }
}

//! The blocks of a stream that is attached with `memory=pinned_host`.

use std::ffi::CStr;
use std::sync::{Arc, OnceLock};

use super::piece::Piece;
use super::shelf::Purpose;
use crate::books::Books;
use crate::books::blocks::{Block, Found, Owner, Records};
use crate::books::ledger::Counters;
use crate::books::peak::{Counted, Share};
use crate::device::{Address, Device, PerDevice};
use crate::error::Result;
use crate::order::{After, Fence, Stream, Vouch};
use crate::placement::Slab;
use crate::plain::order::fence_all_work;
use crate::sync::Mutex;

static BLOCKS: PerDevice<Blocks> = PerDevice::new();

/// Those of one device's streams. They count as allocations there, with no bytes.
struct Blocks {
    device: Device,
    state: Mutex<State>,
    counters: Counters,
    enrolled: OnceLock<()>,
}

#[derive(Default)]
struct State {
    /// Live and pending ones.
    pieces: Slab<(Piece, Arc<Vouch>)>,
    records: Records,
}

/// No lock may be held.
pub(crate) fn allocate(vouch: Arc<Vouch>, size: usize) -> Result<Block> {
    let device = vouch.promise.stream.device;
    let blocks = BLOCKS.get_or(device, || {
        let (state, counters, enrolled) = Default::default();
        Blocks { device, state, counters, enrolled }
    });
    blocks.enrolled.get_or_init(|| Books::of(device).ledger.enrol(blocks, &blocks.counters));
    let piece = Piece::obtain(device, size, Purpose::Program)?;
    let (address, state) = (piece.address(), &mut *blocks.state.lock());
    let index = state.pieces.insert((piece, vouch));
    let issued = state.records.issue_new(blocks, index, address, size);
    issued.inspect(|_| blocks.counters.allocated(0)).inspect_err(|_| drop(state.pieces.remove(index)))
}

impl Blocks {
    /// Fails if the block has just been freed.
    fn with_vouch<T>(&self, block: Found, work: impl FnOnce(&Vouch) -> T) -> Result<T> {
        let state = self.state.lock();
        block.check_live().map(|()| work(&state.pieces[block.index()].1))
    }
}

impl Owner for Blocks {
    fn device(&self) -> Device {
        self.device
    }

    fn name(&self) -> &'static CStr {
        c"pool"
    }

    /// An earlier block's work has ended by then.
    fn reuses_memory(&self) -> bool {
        false
    }

    fn outlasts_resets(&self) -> bool {
        true
    }

    fn covers(&self, block: Found, stream: Stream) -> bool {
        self.with_vouch(block, |vouch| vouch.covers(stream)) == Ok(true)
    }

    fn stream_of(&self, block: Found) -> Option<Stream> {
        self.with_vouch(block, |vouch| vouch.promise.stream).ok()
    }

    fn narrow(&self, block: Found, address: Address, size: usize) -> usize {
        let _locked = self.state.lock();
        block.narrow(address, size)
    }

    fn retire(&self, block: Found, after: After, fences: &mut Vec<Arc<Fence>>) -> Result<bool> {
        self.with_vouch(block, |vouch| {
            fence_all_work(vouch, after, fences)?;
            block.retire();
            self.counters.freed(0);
            Ok(false)
        })?
    }

    fn reclaim(&self, index: u32) -> Result<usize> {
        drop(self.state.lock().pieces.remove(index));
        Ok(0)
    }
}

impl Counted for Blocks {
    fn share(&self) -> &Share {
        &self.counters.share
    }

    fn while_locked(&self, work: &mut dyn FnMut()) {
        let _locked = self.state.lock();
        work();
    }
}

//! Shows the pool's blocks to compute-sanitizer, if the program runs under it.

use crate::books::blocks::{self, Block, Key, Origin};
use crate::trace::annotations::{self, Lasts};
use crate::{config, detours};

pub(super) fn follow_environment() {
    detours::set_annotating(annotations::may_be_wanted());
}

/// The first request for a GPU finds out which tool it is, since that needs the driver. No lock may be held.
#[cold]
pub(super) fn before_request(origin: Option<Origin>) {
    if origin.is_some_and(|origin| !origin.stream.device.is_host()) {
        if annotations::connect() && config::current().vmm.is_none() {
            log::warn!("vmm is off under this NVTX tool, so that it sees the blocks; vmm=on keeps the pages");
        }
        follow_environment();
    }
}

/// Before the block is narrowed to fit between guards.
#[cold]
pub(super) fn note_allocation(block: Block) {
    let block = blocks::find(block.handle()).expect("it was just issued");
    let is_touched_later = detours::is_debugging() || block.owner().graph().is_some();
    let lasts = if is_touched_later { Lasts::UntilReused } else { Lasts::UntilFreed(block.key().handle) };
    annotations::add_block(block.address()..block.address() + block.size(), lasts);
}

#[inline]
pub(super) fn note_free(key: Key) {
    if detours::is_annotating() {
        annotations::free_block(key.address, key.handle);
    }
}

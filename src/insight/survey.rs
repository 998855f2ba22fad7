//! Gathers the present state of every device in use. Nothing here calls the driver.

use super::{journal, stats};
use crate::books::Books;
use crate::books::blocks;
use crate::pool::Pool;
use crate::stacks;
use crate::trace::metrics::Metrics;
use crate::trace::snapshot::Snapshot;
use crate::trace::{BlockFacts, schema};

/// The statistics of every device in use and of its tags, in Prometheus's text format.
pub fn metrics() -> String {
    let mut metrics = Metrics::default();
    for books in Books::in_use() {
        let device = books.device.ordinal();
        let limit = ("limit_bytes", books.ledger.limit().unwrap_or(usize::MAX) as u64);
        stats::of_device(books)
            .chain([limit])
            .for_each(|(name, value)| metrics.add(name, device, None, value));
        for (tag, account) in books.accounts.all() {
            let Some(tag) = tag.name() else { continue };
            stats::of_tag(account).for_each(|(name, value)| metrics.add(name, device, Some(&tag), value));
        }
    }
    metrics.into_text()
}

/// The blocks and the history. Other threads are not stopped meanwhile.
pub(crate) fn snapshot(users_blocks: impl FnOnce() -> Vec<BlockFacts>) -> Snapshot {
    let mut snapshot = Snapshot::new(stacks::frames_of);
    journal::history().into_iter().for_each(|event| snapshot.device(event.block.device).history.push(event));
    journal::failures()
        .into_iter()
        .for_each(|event| snapshot.device(event.block.device).failures.push(event));
    let built_in =
        blocks::all_live().filter_map(|block| Some((block.facts()?, block.owner().name().to_str().ok()?)));
    let users = users_blocks().into_iter().map(|block| (block, schema::Block::USERS));
    let (live, stacks): (Vec<_>, _) = (built_in.chain(users).collect(), journal::live_stacks());
    for (block, allocator) in live {
        let stack = stacks.get(&block.address).copied();
        snapshot.device(block.device).blocks.push((BlockFacts { stack, ..block }, allocator));
    }
    for books in Books::in_use() {
        let device = books.device.ordinal();
        let state = snapshot.device(device);
        (state.statistics, state.segments) =
            (stats::of_device(books).collect(), Pool::of(books.device).segments());
        state.growing_stacks = journal::growing_stacks(device);
    }
    snapshot
}

//! Gathers the present state of every device in use. Nothing here calls the driver.

use std::sync::atomic::Ordering::Relaxed;

use super::{journal, stats};
use crate::books::Books;
use crate::books::blocks;
use crate::plain::user::UserBlock;
use crate::pool::Pool;
use crate::trace::metrics::Metrics;
use crate::trace::schema;
use crate::trace::snapshot::Snapshot;

/// The statistics of every device in use and of its tags, in Prometheus's text format.
pub fn metrics() -> String {
    let mut metrics = Metrics::default();
    for books in devices_in_use() {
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

/// The blocks and the history as JSON. Other threads are not stopped meanwhile.
pub(crate) fn snapshot(users_blocks: impl FnOnce() -> Vec<UserBlock>) -> String {
    let mut snapshot = Snapshot::new(|_| Vec::new());
    journal::history().into_iter().for_each(|event| snapshot.device(event.block.device).history.push(event));
    let built_in =
        blocks::all_live().filter_map(|block| Some((block.facts()?, block.owner().name().to_str().ok()?)));
    let users = users_blocks().into_iter().map(|block| (block.facts(), schema::Block::USERS));
    built_in.chain(users).for_each(|entry| snapshot.device(entry.0.device).blocks.push(entry));
    for books in devices_in_use() {
        let state = snapshot.device(books.device.ordinal());
        (state.statistics, state.segments) =
            (stats::of_device(books).collect(), Pool::of(books.device).segments());
    }
    snapshot.into_json()
}

fn devices_in_use() -> impl Iterator<Item = &'static Books> {
    Books::all().filter(|books| books.is_used.load(Relaxed))
}

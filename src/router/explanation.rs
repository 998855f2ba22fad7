//! The error of a request that has run out of memory.

use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;

use super::memory::DeviceMemory;
use super::neighbours::Neighbourhood;
use crate::books::account::is_over_budget;
use crate::books::tag::TagId;
use crate::common::text::Bytes;
use crate::error::Error;
use crate::insight;

const TAGS_NAMED: usize = 3;

/// Counts a request that ran out of memory, and says where the memory is.
#[cold]
pub(super) fn explain(memory: &DeviceMemory, tag: TagId, size: usize, error: Error) -> Error {
    if !error.is_out_of_memory() {
        return error;
    }
    memory.accounts.of(tag).inspect(|account| account.add(|each| &each.failed, 1));
    let tag = if is_over_budget(&error) { memory.accounts.tightest(tag) } else { tag };
    let (ledger, account) = (&memory.ledger, memory.accounts.of(tag));
    ledger.failed.fetch_add(1, Relaxed);

    let (live, reserved, pending) =
        (ledger.usage().resident(), ledger.reserved(), ledger.pending.load(Relaxed));
    let group = (!is_over_budget(&error)).then(|| Neighbourhood::after_failure(memory)).flatten();
    let (bound, cure) = match (account.filter(|_| is_over_budget(&error)), ledger.limit()) {
        (Some(account), _) => {
            let (budget, live) = (Bytes(account.budget().unwrap_or(0)), Bytes(account.usage().live));
            (
                format!("the budget is {budget}, of which {live} are live"),
                "free some of its blocks or raise its budget",
            )
        }
        (None, Some(limit))
            if size <= memory.capacity().saturating_sub(live)
                && ledger.room_within_limit() < size.saturating_add(memory.page) =>
        {
            (
                format!("the limit is {}", Bytes(limit)),
                "free some blocks, put a tag to sleep or raise the limit",
            )
        }
        _ => group.as_ref().and_then(|group| group.obstacle(memory, size)).unwrap_or_else(|| {
            (
                format!("the device holds {}", Bytes(memory.capacity())),
                "free some blocks or put a tag to sleep",
            )
        }),
    };
    let whose = tag.name().map(|name| format!(" of tag {name:?}")).unwrap_or_default();
    let mut text = format!(
        "out of memory on device {} for {}{whose}: {error} ({bound}). Of {} reserved, {} are live, {} pending and {} cached",
        memory.device.ordinal(),
        Bytes(size),
        Bytes(reserved),
        Bytes(live),
        Bytes(pending),
        Bytes(reserved.saturating_sub(live + pending)),
    );
    if let Ok(free) = memory.free_on_device() {
        let outside = memory.capacity().saturating_sub(free + reserved);
        let _ = write!(text, "; {} are in use outside the pool, and {} free", Bytes(outside), Bytes(free));
    }
    let sites = insight::largest_sites(memory.device.ordinal(), is_over_budget(&error).then_some(tag));
    let neighbours = group.map(|group| group.describe()).unwrap_or_default();
    Error::out_of_memory(format!("{text}. {}{sites}{neighbours}To make room, {cure}", largest_tags(memory)))
}

fn largest_tags(memory: &DeviceMemory) -> String {
    let sizes = memory.accounts.all().into_iter().map(|(tag, account)| (account.usage().resident(), tag));
    let mut sizes: Vec<_> = sizes.filter(|&(live, _)| live > 0).collect();
    sizes.sort_unstable_by(|left, right| right.cmp(left));
    let describe =
        |&(live, tag): &(usize, TagId)| format!("{:?} with {}", tag.name().unwrap_or_default(), Bytes(live));
    let named: Vec<_> = sizes.iter().take(TAGS_NAMED).map(describe).collect();
    if named.is_empty() { String::new() } else { format!("Largest tags: {}. ", named.join(", ")) }
}

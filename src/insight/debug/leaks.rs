//! The guarded blocks that are still live when the program has ended.

use std::cmp::Reverse;

use crate::device::Address;
use crate::insight::{journal, sites};
use crate::stacks;

const MAX_LISTED: usize = 100;
const MAX_SITES: usize = 20;

pub(super) struct Leak {
    pub(super) address: Address,
    pub(super) size: usize,
    pub(super) description: String,
}

/// The lines for the log.
pub(super) fn describe(mut leaks: Vec<Leak>) -> Vec<String> {
    leaks.sort_unstable_by_key(|leak| (Reverse(leak.size), leak.address));
    let (count, bytes) = (leaks.len(), leaks.iter().map(|leak| leak.size).sum::<usize>());
    let stacks = journal::live_stacks();
    let stack_of = |leak: &Leak| stacks.get(&leak.address).copied();
    let line = |leak: &Leak| {
        let origin =
            stack_of(leak).and_then(stacks::site).map(|site| format!("; it was allocated at {site}"));
        format!("leak: {} was never freed{}", leak.description, origin.unwrap_or_default())
    };
    let mut lines: Vec<_> = leaks.iter().take(MAX_LISTED).map(line).collect();
    if count > 1 {
        let holdings = sites::by_site(leaks.iter().map(|leak| (stack_of(leak), leak.size)), &[]);
        let named = holdings.iter().filter(|holding| holding.site.is_some()).take(MAX_SITES);
        lines.extend(named.map(|holding| format!("leak: {holding}")));
        let listed =
            if count > MAX_LISTED { format!("; the largest {MAX_LISTED} are listed") } else { String::new() };
        lines.push(format!("leak: {count} blocks with {bytes} bytes in all were never freed{listed}"));
    }
    if let Some(last) = lines.last_mut().filter(|_| stacks.is_empty() && !journal::takes_stacks()) {
        *last += &format!("; to see from which lines, {}", sites::HOW_TO_GET_STACKS);
    }
    lines
}

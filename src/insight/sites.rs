//! Which sites hold the memory, for messages.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use super::journal;
use crate::books::tag::TagId;
use crate::common::text::rounded_size;
use crate::placement::Spreading;
use crate::stacks;
use crate::trace::{Frame, StackId};

const SITES_NAMED: usize = 5;
/// An error's text is cut at 4,096 bytes, and the remedy comes after the sites.
const MAX_TEXT_BYTES: usize = 2500;
pub(super) const HOW_TO_GET_STACKS: &str = "set ACLALLOC_CONFIG=stacks=on, or use aclalloc run --stacks";

/// The live blocks of one site.
#[derive(Default)]
pub(super) struct Holding {
    /// `None` for the blocks that have no stack.
    pub(super) site: Option<Arc<Frame>>,
    bytes: usize,
    blocks: usize,
    growing_bytes: usize,
}

/// Adds up blocks, each given by its stack and size. The largest holding comes first.
pub(super) fn by_site(
    blocks: impl IntoIterator<Item = (Option<StackId>, usize)>,
    growing: &[StackId],
) -> Vec<Holding> {
    let mut by_stack = HashMap::<_, (usize, usize), Spreading>::default();
    for (stack, size) in blocks {
        let (bytes, count) = by_stack.entry(stack).or_default();
        (*bytes, *count) = (*bytes + size, *count + 1);
    }
    let mut by_site = BTreeMap::<_, Holding>::new();
    for (stack, (bytes, count)) in by_stack {
        let holding = by_site.entry(stack.and_then(stacks::site)).or_default();
        holding.bytes += bytes;
        holding.blocks += count;
        if stack.is_some_and(|stack| growing.binary_search(&stack).is_ok()) {
            holding.growing_bytes += bytes;
        }
    }
    let mut holdings: Vec<_> =
        by_site.into_iter().map(|(site, holding)| Holding { site, ..holding }).collect();
    holdings.sort_by_key(|holding| Reverse(holding.bytes));
    holdings
}

/// A sentence for the error of a request on `device`. With `only`, just that tag's blocks count.
pub(crate) fn largest_sites(device: i32, only: Option<TagId>) -> String {
    if !journal::takes_stacks() {
        return format!("To see which lines hold the memory, {HOW_TO_GET_STACKS}. ");
    }
    let counts = |tag: TagId| only.is_none_or(|only| tag.wholes().any(|whole| whole == only));
    let blocks =
        journal::live_blocks().into_iter().filter(|live| live.block.device == device && counts(live.tag));
    let holdings =
        by_site(blocks.map(|live| (live.block.stack, live.block.size)), &journal::growing_stacks(device));
    let mut length = 0;
    let named = holdings.iter().take(SITES_NAMED).map(Holding::to_string).take_while(|text| {
        length += text.len();
        length <= MAX_TEXT_BYTES
    });
    let mut named: Vec<_> = named.collect();
    let rest = &holdings[named.len()..];
    if !rest.is_empty() {
        let bytes = rounded_size(rest.iter().map(|holding| holding.bytes as u64).sum(), 1);
        named.push(format!("and {} more with {bytes}", rest.len()));
    }
    if named.is_empty() { String::new() } else { format!("Largest sites: {}. ", named.join("; ")) }
}

impl fmt::Display for Holding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (bytes, count) = (rounded_size(self.bytes as u64, 1), self.blocks);
        let blocks = if count == 1 { "block" } else { "blocks" };
        let Some(site) = &self.site else {
            return write!(formatter, "{bytes} in {count} {blocks} from before stacks=on");
        };
        // One line may have several stacks, of which only some leak.
        let trend = if self.growing_bytes * 4 >= self.bytes { " and has kept growing" } else { "" };
        write!(formatter, "{site} holds {bytes} in {count} {blocks}{trend}")
    }
}

//! What the trace alone tells: the sizes that it asks for, and the blocks that its work never frees.

use std::cmp::Reverse;

use serde::Serialize;

use super::groups::{ByGrouping, groups_of};
use crate::trace::{Trace, size_class};

const MOST_ROWS: usize = 500;

/// The allocations of up to `1 << bits` bytes that no smaller class holds.
#[derive(Serialize)]
pub(super) struct SizeClass {
    bits: u32,
    allocations: u64,
    bytes: u128,
}

impl SizeClass {
    /// From the smallest that is used to the largest.
    pub(super) fn of(trace: &Trace) -> Vec<Self> {
        let mut classes: Vec<Self> =
            (0..=usize::BITS).map(|bits| Self { bits, allocations: 0, bytes: 0 }).collect();
        for size in trace.events.iter().filter_map(|event| event.size) {
            let class = &mut classes[size_class(size.get() as u64) as usize];
            (class.allocations, class.bytes) = (class.allocations + 1, class.bytes + size.get() as u128);
        }
        while classes.pop_if(|class| class.allocations == 0).is_some() {}
        classes.into_iter().skip_while(|class| class.allocations == 0).collect()
    }
}

#[derive(Serialize)]
pub(super) struct NeverFreed {
    blocks: usize,
    bytes: u64,
    /// Those with the most bytes.
    rows: Vec<Alike>,
}

/// Blocks of one size, stream and tag.
#[derive(Serialize)]
struct Alike {
    size: u64,
    blocks: u64,
    groups: ByGrouping<usize>,
    first_line: u32,
    last_line: u32,
}

impl Alike {
    fn bytes(&self) -> u64 {
        self.size * self.blocks
    }
}

impl NeverFreed {
    pub(super) fn new(trace: &Trace, work_end: usize) -> Self {
        let mut events = trace.live_after(work_end);
        let kind = |&index: &u32| (trace.size(index as usize), groups_of(trace.events[index as usize]));
        let keep_largest = |rows: &mut Vec<Alike>| {
            rows.sort_by_key(|row| (Reverse(row.bytes()), row.first_line));
            rows.truncate(MOST_ROWS);
        };
        events.sort_unstable_by_key(|index| (kind(index), *index));
        let (mut rows, mut bytes) = (Vec::new(), 0);
        for alike in events.chunk_by(|first, second| kind(first) == kind(second)) {
            let ((size, groups), blocks) = (kind(&alike[0]), alike.len() as u64);
            let [first_line, last_line] = [0, alike.len() - 1].map(|at| trace.lines[alike[at] as usize]);
            rows.push(Alike { size, blocks, groups, first_line, last_line });
            bytes += size * blocks;
            if rows.len() > 4 * MOST_ROWS {
                keep_largest(&mut rows);
            }
        }
        keep_largest(&mut rows);
        Self { blocks: events.len(), bytes, rows }
    }
}

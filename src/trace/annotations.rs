//! Tells compute-sanitizer which bytes of the pool's segments are blocks, so that it reports any other access.
//!
//! It takes only whole allocations of `cuMemAlloc` as pools, so pages get no annotations.
//!
//! # Invariant
//!
//! The regions that the tool knows never overlap, and each lies in a segment that it knows. No other lock is
//! taken under the one here.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::OnceLock;

use super::nvtx::{self, Heap, Tool};
use crate::process::PerProcess;
use crate::sync::Mutex;

static ANNOTATIONS: PerProcess<OnceLock<Option<Mutex<Annotations>>>> = PerProcess::new(OnceLock::new);

/// Both by their first address, and with their end.
struct Annotations {
    tool: Tool,
    segments: BTreeMap<usize, (usize, Heap)>,
    regions: BTreeMap<usize, (usize, Lasts)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lasts {
    /// With the block's handle, which tells it from a user's block within it.
    UntilFreed(usize),
    /// A graph's replays, or the debug checks, touch the bytes after the free.
    UntilReused,
}

/// Asks the tool, the first time, and says whether this call has connected it. The driver must have been started.
pub(crate) fn connect() -> bool {
    let new = |tool| Mutex::new(Annotations { tool, segments: BTreeMap::new(), regions: BTreeMap::new() });
    let mut is_new = false;
    ANNOTATIONS.get().get_or_init(|| Tool::connect().inspect(|_| is_new = true).map(new));
    is_new
}

fn connected() -> Option<&'static Mutex<Annotations>> {
    ANNOTATIONS.get().get()?.as_ref()
}

pub(crate) fn are_wanted() -> bool {
    connected().is_some()
}

/// Like [`are_wanted`], or there is a tool that has not been asked yet.
pub(crate) fn may_be_wanted() -> bool {
    ANNOTATIONS.get().get().map_or_else(|| nvtx::library_of_tool().is_some(), Option::is_some)
}

pub(crate) fn add_segment(range: Range<usize>) {
    if let Some(mut all) = connected().map(Mutex::lock) {
        let heap = all.tool.add_heap(&range);
        all.segments.insert(range.start, (range.end, heap));
    }
}

pub(crate) fn remove_segment(start: usize) {
    let Some(mut all) = connected().map(Mutex::lock) else { return };
    if let Some((end, heap)) = all.segments.remove(&start) {
        all.clear(heap, &(start..end));
        all.tool.remove_heap(heap);
    }
}

/// Ignores a block outside the segments.
pub(crate) fn add_block(range: Range<usize>, lasts: Lasts) {
    let Some(mut all) = connected().map(Mutex::lock) else { return };
    let around = all.segments.range(..=range.start).next_back().filter(|(_, (end, _))| range.end <= *end);
    if let Some((_, &(_, heap))) = around {
        all.clear(heap, &range);
        all.add(heap, range, lasts);
    }
}

pub(crate) fn free_block(address: usize, handle: usize) {
    let Some(mut all) = connected().map(Mutex::lock) else { return };
    if all.regions.get(&address).is_some_and(|&(_, lasts)| lasts == Lasts::UntilFreed(handle)) {
        all.regions.remove(&address);
        all.tool.remove_region(address);
    }
}

impl Annotations {
    fn add(&mut self, heap: Heap, range: Range<usize>, lasts: Lasts) {
        if !range.is_empty() {
            self.tool.add_region(heap, &range);
            self.regions.insert(range.start, (range.end, lasts));
        }
    }

    /// Takes a range out of the regions that overlap it.
    fn clear(&mut self, heap: Heap, range: &Range<usize>) {
        while let Some((&start, &(end, lasts))) = self.regions.range(..range.end).next_back()
            && end > range.start
        {
            self.regions.remove(&start);
            self.tool.remove_region(start);
            self.add(heap, start..range.start, lasts);
            self.add(heap, range.end..end, lasts);
        }
    }
}

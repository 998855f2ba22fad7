//! Views: scattered handles mapped a second time, in a row, so that they can be one block.
//!
//! This is how the pool moves pages. The handles keep their homes, where a stitched block holds
//! ordinary taken ranges, so no byte is ever in two blocks. A view stays mapped after the block is
//! freed: a workload that repeats finds it again and makes no driver call. And since nothing is
//! unmapped, a stream can reuse its own ranges through a view while their work is still queued.
//!
//! # Invariant
//!
//! A handle appears at most once in a view. Part of a view is unmapped only when its handles are
//! idle and done, or when no block uses the view and every stream that did has been fenced.

use std::sync::Arc;

use super::heap::{Heap, ViewUse};
use super::plan::tuning::UNUSED_VIEWS;
use super::source::pages::Pages;
use crate::device::Address;
use crate::error::Result;
use crate::order::Fence;
use crate::placement::{Range, RangeMap, overlap};

/// A run of whole homes, and where the view shows it.
#[derive(Clone)]
struct Run {
    home: Range,
    at: Address,
}

impl Run {
    /// Where the view shows a part of the run.
    fn shown(&self, part: &Range) -> Range {
        let start = self.at + (part.start - self.home.start);
        start..start + part.len()
    }

    fn part(&self, home: Range) -> Option<Self> {
        (!home.is_empty()).then(|| Self { at: self.shown(&home).start, home })
    }
}

struct View {
    /// In the order shown.
    runs: Vec<Run>,
    /// As first mapped.
    len: usize,
    blocks: ViewUse,
    /// Those that have had blocks in it.
    heaps: Vec<&'static Heap>,
    /// Set once the view is on its way out: the fences after which it can be unmapped.
    closing: Option<Vec<Arc<Fence>>>,
}

/// Idle ranges that a view shows in a row.
pub(super) struct Stitch {
    view: usize,
    address: Address,
    pub(super) pieces: Vec<Range>,
}

#[derive(Default)]
pub(super) struct Views {
    /// Least recently used first.
    views: Vec<View>,
}

impl Views {
    /// Whether `find` could succeed.
    pub(super) fn may_hold(&self, len: usize) -> bool {
        self.views.iter().any(|view| view.len >= len)
    }

    /// Finds `len` bytes in a row, at `address` if one is given. `idle` is sorted and merged.
    pub(super) fn find(&self, idle: &[Range], len: usize, address: Option<Address>) -> Option<Stitch> {
        let candidates =
            self.views.iter().enumerate().filter(|(_, view)| view.len >= len && view.closing.is_none());
        let found = candidates.filter_map(|(number, view)| {
            let (address, pieces) = view.find(idle, len, address)?;
            Some(Stitch { view: number, address, pieces })
        });
        found.min_by_key(|stitch| (self.views[stitch.view].len, stitch.address))
    }

    /// Notes that a block of `heap` uses what `find` has just returned.
    pub(super) fn occupy(&mut self, stitch: &Stitch, heap: &'static Heap) -> (Address, ViewUse) {
        let mut view = self.views.remove(stitch.view);
        if !view.heaps.iter().any(|known| known.number == heap.number) {
            view.heaps.push(heap);
        }
        let in_use = Arc::clone(&view.blocks);
        self.views.push(view);
        (stitch.address, in_use)
    }

    /// Maps a view of these runs of whole homes. False if there are no addresses for it.
    pub(super) fn add(&mut self, pages: &mut Pages, homes: Vec<Range>) -> Result<bool> {
        let len = homes.iter().map(Range::len).sum();
        let Some(place) = pages.top_hole(len) else { return Ok(false) };
        pages.map_view(&place, &homes)?;
        let mut end = place.start;
        let runs = homes.into_iter().map(|home| {
            end += home.len();
            Run { at: end - home.len(), home }
        });
        let runs = runs.collect();
        self.views.push(View { runs, len, blocks: Arc::new(()), heaps: Vec::new(), closing: None });
        Ok(true)
    }

    /// Where the byte that a view shows at `address` lies at home.
    pub(super) fn home_address(&self, address: Address) -> Option<Address> {
        let mut runs = self.views.iter().flat_map(|view| &view.runs);
        runs.find(|run| run.shown(&run.home).contains(&address))
            .map(|run| run.home.start + (address - run.at))
    }

    /// Where the views show the homes in `territory`, and what keeps those views from being closed.
    pub(super) fn showing(&self, territory: &RangeMap<()>) -> (Vec<(Address, Range)>, Vec<ViewUse>) {
        let (mut shown, mut uses) = (Vec::new(), Vec::new());
        for view in &self.views {
            let known = shown.len();
            for run in &view.runs {
                shown.extend(
                    territory.within(run.home.clone()).map(|(homes, ())| (run.shown(&homes).start, homes)),
                );
            }
            uses.extend((shown.len() > known).then(|| Arc::clone(&view.blocks)));
        }
        (shown, uses)
    }

    /// Unmaps every view's part of a run of whole homes that are idle and done.
    pub(super) fn hide(&mut self, pages: &mut Pages, homes: &Range) -> Result<()> {
        for view in &mut self.views {
            while let Some(at) = view.runs.iter().position(|run| !overlap(&run.home, homes).is_empty()) {
                let run = view.runs[at].clone();
                let hidden = overlap(&run.home, homes);
                pages.unmap_view(run.shown(&hidden))?;
                let rest = [run.home.start..hidden.start, hidden.end..run.home.end];
                view.runs.splice(at..=at, rest.into_iter().filter_map(|home| run.part(home)));
            }
        }
        self.views.retain(|view| !view.runs.is_empty());
        Ok(())
    }

    /// Closes the least recently used views beyond the allowance, and unmaps those closed earlier.
    pub(super) fn evict(&mut self, pages: &mut Pages) -> Result<()> {
        let (mut count, mut bytes) = (0, 0);
        let is_unused = |view: &&mut View| Arc::strong_count(&view.blocks) == 1 && view.closing.is_none();
        for view in self.views.iter_mut().rev().filter(is_unused) {
            (count, bytes) = (count + 1, bytes + view.len);
            if count >= UNUSED_VIEWS || bytes > pages.addresses / 4 {
                view.closing = fences_behind(&view.heaps)?;
            }
        }
        for view in &mut self.views {
            let Some(fences) = view.closing.as_ref().filter(|_| Arc::strong_count(&view.blocks) == 1) else {
                continue;
            };
            if fences.iter().try_fold(true, |done, fence| fence.is_done().map(|this| done && this))? {
                while let Some(run) = view.runs.last() {
                    pages.unmap_view(run.shown(&run.home))?;
                    view.runs.pop();
                }
            }
        }
        self.views.retain(|view| !view.runs.is_empty());
        Ok(())
    }
}

impl View {
    fn find(&self, idle: &[Range], len: usize, address: Option<Address>) -> Option<(Address, Vec<Range>)> {
        let mut row = 0..0;
        let mut pieces = Vec::new();
        for run in &self.runs {
            let from = idle.partition_point(|range| range.end <= run.home.start);
            for range in idle[from..].iter().take_while(|range| range.start < run.home.end) {
                let mut piece = overlap(range, &run.home);
                let shown = run.shown(&piece);
                if shown.start != row.end {
                    let Some(start) =
                        address.map_or(Some(shown.start), |at| shown.contains(&at).then_some(at))
                    else {
                        continue;
                    };
                    piece.start += start - shown.start;
                    row = start..start;
                    pieces.clear();
                }
                piece.end = piece.end.min(piece.start + (len - row.len()));
                row.end += piece.len();
                pieces.push(piece);
                if row.len() == len {
                    return Some((row.start, pieces));
                }
            }
        }
        None
    }
}

/// Fences behind all that was freed in these heaps. A heap goes to another stream only when it is done.
fn fences_behind(heaps: &[&Heap]) -> Result<Option<Vec<Arc<Fence>>>> {
    let mut fences = Vec::new();
    for heap in heaps {
        let mut state = heap.lock();
        let barrier = if state.order.is_kept_for_graphs() { None } else { state.order.barrier()? };
        let Some(barrier) = barrier else { return Ok(None) };
        fences.extend(barrier.ahead_of(None).cloned());
    }
    Ok(Some(fences))
}

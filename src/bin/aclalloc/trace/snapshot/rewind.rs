//! Undoes a history. That gives the state from before it, and shows what it lacks.
//!
//! PyTorch's `skip_actions` leaves out whole kinds of entries, and the file does not say which. A
//! kind that is absent may also just not have happened, so only a contradiction counts.

use std::collections::HashSet;

use anyhow::{Context, Result, bail};

use super::{Block, Change, History, State, place};
use crate::trace::Note;

/// More allocations and frees than this are a workload, however many blocks are older.
const HANDFUL: usize = 100;
const ADVICE: &str = "record it again without those in skip_actions";

#[derive(Default)]
pub(super) struct Rewound<'a> {
    pub(super) start: State<'a>,
    /// The requests for a free that no entry completes although the block is gone, latest first.
    pub(super) final_requests: Vec<u32>,
    pub(super) has_segment_gaps: bool,
    /// The live blocks whose request for a free has been undone.
    requested: HashSet<u64>,
    allocations: usize,
    frees: usize,
    /// The bytes of both.
    turnover: u128,
    has_reserved: bool,
    /// Whether an allocation follows the release of a segment.
    goes_on_after_release: bool,
    /// An entry that allocates a block which is gone later, with no free in between.
    lacks_free: Option<u32>,
    /// An entry that frees a block which is there later, with no allocation in between.
    lacks_allocation: Option<u32>,
}

impl<'a> Rewound<'a> {
    /// Fails if allocations, or both kinds of free, were left out.
    pub(super) fn new(end: State<'a>, history: impl History<'a>) -> Result<Self> {
        let mut rewound = Self { start: end, ..Self::default() };
        for (index, entry) in history.enumerate().rev() {
            let number = index as u32 + 1;
            rewound.undo(entry.with_context(|| place(number))?.change, number);
        }
        // Segments that were taken after the release would pass for having been there all along.
        rewound.has_segment_gaps |= rewound.goes_on_after_release && !rewound.has_reserved;
        rewound.ensure_needed_kinds()?;
        Ok(rewound)
    }

    /// Each with its entry, or 0.
    pub(super) fn notes(&self) -> impl Iterator<Item = (Note, u32)> {
        let events = self.allocations + self.frees;
        let gap = [self.lacks_free, self.lacks_allocation].into_iter().flatten().min();
        let of_the_whole = [
            (events == 0, Note::NoHistory),
            (events > 0 && self.is_short(), Note::ShortHistory),
            (events > 0 && self.allocations == 0, Note::OnlyFrees),
            (self.has_segment_gaps, Note::SegmentGaps),
        ];
        let of_the_whole = of_the_whole.into_iter().filter_map(|(holds, note)| holds.then_some((note, 0)));
        of_the_whole.chain(gap.map(|entry| (Note::HistoryGaps, entry)))
    }

    fn undo(&mut self, change: Change<'a>, number: u32) {
        let State { live, segments } = &mut self.start;
        let mut fits_segments = None;
        match change {
            Change::Allocate(block) => {
                // After the last allocation, a free changes no figure.
                if live.remove(&block.address).is_none() && self.allocations > 0 {
                    self.lacks_free = Some(number);
                }
                self.requested.remove(&block.address);
                fits_segments = segments.as_ref().map(|segments| segments.addresses.contains(&block.address));
                self.allocations += 1;
                self.turnover += u128::from(block.size);
            }
            Change::RequestFree(block) => {
                let is_first_request = self.requested.insert(block.address);
                if !(is_first_request && live.contains_key(&block.address)) {
                    self.final_requests.push(number);
                    self.undo_free(block, number);
                }
            }
            Change::Free(block) => {
                self.requested.remove(&block.address);
                self.undo_free(block, number);
            }
            Change::Reserve(range, stream) => {
                fits_segments = segments.as_mut().map(|segments| segments.remove(range, stream));
                self.has_reserved = true;
            }
            Change::Release(range, stream) => {
                fits_segments = segments.as_mut().map(|segments| segments.add(range, stream));
                self.goes_on_after_release |= self.allocations > 0;
            }
            Change::Failure(..) | Change::Nothing | Change::Unknown => {}
        }
        self.has_segment_gaps |= fits_segments == Some(false);
    }

    fn undo_free(&mut self, block: Block<'a>, number: u32) {
        if self.start.live.insert(block.address, block).is_some() {
            self.lacks_allocation = Some(number);
        }
        self.frees += 1;
        self.turnover += u128::from(block.size);
    }

    fn ensure_needed_kinds(&self) -> Result<()> {
        let Some(segments) = &self.start.segments else { return Ok(()) };
        // A segment is taken only for an allocation, and older blocks must have fitted side by side.
        let must_have_allocated = self.lacks_allocation.is_some()
            || self.has_reserved
            || (self.frees > 0 && self.start.live_bytes() > segments.bytes.into());
        match (self.allocations, self.frees) {
            (0, 0) if must_have_allocated => {
                bail!("the history has no alloc, free_requested or free_completed entries; {ADVICE}")
            }
            (0, _) if must_have_allocated => bail!("the history has no alloc entries; {ADVICE}"),
            (_, 0) if self.lacks_free.is_some() => {
                bail!("the history has neither free_requested nor free_completed entries; {ADVICE}")
            }
            _ => Ok(()),
        }
    }

    /// Whether the history is small beside what came before it: in its events, or in its bytes
    /// beside the idle ones, which the recorded allocator took for work that the history does not show.
    fn is_short(&self) -> bool {
        let (segments, reserved) = self
            .start
            .segments
            .as_ref()
            .map_or((0, 0), |segments| (segments.addresses.len(), segments.bytes));
        self.allocations == 0
            || self.allocations + self.frees <= HANDFUL.min(self.start.live.len() + segments)
            || self.turnover < u128::from(reserved).saturating_sub(self.start.live_bytes())
    }
}

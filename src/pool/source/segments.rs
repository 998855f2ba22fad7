//! The pool's memory without virtual memory management: separate driver allocations.
//!
//! # Invariant
//!
//! No block may span two segments, even if the driver put them side by side. So the pool knows a
//! segment by its address plus a *colour* in the top bits, which differs from its neighbours'.
//! Ranges of different segments then never touch.

use std::collections::BTreeMap;

use crate::books::stock::Allocation;
use crate::device::Address;
use crate::placement::Range;
use crate::trace::annotations;

const COLOUR_SHIFT: u32 = 60;

/// The device address of a place in the pool.
#[inline(always)]
pub(crate) fn address_of(place: usize) -> Address {
    place & ((1 << COLOUR_SHIFT) - 1)
}

/// The place of `len` bytes at a device address, if they lie in `range`.
pub(crate) fn locate(range: &Range, address: Address, len: usize) -> Option<Range> {
    let offset = address.checked_sub(address_of(range.start))?;
    (offset.checked_add(len)? <= range.len()).then(|| range.start + offset..range.start + offset + len)
}

#[derive(Default)]
pub(crate) struct Segments {
    by_place: BTreeMap<usize, Allocation>,
}

impl Segments {
    /// Returns the segment's place in the pool.
    pub(crate) fn add(&mut self, segment: Allocation) -> Range {
        let Range { start, end } = segment.range();
        let touches = |place: &Range| {
            let before = self.by_place.range(..place.start).next_back();
            before.is_some_and(|(at, other)| at + other.range().len() == place.start)
                || self.by_place.contains_key(&place.end)
        };
        let mut places =
            (0..3).map(|colour| colour << COLOUR_SHIFT).map(|colour| colour + start..colour + end);
        let place = places.find(|place| !touches(place)).expect("a segment has at most two neighbours");
        if segment.is_on_gpu() {
            annotations::add_segment(start..end);
        }
        self.by_place.insert(place.start, segment);
        place
    }

    /// Whether `range` is exactly the place of a segment.
    pub(crate) fn is_whole(&self, range: &Range) -> bool {
        self.by_place.get(&range.start).is_some_and(|segment| segment.range().len() == range.len())
    }

    /// Takes out the segment whose place is exactly `range`.
    pub(crate) fn remove(&mut self, range: &Range) -> Option<Allocation> {
        let segment = self.is_whole(range).then(|| self.by_place.remove(&range.start))??;
        if segment.is_on_gpu() {
            annotations::remove_segment(segment.range().start);
        }
        Some(segment)
    }
}

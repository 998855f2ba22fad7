//! The idle memory that no heap owns.
//!
//! # Invariant
//!
//! A range is done, or carries a fence behind all work on it. The stream that gave it up can have
//! it back at once; any other only after the fence has ended or has been waited for.

use std::sync::Arc;

use crate::allocator::fence::Fence;
use crate::allocator::stream::StreamId;
use crate::error::Result;
use crate::placement::{Range, RangeMap, push_merging};

/// Room for this many spares most misses the growing of a list.
pub(super) const USUAL_RUNS: usize = 32;

/// Which ranges a caller can use.
#[derive(Clone, Copy)]
pub(super) enum Reach {
    Done,
    /// Those too that this stream gave up.
    Stream(StreamId),
    /// All, by waiting for their fences.
    All,
}

#[derive(Clone)]
enum Mark {
    Done,
    Fenced(StreamId, Arc<Fence>),
}

impl PartialEq for Mark {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Done, Self::Done) => true,
            (Self::Fenced(_, left), Self::Fenced(_, right)) => Arc::ptr_eq(left, right),
            _ => false,
        }
    }
}

impl Mark {
    /// The fence that keeps the range out of reach.
    fn obstacle(&self, reach: Reach) -> Option<&Arc<Fence>> {
        match (self, reach) {
            (Self::Done, _) | (_, Reach::All) => None,
            (Self::Fenced(origin, _), Reach::Stream(stream)) if *origin == stream => None,
            (Self::Fenced(_, fence), _) => Some(fence),
        }
    }
}

#[derive(Default)]
pub(super) struct Commons {
    ranges: RangeMap<Mark>,
}

impl Commons {
    pub(super) fn insert(&mut self, range: Range, fence: Option<(StreamId, Arc<Fence>)>) {
        self.ranges.insert(range, fence.map_or(Mark::Done, |(origin, fence)| Mark::Fenced(origin, fence)));
    }

    /// Adds a range with the marks that it has in `other`.
    pub(super) fn copy_from(&mut self, other: &Self, range: Range) {
        other.ranges.within(range).for_each(|(part, mark)| self.ranges.insert(part, mark.clone()));
    }

    pub(super) fn remove(&mut self, range: &Range) {
        self.ranges.remove(range);
    }

    /// Sorted, with neighbours joined.
    pub(super) fn reachable(&self, reach: Reach) -> Vec<Range> {
        self.reachable_within(0..usize::MAX, reach)
    }

    pub(super) fn reachable_within(&self, range: Range, reach: Reach) -> Vec<Range> {
        let mut runs = Vec::with_capacity(USUAL_RUNS);
        let parts = self.ranges.within(range).filter(|(_, mark)| mark.obstacle(reach).is_none());
        parts.for_each(|(part, _)| push_merging(&mut runs, part));
        runs
    }

    pub(super) fn all_obstacles(&self, reach: Reach) -> Vec<Arc<Fence>> {
        self.obstacles(0..usize::MAX, reach)
    }

    /// The fences that keep parts of `range` out of reach, each once.
    pub(super) fn obstacles(&self, range: Range, reach: Reach) -> Vec<Arc<Fence>> {
        let mut fences: Vec<_> =
            self.ranges.within(range).filter_map(|(_, mark)| mark.obstacle(reach)).cloned().collect();
        fences.sort_unstable_by_key(Arc::as_ptr);
        fences.dedup_by(|left, right| Arc::ptr_eq(left, right));
        fences
    }

    /// Asks the driver about the fences in the way, and says whether any range became done.
    pub(super) fn refresh(&mut self, reach: Reach) -> Result<bool> {
        for fence in self.all_obstacles(reach) {
            fence.is_done()?;
        }
        let has_ended = |mark: &Mark| matches!(mark, Mark::Fenced(_, fence) if fence.was_seen_done());
        let ended: Vec<Range> =
            self.ranges.iter().filter(|(_, mark)| has_ended(mark)).map(|(range, _)| range).collect();
        for range in &ended {
            self.ranges.remove(range);
            self.ranges.insert(range.clone(), Mark::Done);
        }
        Ok(!ended.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::allocator::stream::Stream;
    use crate::device::{self, RawStream};

    #[test]
    fn a_fenced_range_is_within_reach_only_of_its_stream_and_of_those_that_wait() {
        let fence = Fence::stand_in(Stream::new(device::host(), RawStream::CPU));
        let mut commons = Commons::default();
        commons.insert(0..1, Some((StreamId::Cpu, fence)));
        let reaches =
            [Reach::Done, Reach::Stream(StreamId::Legacy), Reach::Stream(StreamId::Cpu), Reach::All];
        assert_eq!(reaches.map(|reach| commons.reachable(reach).len()), [0, 0, 1, 1]);
    }
}

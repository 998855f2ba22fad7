//! The idle memory that no heap owns.
//!
//! # Invariant
//!
//! A range is done, or carries fences behind all work on it. The tenant that gave it up can have it back
//! at once. Any other must be behind each of the fences, or have seen it end.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::seat::Tenant;
use crate::error::Result;
use crate::order::{Fence, Fences, Stamp};
use crate::placement::{Range, RangeMap, push_merging};

/// Room for this many spares most misses the growing of a list.
pub(super) const USUAL_RUNS: usize = 32;

/// Which ranges a caller can use.
#[derive(Clone, Copy)]
pub(super) enum Reach {
    Done,
    /// Those too that this tenant gave up, or whose work is all on its stream.
    Tenant(Tenant),
    /// Those too whose fences its stream can be made to wait for.
    Tied(Tenant),
    /// All that are idle, for a caller that has no use for their bytes.
    Any,
}

#[derive(Clone)]
enum Mark {
    Done,
    /// With the time at which it was given up.
    Fenced(Tenant, Arc<Fences>, Stamp),
}

impl PartialEq for Mark {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Done, Self::Done) => true,
            (Self::Fenced(_, left, _), Self::Fenced(_, right, _)) => Arc::ptr_eq(left, right),
            _ => false,
        }
    }
}

impl Mark {
    /// The fences that keep the range out of reach.
    fn obstacles(&self, reach: Reach) -> impl Iterator<Item = &Arc<Fence>> {
        let fences = match (self, reach) {
            (Self::Done, _) | (_, Reach::Any) => None,
            (Self::Fenced(_, fences, _), Reach::Done) => Some(fences.ahead_of(None)),
            (Self::Fenced(origin, fences, _), Reach::Tenant(tenant) | Reach::Tied(tenant)) => {
                (*origin != tenant).then(|| fences.ahead_of(Some(tenant.stream)))
            }
        };
        fences
            .into_iter()
            .flatten()
            .filter(move |fence| !(matches!(reach, Reach::Tied(_)) && fence.can_be_awaited()))
    }

    #[inline]
    fn is_within(&self, reach: Reach) -> bool {
        matches!(self, Self::Done) || self.obstacles(reach).next().is_none()
    }
}

#[derive(Default)]
pub(super) struct Commons {
    ranges: RangeMap<Mark>,
}

impl Commons {
    pub(super) fn insert(&mut self, range: Range, fences: Option<(Tenant, Arc<Fences>)>) {
        self.ranges.insert(
            range,
            fences.map_or(Mark::Done, |(origin, fences)| Mark::Fenced(origin, fences, Stamp::now())),
        );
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
        let parts = self.ranges.within(range).filter(|(_, mark)| mark.is_within(reach));
        parts.for_each(|(part, _)| push_merging(&mut runs, part));
        runs
    }

    pub(super) fn out_of_reach(&self, reach: Reach) -> usize {
        self.ranges.iter().filter(|(_, mark)| !mark.is_within(reach)).map(|(range, _)| range.len()).sum()
    }

    pub(super) fn all_obstacles(&self, reach: Reach) -> Vec<Arc<Fence>> {
        self.obstacles(0..usize::MAX, reach)
    }

    /// Those of the ranges that were given up before `stamp`.
    pub(super) fn obstacles_before(&self, stamp: Stamp) -> impl Iterator<Item = &Arc<Fence>> {
        let marks = self.ranges.iter().map(|(_, mark)| mark);
        let older = marks.filter(move |mark| matches!(mark, Mark::Fenced(.., at) if *at < stamp));
        older.flat_map(|mark| mark.obstacles(Reach::Done))
    }

    /// The fences that keep parts of `range` out of reach, each once.
    pub(super) fn obstacles(&self, range: Range, reach: Reach) -> Vec<Arc<Fence>> {
        let mut fences: Vec<_> =
            self.ranges.within(range).flat_map(|(_, mark)| mark.obstacles(reach)).cloned().collect();
        fences.sort_unstable_by_key(Arc::as_ptr);
        fences.dedup_by(|left, right| Arc::ptr_eq(left, right));
        fences
    }

    /// Asks the driver about the fences in the way, and says whether any range may have come within reach.
    pub(super) fn refresh(&mut self, reach: Reach) -> Result<bool> {
        self.poll(reach, false)
    }

    /// Likewise, oldest first. Work tends to end in that order, so a glance stops at the first unfinished fence.
    pub(super) fn poll(&mut self, reach: Reach, is_glance: bool) -> Result<bool> {
        let (mut unfinished, mut ended, mut has_more) = (BTreeSet::new(), Vec::new(), false);
        let dated = |(range, mark): (Range, &'_ Mark)| match mark {
            Mark::Fenced(_, _, at) => Some((*at, range, mark.clone())),
            Mark::Done => None,
        };
        let mut fenced: Vec<_> = self.ranges.iter().filter_map(dated).collect();
        fenced.sort_by_key(|&(at, ..)| at);
        for (_, range, mark) in fenced {
            if !is_glance || unfinished.is_empty() {
                for fence in mark.obstacles(reach) {
                    if unfinished.contains(&Arc::as_ptr(fence)) || !fence.is_done()? {
                        unfinished.insert(Arc::as_ptr(fence));
                        break;
                    }
                    has_more |= mark.is_within(reach);
                }
            }
            ended.extend(mark.is_within(Reach::Done).then_some(range));
        }
        for range in &ended {
            self.ranges.remove(range);
            self.ranges.insert(range.clone(), Mark::Done);
        }
        Ok(has_more || !ended.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::{self, RawStream};
    use crate::order::{Runtime, Stream, StreamId};

    #[test]
    fn a_fenced_range_is_within_reach_of_its_tenant_and_of_those_behind_all_its_fences() {
        let tenant = |id, runtime| Tenant { stream: StreamId::Created(id), runtime };
        let [first, second] = [(); 2].map(|()| Fence::stand_in(Stream::new(device::host(), RawStream::CPU)));
        let (mut commons, mut fences) = (Commons::default(), Fences::default());
        fences.push(Some(StreamId::Created(1)), Arc::clone(&first));
        fences.push(Some(StreamId::Created(2)), second);
        commons.insert(0..1, Some((tenant(1, Runtime::Torch), Arc::new(fences))));
        let reaches = [
            Reach::Done,
            Reach::Tenant(tenant(1, Runtime::Torch)),
            Reach::Tenant(tenant(1, Runtime::Cupy)),
            Reach::Tenant(tenant(2, Runtime::Torch)),
            Reach::Tied(tenant(3, Runtime::Torch)),
            Reach::Any,
        ];
        assert_eq!(reaches.map(|reach| commons.reachable(reach).len()), [0, 1, 0, 0, 0, 1]);
        first.follow(None);
        assert_eq!(reaches.map(|reach| commons.reachable(reach).len()), [0, 1, 0, 1, 0, 1]);
    }
}

//! Values by the range that they describe.

use std::collections::BTreeMap;
use std::ops::RangeBounds;

use super::Range;

/// Ranges that are not empty and do not overlap, each with the bounds that it was given.
pub(crate) struct Ranges<T>(BTreeMap<usize, (usize, T)>);

impl<T> Default for Ranges<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Ranges<T> {
    /// Replaces the range that has the same start, if any.
    pub(crate) fn insert(&mut self, range: Range, value: T) {
        self.0.insert(range.start, (range.end, value));
    }

    pub(crate) fn remove(&mut self, start: usize) -> Option<(Range, T)> {
        self.0.remove(&start).map(|(end, value)| (start..end, value))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn starting_at(&self, start: usize) -> Option<(Range, &T)> {
        self.0.get(&start).map(|(end, value)| (start..*end, value))
    }

    pub(crate) fn holding(&self, address: usize) -> Option<(Range, &T)> {
        self.last_overlapping(&(address..address.saturating_add(1)))
    }

    pub(crate) fn holding_mut(&mut self, address: usize) -> Option<&mut T> {
        let (_, (end, value)) = self.0.range_mut(..=address).next_back()?;
        (*end > address).then_some(value)
    }

    pub(crate) fn last_overlapping(&self, range: &Range) -> Option<(Range, &T)> {
        let (&start, (end, value)) = self.0.range(..range.end).next_back()?;
        (*end > range.start).then_some((start..*end, value))
    }

    /// Those that start within `starts`, in address order.
    pub(crate) fn starting_in(
        &self,
        starts: impl RangeBounds<usize>,
    ) -> impl DoubleEndedIterator<Item = (Range, &T)> {
        self.0.range(starts).map(|(&start, (end, value))| (start..*end, value))
    }
}

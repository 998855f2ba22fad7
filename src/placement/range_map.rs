//! A value for each address that has one, kept as runs.
//!
//! # Invariant
//!
//! Two runs that touch have different values.

use super::{Range, Ranges, overlap};

pub(crate) struct RangeMap<T>(Ranges<T>);

impl<T> Default for RangeMap<T> {
    fn default() -> Self {
        Self(Ranges::default())
    }
}

impl<T: Clone + PartialEq> RangeMap<T> {
    /// Adds a range that overlaps none.
    pub(crate) fn insert(&mut self, Range { mut start, mut end }: Range, value: T) {
        debug_assert!(start < end && self.within(start..end).next().is_none());
        let is_alike = |(_, known): &(Range, &T)| **known == value;
        if let Some((before, _)) = self.0.last_overlapping(&(start.saturating_sub(1)..start)).filter(is_alike)
        {
            start = before.start;
        }
        if let Some((after, _)) = self.0.starting_at(end).filter(is_alike) {
            self.0.remove(after.start);
            end = after.end;
        }
        self.0.insert(start..end, value);
    }

    /// Removes whatever lies in `range`.
    pub(crate) fn remove(&mut self, range: &Range) {
        while let Some((run, value)) = self.0.last_overlapping(range) {
            let after = (run.end > range.end).then(|| value.clone());
            if run.start < range.start {
                self.0.insert(run.start..range.start, value.clone());
            } else {
                self.0.remove(run.start);
            }
            if let Some(value) = after {
                self.0.insert(range.end..run.end, value);
            }
        }
    }

    /// In address order.
    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = (Range, &T)> {
        self.0.starting_in(..)
    }

    /// The parts that lie in `range`, in address order.
    pub(crate) fn within(&self, range: Range) -> impl Iterator<Item = (Range, &T)> {
        let first = self.0.holding(range.start).map_or(range.start, |(run, _)| run.start);
        let parts =
            self.0.starting_in(first..range.end).map(move |(run, value)| (overlap(&run, &range), value));
        parts.filter(|(part, _)| !part.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::placement::seeded;

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn the_map_agrees_with_an_array(ops in vec((0..48usize, 1..16usize, any::<Option<bool>>()), 0..60)) {
            let mut map = RangeMap::default();
            let mut model = [None; 64];
            for (start, len, value) in ops {
                let range = start..start + len;
                let mut seen = [None; 64];
                map.within(range.clone()).for_each(|(part, &value)| seen[part].fill(Some(value)));
                prop_assert_eq!(&seen[range.clone()], &model[range.clone()]);
                prop_assert!(seen[..start].iter().chain(&seen[range.end..]).all(Option::is_none));

                map.remove(&range);
                if let Some(value) = value {
                    map.insert(range.clone(), value);
                }
                model[range].fill(value);

                let mut seen = [None; 64];
                map.iter().for_each(|(part, &value)| seen[part].fill(Some(value)));
                prop_assert_eq!(seen, model);
                prop_assert_eq!(map.iter().count(), model.chunk_by(|a, b| a == b).filter(|run| run[0].is_some()).count());
            }
        }
    }
}

//! The trace's streams and tags: their totals, and the band of the chart that each belongs to.

use std::cmp::Reverse;

use serde::Serialize;

use super::page::shorten;
use crate::trace::{Event, Trace};

/// With more groups than this, the smallest share the last band.
pub(super) const BANDS: usize = 8;
const MOST_NAME_CHARS: usize = 60;

/// By stream, then by tag.
pub(super) type ByGrouping<T> = [T; 2];

pub(super) fn groups_of(event: Event) -> ByGrouping<usize> {
    [event.stream.into(), event.tag.into()]
}

/// Indexed as the trace's streams or tags are.
#[derive(Serialize)]
pub(super) struct Groups(Vec<Group>);

#[derive(Default, Serialize)]
struct Group {
    name: String,
    band: usize,
    allocations: u64,
    peak: u64,
    at_peak: u64,
    /// At the end of the work.
    live: u64,
    #[serde(skip)]
    now: u64,
}

impl Groups {
    pub(super) fn of(trace: &Trace, work_end: usize) -> ByGrouping<Self> {
        let streams = trace.streams.iter().map(|handle| format!("{handle:#x}"));
        let mut all =
            [Self::named(streams), Self::named(trace.tags.iter().map(|name| shorten(name, MOST_NAME_CHARS)))];
        for step in trace.steps() {
            for (groups, member) in all.iter_mut().zip(groups_of(trace.events[step.index])) {
                let group = &mut groups.0[member];
                group.allocations += u64::from(!step.is_free());
                step.apply_to(&mut group.now);
                group.peak = group.peak.max(group.now);
                if step.index == trace.peak_event {
                    groups.0.iter_mut().for_each(|group| group.at_peak = group.now);
                }
                if step.index + 1 == work_end {
                    groups.0.iter_mut().for_each(|group| group.live = group.now);
                }
            }
        }
        all.map(Self::with_bands)
    }

    pub(super) fn band(&self, member: usize) -> usize {
        self.0[member].band
    }

    pub(super) fn bands_in_use(&self) -> usize {
        self.0.iter().filter(|group| group.allocations > 0).count().min(BANDS)
    }

    fn named(names: impl Iterator<Item = String>) -> Self {
        Self(names.map(|name| Group { name, ..Group::default() }).collect())
    }

    fn with_bands(mut self) -> Self {
        let mut by_peak: Vec<&mut Group> = self.0.iter_mut().collect();
        by_peak.sort_by_key(|group| Reverse(group.peak));
        for (rank, group) in by_peak.into_iter().enumerate() {
            group.band = rank.min(BANDS - 1);
        }
        self
    }
}

//! Live and reserved bytes over time, in a bounded number of columns.
//!
//! A column shows its fullest moment, so no peak is lost however many events it covers.

use serde::Serialize;

use super::groups::{BANDS, ByGrouping, Groups, groups_of};
use crate::trace::{Event, Failure, Trace};

/// More than a screen has, so that zooming in shows more.
const MOST_COLUMNS: u64 = 4096;

#[derive(Clone, Copy)]
pub(super) enum Axis {
    Events,
    Time,
}

#[derive(Clone, Copy, Default)]
struct Moment {
    live: u64,
    bands: ByGrouping<[u64; BANDS]>,
    reserved: u64,
    recorded: u64,
}

impl Moment {
    fn keep_highest(&mut self, other: &Self) {
        if other.live > self.live {
            (self.live, self.bands) = (other.live, other.bands);
        }
        self.reserved = self.reserved.max(other.reserved);
        self.recorded = self.recorded.max(other.recorded);
    }
}

/// One entry for each column in each of its lists.
#[derive(Serialize)]
pub(super) struct Timeline {
    /// The events or microseconds that a column covers.
    step: u64,
    peak_column: u64,
    /// Those in which a request failed.
    failure_columns: Vec<u64>,
    /// The first that is all teardown.
    teardown_column: Option<u64>,
    bands: ByGrouping<Vec<Vec<u64>>>,
    reserved: Vec<u64>,
    recorded: Vec<u64>,
}

struct Columns {
    step: u64,
    moments: Vec<Moment>,
}

impl Columns {
    fn up_to(last_position: u64) -> Self {
        Self { step: last_position / MOST_COLUMNS + 1, moments: Vec::new() }
    }

    fn add(&mut self, position: u64, before: &Moment, now: &Moment) {
        let column = (position / self.step) as usize;
        if column >= self.moments.len() {
            // Columns without an event show what the last one left.
            self.moments.resize(column, *before);
            self.moments.push(if position.is_multiple_of(self.step) { *now } else { *before });
        }
        self.moments[column].keep_highest(now);
    }
}

pub(super) struct Sampler<'a> {
    trace: &'a Trace,
    groups: &'a ByGrouping<Groups>,
    now: Moment,
    recorded_steps_taken: usize,
    /// By `Axis`.
    columns: [Option<Columns>; 2],
}

impl<'a> Sampler<'a> {
    pub(super) fn new(trace: &'a Trace, groups: &'a ByGrouping<Groups>) -> Self {
        let by_time = trace.times.last().filter(|&&end| end > 0).map(|&end| Columns::up_to(end));
        let columns = [Some(Columns::up_to(trace.lines.len() as u64 - 1)), by_time];
        Self { trace, groups, now: Moment::default(), recorded_steps_taken: 0, columns }
    }

    /// Takes the events in order. For a free, `allocation` is the event that made the block.
    pub(super) fn sample(&mut self, index: usize, allocation: Event, is_free: bool, reserved: u64) {
        let (before, size) = (self.now, allocation.size.map_or(0, |size| size.get() as u64));
        let apply = |bytes: &mut u64| *bytes = if is_free { *bytes - size } else { *bytes + size };
        apply(&mut self.now.live);
        for ((bands, groups), member) in self.now.bands.iter_mut().zip(self.groups).zip(groups_of(allocation))
        {
            apply(&mut bands[groups.band(member)]);
        }
        self.now.reserved = reserved;
        while let Some(step) = self.trace.recorded_reserved.get(self.recorded_steps_taken)
            && step.from_event <= index
        {
            (self.now.recorded, self.recorded_steps_taken) = (step.bytes, self.recorded_steps_taken + 1);
        }

        for axis in [Axis::Events, Axis::Time] {
            if let Some(columns) = &mut self.columns[axis as usize] {
                columns.add(position(self.trace, axis, index), &before, &self.now);
            }
        }
    }

    /// `None` if the trace has no such axis.
    pub(super) fn take(&mut self, axis: Axis, work_end: usize) -> Option<Timeline> {
        let Columns { step, moments } = self.columns[axis as usize].take()?;
        let series = |value: &dyn Fn(&Moment) -> u64| moments.iter().map(value).collect::<Vec<u64>>();
        let bands = |grouping: usize| {
            let bands = 0..self.groups[grouping].bands_in_use();
            bands.map(|band| series(&|moment| moment.bands[grouping][band])).collect()
        };
        let is_recorded = !self.trace.recorded_reserved.is_empty();
        let column_after = |events: usize| position(self.trace, axis, events.saturating_sub(1)) / step;
        let failure_column = |failure: &Failure| match (axis, failure.time) {
            (Axis::Time, Some(time)) => (time / step).min(moments.len() as u64 - 1),
            _ => column_after(failure.after_events),
        };
        let mut failure_columns = Vec::from_iter(self.trace.failures.iter().map(failure_column));
        failure_columns.dedup();
        Some(Timeline {
            step,
            peak_column: column_after(self.trace.peak_event + 1),
            failure_columns,
            teardown_column: Some(column_after(work_end) + 1).filter(|&column| column < moments.len() as u64),
            bands: std::array::from_fn(bands),
            reserved: series(&|moment| moment.reserved),
            recorded: if is_recorded { series(&|moment| moment.recorded) } else { Vec::new() },
        })
    }
}

fn position(trace: &Trace, axis: Axis, event: usize) -> u64 {
    match axis {
        Axis::Events => event as u64,
        Axis::Time => trace.times[event],
    }
}

//! A run up to a moment, as the pickle that PyTorch's memory viewer reads.
//!
//! A recording does not say what was reserved, so the segments are the pages that its blocks ever lay in.

use std::io::{self, Write};
use std::ops::Range;

use rangemap::RangeSet;

use super::pickler::Field::{self, Number, Stack, Word};
use super::pickler::Pickler;
use crate::story::Moment;
use crate::trace::{NO_STACK, Trace, pickle_op};

/// Opens the outermost dictionary, with `"exported_by": "aclalloc"`.
pub(super) const SIGNATURE: &[u8] = b"\x80\x02}X\x0b\0\0\0exported_byX\x08\0\0\0aclallocs";
const PAGE: u64 = 2 << 20;
const ALIGNMENT: u64 = 512;
const EVENTS_PER_FLUSH: usize = 1000;

pub(super) fn write(trace: &Trace, moment: Moment, file: &mut dyn Write) -> io::Result<()> {
    let mut pickler = Pickler::new(file, &trace.stacks);
    pickler.raw(SIGNATURE)?;
    pickler.list_under("segments", |pickler| segments(pickler, trace, moment.events))?;
    pickler.list_under("device_traces", |pickler| {
        pickler.list(|pickler| history(pickler, trace, moment.events))
    })?;
    pickler.list_under("external_annotations", |_| Ok(()))?;
    pickler.raw(&[pickle_op::STOP])
}

fn end_of(trace: &Trace, born: usize, unit: u64) -> u64 {
    let end = trace.addresses[born].saturating_add(trace.size(born));
    end.checked_next_multiple_of(unit).unwrap_or(u64::MAX)
}

fn stream_of(trace: &Trace, number: u16) -> Field<'static> {
    Number(trace.streams[usize::from(number)])
}

fn segments(pickler: &mut Pickler, trace: &Trace, events: usize) -> io::Result<()> {
    let allocations = (0..events).filter(|&event| trace.size(event) > 0);
    let pages: RangeSet<u64> =
        allocations.map(|born| trace.addresses[born] / PAGE * PAGE..end_of(trace, born, PAGE)).collect();
    let mut live = Vec::from_iter(trace.live_after(events).into_iter().map(|born| born as usize));
    live.sort_unstable_by_key(|&born| trace.addresses[born]);
    let mut rest = &live[..];
    pages.iter().try_for_each(|run| {
        let inside;
        (inside, rest) = rest.split_at(rest.partition_point(|&born| trace.addresses[born] < run.end));
        segment(pickler, trace, run, inside)
    })
}

fn segment(pickler: &mut Pickler, trace: &Trace, run: &Range<u64>, live: &[usize]) -> io::Result<()> {
    // The viewer needs pieces that fill the segment exactly, even if a made-up trace's blocks overlap.
    let limits = live.iter().skip(1).map(|&next| trace.addresses[next]).chain([run.end]);
    let blocks = live.iter().zip(limits);
    let blocks =
        blocks.map(|(&born, limit)| (born, trace.addresses[born]..end_of(trace, born, ALIGNMENT).min(limit)));
    let allocated = blocks.clone().map(|(_, range)| range.end - range.start).sum();
    pickler.dict(&[
        ("device", Number(0)),
        ("address", Number(run.start)),
        ("total_size", Number(run.end - run.start)),
        ("allocated_size", Number(allocated)),
        ("active_size", Number(allocated)),
        ("requested_size", Number(live.iter().map(|&born| trace.size(born)).sum())),
        ("stream", stream_of(trace, live.first().map_or(0, |&born| trace.events[born].stream))),
        ("segment_type", Word(if run.end - run.start > PAGE { "large" } else { "small" })),
        ("segment_pool_id", Field::NoPool),
        ("is_expandable", Field::False),
        ("frames", Stack(NO_STACK)),
    ])?;
    pickler.list_under("blocks", |pickler| {
        let mut piece = |range: Range<u64>, born: Option<usize>| match range.is_empty() {
            true => Ok(()),
            false => pickler.dict(&[
                ("address", Number(range.start)),
                ("size", Number(range.end - range.start)),
                ("requested_size", Number(born.map_or(0, |born| trace.size(born)))),
                ("state", Word(if born.is_some() { "active_allocated" } else { "inactive" })),
                ("frames", Stack(born.map_or(NO_STACK, |born| trace.event_stacks[born]))),
            ]),
        };
        let mut covered = run.start;
        for (born, range) in blocks {
            piece(std::mem::replace(&mut covered, range.end)..range.start, None)?;
            piece(range, Some(born))?;
        }
        piece(covered..run.end, None)
    })
}

fn history(pickler: &mut Pickler, trace: &Trace, events: usize) -> io::Result<()> {
    let mut failures = trace.failures.iter().peekable();
    let mut fail_after = |pickler: &mut Pickler, events| {
        std::iter::from_fn(|| failures.next_if(|failure| failure.after_events <= events)).try_for_each(
            |failure| {
                pickler.dict(&[
                    ("action", Word("oom")),
                    (
                        "device_free",
                        Number(failure.room.map_or(0, |room| room.capacity.saturating_sub(room.reserved))),
                    ),
                    ("size", Number(failure.size)),
                    ("stream", stream_of(trace, failure.stream)),
                    ("time_us", Number(failure.time.unwrap_or(events as u64))),
                    ("frames", Stack(failure.stack)),
                ])
            },
        )
    };
    for step in trace.steps().take(events) {
        fail_after(pickler, step.index)?;
        for action in if step.is_free() { &["free_requested", "free_completed"][..] } else { &["alloc"] } {
            pickler.dict(&[
                ("action", Word(action)),
                ("addr", Number(trace.addresses[step.index])),
                ("size", Number(step.size)),
                ("stream", stream_of(trace, trace.events[step.index].stream)),
                ("time_us", Number(trace.time_for_viewers(step.index))),
                ("frames", Stack(step.stack)),
            ])?;
        }
        if (step.index + 1).is_multiple_of(EVENTS_PER_FLUSH) {
            pickler.flush_list()?;
        }
    }
    fail_after(pickler, events)
}

//! Allocation traces, in a compact form that is ready to replay.
//!
//! # Invariant
//!
//! Each allocation fills an empty slot, and exactly one later free empties it, on the same stream.
//! Blocks that the file leaves live are freed at the end, so that a trace can run many times.

#![forbid(unsafe_code)]

mod builder;
mod catalog;
mod clock;
mod devices;
mod json;
mod limits;
mod lines;
mod meter;
mod notes;
mod own_snapshot;
mod read;
mod rmm_csv;
mod snapshot;
mod source;
mod stacks;
mod stand_ins;
mod torch_snapshot;
mod variants;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use aclalloc::internal::schema;
pub use aclalloc::internal::schema::Frame;

use limits::{LIMITS, Limits};
pub use notes::{Note, Occurrences};
pub use read::begins_like_one;
pub use stacks::{FrameId, NO_STACK, StackId, Stacks};
pub use stand_ins::size_class;
pub use torch_snapshot::pickle::op as pickle_op;
pub use variants::Variant;

#[derive(Clone, Copy, Default, clap::Args)]
pub struct Options {
    /// The device to take from a file that has several [default: the one that allocated the most bytes]
    #[arg(long, value_name = "ID")]
    pub snapshot_device: Option<u64>,

    /// Whether to keep what a replay does not need: times, stacks and failures.
    #[arg(skip)]
    pub with_story: bool,

    /// Whether to fill `Trace::addresses`.
    #[arg(skip)]
    pub with_addresses: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    RmmLog,
    Snapshot {
        device: u64,
    },
}

impl Format {
    /// Names a place that `Trace::lines` or a note gives.
    fn place(self, line: u32) -> String {
        match (self, line) {
            (Self::RmmLog, _) => format!("line {line}"),
            (Self::Snapshot { .. }, 0) => "before the history".into(),
            (Self::Snapshot { .. }, _) => format!("entry {line}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    /// The bytes to allocate, or `None` for a free.
    pub size: Option<NonZeroUsize>,
    /// Stands for the block while it is live.
    pub slot: u32,
    /// Streams are numbered in the order of their first request.
    pub stream: u16,
    /// An index of `Trace::tags`. A free has the tag of its allocation.
    pub tag: u16,
}

/// What the recorded program's own allocator held, from an event on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reserved {
    pub from_event: usize,
    pub bytes: u64,
}

/// A request that ran out of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    /// How many events came before it.
    pub after_events: usize,
    /// 0 if a snapshot's history does not reach back to it.
    pub line: u32,
    pub time: Option<u64>,
    pub size: u64,
    /// Numbered as an event's are.
    pub stream: u16,
    pub tag: u16,
    pub stack: StackId,
    pub room: Option<Room>,
}

impl Failure {
    /// What was live at it, if the file does not reach back so far and begins with other bytes, `live`.
    pub fn unseen_live(self, live: u64) -> Option<u64> {
        self.room?.live.filter(|&then| self.line == 0 && then.abs_diff(live) > then / 100)
    }
}

/// What the recorded program's own allocator had when a request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    pub live: Option<u64>,
    pub reserved: u64,
    /// The part of that which only the request's stream could use, if the allocator keeps streams apart.
    pub reserved_for_stream: Option<u64>,
    /// The most that it could have reserved.
    pub capacity: u64,
    /// That of the request's tag, if it was in the way.
    pub budget: Option<u64>,
}

impl From<schema::Room> for Room {
    fn from(room: schema::Room) -> Self {
        let schema::Room { live_bytes, reserved_bytes, capacity_bytes, budget_bytes, .. } = room;
        Self {
            live: Some(live_bytes),
            reserved: reserved_bytes,
            reserved_for_stream: None,
            capacity: capacity_bytes,
            budget: budget_bytes,
        }
    }
}

/// A recorded event, with the block that it concerns.
#[derive(Clone, Copy)]
pub struct Step {
    pub index: usize,
    /// The event that allocated the block.
    pub born: usize,
    pub size: u64,
    pub stack: StackId,
    /// The bytes of all blocks after it.
    pub live: u64,
}

impl Step {
    pub fn is_free(self) -> bool {
        self.born != self.index
    }

    pub fn apply_to(self, bytes: &mut u64) {
        *bytes = if self.is_free() { *bytes - self.size } else { *bytes + self.size };
    }
}

#[derive(Debug, Default)]
pub struct Trace {
    pub format: Format,
    pub events: Vec<Event>,
    /// The line of each event that came from the file, apart so that a replay does not load it.
    pub lines: Vec<u32>,
    /// Likewise the microseconds since the first, which never fall. Empty unless all are known.
    pub times: Vec<u64>,
    /// Likewise the block's stack, with the story. In a file that has none, each block has a stand-in.
    pub event_stacks: Vec<StackId>,
    /// Likewise its address in the recording, if that was asked for.
    pub addresses: Vec<u64>,
    pub stacks: Stacks,
    /// Whether those are the program's, and not stand-ins.
    pub has_stacks: bool,
    /// Those that the library itself saw growing, also before a snapshot's history.
    pub growing_stacks: Vec<StackId>,
    pub failures: Vec<Failure>,
    /// How many events came before the program began to exit, if the file says.
    pub exit_mark: Option<usize>,
    pub slots: usize,
    /// Each stream's handle in the recording.
    pub streams: Vec<u64>,
    /// The first is empty, and stands for no tag.
    pub tags: Vec<String>,
    pub peak_live_bytes: u64,
    /// The event that first reaches the peak.
    pub peak_event: usize,
    /// Empty unless the file tells all of it.
    pub recorded_reserved: Vec<Reserved>,
    pub notes: BTreeMap<Note, Occurrences>,
}

impl Trace {
    /// The events that came from the file, without the frees that were added after them.
    pub fn recorded_events(&self) -> &[Event] {
        &self.events[..self.lines.len()]
    }

    /// Needs the story.
    pub fn steps(&self) -> impl Iterator<Item = Step> {
        let (mut births, mut live) = (vec![0; self.slots], 0);
        self.recorded_events().iter().enumerate().map(move |(index, event)| {
            let born = &mut births[event.slot as usize];
            *born = event.size.map_or(*born, |_| index as u32);
            let born = *born as usize;
            let step = Step { index, born, size: self.size(born), stack: self.event_stacks[index], live };
            step.apply_to(&mut live);
            Step { live, ..step }
        })
    }

    /// The allocations whose blocks are live after so many events, oldest first.
    pub fn live_after(&self, events: usize) -> Vec<u32> {
        let mut births = vec![u32::MAX; self.slots];
        for (index, event) in (0..).zip(&self.events[..events]) {
            births[event.slot as usize] = event.size.map_or(u32::MAX, |_| index);
        }
        births.retain(|&born| born != u32::MAX);
        births.sort_unstable();
        births
    }

    /// 0 for a free.
    pub fn size(&self, event: usize) -> u64 {
        self.events[event].size.map_or(0, |size| size.get() as u64)
    }

    /// In microseconds. Without times, each event takes one.
    pub fn time_for_viewers(&self, event: usize) -> u64 {
        self.times.get(event).copied().unwrap_or(event as u64)
    }

    /// In microseconds, if the file has times.
    pub fn time_after(&self, events: usize) -> Option<u64> {
        self.times.get(events.saturating_sub(1)).copied()
    }

    /// Where the file has a recorded event.
    pub fn place(&self, event: usize) -> String {
        self.format.place(self.lines[event])
    }

    /// How far `reserved` lies above the peak of live bytes, unless it lies below.
    pub fn waste_percent(&self, reserved: u64) -> Option<f64> {
        Some(100.0 * reserved.checked_sub(self.peak_live_bytes)? as f64 / self.peak_live_bytes as f64)
    }

    pub fn recorded_peak_reserved(&self) -> Option<u64> {
        self.recorded_reserved.iter().map(|step| step.bytes).max()
    }

    /// `None` also if the events are too few to stand for the work that made the allocator reserve so much.
    pub fn recorded_waste_percent(&self) -> Option<f64> {
        let is_comparable =
            [Note::NoHistory, Note::ShortHistory].iter().all(|note| !self.notes.contains_key(note));
        self.waste_percent(self.recorded_peak_reserved().filter(|_| is_comparable)?)
    }

    pub fn describe_notes(&self) -> Vec<String> {
        let describe = |(note, found): (&Note, &Occurrences)| {
            let (note, first) = (note.describe(), self.format.place(found.first_line));
            match found.rows {
                _ if found.first_line == 0 => note.to_owned(),
                1 => format!("{note} (on {first})"),
                rows => format!("{note} ({rows} rows, the first on {first})"),
            }
        };
        self.notes.iter().map(describe).collect()
    }
}

#[cfg(test)]
mod tests;

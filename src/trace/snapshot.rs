//! A snapshot as the library gathers it, and its way into the schema's types.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::catalog::Catalog;
use super::schema::{self, Text, Whole};
use super::{BlockFacts, Event, LookUp, StackId, json, now_in_microseconds};
use crate::common::draft;
use crate::error::{Error, ErrorCode, Result};
use crate::logging::write_all;

const WRITE_BYTES: usize = 1 << 16;

pub(crate) struct Snapshot {
    /// By number.
    devices: BTreeMap<i32, DeviceState>,
    microseconds: u64,
    look_up: LookUp,
}

#[derive(Default)]
pub(crate) struct DeviceState {
    pub(crate) statistics: Vec<(&'static str, u64)>,
    pub(crate) segments: Vec<Segment>,
    /// Each with the name of its allocator.
    pub(crate) blocks: Vec<(BlockFacts, &'static str)>,
    pub(crate) growing_stacks: Vec<StackId>,
    pub(crate) failures: Vec<Event>,
    pub(crate) history: Vec<Event>,
}

/// A run of the pool's memory.
pub(crate) struct Segment {
    pub(crate) range: Range<usize>,
    pub(crate) tag: Option<Arc<str>>,
    pub(crate) is_asleep: bool,
}

impl Snapshot {
    pub(crate) fn new(look_up: LookUp) -> Self {
        Self { devices: BTreeMap::new(), microseconds: now_in_microseconds(), look_up }
    }

    pub(crate) fn device(&mut self, number: i32) -> &mut DeviceState {
        self.devices.entry(number).or_default()
    }

    pub(crate) fn into_json(self) -> String {
        let mut text = Vec::new();
        self.write(&mut text).expect("a list takes any bytes");
        String::from_utf8(text).expect("JSON is text")
    }

    /// If this fails, a file that was there stays as it was.
    pub(crate) fn save(self, path: &Path) -> Result<()> {
        let write = |file: &File| {
            let mut to = BufWriter::with_capacity(WRITE_BYTES, WithoutSignals(file));
            self.write(&mut to).and_then(|()| to.flush())
        };
        draft::replace(path, write).map_err(|error| {
            Error::new(ErrorCode::INVALID_FILE, format!("{path:?} cannot be written: {error}"))
        })
    }

    fn write(mut self, to: &mut impl Write) -> io::Result<()> {
        let mut catalog = Catalog::new(self.look_up);
        for state in self.devices.values_mut() {
            state.segments.sort_by_key(|segment| segment.range.start);
            state.blocks.sort_by_key(|(block, _)| block.address);
            let events = state.failures.iter().chain(&state.history).map(|event| &event.block);
            let blocks = state.blocks.iter().map(|(block, _)| block).chain(events);
            blocks.filter_map(|block| block.stack).for_each(|stack| _ = catalog.number(stack));
        }
        let snapshot = schema::Snapshot {
            format: schema::FORMAT.into(),
            version: if catalog.new_stacks.is_empty() { 1 } else { schema::NEWEST_VERSION },
            time_us: Some(self.microseconds),
            frames: catalog.new_frames.drain(..).map(|(_, frame)| frame).collect(),
            stacks: catalog.new_stacks.drain(..).map(|(_, stack)| stack).collect(),
            devices: self.devices.iter().map(|(&number, state)| state.stored(number, &catalog)).collect(),
        };
        json::write(&snapshot, to)
    }
}

impl DeviceState {
    fn stored<'a>(&'a self, device: i32, catalog: &'a Catalog) -> schema::Device<History<'a>> {
        let segment = |Segment { range, tag, is_asleep }: &Segment| schema::Segment {
            address: range.start as u64,
            size: range.len() as u64,
            tag: stored_tag(tag),
            asleep: *is_asleep,
        };
        let block = |(block, allocator): &(BlockFacts, &'static str)| schema::Block {
            address: block.address as u64,
            size: block.size as u64,
            stream: block.stream as u64,
            tag: stored_tag(&block.tag),
            allocator: (*allocator).into(),
            stack: block.stack.and_then(|stack| catalog.known(stack)),
        };
        schema::Device {
            device,
            stats: self.statistics.iter().map(|&(name, value)| (name.into(), Whole(value))).collect(),
            segments: self.segments.iter().map(segment).collect(),
            blocks: self.blocks.iter().map(block).collect(),
            growing_stacks: self
                .growing_stacks
                .iter()
                .filter_map(|&stack| catalog.known(stack))
                .map(Whole)
                .collect(),
            failures: self.failures.iter().map(|event| stored_event(event, catalog)).collect(),
            history: History(&self.history, catalog),
        }
    }
}

fn stored_tag(tag: &Option<Arc<str>>) -> Option<Text> {
    tag.as_deref().map(|name| name.to_owned().into())
}

fn stored_event(
    Event { block, microseconds, thread, action, room }: &Event,
    catalog: &Catalog,
) -> schema::Event {
    schema::Event {
        action: *action,
        address: block.address as u64,
        size: block.size as u64,
        stream: block.stream as u64,
        tag: stored_tag(&block.tag),
        thread: *thread,
        time_us: Some(*microseconds),
        stack: block.stack.and_then(|stack| catalog.known(stack)),
        room: room.as_deref().copied(),
    }
}

/// Converts its events one at a time, so that a long history is not held twice.
struct History<'a>(&'a [Event], &'a Catalog);

impl Serialize for History<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(self.0.iter().map(|event| stored_event(event, self.1)))
    }
}

/// A closed pipe or `ulimit -f` must not end the program.
struct WithoutSignals<'a>(&'a File);

impl Write for WithoutSignals<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        write_all(self.0.as_raw_fd(), bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::samples;

    fn sample(events: Vec<Event>) -> Snapshot {
        let mut snapshot =
            Snapshot { microseconds: 1_700_006_401_000_000, ..Snapshot::new(samples::look_up) };
        let segment = |start: usize, len, tag| Segment { range: start..start + len, tag, is_asleep: false };
        let [large, small] = [1, 4].map(|at| events[at].block.clone());
        let users = BlockFacts {
            address: 0x7e00_0000_0100,
            size: 300,
            stream: 0x5591_0000,
            ..events[0].block.clone()
        };
        *snapshot.device(0) = DeviceState {
            statistics: vec![("live_bytes", (4 << 20) + 512), ("reserved_bytes", 8 << 20)],
            segments: vec![
                segment(large.address, 6 << 20, large.tag.clone()),
                segment(small.address, 2 << 20, small.tag.clone()),
            ],
            blocks: vec![(large.clone(), "pool"), (small, "pool"), (users, "user")],
            growing_stacks: Vec::from_iter(large.stack),
            failures: events.iter().filter(|event| event.room.is_some()).cloned().collect(),
            history: events[..5].to_vec(),
        };
        snapshot
    }

    #[test]
    fn snapshots_are_written_like_the_stored_samples() {
        assert_eq!(sample(samples::events()).into_json(), samples::stored("snapshot-1.json"));
        assert_eq!(sample(samples::events_with_stacks()).into_json(), samples::stored("snapshot-2.json"));
    }

    #[test]
    fn the_schema_reads_the_stored_samples_whole() {
        for stored in ["snapshot-1.json", "snapshot-2.json"].map(samples::stored) {
            let mut text = Vec::new();
            json::write(&serde_json::from_str::<schema::Snapshot>(&stored).unwrap(), &mut text).unwrap();
            assert_eq!(str::from_utf8(&text).unwrap(), stored);
        }
    }
}

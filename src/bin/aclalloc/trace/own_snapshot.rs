//! This library's own snapshots, as `aclallocWriteSnapshot` writes them.

use std::fmt;

use aclalloc::internal::schema::{self, Action, Event, TEARDOWN_THREAD, Text};
use anyhow::Result;
use indexmap::IndexSet;
use rangemap::RangeSet;
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::catalog::Catalog;
use super::devices::number_of;
use super::snapshot::{self, Block, Change, Entry, History, Shortage, State};
use super::{LIMITS, Limits, Note, Options, Room, Trace};

pub(super) type Snapshot = schema::Snapshot<Events>;
type Device = schema::Device<Events>;

/// A history, taken in one event at a time and kept in 32 bytes for each.
#[derive(Default)]
pub(super) struct Events {
    records: Vec<Record>,
    kinds: IndexSet<Kind>,
    /// The first is empty.
    tags: IndexSet<Text>,
    /// Each with the index of its record.
    rooms: Vec<(usize, schema::Room)>,
}

struct Record {
    address: u64,
    size: u64,
    microseconds: u64,
    /// An index of `Events::kinds`.
    kind: u32,
    action: Action,
    has_time: bool,
    is_teardown: bool,
}

/// What many events have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Kind {
    stream: u64,
    stack: Option<u32>,
    /// An index of `Events::tags`.
    tag: u16,
}

pub(super) fn read(mut snapshot: Snapshot, options: Options, limits: Limits) -> Result<Trace> {
    let mut catalog = Catalog::default();
    (0..).zip(&snapshot.frames).for_each(|(number, frame)| catalog.define_frame(number, frame));
    (0..).zip(&snapshot.stacks).for_each(|(number, stack)| catalog.define_stack(number, stack));
    let devices = &mut snapshot.devices;
    devices.retain(|each| {
        !(each.segments.is_empty() && each.blocks.is_empty() && each.history.records.is_empty())
    });

    let highest = devices.iter().map(|each| each.device).max().unwrap_or(0);
    let numbered = devices.iter().map(|each| numbered(each, number_of(each.device, highest), &catalog));
    let mut builder = snapshot::follow(numbered.collect(), options, limits)?;
    let used = devices.iter().flat_map(|each| {
        let of_blocks = each.blocks.iter().map(|block| block.stack);
        of_blocks.chain(each.history.kinds.iter().map(|kind| kind.stack))
    });
    if used.map(|stack| catalog.find(stack)).any(|(_, is_whole)| !is_whole) {
        builder.note(Note::MissingStacks, 0);
    }
    drop(snapshot);
    builder.finish(catalog.stacks)
}

fn numbered<'a>(
    device: &'a Device,
    number: u64,
    catalog: &'a Catalog,
) -> snapshot::Device<'a, impl History<'a>> {
    let block = |address, size, stream, tag: &'a Option<Text>, stack| {
        let (tag, (stack, _)) = (tag.as_deref().unwrap_or_default(), catalog.find(stack));
        Block { address, size, stream, tag, stack }
    };
    let range = |block: &schema::Block| block.address..block.address.saturating_add(block.size);
    let is_users = |block: &&schema::Block| block.allocator == schema::Block::USERS;
    let users: RangeSet<u64> =
        device.blocks.iter().filter(is_users).map(range).filter(|range| !range.is_empty()).collect();
    // A user's block hides the built-in one that it was cut from, or its bytes would count twice.
    let shown = device.blocks.iter().filter(|block| is_users(block) || !users.overlaps(&range(block)));
    let live =
        shown.map(|each| (each.address, block(each.address, each.size, each.stream, &each.tag, each.stack)));

    let events = &device.history;
    let history_start = events.records.first().map_or(u64::MAX, |first| first.microseconds);
    let older = device.failures.iter().filter(|event| event.time_us.unwrap_or(0) < history_start);
    let older = older
        .map(|each| (block(0, each.size, each.stream, &each.tag, each.stack), each.room.map(Room::from)));
    snapshot::Device {
        number,
        end: State { live: live.collect(), segments: None },
        history: (0..events.records.len()).map(|index| Ok(events.entry(index, catalog))),
        older_failures: older.collect(),
        growing_stacks: device.growing_stacks.iter().map(|stack| catalog.find(Some(stack.0)).0).collect(),
    }
}

impl Events {
    fn entry(&self, index: usize, catalog: &Catalog) -> Entry<'_> {
        let Record { address, size, microseconds, kind, action, has_time, is_teardown } = self.records[index];
        let Kind { stream, stack, tag } = self.kinds[kind as usize];
        let block =
            Block { address, size, stream, tag: &self.tags[usize::from(tag)], stack: catalog.find(stack).0 };
        let change = match action {
            Action::Allocate => Change::Allocate(block),
            Action::Free => Change::Free(block),
            Action::Failure => {
                let room = self.rooms.binary_search_by_key(&index, |(index, _)| *index).ok();
                Change::Failure(
                    block,
                    room.map_or(Shortage::Unknown, |at| Shortage::Room(self.rooms[at].1.into())),
                )
            }
            Action::Unknown => Change::Unknown,
        };
        Entry { change, microseconds: has_time.then_some(microseconds), is_teardown }
    }
}

impl<'de> Deserialize<'de> for Events {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_seq(Self { tags: [Text::default()].into(), ..Self::default() })
    }
}

impl<'de> Visitor<'de> for Events {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list of events")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut events: A) -> Result<Self, A::Error> {
        while let Some(event) = events.next_element()? {
            let Event { action, address, size, stream, tag, thread, time_us, stack, room, .. } = event;
            let (name, count) = (tag.unwrap_or_default(), self.tags.len());
            // The last name stands for all that are beyond the limit.
            let is_full = count > usize::from(LIMITS.tags) + 1;
            let tag = if is_full {
                self.tags.get_index_of(&name).unwrap_or(count - 1)
            } else {
                self.tags.insert_full(name).0
            };
            let (kind, _) = self.kinds.insert_full(Kind { stream, stack, tag: tag as u16 });
            self.rooms.extend(room.map(|room| (self.records.len(), room)));
            self.records.push(Record {
                address,
                size,
                microseconds: time_us.unwrap_or(0),
                kind: kind as u32,
                action,
                has_time: time_us.is_some(),
                is_teardown: thread == TEARDOWN_THREAD,
            });
        }
        Ok(self)
    }
}

//! A heap profile in pprof's format: a gzipped protocol buffer, with the field numbers of its `profile.proto`.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use indexmap::IndexSet;

use crate::story::{Held, Moment, Sweep, telling_frames};
use crate::trace::{FrameId, Trace};

/// Named and ordered as in Go's heap profiles, so that pprof's options for those work.
const SAMPLE_TYPES: [(&str, &str); 4] = [
    ("alloc_objects", "count"),
    ("alloc_space", "bytes"),
    ("inuse_objects", "count"),
    ("inuse_space", "bytes"),
];

const SAMPLE_TYPE: u64 = 1;
const SAMPLE: u64 = 2;
const LOCATION: u64 = 4;
const FUNCTION: u64 = 5;
const STRING_TABLE: u64 = 6;
const DEFAULT_SAMPLE_TYPE: u64 = 14;

pub(super) fn write(trace: &Trace, moment: Moment, file: &mut dyn Write) -> io::Result<()> {
    let (mut profile, mut texts) = (Message::default(), IndexSet::from([""]));
    let mut text = |text| texts.insert_full(text).0 as u64;
    for (kind, unit) in SAMPLE_TYPES {
        profile.message(SAMPLE_TYPE, Message::of(&[(1, text(kind)), (2, text(unit))]));
    }
    profile.number(DEFAULT_SAMPLE_TYPE, text("inuse_space"));

    let mut allocated = vec![Held::default(); trace.stacks.count()];
    for step in trace.steps().take(moment.events).filter(|step| !step.is_free()) {
        let Held { bytes, blocks } = &mut allocated[step.stack as usize];
        (*bytes, *blocks) = (bytes.saturating_add(step.size), *blocks + 1);
    }
    // Ids count from 1.
    let mut locations = IndexSet::<FrameId>::new();
    let mut sweep = Sweep::new(trace);
    for (stack, (all, live)) in (0..).zip(allocated.iter().zip(sweep.by_stack(moment.events))) {
        if all.blocks > 0 {
            let frames = telling_frames(&trace.stacks, stack).into_iter();
            let mut sample = Message::default();
            sample.packed(1, frames.map(|frame| locations.insert_full(frame).0 as u64 + 1));
            sample.packed(
                2,
                [all.blocks, all.bytes, live.blocks, live.bytes].map(|value| value.min(i64::MAX as u64)),
            );
            profile.message(SAMPLE, sample);
        }
    }

    let mut functions = IndexSet::new();
    for (id, frame) in (1..).zip(locations.iter().map(|&frame| trace.stacks.frame(frame))) {
        let function = functions.insert_full((text(&frame.function), text(&frame.file))).0 as u64 + 1;
        let mut location = Message::of(&[(1, id)]);
        location.message(4, Message::of(&[(1, function), (2, frame.line.into())]));
        profile.message(LOCATION, location);
    }
    // With no system name, pprof does not take `<module>` for a C++ template and cut it.
    for (id, (name, file)) in (1..).zip(functions) {
        profile.message(FUNCTION, Message::of(&[(1, id), (2, name), (4, file)]));
    }
    texts.iter().for_each(|text| profile.bytes(STRING_TABLE, text.as_bytes()));

    let mut packed = GzEncoder::new(file, Compression::default());
    packed.write_all(&profile.0).and_then(|()| packed.try_finish())
}

#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    /// Takes fields with their numbers.
    fn of(fields: &[(u64, u64)]) -> Self {
        let mut message = Self::default();
        fields.iter().for_each(|&(field, number)| message.number(field, number));
        message
    }

    fn number(&mut self, field: u64, number: u64) {
        self.varint(field << 3);
        self.varint(number);
    }

    fn bytes(&mut self, field: u64, bytes: &[u8]) {
        self.varint(field << 3 | 2);
        self.varint(bytes.len() as u64);
        self.0.extend(bytes);
    }

    fn message(&mut self, field: u64, message: Self) {
        self.bytes(field, &message.0);
    }

    fn packed(&mut self, field: u64, numbers: impl IntoIterator<Item = u64>) {
        let mut list = Self::default();
        numbers.into_iter().for_each(|number| list.varint(number));
        self.message(field, list);
    }

    fn varint(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
    }
}

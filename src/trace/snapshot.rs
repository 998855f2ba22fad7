//! A snapshot as JSON.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::Range;

use super::{BlockFacts, Event, now_in_microseconds};

/// Rises only if a field changes its meaning or goes. Readers skip fields that they do not know.
const VERSION: u32 = 1;

/// By device number.
#[derive(Default)]
pub(crate) struct Snapshot(BTreeMap<i32, DeviceState>);

#[derive(Default)]
pub(crate) struct DeviceState {
    pub(crate) statistics: Vec<(&'static str, u64)>,
    pub(crate) segments: Vec<Segment>,
    /// Each with the name of its allocator.
    pub(crate) blocks: Vec<(BlockFacts, &'static str)>,
    pub(crate) history: Vec<Event>,
}

/// A run of the pool's memory.
pub(crate) struct Segment {
    pub(crate) range: Range<usize>,
    pub(crate) tag: Option<&'static str>,
    pub(crate) is_asleep: bool,
}

impl Snapshot {
    pub(crate) fn device(&mut self, number: i32) -> &mut DeviceState {
        self.0.entry(number).or_default()
    }

    pub(crate) fn into_json(self) -> String {
        self.into_json_at(now_in_microseconds())
    }

    fn into_json_at(self, time: u64) -> String {
        let devices = list(self.0.into_iter().map(|(number, state)| state.into_json(number)));
        format!(
            r#"{{"format": "aclalloc-snapshot", "version": {VERSION}, "time_us": {time}, "devices": {devices}}}"#
        ) + "\n"
    }
}

impl DeviceState {
    fn into_json(mut self, number: i32) -> String {
        self.segments.sort_by_key(|segment| segment.range.start);
        self.blocks.sort_by_key(|(block, _)| block.address);
        let statistics: Vec<_> =
            self.statistics.iter().map(|(name, value)| format!(r#""{name}": {value}"#)).collect();
        let segments = list(self.segments.iter().map(|Segment { range, tag, is_asleep }| {
            let (address, size, tag) = (range.start, range.len(), text_or_null(*tag));
            format!(r#"{{"address": "{address:#x}", "size": {size}, "tag": {tag}, "asleep": {is_asleep}}}"#)
        }));
        let blocks = self.blocks.iter();
        let blocks =
            list(blocks.map(|(block, name)| format!(r#"{{{}, "allocator": "{name}"}}"#, fields(block))));
        let history = list(self.history.iter().map(|Event { block, microseconds, thread, action }| {
            let (action, fields) = (action.name(), fields(block));
            format!(r#"{{"action": "{action}", {fields}, "thread": {thread}, "time_us": {microseconds}}}"#)
        }));
        format!(
            r#"{{"device": {number}, "stats": {{{}}}, "segments": {segments}, "blocks": {blocks}, "history": {history}}}"#,
            statistics.join(", ")
        )
    }
}

/// Addresses and handles are text, since many readers of JSON keep only 53 bits of a number.
fn fields(&BlockFacts { address, size, stream, tag, .. }: &BlockFacts) -> String {
    let tag = text_or_null(tag);
    format!(r#""address": "{address:#x}", "size": {size}, "stream": "{stream:#x}", "tag": {tag}"#)
}

/// Each item has a line of its own, for `grep` and `diff`.
fn list(items: impl Iterator<Item = String>) -> String {
    let mut text = String::from("[");
    for item in items {
        text.extend([if text.len() > 1 { ",\n" } else { "\n" }, &item]);
    }
    text + "]"
}

fn text_or_null(text: Option<&str>) -> String {
    let Some(text) = text else { return "null".to_owned() };
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            _ if character.is_control() => quoted += &format!("\\u{:04x}", character as u32),
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::rows::tests::sample_events;

    #[test]
    fn a_snapshot_is_written_like_the_stored_sample() {
        let (mut snapshot, events) = (Snapshot::default(), sample_events());
        let segment = |start: usize, len, tag| Segment { range: start..start + len, tag, is_asleep: false };
        let [large, small] = [events[1].block, events[4].block];
        let users =
            BlockFacts { address: 0x7e00_0000_0100, size: 300, stream: 0x5591_0000, tag: None, device: 0 };
        *snapshot.device(0) = DeviceState {
            statistics: vec![("live_bytes", (4 << 20) + 512), ("reserved_bytes", 8 << 20)],
            segments: vec![
                segment(large.address, 6 << 20, large.tag),
                segment(small.address, 2 << 20, small.tag),
            ],
            blocks: vec![(large, "pool"), (small, "pool"), (users, "user")],
            history: events,
        };
        let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/snapshot-1.json");
        assert_eq!(snapshot.into_json_at(1_700_006_401_000_000), std::fs::read_to_string(sample).unwrap());
    }
}

//! This library's own snapshots, as `aclallocWriteSnapshot` writes them.
//!
//! Undoing the history gives the blocks from before it.

use std::collections::BTreeMap;
use std::io::{BufReader, Read};

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::{Deserialize, Deserializer, de};

use super::builder::{Builder, Request};
use super::clock::Clock;
use super::source::{Bytes, explain};
use super::{Format, Limits, Note, Options, Trace};

const NEWEST_VERSION: u64 = 1;
const CPU: i32 = -1;

#[derive(Deserialize)]
struct Snapshot {
    format: String,
    version: u64,
    #[serde(default)]
    devices: Vec<Device>,
}

#[derive(Deserialize)]
struct Device {
    device: i32,
    blocks: Vec<Entry>,
    history: Vec<Entry>,
}

/// A block, or an event of one.
#[derive(Deserialize)]
struct Entry {
    #[serde(default)]
    action: Action,
    #[serde(deserialize_with = "hexadecimal")]
    address: u64,
    size: usize,
    #[serde(deserialize_with = "hexadecimal")]
    stream: u64,
    tag: Option<Box<str>>,
    time_us: Option<u64>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Allocate,
    Free,
    #[serde(rename = "allocate failure")]
    Failure,
    #[default]
    #[serde(other)]
    Other,
}

pub(super) fn read(bytes: Bytes, options: Options, limits: Limits) -> Result<Trace> {
    let mut devices = parse(bytes, limits)?.devices;
    devices.retain(|device| !(device.blocks.is_empty() && device.history.is_empty()));
    // As in the pickle that the Python package makes of it.
    let after_the_gpus = devices.iter().map(|device| i64::from(device.device) + 1).max().unwrap_or(0);
    let number =
        |device: &Device| if device.device == CPU { after_the_gpus as u64 } else { device.device as u64 };
    let busiest = devices.iter().rev().max_by_key(|device| device.history.len());
    let busiest = number(busiest.context("the snapshot has no allocations")?);
    let wanted = options.snapshot_device.unwrap_or(busiest);
    let device = devices.iter().find(|device| number(device) == wanted);
    let device = device
        .with_context(|| format!("the snapshot has nothing on device {wanted}; the busiest is {busiest}"))?;

    let mut builder = Builder::new(Format::Snapshot { device: wanted }, options, limits);
    if devices.len() > 1 && options.snapshot_device.is_none() {
        builder.note(Note::OtherDevices, 0);
    }
    if device.history.is_empty() {
        builder.note(Note::NoHistory, 0);
    }
    device.follow(&mut builder)?;
    builder.finish()
}

fn parse(bytes: Bytes, limits: Limits) -> Result<Snapshot> {
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    let mut text = text.take(limits.pickle_memory as u64);
    let parsed: serde_json::Result<Snapshot> = serde_json::from_reader(BufReader::new(&mut text));
    ensure!(text.limit() > 0, "more than {} bytes; keep a shorter history", limits.pickle_memory);
    let snapshot = parsed.map_err(|error| match error.is_io() || error.is_eof() {
        true => explain(error.into()),
        false => anyhow!("the JSON is no snapshot that this release can read: {error}"),
    })?;
    ensure!(snapshot.format == "aclalloc-snapshot", "the JSON is no snapshot of aclalloc");
    let version = snapshot.version;
    ensure!(version <= NEWEST_VERSION, "the snapshot has format version {version}; upgrade aclalloc");
    Ok(snapshot)
}

fn hexadecimal<'a, D: Deserializer<'a>>(from: D) -> Result<u64, D::Error> {
    u64::from_str_radix(String::deserialize(from)?.trim_start_matches("0x"), 16).map_err(de::Error::custom)
}

impl Device {
    fn follow(&self, builder: &mut Builder) -> Result<()> {
        let mut earlier: BTreeMap<_, _> = self.blocks.iter().map(|block| (block.address, block)).collect();
        for event in self.history.iter().rev() {
            match event.action {
                Action::Allocate => _ = earlier.remove(&event.address),
                Action::Free => _ = earlier.insert(event.address, event),
                Action::Failure | Action::Other => {}
            }
        }
        earlier.values().try_for_each(|block| builder.allocate(block.request(0, Some(0)), block.tag()))?;
        let mut clock = Clock::default();
        for (event, number) in self.history.iter().zip(1..) {
            let request = event.request(number, event.time_us.map(|time| clock.elapsed(time)));
            let place = || format!("entry {number}");
            match event.action {
                Action::Allocate => builder.allocate(request, event.tag()).with_context(place)?,
                Action::Free => builder.free(request).with_context(place)?,
                Action::Failure => builder.note(Note::FailedAllocations, number),
                Action::Other => builder.note(Note::UnknownActions, number),
            }
        }
        Ok(())
    }
}

impl Entry {
    fn request(&self, line: u32, time: Option<u64>) -> Request {
        Request { line, pointer: self.address, size: self.size, stream: self.stream, time }
    }

    fn tag(&self) -> &str {
        self.tag.as_deref().unwrap_or_default()
    }
}

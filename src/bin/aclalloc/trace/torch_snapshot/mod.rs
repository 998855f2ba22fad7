//! PyTorch's memory snapshots, as `torch.cuda.memory._dump_snapshot` writes them.
//!
//! A snapshot holds the final state and the history that led to it, which may have lost its
//! beginning. Undoing the history gives the blocks and the reserved bytes from before it.

mod pickle;
#[cfg(test)]
mod tests;
mod values;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};

use super::builder::{Builder, Request};
use super::clock::Clock;
use super::source::Bytes;
use super::{Format, Limits, Note, Options, Trace};
use values::{Items, Value, Values, Word};

pub(super) fn read(bytes: Bytes, options: Options, limits: Limits) -> Result<Trace> {
    let (values, root) = pickle::read(bytes, limits)?;
    let snapshot = Snapshot::new(&values, root).context("the pickle is no PyTorch memory snapshot")?;
    let (device, others) = snapshot.choose_device(options.snapshot_device)?;
    let history = snapshot.histories.get(device as usize).and_then(|&history| values.items(history));
    let mut state = snapshot.final_state(device)?;
    let mut builder = Builder::new(Format::Snapshot { device }, options, limits);
    if others && options.snapshot_device.is_none() {
        builder.note(Note::OtherDevices, 0);
    }
    match history.filter(|history| history.len() > 0) {
        Some(history) => {
            ensure!(history.len() <= limits.lines as usize, "more than {} entries", limits.lines);
            for (index, entry) in history.clone().enumerate().rev() {
                Entry::new(&values, entry).map(|entry| state.undo(entry)).with_context(|| place(index))?;
            }
            state.allocate_in(&mut builder)?;
            follow(&values, history, state.reserved, &mut builder)?;
        }
        None => {
            builder.note(Note::NoHistory, 0);
            state.allocate_in(&mut builder)?;
        }
    }
    drop(values);
    builder.finish()
}

fn place(index: usize) -> String {
    format!("entry {}", index + 1)
}

struct Snapshot<'a> {
    values: &'a Values,
    /// Each with its device.
    segments: Vec<(u64, Value)>,
    /// By device. Each is a list.
    histories: Vec<Value>,
}

impl<'a> Snapshot<'a> {
    fn new(values: &'a Values, root: Value) -> Result<Self> {
        // `torch.cuda.memory_snapshot()` returns the segments alone.
        let segments = if let Value::List(_) = root { root } else { values.field(root, Word::Segments)? };
        let segments = values.items(segments).context("\"segments\" is not a list")?;
        let with_device = |(segment, number)| {
            Ok((values.number(segment, Word::Device).with_context(|| format!("segment {number}"))?, segment))
        };
        let histories: Vec<Value> = match values.get(root, Word::DeviceTraces) {
            Some(_) => values.list(root, Word::DeviceTraces)?.collect(),
            None => Vec::new(),
        };
        let are_lists = histories.iter().all(|history| matches!(history, Value::List(_)));
        ensure!(are_lists, "\"device_traces\" is not a list of lists");
        Ok(Self { values, segments: segments.zip(1..).map(with_device).collect::<Result<_>>()?, histories })
    }

    /// The device that was asked for or else the busiest, and whether any other has data.
    fn choose_device(&self, wanted: Option<u64>) -> Result<(u64, bool)> {
        let entries = |device: u64| {
            let history = self.histories.get(device as usize).and_then(|&history| self.values.items(history));
            history.map_or(0, |history| history.len())
        };
        let with_history = (0..self.histories.len() as u64).filter(|&device| entries(device) > 0);
        let used: BTreeSet<u64> =
            self.segments.iter().map(|&(device, _)| device).chain(with_history).collect();
        let busiest = used.iter().rev().copied().max_by_key(|&device| entries(device));
        let busiest = busiest.context("the snapshot has no allocations")?;
        let device = wanted.unwrap_or(busiest);
        ensure!(
            used.contains(&device),
            "the snapshot has nothing on device {device}; the busiest is {busiest}"
        );
        Ok((device, used.len() > 1))
    }

    fn final_state(&self, device: u64) -> Result<State> {
        let mut state = State::default();
        // Sharing would let a small file list the same blocks without end.
        let mut blocks_left = self.values.dict_count();
        for (&(_, segment), number) in self.segments.iter().zip(1..).filter(|((on, _), _)| *on == device) {
            state
                .add_segment(self.values, segment, &mut blocks_left)
                .with_context(|| format!("segment {number}"))?;
        }
        Ok(state)
    }
}

#[derive(Clone, Copy)]
struct Block {
    size: u64,
    stream: u64,
}

enum Entry {
    Allocate(u64, Block),
    Free(u64, Block),
    Reserve(u64),
    Release(u64),
    Failure,
    /// Changes no block and no segment.
    Remark,
    Unknown,
}

impl Entry {
    fn new(values: &Values, entry: Value) -> Result<Self> {
        let number = |key| values.number(entry, key);
        let block = || anyhow::Ok(Block { size: number(Word::Size)?, stream: number(Word::Stream)? });
        let Value::Word(action) = values.field(entry, Word::Action)? else { return Ok(Self::Unknown) };
        Ok(match action {
            Word::Alloc => Self::Allocate(number(Word::Addr)?, block()?),
            // A block that another stream uses is taken until then, not only until `free_requested`.
            Word::FreeCompleted => Self::Free(number(Word::Addr)?, block()?),
            Word::SegmentAlloc | Word::SegmentMap => Self::Reserve(number(Word::Size)?),
            Word::SegmentFree | Word::SegmentUnmap => Self::Release(number(Word::Size)?),
            Word::Oom => Self::Failure,
            Word::FreeRequested | Word::Snapshot => Self::Remark,
            _ => Self::Unknown,
        })
    }
}

#[derive(Default)]
struct State {
    /// By address.
    live: BTreeMap<u64, Block>,
    reserved: u64,
}

impl State {
    fn add_segment(&mut self, values: &Values, segment: Value, blocks_left: &mut usize) -> Result<()> {
        self.reserved = self.reserved.saturating_add(values.number(segment, Word::TotalSize)?);
        let stream = values.number(segment, Word::Stream)?;
        let mut address = values.number(segment, Word::Address)?;
        for block in values.list(segment, Word::Blocks)? {
            *blocks_left = blocks_left.checked_sub(1).context("blocks are listed more than once")?;
            // Older versions give a block neither its address nor the size that was asked for.
            address = values.number(block, Word::Address).unwrap_or(address);
            let rounded = values.number(block, Word::Size)?;
            if values.field(block, Word::State)? != Value::Word(Word::Inactive) {
                let size = values.number(block, Word::RequestedSize).unwrap_or(rounded);
                if self.live.insert(address, Block { size, stream }).is_some() {
                    bail!("the block at {address:#x} is listed twice");
                }
            }
            address = address.saturating_add(rounded);
        }
        Ok(())
    }

    fn undo(&mut self, entry: Entry) {
        match entry {
            Entry::Allocate(address, _) => _ = self.live.remove(&address),
            Entry::Free(address, block) => _ = self.live.insert(address, block),
            Entry::Reserve(size) => self.reserved = self.reserved.saturating_sub(size),
            Entry::Release(size) => self.reserved = self.reserved.saturating_add(size),
            Entry::Failure | Entry::Remark | Entry::Unknown => {}
        }
    }

    fn allocate_in(&self, builder: &mut Builder) -> Result<()> {
        builder.record_reserved(self.reserved);
        self.live
            .iter()
            .try_for_each(|(&address, &block)| builder.allocate(request(0, address, block, Some(0)), ""))
    }
}

fn follow(values: &Values, history: impl Items, mut reserved: u64, builder: &mut Builder) -> Result<()> {
    let mut clock = Clock::default();
    for (index, entry) in history.enumerate() {
        let number = index as u32 + 1;
        let time = values.get(entry, Word::TimeUs).and_then(|time| match time {
            Value::Number(time) => Some(clock.elapsed(time)),
            _ => None,
        });
        let before = reserved;
        match Entry::new(values, entry)? {
            Entry::Allocate(address, block) => {
                builder.allocate(request(number, address, block, time), "").with_context(|| place(index))?;
            }
            Entry::Free(address, block) => {
                builder.free(request(number, address, block, time)).with_context(|| place(index))?;
            }
            Entry::Reserve(size) => reserved = reserved.saturating_add(size),
            Entry::Release(size) => reserved = reserved.saturating_sub(size),
            Entry::Failure => builder.note(Note::FailedAllocations, number),
            Entry::Unknown => builder.note(Note::UnknownActions, number),
            Entry::Remark => {}
        }
        if reserved != before {
            builder.record_reserved(reserved);
        }
    }
    Ok(())
}

fn request(line: u32, pointer: u64, Block { size, stream }: Block, time: Option<u64>) -> Request {
    Request { line, pointer, size: size as usize, stream, time }
}

//! PyTorch's memory snapshots: what `torch.cuda.memory._snapshot` returns, as a pickle or as JSON.

pub(super) mod pickle;
#[cfg(test)]
mod tests;
pub(super) mod values;

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use super::snapshot::{self, Block, Change, Device, Entry, History, Shortage, State};
use super::{Limits, NO_STACK, Options, Trace};
use values::{Value, Values, Word};

pub(super) fn read(values: Values, root: Value, options: Options, limits: Limits) -> Result<Trace> {
    let builder = snapshot::follow(devices(&values, root, limits)?, options, limits)?;
    builder.finish(values.into_stacks())
}

fn devices(
    values: &Values,
    root: Value,
    limits: Limits,
) -> Result<Vec<Device<'static, impl History<'static>>>> {
    let (segments, histories) = parts(values, root).context("the file is no PyTorch memory snapshot")?;
    limits.check_devices(histories.len())?;
    let mut states: BTreeMap<u64, State> =
        (0..).zip(&histories).map(|(at, _)| (at, State::default())).collect();
    // Sharing would let a small file list the same blocks without end.
    let mut blocks_left = values.dict_count();
    for (segment, number) in values.items(segments).zip(1..) {
        let state = states.entry(values.number(segment, Word::Device)?).or_default();
        add_segment(state, values, segment, &mut blocks_left).with_context(|| format!("segment {number}"))?;
        limits.check_devices(states.len())?;
    }
    let device = |(number, mut end): (u64, State<'static>)| {
        end.segments.get_or_insert_default();
        let history = histories.get(number as usize).copied().unwrap_or(Value::Unread);
        let history = values.items(history).map(|entry| read_entry(values, entry));
        Device { number, end, history, older_failures: Vec::new(), growing_stacks: Vec::new() }
    };
    Ok(states.into_iter().map(device).collect())
}

/// The list of segments, and each device's list of entries.
fn parts(values: &Values, root: Value) -> Result<(Value, Vec<Value>)> {
    // `torch.cuda.memory_snapshot()` returns the segments alone.
    let segments = if root.is_list() { root } else { values.list(root, Word::Segments)? };
    for (segment, number) in values.items(segments).zip(1..) {
        values.number(segment, Word::Device).with_context(|| format!("segment {number}"))?;
    }
    if values.get(root, Word::DeviceTraces).is_none() {
        return Ok((segments, Vec::new()));
    }
    let histories = values.items(values.list(root, Word::DeviceTraces)?);
    let are_lists = histories.clone().all(Value::is_list);
    ensure!(are_lists, "\"device_traces\" is not a list of lists");
    Ok((segments, histories.collect()))
}

fn add_segment(state: &mut State, values: &Values, segment: Value, blocks_left: &mut usize) -> Result<()> {
    let range = range(values, segment, Word::Address, Word::TotalSize)?;
    let (mut address, stream) = (range.start, values.number(segment, Word::Stream)?);
    state.segments.get_or_insert_default().add(range, stream);
    for block in values.items(values.list(segment, Word::Blocks)?) {
        *blocks_left = blocks_left.checked_sub(1).context("blocks are listed more than once")?;
        // Older versions give a block neither its address nor the size that was asked for.
        let number_or = |key, usual| values.get(block, key).map_or(Ok(usual), |_| values.number(block, key));
        address = number_or(Word::Address, address)?;
        let rounded = values.number(block, Word::Size)?;
        match values.field(block, Word::State)? {
            Value::Word(Word::Inactive) => {}
            Value::Word(Word::ActiveAllocated | Word::ActivePendingFree | Word::ActiveAwaitingFree) => {
                let size = number_or(Word::RequestedSize, rounded)?;
                let block = Block { address, size, stream, tag: "", stack: values.stack(block) };
                ensure!(
                    state.live.insert(address, block).is_none(),
                    "the block at {address:#x} is listed twice"
                );
            }
            _ => bail!("the block at {address:#x} has a \"state\" that this release does not know"),
        }
        address = address.saturating_add(rounded);
    }
    Ok(())
}

fn read_entry(values: &Values, entry: Value) -> Result<Entry<'static>> {
    let number = |key| values.number(entry, key);
    let known =
        |key| if let Some(Value::Number(number)) = values.get(entry, key) { Some(number) } else { None };
    let block = |stack| {
        let (address, size, stream) = (number(Word::Addr)?, number(Word::Size)?, number(Word::Stream)?);
        anyhow::Ok(Block { address, size, stream, tag: "", stack })
    };
    let (segment, stream) =
        (|| range(values, entry, Word::Addr, Word::Size), known(Word::Stream).unwrap_or(0));
    let change = match values.field(entry, Word::Action)? {
        Value::Word(Word::Alloc) => Change::Allocate(block(values.stack(entry))?),
        // The frames of a free are those of the code that frees.
        Value::Word(Word::FreeRequested) => Change::RequestFree(block(NO_STACK)?),
        // PyTorch's own tools join the two kinds of free into one.
        Value::Word(Word::FreeCompleted | Word::Free) => Change::Free(block(NO_STACK)?),
        Value::Word(Word::SegmentAlloc | Word::SegmentMap) => Change::Reserve(segment()?, stream),
        Value::Word(Word::SegmentFree | Word::SegmentUnmap) => Change::Release(segment()?, stream),
        Value::Word(Word::Oom) => {
            let size = known(Word::Size).unwrap_or(0);
            let request = Block { address: 0, size, stream, tag: "", stack: values.stack(entry) };
            Change::Failure(request, known(Word::DeviceFree).map_or(Shortage::Unknown, Shortage::DeviceFree))
        }
        Value::Word(Word::Snapshot | Word::Annotate) => Change::Nothing,
        _ => Change::Unknown,
    };
    Ok(Entry { change, microseconds: known(Word::TimeUs), is_teardown: false })
}

fn range(values: &Values, dict: Value, start: Word, size: Word) -> Result<Range<u64>> {
    let (start, size) = (values.number(dict, start)?, values.number(dict, size)?);
    Ok(start..start.checked_add(size).context("the segment ends beyond 64 bits")?)
}

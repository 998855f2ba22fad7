//! What PyTorch's snapshots and this library's have in common: for each device, a final state and
//! the history that led to it, which may have lost its beginning or whole kinds of entries.

mod follow;
mod rewind;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use anyhow::{Context, Result};
use rangemap::RangeSet;

use super::builder::Request;
use super::{Room, StackId};
pub(super) use follow::follow;

pub(super) struct Device<'a, H> {
    pub(super) number: u64,
    pub(super) end: State<'a>,
    pub(super) history: H,
    /// The requests that failed before the history.
    pub(super) older_failures: Vec<(Block<'a>, Option<Room>)>,
    pub(super) growing_stacks: Vec<StackId>,
}

#[derive(Default)]
pub(super) struct State<'a> {
    /// By address.
    pub(super) live: BTreeMap<u64, Block<'a>>,
    /// `None` in our own format, whose history follows no segment and leaves no kind of entry out.
    pub(super) segments: Option<Segments>,
}

#[derive(Default)]
pub(super) struct Segments {
    addresses: RangeSet<u64>,
    bytes: u64,
    bytes_by_stream: HashMap<u64, u64>,
}

#[derive(Clone, Copy)]
pub(super) struct Block<'a> {
    pub(super) address: u64,
    pub(super) size: u64,
    pub(super) stream: u64,
    pub(super) tag: &'a str,
    /// Where it was allocated.
    pub(super) stack: StackId,
}

/// Oldest first.
pub(super) trait History<'a>:
    DoubleEndedIterator<Item = Result<Entry<'a>>> + ExactSizeIterator + Clone
{
}
impl<'a, T: DoubleEndedIterator<Item = Result<Entry<'a>>> + ExactSizeIterator + Clone> History<'a> for T {}

pub(super) struct Entry<'a> {
    pub(super) change: Change<'a>,
    pub(super) microseconds: Option<u64>,
    /// Whether the program had begun to exit.
    pub(super) is_teardown: bool,
}

pub(super) enum Change<'a> {
    Allocate(Block<'a>),
    /// A block that another stream uses stays taken until its `Free`.
    RequestFree(Block<'a>),
    Free(Block<'a>),
    /// A segment, and its stream.
    Reserve(Range<u64>, u64),
    Release(Range<u64>, u64),
    Failure(Block<'a>, Shortage),
    Nothing,
    Unknown,
}

/// What a file says of the memory at a failure.
pub(super) enum Shortage {
    Room(Room),
    /// The bytes that the device had free, beside the segments.
    DeviceFree(u64),
    Unknown,
}

fn place(entry: u32) -> String {
    format!("entry {entry}")
}

fn length(range: &Range<u64>) -> u64 {
    range.end - range.start
}

impl<'a, H: History<'a>> Device<'a, H> {
    /// Those of its live blocks and of its history. Marks and stray small blocks make no device busy.
    fn bytes_in_use(&self) -> Result<u128> {
        let mut bytes = self.end.live_bytes();
        for (entry, number) in self.history.clone().zip(1..) {
            if let Change::Allocate(block) | Change::RequestFree(block) | Change::Free(block) =
                entry.with_context(|| place(number))?.change
            {
                bytes += u128::from(block.size);
            }
        }
        Ok(bytes)
    }
}

impl State<'_> {
    fn live_bytes(&self) -> u128 {
        self.live.values().map(|block| u128::from(block.size)).sum()
    }
}

impl Segments {
    fn room(&self, stream: u64, device_free: u64) -> Room {
        Room {
            live: None,
            reserved: self.bytes,
            reserved_for_stream: Some(self.bytes_by_stream.get(&stream).copied().unwrap_or(0)),
            capacity: self.bytes.saturating_add(device_free),
            budget: None,
        }
    }

    /// False if some of the range was there already.
    pub(super) fn add(&mut self, range: Range<u64>, stream: u64) -> bool {
        let is_new = !self.addresses.overlaps(&range);
        for bytes in [&mut self.bytes, self.bytes_by_stream.entry(stream).or_default()] {
            *bytes = bytes.saturating_add(length(&range));
        }
        if !range.is_empty() {
            self.addresses.insert(range);
        }
        is_new
    }

    /// False if some of the range was not there.
    fn remove(&mut self, range: Range<u64>, stream: u64) -> bool {
        let was_there = self.addresses.gaps(&range).next().is_none();
        for bytes in [&mut self.bytes, self.bytes_by_stream.entry(stream).or_default()] {
            *bytes = bytes.saturating_sub(length(&range));
        }
        if !range.is_empty() {
            self.addresses.remove(range);
        }
        was_there
    }
}

impl Block<'_> {
    fn request(self, line: u32, time: Option<u64>) -> Request {
        let Self { address, size, stream, stack, .. } = self;
        Request { line, pointer: address, size: size as usize, stream, time, stack }
    }
}

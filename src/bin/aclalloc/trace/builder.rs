//! Pairs the allocations and frees of a recording, and replaces their pointers with slots.

use std::collections::HashMap;
use std::num::NonZeroUsize;

use anyhow::{Context, Result, bail, ensure};

use super::{Event, Failure, Format, Limits, Note, Occurrences, Options, Reserved, Room, Trace};
use super::{NO_STACK, StackId, Stacks, stand_ins};

/// A program that tries again in a loop may fail without end.
const MOST_FAILURES: usize = 100_000;

/// What an allocation, a free and a failure have in common.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) line: u32,
    pub(super) pointer: u64,
    pub(super) size: usize,
    pub(super) stream: u64,
    pub(super) time: Option<u64>,
    /// That of a free is not used.
    pub(super) stack: StackId,
}

pub(super) struct Builder {
    trace: Trace,
    options: Options,
    limits: Limits,
    /// The index of each pointer's latest event.
    latest: HashMap<u64, u32>,
    streams: HashMap<u64, u16>,
    tags: HashMap<String, u16>,
    keeps_times: bool,
    empty_slots: Vec<u32>,
    live_bytes: u64,
}

impl Builder {
    pub(super) fn new(format: Format, options: Options, limits: Limits) -> Self {
        let trace = Trace { format, tags: vec![String::new()], ..Trace::default() };
        let (latest, streams, tags, empty_slots) = Default::default();
        Self {
            trace,
            options,
            limits,
            latest,
            streams,
            tags,
            keeps_times: options.with_story,
            empty_slots,
            live_bytes: 0,
        }
    }

    /// A file that has no times at all needs no note on them.
    pub(super) fn timed_if(self, has_times: bool) -> Self {
        Self { keeps_times: self.keeps_times && has_times, ..self }
    }

    pub(super) fn allocate(&mut self, request: Request, tag: &str) -> Result<()> {
        let Request { line, pointer, size, stream, .. } = request;
        if size == 0 {
            self.note(Note::EmptyRequests, line);
            return Ok(());
        }
        if pointer == 0 {
            self.fail(request, tag, None);
            return Ok(());
        }
        if let Some((Event { size: Some(_), .. }, since)) = self.latest_event(pointer) {
            bail!(
                "{pointer:#x} is allocated again, but has been live since {}",
                self.trace.format.place(since)
            );
        }
        self.live_bytes =
            self.live_bytes.checked_add(size as u64).context("the live bytes do not fit in 64 bits")?;
        if self.live_bytes > self.trace.peak_live_bytes {
            (self.trace.peak_live_bytes, self.trace.peak_event) = (self.live_bytes, self.trace.events.len());
        }

        let (stream, tag) = (self.number_stream(stream, line), self.number_tag(tag, line));
        let slot = self.empty_slots.pop().unwrap_or(self.trace.slots as u32);
        self.trace.slots = self.trace.slots.max(slot as usize + 1);
        self.push(request, Event { size: NonZeroUsize::new(size), slot, stream, tag });
        Ok(())
    }

    /// A size of 0 stands for the block's own.
    pub(super) fn free(&mut self, request: Request) -> Result<()> {
        let Request { line, pointer, size, stream, .. } = request;
        match self.latest_event(pointer) {
            Some((block @ Event { size: Some(allocated), .. }, since)) => {
                // A snapshot may give the rounded size.
                ensure!(
                    size == 0 || self.trace.format != Format::RmmLog || size == allocated.get(),
                    "{pointer:#x} is freed as {size} bytes, but {} allocated {allocated}",
                    self.trace.format.place(since)
                );
                if self.streams.get(&stream).unwrap_or(&(self.limits.streams - 1)) != &block.stream {
                    self.note(Note::FreesOnAnotherStream, line);
                }
                self.live_bytes -= allocated.get() as u64;
                self.empty_slots.push(block.slot);
                let stack = self.trace.event_stacks.get(self.latest[&pointer] as usize).copied();
                self.push(
                    Request { stack: stack.unwrap_or(NO_STACK), ..request },
                    Event { size: None, ..block },
                );
            }
            _ if size == 0 || pointer == 0 => self.note(Note::EmptyRequests, line),
            Some((_, freed)) => {
                bail!("{pointer:#x} is freed twice: {} has already freed it", self.trace.format.place(freed))
            }
            None => self.note(Note::FreesFromBeforeRecording, line),
        }
        Ok(())
    }

    pub(super) fn fail(&mut self, request: Request, tag: &str, room: Option<Room>) {
        let Request { line, size, stream, time, stack, .. } = request;
        if !self.options.with_story {
            return self.note(Note::FailedAllocations, line);
        }
        if self.trace.failures.len() == MOST_FAILURES
            && let Some(replaced) = self.trace.failures.pop()
        {
            self.note(Note::ManyFailures, replaced.line);
        }
        let (stream, tag) = (self.number_stream(stream, line), self.number_tag(tag, line));
        let (after_events, size) = (self.trace.events.len(), size as u64);
        self.trace.failures.push(Failure { after_events, line, time, size, stream, tag, stack, room });
    }

    /// The first mark counts.
    pub(super) fn mark_exit(&mut self) {
        self.trace.exit_mark.get_or_insert(self.trace.events.len());
    }

    pub(super) fn note(&mut self, note: Note, line: u32) {
        self.trace.notes.entry(note).or_insert(Occurrences { rows: 0, first_line: line }).rows += 1;
    }

    pub(super) fn mark_growing(&mut self, stacks: Vec<StackId>) {
        self.trace.growing_stacks = stacks;
    }

    pub(super) fn bytes_allocated(&self) -> u128 {
        self.trace.events.iter().filter_map(|event| event.size).map(|size| size.get() as u128).sum()
    }

    /// The first figure holds from the start.
    pub(super) fn record_reserved(&mut self, bytes: u64) {
        let from_event = if self.trace.recorded_reserved.is_empty() { 0 } else { self.trace.events.len() };
        self.trace.recorded_reserved.push(Reserved { from_event, bytes });
    }

    /// `stacks` has those that the requests named.
    pub(super) fn finish(self, stacks: Stacks) -> Result<Trace> {
        let mut trace = self.trace;
        if let ([], [.., Failure { size, line, .. }]) = (&trace.events[..], &trace.failures[..]) {
            let place = trace.format.place(*line);
            bail!(
                "the trace has no allocations: nothing was live when {place} asked for {size} bytes in vain"
            );
        }
        ensure!(!trace.events.is_empty(), "the trace has no allocations");
        let mut live: Vec<usize> = self.latest.into_values().map(|index| index as usize).collect();
        live.retain(|&index| trace.events[index].size.is_some());
        live.sort_unstable();
        for index in live {
            trace.events.push(Event { size: None, ..trace.events[index] });
        }
        if self.options.with_story {
            trace.has_stacks = trace.event_stacks.iter().any(|&stack| stack != NO_STACK);
            trace.stacks = stacks;
            stand_ins::fill(&mut trace);
        }
        Ok(trace)
    }

    /// Those beyond the limit share the last number.
    fn number_stream(&mut self, handle: u64, line: u32) -> u16 {
        let next = self.streams.len() as u16;
        match self.streams.get(&handle) {
            Some(&number) => number,
            None if next == self.limits.streams => {
                self.note(Note::ManyStreams, line);
                next - 1
            }
            None => {
                self.streams.insert(handle, next);
                self.trace.streams.push(handle);
                next
            }
        }
    }

    fn number_tag(&mut self, name: &str, line: u32) -> u16 {
        if name.is_empty() {
            return 0;
        }
        if let Some(&number) = self.tags.get(name) {
            return number;
        }
        let number = self.trace.tags.len() as u16;
        if number > self.limits.tags {
            self.note(Note::ManyTags, line);
            return 0;
        }
        if name.contains(char::REPLACEMENT_CHARACTER) {
            self.note(Note::UnreadableTags, line);
        }
        self.tags.insert(name.to_owned(), number);
        self.trace.tags.push(name.to_owned());
        number
    }

    fn latest_event(&self, pointer: u64) -> Option<(Event, u32)> {
        let index = *self.latest.get(&pointer)? as usize;
        Some((self.trace.events[index], self.trace.lines[index]))
    }

    fn push(&mut self, request: Request, event: Event) {
        self.latest.insert(request.pointer, self.trace.events.len() as u32);
        self.trace.events.push(event);
        self.trace.lines.push(request.line);
        self.trace.event_stacks.extend(self.options.with_story.then_some(request.stack));
        self.trace.addresses.extend(self.options.with_addresses.then_some(request.pointer));
        match request.time {
            _ if !self.keeps_times => {}
            Some(time) => self.trace.times.push(time),
            None => {
                (self.keeps_times, self.trace.times) = (false, Vec::new());
                self.note(Note::UnreadableTimes, request.line);
            }
        }
    }
}

//! Changes a trace into what might have been, for a replay to judge. Each change works in place, since a
//! copy of a long trace would double the memory.

use std::num::NonZeroUsize;

use super::{Event, Failure, Trace};

impl Trace {
    /// The run up to a failure, whose request is granted and is the last. The story is lost.
    pub fn granting(mut self, failure: Failure) -> Self {
        let Failure { after_events, line, size, stream, tag, .. } = failure;
        self.events.truncate(after_events);
        self.lines.truncate(after_events);
        let size = NonZeroUsize::new(size as usize).or(Some(NonZeroUsize::MIN));
        self.events.push(Event { size, slot: self.slots as u32, stream, tag });
        self.lines.push(line);
        self.slots += 1;
        self.settled()
    }

    /// The run without the blocks of these allocations, which must be in order. The story is lost.
    pub fn without(mut self, allocations: &[u32]) -> Self {
        let (mut next, mut is_left_out) = (allocations.iter().peekable(), vec![false; self.slots]);
        let mut kept = 0;
        for index in 0..self.lines.len() {
            let event = self.events[index];
            if event.size.is_some() {
                is_left_out[event.slot as usize] = next.next_if_eq(&&(index as u32)).is_some();
            }
            if !is_left_out[event.slot as usize] {
                (self.events[kept], self.lines[kept]) = (event, self.lines[index]);
                kept += 1;
            }
        }
        self.events.truncate(kept);
        self.lines.truncate(kept);
        self.settled()
    }

    /// Shows `judge` the run with all its events on one stream.
    pub fn on_one_stream<T>(&mut self, judge: impl FnOnce(&Self) -> T) -> T {
        let streams: Vec<u16> =
            self.events.iter_mut().map(|event| std::mem::take(&mut event.stream)).collect();
        let verdict = judge(self);
        self.events.iter_mut().zip(streams).for_each(|(event, stream)| event.stream = stream);
        verdict
    }

    /// Finds the peak again, and frees what is live at the end.
    fn settled(self) -> Self {
        let Self { format, events, lines, slots, streams, tags, .. } = self;
        let mut trace = Self { format, events, lines, slots, streams, tags, ..Self::default() };
        let (mut sizes, mut live) = (vec![0; slots], 0);
        for index in 0..trace.events.len() {
            let size = trace.size(index);
            live = live + size - std::mem::replace(&mut sizes[trace.events[index].slot as usize], size);
            if live > trace.peak_live_bytes {
                (trace.peak_live_bytes, trace.peak_event) = (live, index);
            }
        }
        for born in trace.live_after(trace.events.len()) {
            trace.events.push(Event { size: None, ..trace.events[born as usize] });
        }
        trace
    }
}

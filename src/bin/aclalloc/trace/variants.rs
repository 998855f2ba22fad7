//! Makes a trace of what might have been, for a replay to judge.

use std::num::NonZeroUsize;

use super::{Event, Failure, Trace};

#[derive(Clone, Copy)]
pub struct Variant<'a> {
    /// The run ends at this failure, whose request is granted.
    pub granted: Option<Failure>,
    /// The allocations, in order, whose blocks are left out.
    pub without: &'a [u32],
    pub is_on_one_stream: bool,
    /// Of a longer run, only so many events before its hardest moment are kept, after the blocks that were live.
    pub most_events: usize,
}

impl Variant<'_> {
    /// How many of the trace's events the run has.
    pub fn events(&self, trace: &Trace) -> usize {
        self.granted.map_or(trace.lines.len(), |failure| failure.after_events)
    }

    /// The trace must have its story, and the result has none.
    pub fn of(&self, trace: &Trace) -> Trace {
        let is_kept = |born: usize| self.without.binary_search(&(born as u32)).is_err();
        let steps = |end| trace.steps().take(end).filter(|step| is_kept(step.born));
        let mut end = self.events(trace);
        // A failure is the hardest moment of the run as it was.
        if end > self.most_events && (self.granted.is_none() || !self.without.is_empty()) {
            let (mut live, mut peak) = (0, (0, 0));
            for step in steps(end) {
                step.apply_to(&mut live);
                peak = peak.max((live, step.index + 1));
            }
            end = self.granted.filter(|failure| live + failure.size >= peak.0).map_or(peak.1, |_| end);
        }
        let start = end.saturating_sub(self.most_events);
        let older =
            trace.live_after(start).into_iter().map(|born| born as usize).filter(|&born| is_kept(born));
        let kept = older.chain(steps(end).map(|step| step.index).filter(|&index| index >= start));
        let granted = self.granted.filter(|failure| failure.after_events == end).map(|failure| {
            let size = NonZeroUsize::new(failure.size as usize).or(Some(NonZeroUsize::MIN));
            (Event { size, slot: trace.slots as u32, stream: failure.stream, tag: failure.tag }, failure.line)
        });

        let (format, streams, tags) = (trace.format, trace.streams.clone(), trace.tags.clone());
        let mut made = Trace { format, streams, tags, slots: trace.slots + 1, ..Trace::default() };
        let (mut sizes, mut live) = (vec![0; made.slots], 0);
        for (event, line) in kept.map(|index| (trace.events[index], trace.lines[index])).chain(granted) {
            let size = event.size.map_or(0, |size| size.get() as u64);
            live = live + size - std::mem::replace(&mut sizes[event.slot as usize], size);
            if live > made.peak_live_bytes {
                (made.peak_live_bytes, made.peak_event) = (live, made.events.len());
            }
            made.events.push(Event { stream: if self.is_on_one_stream { 0 } else { event.stream }, ..event });
            made.lines.push(line);
        }
        for born in made.live_after(made.events.len()) {
            made.events.push(Event { size: None, ..made.events[born as usize] });
        }
        made
    }
}

//! A run as trace events in JSON, which Perfetto and Chromium's viewer read: counters of the live bytes, a
//! slice for each block, and marks. The viewer holds it all in memory, so each kind is bounded.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, Write};

use serde_json::{Value, json};

use crate::output;
use crate::story::{SiteId, Story, fullest_moments, own_peaks, telling_frames};
use crate::trace::StackId;

/// The list comes first, since some releases of Perfetto stop at a key that they do not know.
pub(super) const SIGNATURE: &str =
    r#"{"traceEvents":[{"name":"process_name","ph":"M","pid":1,"tid":1,"args":{"name":"aclalloc"}}"#;

const MOST_SAMPLES: usize = 200_000;
const MOST_SITES: usize = 16;
const MOST_BLOCKS: usize = 50_000;
const MOST_FRAMES: usize = 32;

struct Events<'a> {
    story: &'a Story,
    file: &'a mut dyn Write,
}

pub(super) fn write(story: &Story, file: &mut dyn Write) -> io::Result<()> {
    file.write_all(SIGNATURE.as_bytes())?;
    let mut events = Events { story, file };
    events.counters()?;
    events.blocks()?;
    events.marks()?;
    file.write_all(b"]}\n")
}

impl Events<'_> {
    fn add(&mut self, phase: &str, name: &str, time: u64, mut event: Value) -> io::Result<()> {
        let common = [
            ("ph", json!(phase)),
            ("name", json!(name)),
            ("ts", json!(time)),
            ("pid", json!(1)),
            ("tid", json!(1)),
        ];
        common.into_iter().for_each(|(key, value)| event[key] = value);
        // Perfetto misses the end of a text whose last character is a backslash in its short form.
        write!(self.file, ",\n{}", event.to_string().replace(r"\\", r"\u005c"))
    }

    fn count(&mut self, name: &str, event: usize, bytes: u64) -> io::Result<()> {
        self.add("C", name, self.story.trace.time_for_viewers(event), json!({"args": {"bytes": bytes}}))
    }

    fn stack(&self, stack: StackId) -> String {
        let stacks = &self.story.trace.stacks;
        let frames = telling_frames(stacks, stack).into_iter().take(MOST_FRAMES);
        Vec::from_iter(frames.map(|frame| stacks.frame(frame).to_string())).join("\n")
    }

    fn counters(&mut self) -> io::Result<()> {
        let Story { trace, sites, growth, .. } = self.story;
        let peaks = own_peaks(trace, sites.count(), |stack| sites.of_stack(stack));
        let mut largest: Vec<SiteId> = (0..sites.count()).filter(|&site| peaks[site] > 0).collect();
        let grows = |site| growth.iter().take(MOST_SITES / 2).any(|growth| growth.site == site);
        largest.sort_by_key(|&site| Reverse((grows(site), peaks[site])));
        largest.truncate(MOST_SITES);

        let samples = fullest_moments(trace, MOST_SAMPLES);
        let mut samples = samples.iter().map(|step| step.index).peekable();
        let (mut live, mut shown) = (vec![0; sites.count()], vec![0; sites.count()]);
        for step in trace.steps() {
            step.apply_to(&mut live[sites.of_stack(step.stack)]);
            if samples.next_if_eq(&step.index).is_some() || step.index + 1 == trace.lines.len() {
                self.count("live", step.index, step.live)?;
                for &site in &largest {
                    if std::mem::replace(&mut shown[site], live[site]) != live[site] {
                        self.count(&sites.frame(site).to_string(), step.index, live[site])?;
                    }
                }
            }
        }
        let last = trace.lines.len() - 1;
        trace
            .recorded_reserved
            .iter()
            .try_for_each(|step| self.count("reserved", step.from_event.min(last), step.bytes))
    }

    /// Those with the most bytes times life, so that neither scratch nor small blocks crowd out a leak.
    fn blocks(&mut self) -> io::Result<()> {
        let Story { trace, sites, .. } = self.story;
        let last = trace.lines.len() - 1;
        let freed = trace.steps().filter(|step| step.is_free()).map(|step| (step.born, step.index));
        let never_freed = trace.live_after(last + 1).into_iter().map(|born| (born as usize, last));
        let (mut kept, mut count) = (BinaryHeap::new(), 0);
        for (born, end) in freed.chain(never_freed) {
            kept.push(Reverse((u128::from(trace.size(born)) * (end + 1 - born) as u128, born, end)));
            count += 1;
            if count > MOST_BLOCKS {
                kept.pop();
            }
        }
        if count > MOST_BLOCKS {
            let note =
                format!("of {count} blocks, the {MOST_BLOCKS} that held the most for longest have a slice");
            output::diagnose("note", &note);
        }

        let mut kept = Vec::from_iter(kept.into_iter().map(|Reverse((_, born, end))| (born, end)));
        kept.sort_unstable();
        for (born, end) in kept {
            let (event, stack) = (trace.events[born], trace.event_stacks[born]);
            let (name, id) = (sites.frame(sites.of_stack(stack)).to_string(), format!("{born:#x}"));
            let about = json!({
                "bytes": trace.size(born),
                "stream": format!("{:#x}", trace.streams[usize::from(event.stream)]),
                "tag": trace.tags[usize::from(event.tag)],
                "stack": self.stack(stack),
            });
            self.add(
                "b",
                &name,
                trace.time_for_viewers(born),
                json!({"cat": "block", "id": id, "args": about}),
            )?;
            self.add("e", &name, trace.time_for_viewers(end), json!({"cat": "block", "id": id}))?;
        }
        Ok(())
    }

    fn marks(&mut self) -> io::Result<()> {
        let Story { trace, work_end, .. } = self.story;
        let mark = |about| json!({"cat": "mark", "s": "g", "args": about});
        self.add(
            "i",
            "peak",
            trace.time_for_viewers(trace.peak_event),
            mark(json!({"bytes": trace.peak_live_bytes})),
        )?;
        for failure in &trace.failures {
            let when =
                failure.time.filter(|_| !trace.times.is_empty()).unwrap_or(failure.after_events as u64);
            let about = json!({"bytes": failure.size, "stack": self.stack(failure.stack)});
            self.add("i", "out of memory", when, mark(about))?;
        }
        if self.story.has_teardown() {
            self.add("i", "teardown", trace.time_for_viewers(*work_end), mark(json!({})))?;
        }
        Ok(())
    }
}

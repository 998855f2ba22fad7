//! Replays a run as it was and as it might have been, on a simulated GPU, for the least memory that each needs.

use aclalloc::internal::SplitSettings;
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::isolation::Child;
use crate::options::Config;
use crate::progress::Progress;
use crate::replay::{CAPACITIES, PAGE, Subject, Target, fit};
use crate::runtime::Runtime;
use crate::story::{Moment, Story};
use crate::trace::{Trace, Variant};

/// The environment's values of these are meant for the user's program, and the replays find their own limits.
const NEUTRAL: &str = "budget=none,reserve=none,debug=off,idle_release=off,history=off,group=none,";
/// The pool is slow near a limit, and each search replays the run many times.
const MOST_EVENTS: usize = 200_000;
/// Only the search on the whole run as it was goes to the page. The others stop at one part in so many.
const ROUGH_PARTS: u64 = 100;
const USUAL_CAPACITY: u64 = 80 << 30;
/// The simulated device is this many times the live bytes, so that it is never in the way.
const CAPACITY_PER_LIVE: u64 = 4;
/// In live bytes. It is far more than any device has.
pub(super) const LARGEST_REPLAY: u64 = *CAPACITIES.end() as u64 / CAPACITY_PER_LIVE;

/// For a failure, the run is the part up to it with the request granted. Otherwise it is the whole.
#[derive(Serialize)]
pub(super) struct Remedies {
    /// The least memory in which the pool completes the run. It is the sum of the next three.
    pub(super) enough_bytes: u64,
    pub(super) live_bytes: u64,
    pub(super) fragmentation_bytes: u64,
    /// What the same run on one stream saves.
    pub(super) other_streams_bytes: u64,
    /// The least memory without the blocks that the growing sites kept.
    pub(super) enough_without_growth_bytes: Option<u64>,
    pub(super) unlimited: Unlimited,
    /// If the run is too long for all of it: the most events that were replayed, up to its hardest moment.
    pub(super) replayed_events: Option<usize>,
}

/// What the pool takes when nothing holds it back, and why.
#[derive(Serialize, Deserialize)]
pub(super) struct Unlimited {
    pub(super) peak_reserved_bytes: u64,
    pub(super) grown_for_fragmentation_bytes: u64,
    pub(super) grown_for_other_streams_bytes: u64,
}

pub(super) fn settings(config: &Config) -> Result<SplitSettings> {
    let process = format!("{NEUTRAL}{}limit=none,trace=off,failure_snapshot=off,", config.settings.process);
    let settings = SplitSettings { process, recording: None, ..config.settings.clone() };
    if let Some(setting) = settings.beyond_simulation()? {
        bail!("the replays simulate the pool with no real memory or clock, so they cannot use {setting}");
    }
    Ok(settings)
}

/// `None` if the run cannot be replayed: the file does not reach back to the failure, or no device is so large.
pub(super) fn test(
    name: &str,
    story: &Story,
    moment: Moment,
    settings: &SplitSettings,
) -> Result<Option<Remedies>> {
    let (trace, granted) = (&story.trace, moment.failure);
    let as_it_was = Variant { granted, without: &[], is_on_one_stream: false, most_events: MOST_EVENTS };
    let events = as_it_was.events(trace);
    let bytes_of = |blocks: &[u32]| blocks.iter().map(|&born| trace.size(born as usize)).sum::<u64>();
    if let Some(failure) = granted {
        let live = bytes_of(&trace.live_after(events));
        if failure.unseen_live(live).is_some() || failure.size.checked_add(live).is_none() {
            return Ok(None);
        }
    }
    let run = as_it_was.of(trace);
    let live_bytes = run.peak_live_bytes;
    if live_bytes > LARGEST_REPLAY {
        return Ok(None);
    }
    let capacity = (CAPACITY_PER_LIVE * live_bytes).max(USUAL_CAPACITY).next_multiple_of(PAGE) as usize;
    let target = Target { device: 0, lag: Some(0), capacity };
    let rough = |run: &Trace| (run.peak_live_bytes / ROUGH_PARTS / PAGE).max(1) * PAGE;

    let unlimited = run_unlimited(name, &run, settings, target)?;
    let replayed_events = (events > MOST_EVENTS).then_some(MOST_EVENTS);
    let step = if replayed_events.is_some() { rough(&run) } else { PAGE };
    let enough_bytes = fit(name, &run, settings, target, unlimited.peak_reserved_bytes, step)?;
    let enough_for = |variant: Variant| {
        let run = variant.of(trace);
        fit(name, &run, settings, target, run.peak_live_bytes + enough_bytes - live_bytes, rough(&run))
    };
    let mut on_one_stream = enough_bytes;
    if trace.streams.len() > 1 && enough_bytes - live_bytes >= rough(&run) {
        on_one_stream = enough_for(Variant { is_on_one_stream: true, ..as_it_was })?.min(enough_bytes);
    }
    let kept = kept_by_growing_sites(story, events);
    let without_growth = (bytes_of(&kept) >= rough(&run)).then_some(Variant { without: &kept, ..as_it_was });
    let enough_without_growth_bytes = without_growth.map(enough_for).transpose()?;
    Ok(Some(Remedies {
        enough_bytes,
        live_bytes,
        fragmentation_bytes: on_one_stream - live_bytes,
        other_streams_bytes: enough_bytes - on_one_stream,
        enough_without_growth_bytes,
        unlimited,
        replayed_events,
    }))
}

/// The allocations, in order, that such sites made before so many events and still held at the end of their growth.
fn kept_by_growing_sites(Story { trace, sites, growth, .. }: &Story, events: usize) -> Vec<u32> {
    let mut of_sites = vec![None; sites.count()];
    growth.iter().for_each(|growth| of_sites[growth.site] = Some(growth));
    let mut ends = Vec::from_iter(growth.iter().map(|growth| growth.until.min(events)));
    ends.sort_unstable();
    ends.dedup();
    let kept_until = |end: usize| {
        let (of_sites, live) = (&of_sites, trace.live_after(end).into_iter());
        live.filter(move |&born| {
            let growth = of_sites[sites.of_stack(trace.event_stacks[born as usize])];
            growth.is_some_and(|growth| {
                growth.until.min(events) == end && growth.gains.contains(&(born as usize))
            })
        })
    };
    let mut kept = Vec::from_iter(ends.into_iter().flat_map(kept_until));
    kept.sort_unstable();
    kept
}

fn run_unlimited(name: &str, trace: &Trace, settings: &SplitSettings, target: Target) -> Result<Unlimited> {
    let mut progress = Progress::new(&format!("replaying {name}"), Some(trace.events.len() as u64));
    Child::TRUSTED.run(&mut progress, |pulse| {
        Subject::start(trace, settings, target, pulse)?.pass()?;
        let statistic = |name| Runtime::LINKED.statistic(target.device, name);
        Ok(Unlimited {
            peak_reserved_bytes: statistic(c"peak_reserved_bytes")?,
            grown_for_fragmentation_bytes: statistic(c"grown_for_fragmentation_bytes")?,
            grown_for_other_streams_bytes: statistic(c"grown_for_other_caches_bytes")?
                + statistic(c"grown_for_busy_streams_bytes")?,
        })
    })
}

//! `aclalloc report`: replays a trace once, and draws it as one self-contained page.
//!
//! # Invariant
//!
//! Every part of the page has a bounded number of items, whatever the length of the trace.

mod address_map;
mod groups;
mod moments;
mod page;
mod stack_table;
mod survey;
mod timeline;

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::process::ExitCode;

use aclalloc::internal::settings_in_force;
use anyhow::{Context, Result};
use serde::Serialize;

use crate::destination::Destination;
use crate::isolation::Child;
use crate::options::{Config, Devices};
use crate::player::Player;
use crate::progress::Progress;
use crate::pulse::Pulse;
use crate::runtime::Runtime;
use crate::story::{MOMENT_HELP, Moment, Story, When};
use crate::trace::Format;
use address_map::{AddressMap, Placed};
use groups::{ByGrouping, Groups};
use moments::BySite;
use survey::{NeverFreed, SizeClass};
use timeline::{Axis, Sampler, Timeline};

/// The page stays under 5 MB, with a margin for its script and for what only roughly keeps to its budget.
const MOST_DATA_BYTES: usize = 4_400_000;
/// What the sites get of that, whatever the other parts take.
const SITE_BYTES: RangeInclusive<usize> = 200_000..=3_000_000;

#[derive(clap::Args)]
pub struct Arguments {
    /// An RMM log (CSV) or a snapshot (JSON or pickle), plain or gzipped, or - for standard input
    #[arg(value_name = "TRACE")]
    trace: PathBuf,

    /// The page to write, or - for standard output
    #[arg(short, long, value_name = "FILE", default_value = "report.html")]
    output: PathBuf,

    #[arg(long, value_name = "MOMENT")]
    #[arg(help = format!("The moment to open the page at: {MOMENT_HELP} [default: failure, or else peak]"))]
    at: Option<When>,

    /// Process-wide and attachment settings for the replay, such as allocator=direct
    #[arg(long, value_name = "SETTINGS", value_parser = Config::parse)]
    config: Option<Config>,

    #[command(flatten)]
    devices: Devices,
}

/// All that the page's script draws.
#[derive(Serialize)]
struct Report {
    version: &'static str,
    trace: String,
    config: String,
    backend: &'static str,
    notes: Vec<String>,
    is_snapshot: bool,
    events: usize,
    peak_event: usize,
    peak_live: u64,
    peak_reserved: u64,
    waste_percent: Option<f64>,
    recorded_peak_reserved: Option<u64>,
    recorded_waste_percent: Option<f64>,
    groups: ByGrouping<Groups>,
    by_event: Timeline,
    by_time: Option<Timeline>,
    address_map: AddressMap,
    sizes: Vec<SizeClass>,
    /// The events after the end of the work.
    teardown_events: usize,
    never_freed: NeverFreed,
    by_site: Option<BySite>,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    settings_in_force()?;
    let name = arguments.trace.to_string_lossy().into_owned();
    let destination = Destination::open(&arguments.output, &arguments.trace, None)?;
    let story = Story::open(&arguments.trace, arguments.devices.reading)?;
    let opening = story.moment(arguments.at).with_context(|| name.clone())?;

    let mut progress = Progress::new(&format!("replaying {name}"), Some(story.trace.events.len() as u64));
    let html = Child::TRUSTED
        .run(&mut progress, |pulse| render(gather(&name, &story, arguments, pulse)?, &story, opening));
    drop(progress);
    let html = html.context(name)?;
    destination.write(|file| file.write_all(html.as_bytes()))?;
    Ok(ExitCode::SUCCESS)
}

/// Adds the sites, which take the room that is left.
fn render(report: Report, story: &Story, opening: Moment) -> Result<String> {
    let left = MOST_DATA_BYTES.saturating_sub(page::encoded_length(&report));
    let by_site = BySite::new(story, opening, left.clamp(*SITE_BYTES.start(), *SITE_BYTES.end()))?;
    Ok(page::render(&Report { by_site: Some(by_site), ..report }))
}

fn gather(name: &str, story: &Story, arguments: &Arguments, pulse: &Pulse) -> Result<Report> {
    let (trace, work_end) = (&story.trace, story.work_end);
    let (config, device) = (arguments.config.clone().unwrap_or_default(), arguments.devices.device);
    let statistic = |name| Runtime::LINKED.statistic(device, name);
    let groups = Groups::of(trace, work_end);
    let mut sampler = Sampler::new(trace, &groups);
    let mut slots: Vec<Option<Placed>> = vec![None; trace.slots];
    let mut address_map = None;

    Player::built_in(trace, &config.settings, device, pulse)?.pass(|index, event, address| {
        if index >= trace.lines.len() {
            return Ok(());
        }
        let placed = event.size.map(|_| Placed { address, event: index as u32 });
        let freed = std::mem::replace(&mut slots[event.slot as usize], placed);
        let allocation = trace.events[freed.map_or(index, |block| block.event as usize)];
        sampler.sample(index, allocation, freed.is_some(), statistic(c"reserved_bytes")?);
        if index == trace.peak_event {
            address_map = Some(AddressMap::new(trace, slots.iter().flatten().copied().collect()));
        }
        Ok(())
    })?;

    let peak_reserved = statistic(c"peak_reserved_bytes")?;
    Ok(Report {
        version: env!("CARGO_PKG_VERSION"),
        trace: name.to_owned(),
        config: config.text,
        backend: aclalloc::backend_info()?.name,
        notes: trace.describe_notes(),
        is_snapshot: trace.format != Format::RmmLog,
        events: trace.lines.len(),
        peak_event: trace.peak_event,
        peak_live: trace.peak_live_bytes,
        peak_reserved,
        waste_percent: trace.waste_percent(peak_reserved),
        recorded_peak_reserved: trace.recorded_peak_reserved(),
        recorded_waste_percent: trace.recorded_waste_percent(),
        by_event: sampler.take(Axis::Events, work_end).context("the trace has no events")?,
        by_time: sampler.take(Axis::Time, work_end),
        address_map: address_map.context("the replay missed the peak")?,
        sizes: SizeClass::of(trace),
        teardown_events: trace.lines.len() - work_end,
        never_freed: NeverFreed::new(trace, work_end),
        by_site: None,
        groups,
    })
}

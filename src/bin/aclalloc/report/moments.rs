//! What was live by stack at as many moments as the page has room for.
//!
//! Each moment is exact, and lists only the rows that have changed since the one before.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anyhow::Result;
use serde::Serialize;

use super::page::shorten;
use super::stack_table::StackTable;
use crate::story::{Held, Moment, Story, Sweep, When, fullest_moments, own_peaks};
use crate::trace::{NO_STACK, StackId, Step, Trace};

/// As many as the chart has columns.
const MOST_SAMPLES: usize = 4096;
/// Failures give way only when there are no more samples than this.
const FEW_SAMPLES: usize = 32;
const MOST_FAILURES: usize = 256;
const MOST_GROWING: usize = 50;
const MOST_SITE_CHARS: usize = 120;
/// What a moment takes in the page beside its changes, at most.
const MOMENT_BYTES: usize = 60;

#[derive(Serialize)]
pub(super) struct BySite {
    has_stacks: bool,
    #[serde(flatten)]
    table: StackTable,
    moments: Vec<Changes>,
    named: Vec<Named>,
    /// The name of the one that is shown first.
    opening: String,
    failure_count: usize,
    growing: Vec<Growing>,
    growing_count: usize,
}

#[derive(Serialize)]
struct Changes {
    events: usize,
    time: Option<u64>,
    /// For each row that has changed: its number, its bytes and its blocks.
    rows: Vec<u64>,
}

#[derive(Serialize)]
struct Named {
    name: String,
    events: usize,
    time: Option<u64>,
    failure: Option<Request>,
}

#[derive(Serialize)]
struct Request {
    bytes: u64,
    site: Option<String>,
    /// Whether the file reaches back to it.
    is_seen: bool,
}

#[derive(Serialize)]
struct Growing {
    /// A frame of the table.
    site: usize,
    from: u64,
    to: u64,
    rises: usize,
}

impl BySite {
    /// It takes about `budget` bytes of the page at most.
    pub(super) fn new(story: &Story, opening: Moment, budget: usize) -> Result<Self> {
        let Story { trace, growth, .. } = story;
        let mut always = vec![story.moment(Some(When::Peak))?, story.moment(Some(When::End))?];
        always.extend(always.iter().all(|moment| moment.when != opening.when).then_some(opening));
        let growing = &growth[..growth.len().min(MOST_GROWING)];
        let growing_sites = Vec::from_iter(growing.iter().map(|growth| growth.site));
        let table = StackTable::new(story, &growing_sites, &by_importance(trace, &always), budget / 5 * 2);

        let (mut samples, mut most_failures) = (fullest_moments(trace, MOST_SAMPLES), MOST_FAILURES);
        let (moments, mut named) = loop {
            let count = trace.failures.len();
            let numbers = (1..=count)
                .filter(|&number| number <= most_failures / 2 || count - number < most_failures / 2);
            let failures =
                numbers.map(|number| When::Failure(Some(number))).filter(|&when| when != opening.when);
            let mut named = always.clone();
            named.extend(failures.map(|when| story.moment(Some(when))).collect::<Result<Vec<_>>>()?);

            let stops =
                named.iter().map(|moment| moment.events).chain(samples.iter().map(|step| step.index + 1));
            let is_least = samples.is_empty() && most_failures <= 2;
            let room = if is_least { usize::MAX } else { budget / 5 * 3 };
            match changes(trace, &table, stops.collect(), room) {
                Some(moments) => break (moments, named),
                None if samples.len() <= FEW_SAMPLES && most_failures > 2 => {
                    most_failures = most_failures.min(count) / 2
                }
                None => samples = halved(&samples),
            }
        };
        named.sort_by_key(|moment| (moment.events, moment.microseconds));

        let growing = growing.iter().zip(&table.named_sites);
        let growing = growing.map(|(growth, &site)| Growing {
            site,
            from: growth.from_bytes,
            to: growth.to_bytes,
            rises: growth.rises,
        });
        Ok(Self {
            has_stacks: trace.has_stacks,
            moments,
            named: named.into_iter().map(|moment| Named::new(story, moment)).collect(),
            opening: opening.name(),
            failure_count: trace.failures.len(),
            growing: growing.collect(),
            growing_count: growth.len(),
            table,
        })
    }
}

impl Named {
    fn new(Story { sites, .. }: &Story, moment: Moment) -> Self {
        let failure = moment.failure.map(|failure| {
            let site =
                (failure.stack != NO_STACK).then(|| sites.frame(sites.of_stack(failure.stack)).to_string());
            Request {
                bytes: failure.size,
                site: site.map(|site| shorten(&site, MOST_SITE_CHARS)),
                is_seen: failure.line > 0,
            }
        });
        Self { name: moment.name(), events: moment.events, time: moment.microseconds, failure }
    }
}

/// The stacks that ever hold anything: first by what they hold at these moments, then by their own peaks.
fn by_importance(trace: &Trace, moments: &[Moment]) -> Vec<StackId> {
    let peaks = own_peaks(trace, trace.stacks.count(), |stack| stack as usize);
    let (mut sweep, mut most) = (Sweep::new(trace), vec![0; peaks.len()]);
    for events in BTreeSet::from_iter(moments.iter().map(|moment| moment.events)) {
        most.iter_mut().zip(sweep.by_stack(events)).for_each(|(most, held)| *most = held.bytes.max(*most));
    }
    let mut stacks = Vec::from_iter((0..peaks.len() as StackId).filter(|&stack| peaks[stack as usize] > 0));
    stacks.sort_by_key(|&stack| Reverse((most[stack as usize], peaks[stack as usize])));
    stacks
}

fn halved(samples: &[Step]) -> Vec<Step> {
    let (pairs, _) = samples.as_chunks();
    pairs.iter().map(|&[first, second]| if second.live > first.live { second } else { first }).collect()
}

/// `None` as soon as they take more than `room` bytes.
fn changes(trace: &Trace, table: &StackTable, stops: BTreeSet<usize>, room: usize) -> Option<Vec<Changes>> {
    let [mut held, mut shown] = [(); 2].map(|()| vec![Held::default(); table.row_count()]);
    let (mut steps, mut done, mut bytes) = (trace.steps(), 0, 0);
    let moments = stops.into_iter().map(|events| {
        for step in steps.by_ref().take(events - std::mem::replace(&mut done, events)) {
            held[table.row_of(step.stack)].follow(step);
        }
        let changed = (0..).zip(held.iter().zip(&mut shown)).filter(|(_, (held, shown))| *held != *shown);
        let rows = Vec::from_iter(changed.flat_map(|(row, (held, shown))| {
            *shown = *held;
            [row, held.bytes, held.blocks]
        }));
        bytes += MOMENT_BYTES + rows.iter().map(|number| number.max(&1).ilog10() as usize + 2).sum::<usize>();
        (bytes <= room).then(|| Changes { events, time: trace.time_after(events), rows })
    });
    moments.collect()
}

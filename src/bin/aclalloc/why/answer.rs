//! What `why` finds in one file. It is also the JSON.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use serde::Serialize;

use super::cause::Cause;
use super::remedies::Remedies;
use crate::story::{Moment, Share, Story, Sweep, When, telling_frames};
use crate::trace::{Frame, NO_STACK, StackId};

/// Of more failures, the earliest and the last are listed.
const MOST_FAILURES: usize = 8;
/// The sites of each moment other than the one that is explained.
const SITES_OF_OTHERS: usize = 10;

#[derive(Serialize)]
pub(super) struct Answer {
    pub(super) trace: String,
    pub(super) events: usize,
    pub(super) has_stacks: bool,
    /// The events after the end of the work.
    pub(super) teardown_events: usize,
    pub(super) failure_count: usize,
    /// The one that is explained.
    pub(super) moment: State,
    pub(super) peak: State,
    pub(super) end: State,
    pub(super) failures: Vec<State>,
    pub(super) growing: Vec<Growing>,
    pub(super) cause: Option<Cause>,
    pub(super) remedies: Option<Remedies>,
    pub(super) notes: Vec<String>,
}

/// What was live at a moment.
#[derive(Clone, Serialize)]
pub(super) struct State {
    #[serde(skip)]
    pub(super) when: When,
    pub(super) at: String,
    pub(super) after_events: usize,
    pub(super) time_us: Option<u64>,
    pub(super) live_bytes: u64,
    pub(super) live_blocks: u64,
    pub(super) failure: Option<Request>,
    pub(super) sites: Vec<Holder>,
}

#[derive(Clone, Serialize)]
pub(super) struct Request {
    pub(super) bytes: u64,
    pub(super) tag: Option<String>,
    pub(super) site: Option<String>,
    pub(super) stack: Vec<Frame>,
    pub(super) capacity_bytes: Option<u64>,
    pub(super) reserved_bytes: Option<u64>,
    pub(super) budget_bytes: Option<u64>,
    /// What was live, if the file does not reach back to the failure and so has other blocks.
    pub(super) unseen_live_bytes: Option<u64>,
}

#[derive(Clone, Serialize)]
pub(super) struct Holder {
    #[serde(flatten)]
    pub(super) site: Site,
    pub(super) bytes: u64,
    pub(super) blocks: u64,
    pub(super) kept_growing: bool,
    /// Of the first sites, the stack that holds the most, innermost frame first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) stack: Vec<Frame>,
}

#[derive(Serialize)]
pub(super) struct Growing {
    #[serde(flatten)]
    pub(super) site: Site,
    /// Both are `None` if only the library saw the growth.
    pub(super) from_bytes: Option<u64>,
    pub(super) rises: Option<usize>,
    pub(super) to_bytes: u64,
    pub(super) after_events: usize,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Site {
    /// As the text has it.
    pub(super) site: String,
    #[serde(flatten)]
    pub(super) frame: Frame,
}

impl Site {
    pub(super) fn of(frame: &Frame) -> Self {
        Self { site: frame.to_string(), frame: frame.clone() }
    }
}

impl Answer {
    pub(super) fn new(name: &str, story: &Story, moment: Moment) -> Result<Self> {
        let Story { trace, sites, growth, work_end } = story;
        let count = trace.failures.len();
        let listed = (1..=count).filter(|&number| number < MOST_FAILURES || number == count);
        let others =
            [When::Peak, When::End].into_iter().chain(listed.map(|number| When::Failure(Some(number))));
        let others: Vec<Moment> = others.map(|when| story.moment(Some(when))).collect::<Result<_>>()?;

        let mut sweep = Sweep::new(trace);
        let mut shares =
            BTreeMap::from_iter(others.iter().chain([&moment]).map(|each| (each.events, Vec::new())));
        shares.iter_mut().for_each(|(&events, shares)| *shares = sweep.by_site(events, sites));
        let state = |moment: Moment, most| State::new(story, moment, &shares[&moment.events], most);

        let growing = growth.iter().map(|growth| Growing {
            site: Site::of(sites.frame(growth.site)),
            from_bytes: (growth.rises > 0).then_some(growth.from_bytes),
            rises: (growth.rises > 0).then_some(growth.rises),
            to_bytes: growth.to_bytes,
            after_events: growth.until,
        });
        Ok(Self {
            trace: name.to_owned(),
            events: trace.lines.len(),
            has_stacks: trace.has_stacks,
            teardown_events: trace.lines.len() - work_end,
            failure_count: count,
            moment: state(moment, usize::MAX),
            peak: state(others[0], SITES_OF_OTHERS),
            end: state(others[1], SITES_OF_OTHERS),
            failures: others[2..].iter().map(|&failure| state(failure, SITES_OF_OTHERS)).collect(),
            growing: growing.collect(),
            cause: None,
            remedies: None,
            notes: trace.describe_notes(),
        })
    }
}

impl State {
    /// Lists at most `most` of the shares.
    pub(super) fn new(story: &Story, moment: Moment, shares: &[Share], most: usize) -> Self {
        let Story { trace, sites, growth, .. } = story;
        let frames = |stack: StackId| {
            let frames = telling_frames(&trace.stacks, stack).into_iter().filter(|_| trace.has_stacks);
            frames.map(|frame| trace.stacks.frame(frame).clone()).collect()
        };
        let live_bytes = shares.iter().map(|share| share.held.bytes).sum();
        let growing: HashSet<_> = growth.iter().map(|growth| growth.site).collect();
        let holder = |(rank, share): (usize, &Share)| Holder {
            site: Site::of(sites.frame(share.site)),
            bytes: share.held.bytes,
            blocks: share.held.blocks,
            kept_growing: growing.contains(&share.site),
            stack: if rank < SITES_OF_OTHERS { frames(share.stack) } else { Vec::new() },
        };
        let failure = moment.failure.map(|failure| Request {
            bytes: failure.size,
            tag: Some(trace.tags[usize::from(failure.tag)].clone()).filter(|tag| !tag.is_empty()),
            site: (failure.stack != NO_STACK).then(|| sites.frame(sites.of_stack(failure.stack)).to_string()),
            stack: frames(failure.stack),
            capacity_bytes: failure.room.map(|room| room.capacity),
            reserved_bytes: failure.room.map(|room| room.reserved),
            budget_bytes: failure.room.and_then(|room| room.budget),
            unseen_live_bytes: failure.unseen_live(live_bytes),
        });
        Self {
            when: moment.when,
            at: moment.name(),
            after_events: moment.events,
            time_us: moment.microseconds,
            live_bytes,
            live_blocks: shares.iter().map(|share| share.held.blocks).sum(),
            failure,
            sites: shares.iter().take(most).enumerate().map(holder).collect(),
        }
    }
}

//! What changed by site between two files.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

use super::answer::{Site, State};
use super::text::{NO_STACKS, describe_moment, listing, plural};
use crate::common::text::escape_controls;
use crate::output::size;
use crate::story::{Story, Sweep, When};
use crate::trace::{Format, Options};

#[derive(Serialize)]
pub(super) struct Changes {
    before: Side,
    after: Side,
    /// Largest first, whichever way.
    changes: Vec<Change>,
    unchanged_sites: usize,
}

#[derive(Serialize)]
struct Side {
    trace: String,
    has_stacks: bool,
    #[serde(flatten)]
    state: State,
}

#[derive(Serialize)]
struct Change {
    #[serde(flatten)]
    site: Site,
    change_bytes: i128,
    before_bytes: u64,
    after_bytes: u64,
    before_blocks: u64,
    after_blocks: u64,
}

impl Side {
    /// Keeps nothing else of the file, so that only one trace is in memory at a time.
    fn read(path: &Path, at: Option<When>, options: Options) -> Result<Self> {
        let (trace, story) = (path.display().to_string(), Story::open(path, options)?);
        // A snapshot was taken at the moment that its user cares about.
        let is_as_taken = story.trace.format != Format::RmmLog && story.trace.failures.is_empty();
        let moment = story
            .moment(at.or(is_as_taken.then_some(When::Event(story.trace.lines.len()))))
            .with_context(|| trace.clone())?;
        let shares = Sweep::new(&story.trace).by_site(moment.events, &story.sites);
        Ok(Self {
            trace,
            has_stacks: story.trace.has_stacks,
            state: State::new(&story, moment, &shares, usize::MAX),
        })
    }
}

impl Changes {
    pub(super) fn between(paths: [&Path; 2], at: Option<When>, options: Options) -> Result<Self> {
        let (before, after) = (Side::read(paths[0], at, options)?, Side::read(paths[1], at, options)?);
        let mut held = BTreeMap::<&Site, [(u64, u64); 2]>::new();
        for (index, side) in [&before, &after].into_iter().enumerate() {
            for holder in &side.state.sites {
                held.entry(&holder.site).or_default()[index] = (holder.bytes, holder.blocks);
            }
        }
        let changed = held.iter().filter(|(_, [before, after])| before != after);
        let mut changes = Vec::from_iter(changed.map(|(&site, &[before, after])| Change {
            site: site.clone(),
            change_bytes: i128::from(after.0) - i128::from(before.0),
            before_bytes: before.0,
            after_bytes: after.0,
            before_blocks: before.1,
            after_blocks: after.1,
        }));
        changes.sort_by_key(|change| Reverse(change.change_bytes.abs()));
        let unchanged_sites = held.len() - changes.len();
        Ok(Self { before, after, changes, unchanged_sites })
    }

    pub(super) fn text(&self, top: usize) -> String {
        let side = |label, Side { trace, state, .. }: &Side| {
            format!(
                "{label} {} live in {}, {}.\n",
                size(state.live_bytes),
                escape_controls(trace),
                describe_moment(state)
            )
        };
        let mut text = side("Before:", &self.before) + &side("After: ", &self.after);
        if self.changes.is_empty() {
            return text + "\nNo site has changed.";
        }
        let total = i128::from(self.after.state.live_bytes) - i128::from(self.before.state.live_bytes);
        text += &format!("\nWhat changed, {} in all:\n", signed(total));
        let row = |change: &Change| {
            let blocks = format!("{} -> {}", change.before_blocks, change.after_blocks);
            let figures = vec![
                signed(change.change_bytes),
                size(change.before_bytes),
                size(change.after_bytes),
                blocks,
            ];
            let mark = match (change.before_blocks, change.after_blocks) {
                (0, _) => "  (new)",
                (_, 0) => "  (gone)",
                _ => "",
            };
            (figures, format!("{}{mark}", change.site.site))
        };
        let (shown, rest) = self.changes.split_at(top.min(self.changes.len()));
        let mut rows = Vec::from_iter(shown.iter().map(row));
        if !rest.is_empty() {
            let figures = [
                signed(rest.iter().map(|change| change.change_bytes).sum()),
                "".into(),
                "".into(),
                "".into(),
            ];
            rows.push((figures.into(), plural(rest.len() as u64, "other site")));
        }
        text += &listing(&["change", "before", "after", "blocks"], rows);
        if self.unchanged_sites > 0 {
            text += &format!("\n  No change at {}.", plural(self.unchanged_sites as u64, "site"));
        }
        if !(self.before.has_stacks && self.after.has_stacks) {
            text += &format!("\n\n{NO_STACKS}");
        }
        text
    }
}

fn signed(bytes: i128) -> String {
    format!(
        "{}{}",
        if bytes < 0 { "-" } else { "+" },
        size(bytes.unsigned_abs().try_into().unwrap_or(u64::MAX))
    )
}

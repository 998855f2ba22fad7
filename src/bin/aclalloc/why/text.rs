//! The answer in sentences, for someone who has just seen their job fail.

use super::answer::{Answer, Growing, Holder, State};
use super::cause::{Cause, Facts};
use super::remedies::Remedies;
use crate::common::text::quoted;
use crate::output::{self, size};
use crate::story::When;

pub(super) const NO_STACKS: &str = "Without call stacks, blocks are grouped by tag and size. To see file:line, record with\n\
    `aclalloc run --stacks` or the setting stacks=on.";
const MOST_CALLERS: usize = 4;
const MOST_TAG_CHARS: usize = 60;
/// The pool's appetite with no limit is mentioned if it is more than one part in so many above its need.
const NOTABLE_PARTS: u64 = 10;

/// All that the file itself tells.
pub(super) fn findings(answer: &Answer, top: usize) -> String {
    let mut parts =
        vec![headline(answer), holders(&answer.moment, top), growing(answer, top), other_moments(answer)];
    parts.extend((!answer.has_stacks).then(|| NO_STACKS.to_owned()));
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n")
}

/// The cause and the remedies.
pub(super) fn verdict(answer: &Answer, facts: &Facts) -> String {
    let cause = answer.cause.filter(|_| facts.request.is_some()).map(|cause| explain(cause, facts));
    let remedies = answer.remedies.as_ref().map(|remedies| list_remedies(answer, remedies, facts));
    Vec::from_iter(cause.into_iter().chain(remedies)).join("\n\n")
}

pub(super) fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(super) fn describe_moment(state: &State) -> String {
    let time = state.time_us.filter(|&time| time > 0).map(|time| match time {
        ..1_000_000 => format!(", {:.1} ms in", time as f64 / 1e3),
        _ => format!(", {:.1} s in", time as f64 / 1e6),
    });
    let place = format!("after event {}{}", state.after_events, time.unwrap_or_default());
    match state.when {
        When::Peak => format!("at the peak ({place})"),
        When::End => format!("at the end of the work ({place})"),
        When::Failure(number) => format!("at failure {} ({place})", number.unwrap_or(1)),
        When::Event(_) | When::Microseconds(_) => place,
    }
}

/// A table of figures, each row with a site after it. That comes last, since it may be of any length.
pub(super) fn listing(headings: &[&str], rows: Vec<(Vec<String>, String)>) -> String {
    let headings = (headings.iter().map(ToString::to_string).collect(), "site".to_owned());
    let (figures, sites): (Vec<_>, Vec<_>) = [headings].into_iter().chain(rows).unzip();
    let table = output::table(&figures, 0);
    let width = table.lines().map(str::len).max().unwrap_or(0);
    Vec::from_iter(table.lines().zip(sites).map(|(line, site)| format!("  {line:width$}  {site}"))).join("\n")
}

fn headline(answer: &Answer) -> String {
    let state = &answer.moment;
    let (live, moment) = (size(state.live_bytes), describe_moment(state));
    let Some(request) = &state.failure else {
        let start = if answer.failure_count == 0 { "Nothing ran out of memory. " } else { "" };
        return format!("{start}{live} were live {moment}.");
    };
    let who = request.site.as_deref().unwrap_or("the program");
    let tag = request.tag.as_ref().map(|tag| format!(" under the tag {}", quoted(tag, MOST_TAG_CHARS)));
    let asked = format!("Out of memory: {who} asked for {}{}", size(request.bytes), tag.unwrap_or_default());
    match request.unseen_live_bytes {
        Some(unseen) => format!(
            "{asked}\nwhile {} were live. The file does not reach back so far, so the blocks below are its earliest.",
            size(unseen)
        ),
        None => format!("{asked}\nwhile {live} were live, {moment}."),
    }
}

fn holders(state: &State, top: usize) -> String {
    if state.sites.is_empty() {
        return String::new();
    }
    let figures = |bytes: u64, blocks: u64| {
        vec![
            size(bytes),
            format!("{:.0}%", 100.0 * bytes as f64 / state.live_bytes as f64),
            blocks.to_string(),
        ]
    };
    let row = |holder: &Holder| {
        let mark = if holder.kept_growing { "  <- kept growing" } else { "" };
        (figures(holder.bytes, holder.blocks), format!("{}{mark}", holder.site.site))
    };
    let (shown, rest) = state.sites.split_at(top.min(state.sites.len()));
    let mut rows = Vec::from_iter(shown.iter().map(row));
    if !rest.is_empty() {
        let sum = |field: fn(&Holder) -> u64| rest.iter().map(field).sum();
        rows.push((
            figures(sum(|each| each.bytes), sum(|each| each.blocks)),
            plural(rest.len() as u64, "other site"),
        ));
    }
    format!("What held the memory:\n{}", listing(&["live", "share", "blocks"], rows))
}

fn growing(answer: &Answer, top: usize) -> String {
    if answer.growing.is_empty() {
        return "No site kept growing, so this does not look like a leak.".into();
    }
    let mut text =
        "What kept growing (a leak does, and so does a first pass or a cache that fills):".to_owned();
    for (rank, Growing { site, from_bytes, rises, to_bytes, .. }) in
        answer.growing.iter().take(top).enumerate()
    {
        text += &match from_bytes.zip(*rises) {
            Some((from, rises)) => {
                format!("\n  {} went from {} to {} in {rises} steps", site.site, size(from), size(*to_bytes))
            }
            None => format!("\n  {} reached {}", site.site, size(*to_bytes)),
        };
        // The site may be a helper that many call.
        let holder = answer.moment.sites.iter().find(|holder| rank == 0 && holder.site == *site);
        let stack = holder.iter().flat_map(|holder| &holder.stack).skip_while(|frame| **frame != site.frame);
        for caller in stack.skip(1).filter(|frame| frame.is_users_own()).take(MOST_CALLERS) {
            text += &format!("\n    called from {caller}");
        }
    }
    if let Some(rest @ 1..) = answer.growing.len().checked_sub(top) {
        text += &format!("\n  and {}", plural(rest as u64, "other site"));
    }
    text
}

fn other_moments(answer: &Answer) -> String {
    let end = Some(&answer.end).filter(|end| end.after_events != answer.peak.after_events);
    let others = answer.failures.iter().chain([&answer.peak]).chain(end);
    let is_other = |state: &&State| {
        state.at != answer.moment.at
            && (state.failure.is_some() || state.after_events != answer.moment.after_events)
    };
    let row = |state: &State| {
        let asked = state.failure.as_ref().map_or(String::new(), |request| size(request.bytes));
        let largest =
            state.sites.first().map(|holder| format!("{} ({})", holder.site.site, size(holder.bytes)));
        (vec![state.at.clone(), size(state.live_bytes), asked], largest.unwrap_or_default())
    };
    let mut rows = Vec::from_iter(others.filter(is_other).map(row));
    if rows.is_empty() {
        return String::new();
    }
    let columns = if rows.iter().all(|(figures, _)| figures[2].is_empty()) { 2 } else { 3 };
    rows.iter_mut().for_each(|(figures, _)| figures.truncate(columns));
    let of_all = format!(", of {} in all", plural(answer.failure_count as u64, "failure"));
    let of_all = if answer.failure_count > answer.failures.len() { &of_all } else { "" };
    let table = listing(&["--at", "live", "asked for"][..columns], rows);
    format!("Other moments, each with its largest site{of_all}:\n{table}")
}

fn explain(cause: Cause, facts: &Facts) -> String {
    let (needed, capacity) = (size(facts.needed()), facts.room.map(|room| size(room.capacity)));
    let idle =
        facts.room.map_or("Enough memory".into(), |room| size(room.reserved.saturating_sub(facts.live)));
    match (cause, facts.room) {
        (Cause::LiveBytes, Some(room)) if facts.needed() <= room.capacity => format!(
            "Cause: live bytes. With the request they come to {needed}, which is nearly all of the {} that there were.",
            size(room.capacity)
        ),
        (Cause::LiveBytes, _) => {
            let had =
                capacity.map(|capacity| format!(", and there were only {capacity}")).unwrap_or_default();
            format!("Cause: live bytes. With the request they come to {needed}{had}.")
        }
        (Cause::Fragmentation, _) => {
            format!(
                "Cause: fragmentation. {idle} lay idle, but in pieces that were too small for the request."
            )
        }
        (Cause::OtherStreams, _) => {
            format!(
                "Cause: other streams' caches. {idle} lay idle, but too much of it was kept for other streams."
            )
        }
        (Cause::Budget, room) => format!(
            "Cause: the tag's budget of {}. Free some of the tag's blocks, or raise its budget.",
            size(room.and_then(|room| room.budget).unwrap_or(0))
        ),
        (Cause::Outside, _) => {
            let had = capacity.unwrap_or_else(|| format!("at least {}", size(facts.earlier_peak)));
            format!(
                "Cause: something that the file does not show. The request brings the live bytes to {needed}, and there was room\n\
                 for {had}. Look for another program on the device, a limit or a budget, or blocks that graphs or busy streams held."
            )
        }
    }
}

fn list_remedies(answer: &Answer, remedies: &Remedies, facts: &Facts) -> String {
    let Remedies { enough_bytes, live_bytes, fragmentation_bytes, other_streams_bytes, unlimited, .. } =
        remedies;
    let (heading, goal) = match facts.request {
        Some(_) => ("What would have helped", "to get past this request"),
        None => ("What the run needs", "for the whole run"),
    };
    let mut text = format!(
        "{heading}, by replay on aclalloc's pool:\n  A device with {} free is enough {goal}:\n    \
         {} for live bytes, {} for fragmentation and {} for other streams' caches.",
        size(*enough_bytes),
        size(*live_bytes),
        size(*fragmentation_bytes),
        size(*other_streams_bytes),
    );
    if let Some(room) =
        facts.room.filter(|room| room.reserved_for_stream.is_some() && *enough_bytes <= room.capacity)
    {
        text += &format!(
            "\n  So the pool would have fitted into the {} that there were. Try `aclalloc run`.",
            size(room.capacity)
        );
    }
    if let Some(enough) = remedies.enough_without_growth_bytes.filter(|enough| enough < enough_bytes) {
        let place = match &answer.growing[..] {
            [only] if answer.has_stacks => format!(" at {}", only.site.site),
            _ => String::new(),
        };
        text += &format!("\n  Without the growth{place}, {} is enough.", size(enough));
        if facts.request.is_some() {
            text += "\n  If it is a leak, a larger device only fails later.";
        }
    }
    if facts.request.is_none() && unlimited.peak_reserved_bytes > enough_bytes + enough_bytes / NOTABLE_PARTS
    {
        text += &format!(
            "\n  With no limit the pool takes {}, growing by {} for fragmentation and {} for other streams.",
            size(unlimited.peak_reserved_bytes),
            size(unlimited.grown_for_fragmentation_bytes),
            size(unlimited.grown_for_other_streams_bytes),
        );
    }
    if let Some(events) = remedies.replayed_events {
        text += &format!(
            "\n  These are estimates: the run is long, so the replays took the {events} events before its hardest moment."
        );
    }
    text
}

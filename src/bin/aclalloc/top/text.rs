//! A group as lines of text, with no control character in them.

use aclalloc::internal::{DeviceView, Group, MemberView, TagView};

use crate::common::text::escape_controls;
use crate::output::{self, table};

const HEADINGS: [&str; 6] = ["PID", "GUARANTEE", "LIMIT", "LIVE", "IDLE", "SLEEPING"];
const TAGS_SHOWN: usize = 3;

pub struct Line<'a> {
    pub text: String,
    pub role: Role<'a>,
}

#[derive(Clone, Copy)]
pub enum Role<'a> {
    Plain,
    Device(&'a DeviceView),
    Headings,
    Member(&'a DeviceView, &'a MemberView),
    Detail,
}

pub fn lines<'a>(group: &Group, devices: &'a [DeviceView]) -> Vec<Line<'a>> {
    let mut lines = Vec::new();
    let mut add = |role, text: &str| lines.push(Line { text: escape_controls(text), role });
    let folder =
        if group.name().contains('/') { String::new() } else { format!(", in {}", group.folder().display()) };
    add(
        Role::Plain,
        &format!(
            "Group {}{folder}{}",
            group.name(),
            if devices.is_empty() { ", has no members" } else { "" }
        ),
    );
    for device in devices {
        add(Role::Plain, "");
        add(Role::Device(device), &summary(device));
        let rows =
            [HEADINGS.map(String::from).to_vec()].into_iter().chain(device.members.iter().map(numbers));
        let numbers = table(&Vec::from_iter(rows), 0);
        let mut numbers = numbers.lines();
        add(Role::Headings, &format!("{}  COMMAND", numbers.next().unwrap_or_default()));
        for (member, numbers) in device.members.iter().zip(numbers) {
            add(Role::Member(device, member), &format!("{numbers}  {}", member.command));
            details(member).iter().for_each(|detail| add(Role::Detail, &format!("    {detail}")));
        }
    }
    lines
}

fn size(bytes: usize) -> String {
    output::size(bytes as u64)
}

fn summary(device: &DeviceView) -> String {
    let shared = if device.shared_bytes > 0 {
        format!(", {} of it shared", size(device.shared_bytes))
    } else {
        String::new()
    };
    format!(
        "{}: {} of {} held{shared} ({})",
        device.name,
        size(device.held_bytes),
        size(device.limit_bytes),
        device.id
    )
}

fn numbers(member: &MemberView) -> Vec<String> {
    let bounds = [Some(member.guarantee_bytes).filter(|&bytes| bytes > 0), member.limit_bytes];
    let figures = [member.live_bytes, member.idle_bytes, member.sleeping_bytes].map(size);
    let bounds = bounds.map(|bound| bound.map_or("-".into(), size));
    [member.pid.to_string()].into_iter().chain(bounds).chain(figures).collect()
}

fn details(member: &MemberView) -> Vec<String> {
    let tag = |tag: &TagView| match (tag.live_bytes, tag.sleeping_bytes) {
        (live, 0) => format!("{} {}", tag.name, size(live)),
        (0, sleeping) => format!("{} {} asleep", tag.name, size(sleeping)),
        (live, sleeping) => format!("{} {} and {} asleep", tag.name, size(live), size(sleeping)),
    };
    let tags = Vec::from_iter(member.tags.iter().take(TAGS_SHOWN).map(tag));
    let silence =
        || format!("does not answer: it holds {}, and the figures are old", size(member.held_bytes));
    let details =
        [(!member.answers).then(silence), (!tags.is_empty()).then(|| format!("tags: {}", tags.join(", ")))];
    details.into_iter().flatten().collect()
}

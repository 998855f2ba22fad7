//! A group as Prometheus text.

use std::fmt::Write;

use aclalloc::internal::{DeviceView, MemberView, TagView};

use crate::common::text::{escape_controls, prometheus_label};

/// The end of its name, its meaning, and its value unless it has none.
type Gauge<T> = (&'static str, &'static str, fn(&T) -> Option<usize>);

const OF_A_DEVICE: [Gauge<DeviceView>; 4] = [
    ("members", "The processes that share the device", |device| Some(device.members.len())),
    ("limit_bytes", "The most that the group may hold", |device| Some(device.limit_bytes)),
    ("held_bytes", "What the group holds, with shared memory once", |device| Some(device.held_bytes)),
    ("shared_bytes", "The memory that members share", |device| Some(device.shared_bytes)),
];

const OF_A_MEMBER: [Gauge<MemberView>; 8] = [
    ("member_up", "Whether the member has answered", |member| Some(member.answers.into())),
    ("member_guarantee_bytes", "What the member can always get", |member| Some(member.guarantee_bytes)),
    ("member_limit_bytes", "The member's own limit", |member| member.limit_bytes),
    ("member_held_bytes", "The member's physical memory", |member| Some(member.held_bytes)),
    ("member_live_bytes", "Its blocks that are awake", |member| member.answers.then_some(member.live_bytes)),
    ("member_idle_bytes", "Its memory that holds no block", |member| {
        member.answers.then_some(member.idle_bytes)
    }),
    ("member_sleeping_bytes", "Its blocks that are asleep", |member| {
        member.answers.then_some(member.sleeping_bytes)
    }),
    ("member_lendable_bytes", "The idle memory that others can have", |member| {
        member.answers.then_some(member.lendable_bytes)
    }),
];

const OF_A_TAG: [Gauge<TagView>; 2] = [
    ("tag_live_bytes", "The blocks of one of a member's largest tags that are awake", |tag| {
        Some(tag.live_bytes)
    }),
    ("tag_sleeping_bytes", "Those that are asleep", |tag| Some(tag.sleeping_bytes)),
];

pub fn text(group: &str, devices: &[DeviceView]) -> String {
    let devices = Vec::from_iter(
        devices.iter().map(|device| (labels("", [("group", group), ("device", &device.id)]), device)),
    );
    let (mut members, mut tags) = (Vec::new(), Vec::new());
    for (above, device) in &devices {
        for member in &device.members {
            let own = labels(
                above,
                [("member", &member.id), ("pid", &member.pid.to_string()), ("command", &member.command)],
            );
            tags.extend(member.tags.iter().map(|tag| (labels(&own, [("tag", &tag.name)]), tag)));
            members.push((own, member));
        }
    }
    [gauges(&OF_A_DEVICE, &devices), gauges(&OF_A_MEMBER, &members), gauges(&OF_A_TAG, &tags)].concat()
}

/// The format has an escape for a line's end. Other control characters are spelled out, for a terminal's sake.
fn labels<const COUNT: usize>(above: &str, own: [(&str, &str); COUNT]) -> String {
    let spelled = |value: &str| Vec::from_iter(value.split('\n').map(escape_controls)).join("\n");
    let own = own.map(|(name, value)| format!("{name}=\"{}\"", prometheus_label(&spelled(value))));
    [above, if above.is_empty() { "" } else { "," }, &own.join(",")].concat()
}

fn gauges<T>(gauges: &[Gauge<T>], subjects: &[(String, &T)]) -> String {
    let mut text = String::new();
    for (name, meaning, value) in gauges {
        let _ = writeln!(text, "# HELP aclalloc_group_{name} {meaning}.\n# TYPE aclalloc_group_{name} gauge");
        for (labels, value) in subjects.iter().filter_map(|(labels, subject)| Some((labels, value(subject)?)))
        {
            let _ = writeln!(text, "aclalloc_group_{name}{{{labels}}} {value}");
        }
    }
    text
}

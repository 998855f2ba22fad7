//! What can be done to a member from outside. Each returns a sentence that says what has happened.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use aclalloc::internal::{DeviceView, Group, MemberView};
use anyhow::{Context, Result, bail};

use crate::common::draft;
use crate::common::text::{Bytes, escape_controls};
use crate::output;

const PATIENCE: Duration = Duration::from_secs(4);
/// A long history takes a member seconds to write.
const SNAPSHOT_PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Subcommand)]
pub enum Action {
    /// Have a member give its idle memory back to the driver
    Trim {
        /// Its process id, or the id that --json gives
        member: String,
    },
    /// Change a member's own limit
    Limit {
        /// Its process id, or the id that --json gives
        member: String,
        /// Such as 8GiB, 50% or none
        amount: String,
    },
    /// Fetch a member's snapshot
    Snapshot {
        /// Its process id, or the id that --json gives
        member: String,
        /// The file to write [default: standard output]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
}

impl Action {
    pub fn run(&self, group: &Group, devices: &[DeviceView]) -> Result<()> {
        let (Self::Trim { member } | Self::Limit { member, .. } | Self::Snapshot { member, .. }) = self;
        let member = find(group, devices, member)?;
        let sentence = match self {
            Self::Trim { .. } => trim(group, member),
            Self::Limit { amount, .. } => limit(group, member, amount),
            Self::Snapshot { output: Some(file), .. } => save_snapshot(group, member, file),
            Self::Snapshot { output: None, .. } => return output::print(snapshot(group, member)?.trim_end()),
        };
        output::print(&escape_controls(&sentence?))
    }
}

fn find<'a>(group: &Group, devices: &'a [DeviceView], typed: &str) -> Result<&'a MemberView> {
    let mut members = Vec::from_iter(devices.iter().flat_map(|device| &device.members));
    members.sort_by_key(|member| (member.pid, &member.id));
    members.dedup_by_key(|member| &member.id);
    let is_meant = |member: &&MemberView| member.id == typed || typed.parse() == Ok(member.pid);
    match Vec::from_iter(members.iter().copied().filter(is_meant))[..] {
        [member] => Ok(member),
        [] if members.is_empty() => bail!("group {:?} has no members", group.name()),
        [] => {
            let pids = Vec::from_iter(members.iter().map(|member| member.pid.to_string()));
            bail!("group {:?} has no member {typed:?}; its processes are {}", group.name(), pids.join(", "))
        }
        ref several => {
            let ids = Vec::from_iter(several.iter().map(|member| member.id.as_str()));
            bail!("members in several containers have the process id {typed}; name one of {}", ids.join(", "))
        }
    }
}

pub fn trim(group: &Group, member: &MemberView) -> Result<String> {
    let released =
        group.trim(member, PATIENCE).with_context(|| format!("cannot trim process {}", member.pid));
    let (bytes, is_more_coming) = released?;
    let rest = if is_more_coming { "; more is idle, but its work has not ended" } else { "" };
    Ok(format!("process {} has released {}{rest}", member.pid, Bytes(bytes)))
}

pub fn limit(group: &Group, member: &MemberView, amount: &str) -> Result<String> {
    let context = || format!("cannot change the limit of process {}", member.pid);
    group.set_limit(member, amount, PATIENCE).with_context(context)?;
    Ok(format!("the limit of process {} is now {}", member.pid, amount.trim()))
}

fn snapshot(group: &Group, member: &MemberView) -> Result<String> {
    let patience = if member.answers { SNAPSHOT_PATIENCE } else { PATIENCE };
    group
        .snapshot(member, patience)
        .with_context(|| format!("cannot fetch the snapshot of process {}", member.pid))
}

pub fn save_snapshot(group: &Group, member: &MemberView, file: &Path) -> Result<String> {
    let snapshot = snapshot(group, member)?;
    draft::replace(file, |mut file| file.write_all(snapshot.as_bytes()))
        .with_context(|| format!("cannot write {}", file.display()))?;
    Ok(format!("the snapshot of process {} is in {}", member.pid, file.display()))
}

//! The neighbours in a process's own figures: its free memory, and the message when it runs out.

use std::cmp::Reverse;
use std::fmt::Write;
use std::time::Duration;

use crate::common::text::{Bytes, quoted};
use crate::error::Result;
use crate::group::requests::Report;
use crate::group::{self, Answers, Place, Record, Standing};
use crate::router::memory::DeviceMemory;

/// How long a figure waits for a neighbour, unless the timeout is shorter.
const PATIENCE: Duration = Duration::from_millis(500);
/// A request that has failed may have spent its timeout already.
const PATIENCE_AFTER_FAILURE: Duration = Duration::from_millis(50);
const MEMBERS_NAMED: usize = 8;
const COMMAND_CHARS: usize = 60;

/// The group as it is now.
pub(in crate::router) struct Neighbourhood {
    place: Place,
    standing: Standing,
    answers: Answers<Report>,
}

/// What the pool could add with the help of the neighbours' idle memory. No lock may be held.
pub(in crate::router) fn free_memory(memory: &DeviceMemory) -> Result<usize> {
    let Some(around) = Neighbourhood::survey(memory, PATIENCE, |other| other.surplus() > 0)? else {
        return memory.free_on_device();
    };
    // A member that does not answer would not lend either.
    let lendable =
        |lender: &Record| Some(around.answers.get(&lender.member)?.1.lendable.min(lender.surplus()));
    let idle = around.standing.lenders().filter_map(lendable).fold(0, usize::saturating_add);
    Ok(around.standing.room(memory.free_on_device()?, idle) / memory.page * memory.page)
}

impl Neighbourhood {
    /// `None` outside a group, or if its ledger cannot be read. No lock may be held.
    pub(in crate::router) fn after_failure(memory: &DeviceMemory) -> Option<Self> {
        Self::survey(memory, PATIENCE_AFTER_FAILURE, |other| other.held > 0).ok()?
    }

    fn survey(
        memory: &DeviceMemory,
        patience: Duration,
        is_asked: fn(&Record) -> bool,
    ) -> Result<Option<Self>> {
        let grants = &memory.ledger.grants;
        let Some((place, before)) = grants.place().zip(grants.standing()?) else { return Ok(None) };
        let members =
            Vec::from_iter(before.others.iter().filter(|other| is_asked(other)).map(|other| other.member));
        let answers = place.survey(&members, (patience.min(group::timeout()), false), |_| false);
        Ok(grants.standing()?.map(|standing| Self { place, standing, answers }))
    }

    /// The bound and the cure, if it is the group that keeps the process from adding `size` bytes.
    pub(in crate::router) fn obstacle(
        &self,
        memory: &DeviceMemory,
        size: usize,
    ) -> Option<(String, &'static str)> {
        let (bytes, free) = (size.checked_next_multiple_of(memory.page)?, memory.free_on_device().ok()?);
        let (standing, level) = (&self.standing, self.standing.own.held.saturating_add(bytes));
        let (group, limit) = (&self.place.folder, standing.set_limit());
        if let Some(limit) = limit.filter(|_| standing.over_limit(level) > 0) {
            let cure = "free some blocks here or in another member, or raise group_limit";
            return Some((format!("the limit of {group} is {}", Bytes(limit)), cure));
        }
        let (owed, cure) =
            (standing.owed(level), "free some blocks here or in another member, or lower a guarantee");
        if owed > 0 && (standing.over_limit(level) > 0 || standing.over_device(level, free) > 0) {
            return Some((format!("{} must stay free for other members of {group}", Bytes(owed)), cure));
        }
        let bound = format!("{group} shares the device's {}", Bytes(standing.limit()));
        (standing.over_limit(level) > 0).then_some((bound, "free some blocks here or in another member"))
    }

    /// A sentence on what the other members hold.
    pub(in crate::router) fn describe(&self) -> String {
        let mut others = Vec::from_iter(&self.standing.others);
        others.sort_by_key(|other| Reverse(other.held.max(other.stake.guarantee)));
        let mut parts =
            Vec::from_iter(others.iter().take(MEMBERS_NAMED).map(|other| self.describe_member(other)));
        if let Some(rest) = others.get(MEMBERS_NAMED..).filter(|rest| !rest.is_empty()) {
            let held = rest.iter().map(|other| other.held).fold(0, usize::saturating_add);
            parts.push(format!("{} more hold {}", rest.len(), Bytes(held)));
        }
        if others.is_empty() {
            parts.push("there is no other member".into());
        }
        if self.standing.shared() > 0 {
            parts.push(format!("{} are shared", Bytes(self.standing.shared())));
        }
        format!("In {}, {}. ", self.place.folder, parts.join("; "))
    }

    fn describe_member(&self, other: &Record) -> String {
        let answer = self.answers.get(&other.member);
        // A member in a container knows itself by another number.
        let pid = answer.map(|&(pid, _)| pid).filter(|&pid| pid != 0).unwrap_or(other.pid);
        let mut text =
            format!("process {pid} ({}) holds {}", quoted(&other.command, COMMAND_CHARS), Bytes(other.held));
        let _ = match answer {
            Some((_, report)) => write!(text, ", of which {} are live", Bytes(report.figures.live)),
            None if other.held > 0 => write!(text, " and does not answer"),
            None => Ok(()),
        };
        if other.stake.guarantee > 0 {
            let _ = write!(text, ", with a guarantee of {}", Bytes(other.stake.guarantee));
        }
        text
    }
}

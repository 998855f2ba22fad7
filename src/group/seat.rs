//! A member's seat at one device, and how it raises its stake there with no lock.
//!
//! # Invariant
//!
//! A member writes its bid and then reads the ledger, counting the others' bids as won. So of two that race for
//! the same room at least one sees the other, and withdraws. One that is stopped in between keeps the room that
//! it saw free, as it would a moment later.

use std::cell::OnceCell;
use std::thread;
use std::time::Duration;

use super::calls::Place;
use super::presence::Presence;
use super::record::{Header, MemberId, Record, Stake, random_number};
use super::standing::{Bids, Standing, sum};
use crate::common::text::Bytes;
use crate::config::GroupSettings;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::trace::now_in_microseconds;

/// How often a bid is made that only other bids stand against. The longest pause doubles each time.
const ROUNDS: u32 = 8;
const FIRST_PAUSE_MICROS: u64 = 50;
const OWN: u64 = 0;

pub(super) struct Seat {
    pub(super) place: Place,
    pub(super) device: Device,
    presence: Presence,
}

impl Seat {
    /// What the process holds already is entered as it is, whatever the limit.
    pub(super) fn new(
        place: Place,
        device: Device,
        member: MemberId,
        command: &str,
        held: usize,
    ) -> Result<Self> {
        let header = Header { device_name: device.name(), device_bytes: device.total_memory() };
        let mut presence = Presence::new(&place.folder, &place.device, header, member)?;
        let stake = Stake { granted: held, ..Stake::default() };
        presence.put(Record { held, stake, ..Record::new(member, OWN, command) })?;
        Ok(Self { place, device, presence })
    }

    /// A newcomer would take their memory for free room.
    pub(super) fn await_stragglers(&self, patience: Duration) {
        self.presence.await_stragglers(patience);
    }

    pub(super) fn own(&self) -> &Record {
        self.presence.get(OWN).expect("a seat starts with it")
    }

    /// For a change that needs nobody's leave. If it cannot be written, the next reading says why.
    pub(super) fn edit(&mut self, change: impl FnOnce(&mut Record)) {
        let mut own = self.own().clone();
        change(&mut own);
        own.stake.granted = own.stake.granted.min(own.stake.guarantee).max(own.held);
        if own != *self.own() {
            let _ = self.presence.put(own);
        }
    }

    pub(super) fn standing(&mut self) -> Result<Standing> {
        let records = self.read()?;
        Ok(self.standing_in(&records, Bids::Counted))
    }

    pub(super) fn others_records(&mut self) -> Result<Vec<Record>> {
        let own = self.own().member;
        Ok(self.read()?.into_iter().filter(|record| record.member != own).collect())
    }

    fn standing_in(&self, records: &[Record], bids: Bids) -> Standing {
        Standing::new(self.own(), records, bids, self.device.total_memory(), now_in_microseconds())
    }

    fn read(&mut self) -> Result<Vec<Record>> {
        let records = self.presence.read()?;
        if self.own().stake.limit.is_none() && self.own().bid.is_none() {
            let limit = self.standing_in(&records, Bids::Ignored).set_limit();
            self.edit(|own| own.adopted_limit = limit);
        }
        Ok(records)
    }

    pub(super) fn repair(&mut self) -> Result<()> {
        self.presence.repair()
    }

    /// Takes on the guarantee and the limit of the settings, and says whether they are new.
    pub(super) fn agree_to(&mut self, settings: GroupSettings) -> Result<bool> {
        let (total, earlier) = (self.device.total_memory(), self.own().stake);
        let guarantee = settings.guarantee.map_or(0, |guarantee| guarantee.bytes(total));
        let limit = settings.limit.map(|limit| limit.bytes(total));
        if (guarantee, limit) == (earlier.guarantee, earlier.limit) {
            return self.read().map(|_| false);
        }
        let (folder, ordinal) = (self.place.folder.clone(), self.device.ordinal());
        let refusal =
            |reason| Error::invalid(format!("{folder} refuses this process on device {ordinal}: {reason}"));
        let terms = Stake { guarantee, limit, ..earlier };
        self.raise(OWN, terms, |standing| objection(standing, terms).map(refusal).map_or(Ok(()), Err))?;
        self.edit(|own| own.adopted_limit = own.adopted_limit.filter(|_| limit.is_none()));
        Ok(true)
    }

    /// Gets leave to hold `level`, which lasts until the next `edit` or, within the guarantee, for good.
    pub(super) fn grant(&mut self, level: usize, checks_device: bool) -> Result<()> {
        let (stake, has_room) = (self.own().stake, self.judge_of_room(checks_device));
        if level <= stake.granted {
            return Ok(());
        }
        self.raise(OWN, Stake { granted: level, ..stake }, |standing| has_room(standing, level))
    }

    pub(super) fn hold_shared(&mut self, entry: u64, bytes: usize) -> Result<()> {
        if self.presence.get(entry).is_some() {
            return Ok(());
        }
        let (own, has_room) = (self.own(), self.judge_of_room(false));
        // It lies in nobody's guarantee.
        let level = own.held.max(own.stake.guarantee).saturating_add(bytes);
        let judge = |standing: &Standing| match standing.has_room_for(entry, bytes) {
            true => Ok(()),
            false => has_room(standing, level),
        };
        let entered = self.presence.put(Record::new(own.member, entry, ""));
        let outcome =
            entered.and_then(|()| self.raise(entry, Stake { granted: bytes, ..Stake::default() }, judge));
        outcome.inspect_err(|_| self.presence.remove(entry))
    }

    /// For shared memory that the process holds already, whatever the limit.
    pub(super) fn enter_shared(&mut self, entry: u64, bytes: usize) -> Result<()> {
        let stake = Stake { granted: bytes, ..Stake::default() };
        self.presence.put(Record { stake, ..Record::new(self.own().member, entry, "") })
    }

    pub(super) fn release_shared(&mut self, entry: u64) {
        self.presence.remove(entry);
    }

    /// Unless the caller insists, the driver is asked only if its free memory is owed to others.
    fn judge_of_room(&self, checks_device: bool) -> impl Fn(&Standing, usize) -> Result<()> + use<> {
        let (device, free) = (self.device, OnceCell::new());
        move |standing, level| {
            if standing.over_limit(level) > 0 {
                return Err(over_group_limit());
            }
            if (checks_device || standing.owed(level) > 0) && !device.shares_host_memory() {
                let free = free.get_or_init(|| device.memory_info().map(|info| info.free)).clone()?;
                if standing.over_device(level, free) > 0 {
                    return Err(Error::out_of_memory(
                        "the device has no room beside what is due to the group",
                    ));
                }
            }
            Ok(())
        }
    }

    fn raise(&mut self, entry: u64, bid: Stake, judge: impl Fn(&Standing) -> Result<()>) -> Result<()> {
        let mut outcome = Ok(());
        for round in 0..ROUNDS {
            if round > 0 {
                thread::sleep(Duration::from_micros(random_number() % (FIRST_PAUSE_MICROS << round)));
            }
            let records = self.read()?;
            judge(&self.standing_in(&records, Bids::Ignored))?;
            outcome =
                judge(&self.standing_in(&records, Bids::Counted)).and_then(|()| self.bid(entry, bid, &judge));
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    fn bid(&mut self, entry: u64, bid: Stake, judge: impl Fn(&Standing) -> Result<()>) -> Result<()> {
        let before = self.presence.get(entry).expect("only a record is raised").clone();
        let written = self.presence.put(Record { bid: Some(bid), ..before.clone() });
        let outcome = written.and_then(|()| judge(&self.standing()?));
        // If this fails, the bid stays in the file, and covers either stake.
        let _ = self.presence.put(if outcome.is_ok() { Record { stake: bid, ..before } } else { before });
        outcome
    }
}

/// Why a member cannot have this guarantee and this limit.
fn objection(standing: &Standing, terms: Stake) -> Option<String> {
    let mut named = standing.others.iter().filter_map(|other| Some((other.pid, other.stake.limit?)));
    if let Some(own) = terms.limit
        && let Some((pid, theirs)) = named.find(|&(_, theirs)| theirs != own)
    {
        return Some(format!(
            "the members disagree on group_limit, which is {} here and {} in process {pid}; give all the same, \
             or leave it out to take the group's",
            Bytes(own),
            Bytes(theirs)
        ));
    }
    let mut agreed = standing.clone();
    agreed.own.stake = terms;
    let guaranteed = || standing.others.iter().filter(|other| other.stake.guarantee > 0);
    let total = sum(guaranteed().map(|other| other.stake.guarantee).chain([terms.guarantee]));
    (total > agreed.limit()).then(|| {
        let others =
            guaranteed().map(|other| format!(", {} in process {}", Bytes(other.stake.guarantee), other.pid));
        format!(
            "the guarantees would add up to {}, which is more than the group's limit of {} (guarantee is {} \
             here{}); lower a guarantee or raise group_limit",
            Bytes(total),
            Bytes(agreed.limit()),
            Bytes(terms.guarantee),
            others.collect::<String>()
        )
    })
}

pub(crate) fn over_group_limit() -> Error {
    Error::out_of_memory("the group's limit leaves no room")
}

//! What the ledger allows one member. Numbers only.
//!
//! A guarantee that its member does not use goes to nobody else. Any memory that a process holds can become
//! live on its warm path, which asks no one, so there is none that could surely be had back.

use std::collections::BTreeMap;

use super::record::{Record, Stake};

/// Whether the others' bids count as if they had been won.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Bids {
    Counted,
    Ignored,
}

#[derive(Clone, Debug)]
pub(crate) struct Standing {
    pub(crate) own: Record,
    /// The other members' own records, with only those wants that come before this member's.
    pub(crate) others: Vec<Record>,
    /// The bytes of each piece of shared memory, by its entry.
    entries: BTreeMap<u64, usize>,
    /// Likewise without the bids.
    granted_entries: BTreeMap<u64, usize>,
    device_bytes: usize,
    has_bids: bool,
}

impl Standing {
    /// `now` is in microseconds since 1970.
    pub(super) fn new(own: &Record, records: &[Record], bids: Bids, device_bytes: usize, now: u64) -> Self {
        let own_turn =
            if own.wanted.level > 0 { (own.wanted.since, own.member) } else { (u64::MAX, own.member) };
        let (mut others, mut has_bids) = (Vec::new(), false);
        let (granted_entries, mut records) = (entries(records), records.to_vec());
        for record in records.iter_mut().filter(|record| record.member != own.member) {
            has_bids |= record.bid.is_some();
            if let Some(bid) = record.bid.filter(|_| bids == Bids::Counted) {
                let Stake { granted, guarantee, limit } = record.stake;
                let (granted, guarantee) = (granted.max(bid.granted), guarantee.max(bid.guarantee));
                record.stake = Stake { granted, guarantee, limit: bid.limit.or(limit) };
            }
            if record.wanted.until < now || (record.wanted.since, record.member) > own_turn {
                record.wanted.level = 0;
            }
            others.extend((record.entry == 0).then(|| record.clone()));
        }
        Self { own: own.clone(), others, entries: entries(&records), granted_entries, device_bytes, has_bids }
    }

    pub(crate) fn limit(&self) -> usize {
        self.set_limit().unwrap_or(self.device_bytes)
    }

    pub(crate) fn set_limit(&self) -> Option<usize> {
        set_limit(self.others.iter().chain([&self.own]))
    }

    pub(crate) fn shared(&self) -> usize {
        sum(self.entries.values().copied())
    }

    /// Whether a holder of this shared memory has won room for it. A bid is no proof, since it may yet fail.
    pub(super) fn has_room_for(&self, entry: u64, bytes: usize) -> bool {
        self.granted_entries.get(&entry).is_some_and(|&granted| granted >= bytes)
    }

    /// The members whose releases would help this one.
    pub(crate) fn lenders(&self) -> impl Iterator<Item = &Record> {
        self.others.iter().filter(|other| other.surplus() > 0)
    }

    /// Whether another member's request is under way. Even one that has been served keeps its memory from being
    /// lent until it has ended.
    pub(crate) fn is_unsettled(&self) -> bool {
        self.has_bids || self.others.iter().any(|other| other.wanted.level > 0)
    }

    /// The most that the member may hold now.
    pub(crate) fn ceiling(&self) -> usize {
        let within = |claims: usize| self.limit().saturating_sub(claims);
        let Stake { granted, guarantee, .. } = self.own.stake;
        granted.max(guarantee.min(within(self.claims(0)))).max(within(self.claims(usize::MAX)))
    }

    /// What the others would have to release before the limit lets the member hold `level`.
    pub(crate) fn over_limit(&self, level: usize) -> usize {
        let is_granted = level <= self.own.stake.granted;
        if is_granted { 0 } else { level.saturating_add(self.claims(level)).saturating_sub(self.limit()) }
    }

    /// Likewise before a device with `free` bytes does. Contexts and strangers take up memory too, so it can
    /// be full below the limit.
    pub(crate) fn over_device(&self, level: usize, free: usize) -> usize {
        level.saturating_sub(self.own.held).saturating_add(self.owed(level)).saturating_sub(free)
    }

    /// How much more the member could hold on such a device, if the others released so many bytes.
    pub(crate) fn room(&self, free: usize, released: usize) -> usize {
        let (limit, free) = (self.limit().saturating_add(released), free.saturating_add(released));
        let room = |level: usize| {
            let within_limit =
                limit.saturating_sub(self.claims(level)).max(self.own.stake.granted).min(level);
            within_limit.saturating_sub(self.own.held).min(free.saturating_sub(self.owed(level)))
        };
        room(self.own.stake.guarantee).max(room(usize::MAX))
    }

    /// The memory that must stay free for the others while the member holds `level`.
    pub(crate) fn owed(&self, level: usize) -> usize {
        let unused = self.others.iter().map(|other| other.due().saturating_sub(other.held));
        if level <= self.own.stake.guarantee { 0 } else { sum(unused) }
    }

    /// The part of the limit that is not the member's while it holds `level`. Within its guarantee it comes
    /// before all that others do not have yet.
    fn claims(&self, level: usize) -> usize {
        let is_guaranteed = level <= self.own.stake.guarantee;
        let claim = |other: &Record| other.stake.granted.max(if is_guaranteed { 0 } else { other.due() });
        sum(self.others.iter().map(claim).chain([self.shared()]))
    }
}

impl Record {
    /// What its member gets before others do.
    fn due(&self) -> usize {
        self.stake.guarantee.max(self.wanted.level)
    }

    /// What others would gain if its member released everything.
    pub(crate) fn surplus(&self) -> usize {
        self.held.saturating_sub(self.due())
    }
}

/// The limit that these members name, or else the one that they have taken over from members who are gone.
pub(super) fn set_limit<'a>(members: impl Iterator<Item = &'a Record> + Clone) -> Option<usize> {
    let named = members.clone().filter_map(|member| member.stake.limit).min();
    named.or_else(|| members.filter_map(|member| member.adopted_limit).min())
}

/// The bytes of each piece of shared memory, by its entry.
pub(super) fn entries(records: &[Record]) -> BTreeMap<u64, usize> {
    let holds = records.iter().filter(|record| record.entry != 0 && record.stake.granted > 0);
    let mut entries = BTreeMap::new();
    // Two that race to be the first may have different sizes in mind.
    for Record { entry, stake, .. } in holds {
        let bytes = entries.entry(*entry).or_default();
        *bytes = stake.granted.max(*bytes);
    }
    entries
}

/// Whatever a ledger says, no sum overflows.
pub(super) fn sum(sizes: impl Iterator<Item = usize>) -> usize {
    sizes.fold(0, usize::saturating_add)
}

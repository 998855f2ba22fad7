//! What a device's models could give up, now and once their stays have ended.

use std::collections::BTreeMap;

use super::roster::{self, Model, Roster, is_pinned};
use super::swap;
use crate::books::tag::TagId;
use crate::error::Result;
use crate::router::memory::DeviceMemory;

/// A device at one moment.
pub(super) struct Outlook<'a> {
    memory: &'a DeviceMemory,
    /// Free or idle. Live blocks may pin some of that.
    room: usize,
    /// What the pool holds above a limit that was lowered.
    excess: usize,
    of_models: BTreeMap<TagId, usize>,
}

impl<'a> Outlook<'a> {
    pub(super) fn new(memory: &'a DeviceMemory, free: usize) -> Self {
        let excess = memory.ledger.limit().map_or(0, |limit| memory.ledger.reserved().saturating_sub(limit));
        Self { memory, room: free + memory.ledger.idle(), excess, of_models: memory.pool.bytes_of_models() }
    }

    /// Those that could sleep now, the least recently used first.
    pub(super) fn resting(&self, roster: &Roster, spared: &[TagId]) -> Vec<(TagId, usize)> {
        let rests =
            |tag: &TagId, model: &Model| model.stays == 0 && model.swap.is_none() && !spared.contains(tag);
        let models = roster.models.iter().filter(|&(tag, model)| rests(tag, model) && !is_pinned(*tag));
        let mut resting: Vec<_> = models
            .filter_map(|(tag, model)| Some((model.used_at, *tag, *self.of_models.get(tag)?)))
            .collect();
        resting.sort_unstable();
        resting.into_iter().map(|(_, tag, bytes)| (tag, bytes)).collect()
    }

    fn resting_bytes(&self, roster: &Roster, spared: &[TagId]) -> usize {
        self.resting(roster, spared).iter().map(|(_, bytes)| bytes).sum()
    }

    /// How many of `size` bytes cannot be had without waiting for a stay to end.
    pub(super) fn shortfall(&self, roster: &Roster, size: usize, spared: &[TagId]) -> usize {
        size.saturating_add(self.excess).saturating_sub(self.room + self.resting_bytes(roster, spared))
    }

    /// Whether the stays that are free to end may give enough for `size` bytes.
    pub(super) fn has_hope(&self, roster: &Roster, size: usize, spared: &[TagId]) -> bool {
        // For each model: whether some stay can end, and whether all can.
        let mut active = BTreeMap::new();
        for guest in roster.inside.values() {
            let ((some, all), can_end) =
                (active.entry(guest.model).or_insert((false, true)), !roster.is_stuck(guest));
            (*some, *all) = (*some | can_end, *all & can_end);
        }
        let gain = |(tag, (_, can_all_end)): (TagId, (bool, bool))| {
            let own = self.of_models.get(&tag).copied().unwrap_or(0);
            let resident = self.memory.accounts.get(tag).map_or(0, |account| account.usage().resident());
            if can_all_end && !is_pinned(tag) { resident.max(own) } else { resident.saturating_sub(own) }
        };
        let later: usize = active.into_iter().filter(|(_, (some, _))| *some).map(gain).sum();
        later > 0 && self.shortfall(roster, size, spared) <= later
    }
}

/// For another process: puts the least recently used resting model to sleep. False if none can.
pub(in crate::router) fn put_one_to_sleep(memory: &DeviceMemory) -> Result<bool> {
    let (outlook, mut spared) = (Outlook::new(memory, 0), Vec::new());
    loop {
        let roster = roster::lock();
        let Some(&(victim, _)) = outlook.resting(&roster, &spared).first() else { return Ok(false) };
        match swap::evict(roster, memory, victim) {
            Err(error) if swap::is_obstacle(&error) => spared.push(victim),
            outcome => return outcome.map(|()| true),
        }
    }
}

/// What that could release in all. It makes no driver call.
pub(in crate::router) fn resting_bytes(memory: &DeviceMemory) -> usize {
    let outlook = Outlook::new(memory, 0);
    outlook.resting_bytes(&roster::lock(), &[])
}

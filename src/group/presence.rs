//! A member's records in one device's ledger. It keeps them in memory too, so they outlast the file.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use std::{fs, thread};

use super::folder::Folder;
use super::ledger::{AtPath, Ledger};
use super::record::{Header, MemberId, Record};
use super::whereabouts::Whereabouts;
use crate::error::Result;

const PAUSE_FOR_STRAGGLERS: Duration = Duration::from_millis(5);

pub(super) struct Presence {
    folder: Folder,
    device: String,
    header: Header,
    member: MemberId,
    ledger: Ledger,
    whereabouts: Option<Whereabouts>,
    /// Deleted ledgers, oldest first, with members that have yet to notice.
    former: Vec<Ledger>,
    /// By entry, each with its slot.
    records: BTreeMap<u64, (u64, Record)>,
}

impl Presence {
    pub(super) fn new(folder: &Folder, device: &str, header: Header, member: MemberId) -> Result<Self> {
        let ledger = enter(folder, device, &header, member)?;
        let whereabouts = Whereabouts::mark(folder, device, ledger.inode());
        let (folder, device, (former, records)) = (folder.clone(), device.to_owned(), Default::default());
        Ok(Self { folder, device, header, member, ledger, whereabouts, former, records })
    }

    /// Returns once the members of a deleted ledger have come over to this one, or after so long.
    pub(super) fn await_stragglers(&self, patience: Duration) {
        let start = Instant::now();
        while self.whereabouts.as_ref().is_some_and(Whereabouts::is_anybody_elsewhere)
            && self.ledger.at_path() == AtPath::Itself
            && start.elapsed() < patience
        {
            thread::sleep(PAUSE_FOR_STRAGGLERS);
        }
    }

    pub(super) fn get(&self, entry: u64) -> Option<&Record> {
        self.records.get(&entry).map(|(_, record)| record)
    }

    /// A record that has a slot is kept even if it cannot be written.
    pub(super) fn put(&mut self, record: Record) -> Result<()> {
        let slot = match self.records.get(&record.entry) {
            Some(&(slot, _)) => slot,
            None => self.ledger.claim_slot(|slot| self.records.values().any(|&(ours, _)| ours == slot))?,
        };
        let written = self.ledger.write(slot, &record);
        self.records.insert(record.entry, (slot, record));
        written
    }

    pub(super) fn remove(&mut self, entry: u64) {
        if let Some((slot, _)) = self.records.remove(&entry) {
            // What stays in the file only keeps others from some room, until this member leaves.
            let _ = self.ledger.vacate(slot);
        }
    }

    /// The records of all living members, this one's too.
    pub(super) fn read(&mut self) -> Result<Vec<Record>> {
        // With nothing at the path, all the members are still on the deleted file.
        if self.ledger.at_path() == AtPath::Another {
            self.move_on()?;
        }
        // A member enters the new file before it leaves the old one, so in this order it is seen in one.
        let mut records = BTreeMap::new();
        let mut note = |found: Vec<Record>| {
            records.extend(found.into_iter().map(|record| ((record.member, record.entry), record)));
        };
        self.former.retain(|former| {
            let living = former.read(None).map(|contents| contents.living).unwrap_or_default();
            let is_in_use = !living.is_empty();
            note(living);
            is_in_use
        });
        note(self.ledger.read(Some(self.member))?.living);
        let is_intact = self.records.keys().all(|&entry| records.contains_key(&(self.member, entry)));
        if is_intact { Ok(records.into_values().collect()) } else { Err(self.ledger.corrupt()) }
    }

    /// Writes the records to a new ledger, if theirs has been deleted.
    pub(super) fn repair(&mut self) -> Result<()> {
        if self.ledger.at_path() == AtPath::Itself { Ok(()) } else { self.move_on() }
    }

    fn move_on(&mut self) -> Result<()> {
        let ledger = enter(&self.folder, &self.device, &self.header, self.member)?;
        let mut moved: BTreeMap<_, (u64, Record)> = BTreeMap::new();
        for (&entry, (_, record)) in &self.records {
            let slot = ledger.claim_slot(|slot| moved.values().any(|&(ours, _)| ours == slot))?;
            ledger.write(slot, record)?;
            moved.insert(entry, (slot, record.clone()));
        }
        self.records = moved;
        self.whereabouts = Whereabouts::mark(&self.folder, &self.device, ledger.inode());
        let former = std::mem::replace(&mut self.ledger, ledger);
        let left = former.leave();
        self.former.push(former);
        left
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        // The member may live on in other ledgers, and its socket must not be taken for a dead one's.
        Vec::from_iter(self.records.keys().copied()).into_iter().for_each(|entry| self.remove(entry));
    }
}

/// Also clears away the sockets of members that were killed.
fn enter(folder: &Folder, device: &str, header: &Header, member: MemberId) -> Result<Ledger> {
    let ledger = Ledger::open(folder, device, header)?;
    for dead in ledger.read(Some(member))?.dead {
        let _ = fs::remove_file(folder.socket(dead));
    }
    ledger.enter(member).map(|()| ledger)
}

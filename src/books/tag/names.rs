//! Which name has which slot, and what is remembered of the names that have none.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{CStr, CString};
use std::sync::Arc;

use crate::config::TagSettings;

/// So many names can have slots at once. Of those that have none, as many again are remembered.
pub(crate) const MAX_TAGS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct TagId(pub(crate) u32);

/// The statistics that outlast a tag's blocks on one device, in the order of its account's.
pub(crate) type Past = (i32, [usize; PAST_FIGURES]);
pub(crate) const PAST_FIGURES: usize = 9;

struct Entry {
    slot: Option<TagId>,
    c_name: Arc<CStr>,
    /// Only while it has no slot.
    past: Vec<Past>,
}

#[derive(Default)]
struct Occupant {
    /// `None` while the slot changes hands.
    name: Option<Arc<str>>,
    /// The second name of a stream's tag that is handed on.
    alias: Option<String>,
    settings: TagSettings,
    holders: usize,
    /// The clock when it was last held.
    held_at: u64,
    edition: u64,
}

pub(crate) struct Names {
    entries: BTreeMap<Arc<str>, Entry>,
    /// In the order of their making.
    made: VecDeque<Arc<str>>,
    occupants: BTreeMap<TagId, Occupant>,
    clock: u64,
}

impl Names {
    pub(super) const fn new() -> Self {
        Self { entries: BTreeMap::new(), made: VecDeque::new(), occupants: BTreeMap::new(), clock: 0 }
    }

    pub(crate) fn slot_count(&self) -> usize {
        self.occupants.len()
    }

    pub(crate) fn slot_of(&self, name: &str) -> Option<TagId> {
        self.entries.get(name)?.slot
    }

    pub(crate) fn slot_by_alias(&self, alias: &str) -> Option<TagId> {
        let answers = |occupant: &Occupant| occupant.alias.as_deref() == Some(alias);
        self.occupants.iter().find(|(_, occupant)| answers(occupant)).map(|(&slot, _)| slot)
    }

    pub(crate) fn alias_of(&mut self, slot: TagId) -> &mut Option<String> {
        &mut self.occupant(slot).alias
    }

    /// `None` for a name that has a slot, or is unknown.
    pub(crate) fn past_of(&self, name: &str) -> Option<Vec<Past>> {
        self.entries.get(name).filter(|entry| entry.slot.is_none()).map(|entry| entry.past.clone())
    }

    pub(crate) fn all_pasts(&mut self) -> impl Iterator<Item = &mut Past> {
        self.entries.values_mut().flat_map(|entry| &mut entry.past)
    }

    pub(crate) fn sorted(&self) -> Vec<String> {
        self.entries.keys().map(|name| name.to_string()).collect()
    }

    pub(crate) fn made_at(&self, index: usize) -> Option<Arc<str>> {
        self.made.get(index).cloned()
    }

    pub(crate) fn c_name(&self, name: &str) -> Option<Arc<CStr>> {
        self.entries.get(name).map(|entry| Arc::clone(&entry.c_name))
    }

    /// The slots that nobody holds and that have no settings, each with when it was last held, the latest first.
    pub(crate) fn unused(&self) -> Vec<(u64, TagId)> {
        let is_unused = |occupant: &Occupant| occupant.holders == 0 && occupant.settings.are_plain();
        let unused = self.occupants.iter().filter(|(_, occupant)| is_unused(occupant));
        let mut unused: Vec<_> = unused.map(|(&slot, occupant)| (occupant.held_at, slot)).collect();
        unused.sort_unstable_by(|left, right| right.cmp(left));
        unused
    }

    /// Takes an unused slot from its name, unless it has been held since.
    pub(crate) fn vacate(&mut self, (held_at, slot): (u64, TagId), past: Vec<Past>) -> bool {
        let occupant = self.occupant(slot);
        if occupant.held_at != held_at {
            return false;
        }
        if let Some(entry) = occupant.name.take().and_then(|name| self.entries.get_mut(&name)) {
            (entry.slot, entry.past) = (None, past);
        }
        true
    }

    /// Gives a new or vacated slot to a name that has none, and no NUL.
    pub(crate) fn settle(&mut self, name: &str, slot: TagId) -> TagId {
        let name =
            self.entries.get_key_value(name).map_or_else(|| name.into(), |(known, _)| Arc::clone(known));
        let entry = self.entries.entry(Arc::clone(&name)).or_insert_with(|| {
            self.made.push_back(Arc::clone(&name));
            Entry { slot: None, c_name: CString::new(&*name).unwrap_or_default().into(), past: Vec::new() }
        });
        (entry.slot, entry.past) = (Some(slot), Vec::new());
        let occupant = self.occupant(slot);
        (occupant.name, occupant.settings) = (Some(name), TagSettings::default());
        self.forget_oldest();
        slot
    }

    fn forget_oldest(&mut self) {
        if self.entries.len() > MAX_TAGS + self.occupants.len()
            && let Some(at) = self.made.iter().position(|name| self.slot_of(name).is_none())
        {
            self.made.remove(at).and_then(|name| self.entries.remove(&name));
        }
    }

    pub(super) fn hold(&mut self, slot: TagId) {
        self.clock += 1;
        let (now, occupant) = (self.clock, self.occupant(slot));
        (occupant.holders, occupant.held_at) = (occupant.holders + 1, now);
    }

    pub(super) fn let_go(&mut self, slot: TagId) {
        self.occupant(slot).holders -= 1;
    }

    pub(super) fn name_of(&self, slot: TagId) -> Option<Arc<str>> {
        self.occupants.get(&slot)?.name.clone()
    }

    pub(super) fn settings_of(&self, slot: TagId) -> TagSettings {
        self.occupants.get(&slot).map(|occupant| occupant.settings).unwrap_or_default()
    }

    pub(super) fn edit(&mut self, slot: TagId, edit: impl FnOnce(TagSettings) -> TagSettings) -> TagSettings {
        let Some(occupant) = self.occupants.get_mut(&slot) else { return TagSettings::default() };
        let earlier = occupant.settings;
        occupant.settings = edit(earlier);
        occupant.edition += u64::from(occupant.settings.read_only != earlier.read_only);
        earlier
    }

    pub(super) fn read_only_edition(&self, slot: TagId) -> Option<u64> {
        let occupant = self.occupants.get(&slot)?;
        (occupant.settings.read_only == Some(true)).then_some(occupant.edition)
    }

    pub(super) fn begin_edition(&mut self, slot: TagId) {
        self.occupant(slot).edition += 1;
    }

    fn occupant(&mut self, slot: TagId) -> &mut Occupant {
        self.occupants.entry(slot).or_default()
    }
}

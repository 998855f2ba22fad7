//! Tags: names under which blocks are counted, budgeted and put to sleep.
//!
//! # Invariant
//!
//! A [`TagId`] numbers a *slot*, to which accounts, sections and heaps belong for good. A name has its slot
//! while it is [`Held`], has settings or has blocks. After that the slot may go to another name, so that a tag
//! for each request adds nothing. A forked child inherits the names and their settings.

pub(crate) mod frames;
pub(super) mod names;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use self::names::Names;
pub(crate) use self::names::TagId;
use super::table::Table;
use crate::config::{self, TagSettings};
use crate::process::Inherited;

/// No tag's number.
const UNREAD: u32 = u32::MAX;

/// `None` for a slot that takes names.
static SLOTS: Table<(TagId, Option<Blend>)> = Table::new();
static NAMES: Inherited<Names> = Inherited::new(Names::new());
static BLENDS: Inherited<BTreeMap<Blend, TagId>> = Inherited::new(BTreeMap::new());
/// The number of the process's tag. The environment is read before any tag is made or looked for.
static OF_PROCESS: AtomicU32 = AtomicU32::new(UNREAD);

/// What a block is to its model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    /// Scratch or a result, which never sleeps with the model.
    Working,
    Loaded,
    /// In a graph's pool. Replays write there, however read-only the model is.
    Graph,
}

/// A model's blocks of one role and one plain tag, if any. They count for both tags.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Blend {
    pub(crate) model: TagId,
    pub(crate) role: Role,
    pub(crate) plain: TagId,
}

/// Keeps a name in its slot.
pub(crate) struct Held(TagId);

impl TagId {
    pub(crate) const NONE: Self = Self(0);

    /// The tag of the blocks that get none from a scope or a stream.
    #[inline]
    pub(crate) fn of_process() -> Self {
        match OF_PROCESS.load(Acquire) {
            UNREAD => read_environment(),
            number => Self(number),
        }
    }

    pub(crate) fn give_to_process(self) {
        OF_PROCESS.store(self.0, Release);
    }

    /// This tag, unless `scope` is one.
    #[inline(always)]
    pub(crate) fn unless(self, scope: Self) -> Self {
        if scope == Self::NONE { self } else { scope }
    }

    pub(crate) fn blend(self) -> Option<Blend> {
        SLOTS.get(self.0 as usize)?.1
    }

    /// The named tags that count its blocks, the plain one first.
    pub(crate) fn wholes(self) -> impl Iterator<Item = Self> {
        let wholes = self.blend().map_or([self, Self::NONE], |blend| [blend.plain, blend.model]);
        wholes.into_iter().filter(|&whole| whole != Self::NONE)
    }

    /// The model whose sleep takes its blocks.
    pub(crate) fn sleeps_with(self) -> Option<Self> {
        self.blend().filter(|blend| blend.role != Role::Working).map(|blend| blend.model)
    }

    /// A blend goes by its plain tag, or else by its model.
    pub(crate) fn name(self) -> Option<Arc<str>> {
        self.wholes().next().and_then(|whole| NAMES.with(|names| names.name_of(whole)))
    }

    /// For a message.
    pub(crate) fn described(self) -> String {
        let named = |kind, tag: Self| tag.name().map(|name| format!("{kind} {name:?}"));
        let parts = match self.blend() {
            Some(Blend { plain, model, .. }) => [named("tag", plain), named("model", model)],
            None => [named("tag", self).or(Some("the untagged memory".into())), None],
        };
        Vec::from_iter(parts.into_iter().flatten()).join(" of ")
    }

    /// A blend has none of its own, and takes only its kind of memory from its wholes.
    pub(crate) fn settings(self) -> TagSettings {
        if self.blend().is_none() {
            return NAMES.with(|names| names.settings_of(self));
        }
        TagSettings { vmm: self.wholes().find_map(|whole| whole.settings().vmm), ..TagSettings::default() }
    }

    /// Returns the earlier settings.
    pub(crate) fn edit(self, edit: impl FnOnce(TagSettings) -> TagSettings) -> TagSettings {
        NAMES.with(|names| names.edit(self, edit))
    }

    /// For a tag that cannot lose its slot meanwhile, as in a scope.
    pub(crate) fn hold(self) -> Vec<Held> {
        let hold = |whole| NAMES.with(|names| names.hold(whole));
        self.wholes().inspect(|&whole| hold(whole)).map(Held).collect()
    }

    /// Undoes a `hold` whose result was forgotten.
    pub(crate) fn let_go(self) {
        self.wholes().for_each(|whole| drop(Held(whole)));
    }

    /// Differs whenever a read-only model's loaded blocks may have changed. `None` for all other blocks.
    pub(crate) fn read_only_edition(self) -> Option<u64> {
        let model = self.blend().filter(|blend| blend.role == Role::Loaded)?.model;
        NAMES.with(|names| names.read_only_edition(model))
    }

    /// For a model whose loaded blocks are about to change.
    pub(crate) fn begin_edition(self) {
        NAMES.with(|names| names.begin_edition(self));
    }
}

impl Blend {
    pub(crate) fn tag(self) -> TagId {
        let blend = Self { plain: if self.plain == self.model { TagId::NONE } else { self.plain }, ..self };
        if blend.model == TagId::NONE || (blend.role == Role::Working && blend.plain == TagId::NONE) {
            return blend.plain.unless(blend.model);
        }
        // With no slot left the blocks are still the model's, and merely stay awake.
        BLENDS.with(|all| *all.entry(blend).or_insert_with(|| new_slot(Some(blend)).unwrap_or(blend.model)))
    }
}

impl Held {
    pub(crate) fn id(&self) -> TagId {
        self.0
    }

    /// The name keeps its slot for good.
    pub(crate) fn keep(self) -> TagId {
        std::mem::ManuallyDrop::new(self).0
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        NAMES.with(|names| names.let_go(self.0));
    }
}

/// `access` is under the lock of all inherited values.
pub(super) fn with_names<T>(access: impl FnOnce(&mut Names) -> T) -> T {
    TagId::of_process();
    NAMES.with(access)
}

/// Holds the slot that `find` gives, in one step.
pub(super) fn hold_found(find: impl FnOnce(&mut Names) -> Option<TagId>) -> Option<Held> {
    with_names(|names| find(names).inspect(|&slot| names.hold(slot))).map(Held)
}

pub(super) fn new_slot(blend: Option<Blend>) -> Option<TagId> {
    SLOTS.push(|number| (TagId(number), blend)).map(|slot| slot.0)
}

#[cold]
fn read_environment() -> TagId {
    // A malformed variable fails every request, and is read again once it has been corrected.
    if config::check_environment().is_err() {
        return TagId::NONE;
    }
    let settings = config::current();
    let make = |names: &mut Names, name| {
        let slot = names.slot_of(name).or_else(|| {
            let slot = names.settle(name, new_slot(None)?);
            names.edit(slot, |_| settings.of_tag);
            Some(slot)
        });
        slot.inspect(|&slot| names.hold(slot))
    };
    let tag = settings.tag.and_then(|name| NAMES.with(|names| make(names, name))).unwrap_or(TagId::NONE);
    OF_PROCESS.compare_exchange(UNREAD, tag.0, AcqRel, Acquire).map_or_else(TagId, |_| tag)
}

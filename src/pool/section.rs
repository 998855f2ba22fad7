//! A section: the part of the pool that belongs to one tag, or to none.
//!
//! # Invariant
//!
//! A handle or a segment lies wholly in one section, so that one tag can sleep while others run. It
//! changes sections only while it is wholly idle, and that takes no driver call.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::class::Class;
use super::commons::Commons;
use super::heap::ViewUse;
use super::pinned::Piece;
use super::source::pages::Layout;
use crate::books::account::Account;
use crate::books::tag::TagId;
use crate::config;
use crate::device::backup::Backup;
use crate::device::sleepers::Notice;
use crate::placement::{Range, RangeMap};
use crate::sync::Mutex;
use crate::trace::annotations;

/// What a section keeps on the host.
#[derive(Default)]
pub(super) struct Bed {
    pub(super) slumber: Option<Slumber>,
    /// While it sleeps, unless its bytes were discarded. A read-only model's stays.
    pub(super) backup: Option<Backup<Piece>>,
    /// The edition of the read-only model that the backup holds.
    pub(super) edition: Option<u64>,
}

/// What a sleeping section needs in order to wake.
pub(super) struct Slumber {
    pub(super) layout: Layout,
    /// So that no view is closed while parts of it are unmapped.
    pub(super) _views: Vec<ViewUse>,
    pub(super) _notice: Option<Notice>,
}

pub(super) struct Section {
    pub(super) tag: TagId,
    pub(super) account: Option<&'static Account>,
    /// By class.
    pub(super) commons: [Commons; 2],
    /// The bytes that its heaps and commons hold, by class.
    pub(super) held: [usize; 2],
    pub(super) territory: RangeMap<()>,
    /// Whether it has handles instead of segments. That changes only while it holds nothing.
    pub(super) is_paged: bool,
    /// While this is set, no range enters or leaves the section or its heaps.
    pub(super) is_asleep: bool,
    /// Whether its size counts as the tag's reserved bytes, which it does not while asleep.
    pub(super) is_counted: bool,
    /// Locked, before the pool, by whoever puts the section to sleep or wakes it.
    pub(super) bed: Arc<Mutex<Bed>>,
}

impl Section {
    pub(super) fn new(tag: TagId, account: Option<&'static Account>) -> Self {
        let (commons, held, territory, bed) = Default::default();
        Self {
            tag,
            account,
            commons,
            held,
            territory,
            is_paged: false,
            is_asleep: false,
            is_counted: true,
            bed,
        }
    }

    pub(super) fn size(&self) -> usize {
        self.held.iter().sum()
    }

    pub(super) fn floor(&self) -> usize {
        self.account.map_or(0, |account| account.floor.load(Relaxed))
    }

    /// The bytes that it may give up.
    pub(super) fn surplus(&self) -> usize {
        if self.is_asleep { 0 } else { self.size().saturating_sub(self.floor()) }
    }

    pub(super) fn wants_pages(&self) -> bool {
        self.tag
            .settings()
            .vmm
            .or_else(|| config::current().vmm)
            .unwrap_or_else(|| !annotations::are_wanted())
    }

    /// Takes over a range. The caller puts it in the commons.
    pub(super) fn gain(&mut self, class: Class, range: &Range) {
        self.add(class, range);
        self.account.inspect(|account| account.gain(range.len()));
    }

    /// Gives up a range of the commons.
    pub(super) fn lose(&mut self, class: Class, range: &Range) {
        self.remove(class, range);
        self.account.filter(|_| self.is_counted).inspect(|account| account.lose(range.len()));
    }

    /// Moves a range of the commons to another section. The caller sees to their accounts.
    pub(super) fn hand_to(&mut self, other: &mut Self, class: Class, range: &Range) {
        other.commons[class as usize].copy_from(&self.commons[class as usize], range.clone());
        self.remove(class, range);
        other.add(class, range);
    }

    fn add(&mut self, class: Class, range: &Range) {
        self.held[class as usize] += range.len();
        self.territory.insert(range.clone(), ());
    }

    fn remove(&mut self, class: Class, range: &Range) {
        self.commons[class as usize].remove(range);
        self.held[class as usize] -= range.len();
        self.territory.remove(range);
    }
}

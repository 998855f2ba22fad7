//! Sleep: a section gives up its physical memory and keeps its addresses.
//!
//! # Invariant
//!
//! A section has a `Slumber` from the moment that its bytes are safe, or may be lost, until they
//! are back. Each step between can be repeated, so whichever driver call fails, both sleeping and
//! waking can be tried again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Pool;
use super::closing::SleepWait;
use super::pinned::{self, Piece};
use super::section::{Bed, Section};
use super::source::pages::Layout;
use crate::books::account::Swaps;
use crate::books::ledger::{device_is_full, over_limit};
use crate::books::tag::TagId;
use crate::device::backup::{Backup, PART_LEN};
use crate::device::host_room;
use crate::error::{Error, Result};
use crate::placement::Range;
use crate::sync::{Mutex, MutexGuard};

/// What becomes of a sleeping tag's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contents {
    /// They wait in the host's memory.
    Keep,
    /// They are undefined after waking.
    Discard,
}

/// Which sections a sleep or a wake is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sleepers {
    All,
    /// All that count for it.
    Tag(TagId),
    /// Those that sleep with a model that nobody is inside.
    Model(TagId),
}

/// How sections go to sleep.
#[derive(Clone, Copy)]
pub(crate) struct Bedtime<'a> {
    pub(crate) sleepers: Sleepers,
    pub(crate) contents: Contents,
    pub(crate) wait: SleepWait<'a>,
}

/// A section, by its position and its tag.
type Place = (usize, TagId);
/// With its bed.
type LockedSection<'a> = (Place, MutexGuard<'a, Bed>);

impl Sleepers {
    pub(crate) fn include(self, tag: TagId) -> bool {
        match self {
            Self::All => true,
            Self::Tag(wanted) => tag.wholes().any(|whole| whole == wanted),
            Self::Model(wanted) => tag.sleeps_with() == Some(wanted),
        }
    }
}

impl Pool {
    /// No lock may be held.
    pub(crate) fn sleep(&self, bedtime: Bedtime) -> Result<()> {
        if let Sleepers::Tag(tag) = bedtime.sleepers {
            self.open_section(tag);
        }
        self.forget_freed_sleepers();
        // A model sleeps as far as it can, since nobody has asked for all of it.
        let is_chosen = matches!(bedtime.wait, SleepWait::SinceLeft(..));
        let beds =
            self.beds(|section| bedtime.sleepers.include(section.tag) && (section.is_paged || !is_chosen));
        let (asleep, mut fresh): (Vec<LockedSection>, Vec<LockedSection>) =
            beds.iter().map(|(place, bed)| (*place, bed.lock())).partition(|(_, bed)| bed.slumber.is_some());
        self.prepare(&mut fresh, bedtime).inspect_err(|_| self.open(&mut fresh))?;
        self.put_down(&asleep).and_then(|()| self.put_down(&fresh)).inspect_err(|_| {
            // The caller reports the failure that led here. What does not wake now stays asleep.
            let _ = self.bring_up(&mut fresh);
        })?;
        self.count_once(&fresh, |swaps| &swaps.sleeps);
        Ok(())
    }

    /// No lock may be held.
    pub(crate) fn wake(&self, sleepers: Sleepers) -> Result<()> {
        let beds = self.beds(|section| sleepers.include(section.tag));
        let sections = beds.iter().map(|(place, bed)| (*place, bed.lock()));
        let mut asleep: Vec<LockedSection> = sections.filter(|(_, bed)| bed.slumber.is_some()).collect();
        asleep.iter_mut().try_for_each(|section| self.forget_freed(section))?;
        self.check_room(layouts(&asleep).flat_map(|layout| &layout.homes).map(Range::len).sum())?;
        // The caller reports the failure that led here.
        self.bring_up(&mut asleep).inspect_err(|_| drop(self.put_down(&asleep)))
    }

    /// The memory that waking takes.
    pub(crate) fn asleep_bytes(&self, sleepers: Sleepers) -> usize {
        let state = self.state.lock();
        state
            .sections
            .iter()
            .filter(|each| each.is_asleep && sleepers.include(each.tag))
            .map(Section::size)
            .sum()
    }

    pub(crate) fn is_any_asleep(&self, sleepers: Sleepers) -> bool {
        self.state.lock().sections.iter().any(|each| each.is_asleep && sleepers.include(each.tag))
    }

    pub(crate) fn is_section_asleep(&self, tag: TagId) -> bool {
        self.state.lock().sections.iter().any(|each| each.is_asleep && each.tag == tag)
    }

    /// For each model, the memory that its sleep would release.
    pub(crate) fn bytes_of_models(&self) -> BTreeMap<TagId, usize> {
        let (state, mut bytes) = (self.state.lock(), BTreeMap::new());
        for section in
            state.sections.iter().filter(|each| each.is_paged && !each.is_asleep && each.size() > 0)
        {
            section.tag.sleeps_with().inspect(|&model| *bytes.entry(model).or_default() += section.size());
        }
        bytes
    }

    /// The models that would lack some of their own memory if the tag slept.
    pub(crate) fn models_with_part_of(&self, tag: TagId) -> BTreeSet<TagId> {
        let state = self.state.lock();
        let parts =
            state.sections.iter().filter(|each| each.size() > 0 && Sleepers::Tag(tag).include(each.tag));
        parts.filter_map(|part| part.tag.sleeps_with()).collect()
    }

    /// Gives up the backups of blocks that were freed since, as when a model is dropped in its sleep. What is
    /// in use or fails is left for the next time. No lock may be held.
    pub(crate) fn forget_freed_sleepers(&self) {
        for (place, bed) in self.beds(|_| true) {
            let Some(mut section) = bed.try_lock().filter(|bed| bed.backup.is_some()).map(|bed| (place, bed))
            else {
                continue;
            };
            if section.1.slumber.is_some() {
                let _ = self.forget_freed(&mut section);
            } else if section.1.edition == place.1.read_only_edition() {
                let in_use = self.state.lock().ranges_in_use(place.0);
                section.1.backup.iter_mut().for_each(|backup| backup.keep_only(&in_use));
            } else {
                section.1.backup = None;
            }
        }
    }

    /// Releases what a failed sleep or wake has left of sleeping sections' memory, and returns the bytes. No lock
    /// may be held.
    pub(super) fn finish_sleeps(&self) -> Result<usize> {
        let mut released = 0;
        for (place, bed) in self.beds(|section| section.is_asleep) {
            // Whoever has it is at work on it.
            let Some(bed) = bed.try_lock() else { continue };
            let left = match (&bed.slumber, &self.state.lock().source.pages) {
                (Some(slumber), Some(pages)) => pages.bytes_still_up(&slumber.layout),
                _ => 0,
            };
            if left > 0 {
                self.put_down(&[(place, bed)])?;
                released += left;
            }
        }
        Ok(released)
    }

    /// In the order in which they are locked.
    fn beds(&self, is_wanted: impl Fn(&Section) -> bool) -> Vec<(Place, Arc<Mutex<Bed>>)> {
        let state = self.state.lock();
        let sections = state.sections.iter().enumerate().filter(|(_, section)| is_wanted(section));
        sections.map(|(at, section)| ((at, section.tag), Arc::clone(&section.bed))).collect()
    }

    /// Closes the sections, waits for their work, and saves their bytes.
    fn prepare(
        &self,
        sections: &mut [LockedSection],
        Bedtime { sleepers, contents, wait }: Bedtime,
    ) -> Result<()> {
        if sections.is_empty() {
            return Ok(());
        }
        self.close(&Vec::from_iter(sections.iter().map(|((at, _), _)| *at)), wait)?;
        for ((at, tag), bed) in sections {
            let mut state = self.state.lock();
            state.shed_for_sleep(*at)?;
            let (layout, in_use) = (state.layout(*at), state.ranges_in_use(*at));
            let slumber = state.slumber(*at, layout);
            drop(state);
            // Under any other sleep the model may be loading.
            let edition = tag.read_only_edition().filter(|_| matches!(sleepers, Sleepers::Model(_)));
            if contents == Contents::Discard || edition.is_none() || bed.edition != edition {
                bed.backup = None;
            }
            if contents == Contents::Keep && bed.backup.is_none() {
                let backup = self.save(&in_use)?;
                self.count(*tag, |swaps| &swaps.saved_bytes, backup.len());
                (bed.backup, bed.edition) = (Some(backup), edition);
            }
            bed.slumber = Some(slumber);
        }
        Ok(())
    }

    fn save(&self, ranges: &[Range]) -> Result<Backup<Piece>> {
        let (len, pinned): (usize, _) = (ranges.iter().map(Range::len).sum(), pinned::figures());
        let lacking = len.saturating_sub(pinned.reserved.current.saturating_sub(pinned.live.current));
        // Piece by piece, the host would be drained before the refusal.
        if lacking > PART_LEN && host_room::available().is_some_and(|available| lacking > available) {
            return Err(Error::out_of_memory(format!("the host has no room for {len} sleeping bytes")));
        }
        Backup::save(self.books.device, ranges, |len| Piece::new(self.books.device, len))
    }

    fn put_down(&self, sections: &[LockedSection]) -> Result<()> {
        for (_, bed) in sections {
            bed.backup.iter().try_for_each(Backup::settle)?;
            if let (Some(slumber), Some(pages)) = (&bed.slumber, &mut self.state.lock().source.pages) {
                pages.put_down(&slumber.layout)?;
            }
        }
        Ok(())
    }

    /// It first puts down what an earlier failure has left mapped.
    fn forget_freed(&self, section: &mut LockedSection) -> Result<()> {
        self.put_down(std::slice::from_ref(section))?;
        let ((at, _), Bed { slumber: Some(slumber), backup, .. }) = (section.0, &mut *section.1) else {
            return Ok(());
        };
        self.state.lock().forget_freed(at, slumber)?;
        backup.iter_mut().for_each(|backup| backup.keep_only(&slumber.layout.runs()));
        Ok(())
    }

    /// So that no byte is copied for a wake that is sure to fail.
    fn check_room(&self, bytes: usize) -> Result<()> {
        if bytes > self.books.ledger.room() {
            return Err(over_limit());
        }
        if bytes > 0 && bytes > self.books.free_on_device()? { Err(device_is_full()) } else { Ok(()) }
    }

    /// Each piece is mapped while the one before it is being copied, and others may allocate in between.
    fn bring_up(&self, sections: &mut [LockedSection]) -> Result<()> {
        let mut restored = Vec::new();
        for ((_, tag), bed) in &*sections {
            for piece in bed.slumber.iter().flat_map(|slumber| pieces(&slumber.layout)) {
                self.state.lock().source.pages_mut().bring_up(&piece)?;
                if let Some(backup) = &bed.backup {
                    restored.push((*tag, backup.start_restoring(&piece.runs())?));
                }
            }
        }
        sections.iter().flat_map(|(_, bed)| &bed.backup).try_for_each(Backup::settle)?;
        restored.into_iter().for_each(|(tag, bytes)| self.count(tag, |swaps| &swaps.restored_bytes, bytes));
        self.count_once(sections, |swaps| &swaps.wakes);
        self.open(sections);
        Ok(())
    }

    /// For sections that have all their memory and bytes.
    fn open(&self, sections: &mut [LockedSection]) {
        for ((at, tag), bed) in sections {
            self.state.lock().set_asleep(*at, false);
            bed.slumber = None;
            if bed.edition.is_none() || bed.edition != tag.read_only_edition() {
                bed.backup = None;
            }
        }
    }

    fn count(&self, tag: TagId, figure: fn(&Swaps) -> &AtomicUsize, amount: usize) {
        figure(&self.books.accounts.swaps).fetch_add(amount, Relaxed);
        self.books.accounts.of(tag).inspect(|account| account.add(|each| figure(&each.swaps), amount));
    }

    /// For the device and for each tag that has memory among the sections, however many of them it has.
    fn count_once(&self, sections: &[LockedSection], figure: fn(&Swaps) -> &AtomicUsize) {
        let accounts = &self.books.accounts;
        let has_memory = |section: &&LockedSection| {
            layouts(std::slice::from_ref(section)).any(|layout| !layout.homes.is_empty())
        };
        let tags: Vec<_> = sections.iter().filter(has_memory).map(|((_, tag), _)| *tag).collect();
        let wholes: BTreeSet<_> = tags.iter().flat_map(|tag| tag.wholes()).collect();
        let of_tags = wholes.into_iter().filter_map(|whole| accounts.of(whole)).map(|account| &account.swaps);
        let all = of_tags.chain((!tags.is_empty()).then_some(&accounts.swaps));
        all.for_each(|swaps| _ = figure(swaps).fetch_add(1, Relaxed));
    }
}

fn layouts<'a>(sections: &'a [LockedSection]) -> impl Iterator<Item = &'a Layout> {
    sections.iter().flat_map(|(_, bed)| &bed.slumber).map(|slumber| &slumber.layout)
}

/// The homes in runs of about one part of a backup, and then the views of them.
fn pieces(layout: &Layout) -> Vec<Layout> {
    let (mut pieces, mut room) = (Vec::<Layout>::new(), 0);
    for home in &layout.homes {
        match pieces.last_mut().filter(|_| room > 0) {
            Some(last) => last.homes.push(home.clone()),
            None => {
                pieces.push(Layout { homes: vec![home.clone()], shown: Vec::new() });
                room = PART_LEN;
            }
        }
        room = room.saturating_sub(home.len());
    }
    pieces.extend(
        (!layout.shown.is_empty()).then(|| Layout { homes: Vec::new(), shown: layout.shown.clone() }),
    );
    pieces
}

//! What the pool's lock guards, and how memory enters it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use super::class::Class;
use super::directory::Directory;
use super::plan::Budget;
use super::plan::headroom::Intrusion;
use super::section::Section;
use super::source::Source;
use super::views::Views;
use crate::books::Books;
use crate::books::object::Object;
use crate::books::stock::Allocation;
use crate::books::tag::TagId;
use crate::error::Result;
use crate::order::{Promise, StreamId};
use crate::placement::{Range, RangeMap};

pub(super) struct State {
    pub(super) books: &'static Books,
    pub(super) heaps: Directory,
    /// The streams whose heaps, of every tag, an attachment promises.
    pub(super) attached: HashMap<StreamId, (Object, Arc<Promise>)>,
    pub(super) sections: Vec<Section>,
    pub(super) source: Source,
    pub(super) views: Views,
    pub(super) budget: Budget,
    /// By the budget's clock.
    pub(super) regrouped_at: usize,
    pub(super) intrusion: Intrusion,
    pub(super) are_frees_watched: bool,
    /// For `idle_release`: since when each wholly idle handle or segment has been so.
    pub(super) dates: RangeMap<Instant>,
}

impl State {
    pub(super) fn new(books: &'static Books) -> Self {
        let (heaps, attached, sections, views, budget, regrouped_at, intrusion, are_frees_watched, dates) =
            Default::default();
        Self {
            books,
            heaps,
            attached,
            sections,
            source: Source::new(books),
            views,
            budget,
            regrouped_at,
            intrusion,
            are_frees_watched,
            dates,
        }
    }

    /// The pool's physical memory.
    pub(super) fn size(&self) -> usize {
        self.sections.iter().filter(|section| !section.is_asleep).map(Section::size).sum()
    }

    pub(super) fn section_for(&mut self, tag: TagId) -> usize {
        self.sections.iter().position(|section| section.tag == tag).unwrap_or_else(|| {
            self.sections.push(Section::new(tag, self.books.accounts.of(tag)));
            self.sections.len() - 1
        })
    }

    /// Lets an empty section take the kind of memory that the settings ask for.
    pub(super) fn choose_kind(&mut self, section: usize) -> Result<()> {
        let section = &mut self.sections[section];
        if section.size() == 0 {
            section.is_paged = section.wants_pages() && self.source.start_pages()?;
        }
        Ok(())
    }

    /// Whether a section holds memory that the settings no longer ask for, and could have another.
    pub(super) fn has_wrong_kind(&self, section: &Section) -> bool {
        section.size() > 0 && section.is_paged != (section.wants_pages() && self.source.may_have_pages())
    }

    pub(super) fn add_fresh(&mut self, section: usize, class: Class, range: Range) {
        self.sections[section].gain(class, &range);
        self.sections[section].commons[class as usize].insert(range, None);
    }

    /// Gives the segment back if the section has changed while the lock was free.
    #[must_use]
    pub(super) fn add_segment(
        &mut self,
        section: usize,
        class: Class,
        segment: Allocation,
    ) -> Option<Allocation> {
        if self.sections[section].is_paged || self.sections[section].is_asleep {
            return Some(segment);
        }
        let place = self.source.segments.add(segment);
        self.add_fresh(section, class, place);
        None
    }
}

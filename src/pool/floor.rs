//! Floors: memory that is mapped ahead of need, and kept however idle it is.

use super::Pool;
use super::class::Class;
use super::heap::Heap;
use super::plan::handles::Handles;
use crate::books::ledger::{Growth, device_is_full, over_limit};
use crate::books::stock::Allocation;
use crate::books::tag::TagId;
use crate::error::Result;

impl Pool {
    /// From now on the tag's floor holds on this device.
    pub(crate) fn open_section(&self, tag: TagId) {
        self.state.lock().section_for(tag);
    }

    pub(crate) fn is_below_floor(&self, heap: &Heap) -> bool {
        let section = &self.state.lock().sections[heap.section];
        !section.is_asleep && section.size() < section.floor()
    }

    /// Grows each section to its floor, and then the untagged one until the pool has its own.
    pub(crate) fn fill_floors(&self) -> Result<()> {
        let sections = self.state.lock().sections.len();
        (0..sections).try_for_each(|section| self.fill(section, 0))?;
        match self.books.ledger.floor() {
            0 => Ok(()),
            floor => {
                let untagged = self.state.lock().section_for(TagId::NONE);
                self.fill(untagged, floor)
            }
        }
    }

    fn fill(&self, at: usize, pool_floor: usize) -> Result<()> {
        let mut state = self.state.lock();
        let section = &state.sections[at];
        let lacking =
            section.floor().saturating_sub(section.size()).max(pool_floor.saturating_sub(state.size()));
        if lacking == 0 || section.is_asleep {
            return Ok(());
        }
        let free = self.books.free_on_device()?.checked_sub(lacking).ok_or_else(device_is_full)?;
        let bytes = lacking.next_multiple_of(self.books.page);
        let room = self.books.ledger.room().checked_sub(bytes).ok_or_else(over_limit)?;
        state.choose_kind(at)?;
        if !state.sections[at].is_paged {
            drop(state);
            let segment = Allocation::new(self.books, bytes)?;
            let unwanted = self.state.lock().add_segment(at, Class::Large, segment);
            return unwanted.map_or(Ok(()), |segment| segment.free().map(drop));
        }
        let mut handles = Handles::for_block(bytes, state.size() + bytes, room.min(free), self.books.page);
        // Cutting one up would hand it to the driver, and another process could take it.
        handles.are_coarse = false;
        let pages = state.source.pages_mut();
        let holes = pages.lowest_holes(bytes)?;
        pages.back(&holes, &handles)?;
        self.books.ledger.note_growth(Growth::Demand, bytes);
        holes.into_iter().for_each(|hole| state.add_fresh(at, Class::Large, hole));
        Ok(())
    }
}

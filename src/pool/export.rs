//! The handles behind a block, for another process to map.
//!
//! # Invariant
//!
//! A section does not go to sleep while another process maps its pages. That would free nothing, and after
//! waking the two would no longer see the same bytes.

use super::Pool;
use super::state::State;
use crate::device::cannot_export;
use crate::error::{Error, Result};
use crate::group::export::{Contents, MOST_PIECES, Parcel, lease};
use crate::placement::Range;

impl Pool {
    /// The handles of a live block that follow so many, with a lease on them all. `None` if it is not in pages.
    pub(crate) fn export(&self, block: &Range, skipped: usize) -> Result<Option<Parcel>> {
        let (device, state) = (self.books.device, self.state.lock());
        let Some((offset, homes)) = state.homes_of(block)? else { return Ok(None) };
        if !device.can_export() {
            return Err(cannot_export());
        }
        let wanted = || homes.iter().skip(skipped).take(MOST_PIECES);
        let exported = wanted().map(|home| device.export_handle(state.source.pages().handle_of(home)));
        let mut files = exported.collect::<Result<Vec<_>>>()?;
        files.extend((skipped == 0).then(|| lease::grant(&homes)).transpose()?);
        let (extent, pieces) = (homes.iter().map(Range::len).sum(), wanted().map(Range::len).collect());
        let device = device.stable_id()?;
        let contents = Contents { device, extent, offset, size: block.len(), pieces, ..Contents::default() };
        Ok(Some(Parcel { contents, files }))
    }
}

impl State {
    /// In the order of its bytes, with its offset in the first.
    fn homes_of(&self, block: &Range) -> Result<Option<(usize, Vec<Range>)>> {
        let at_home = |address| self.views.home_address(address).unwrap_or(address);
        let first = at_home(block.start);
        let mut asleep = self.sections.iter().filter(|section| section.is_asleep);
        if asleep.any(|section| section.territory.within(first..first + 1).next().is_some()) {
            return Err(Error::refused(
                "the memory is asleep in the process that owns it; wake its tag first",
            ));
        }
        let (mut homes, mut next) = (Vec::new(), block.start);
        while next < block.end {
            let address = at_home(next);
            let Some(home) = self.source.pages.as_ref().and_then(|pages| pages.home_of(address)) else {
                return Ok(None);
            };
            next += home.end - address;
            homes.push(home);
        }
        Ok(homes.first().map(|home| first - home.start).map(|offset| (offset, homes)))
    }

    pub(super) fn check_not_leased(&self, sections: &[usize]) -> Result<()> {
        let mut runs = sections.iter().flat_map(|&at| self.sections[at].territory.iter());
        if runs.any(|(run, ())| lease::is_leased(&run)) {
            return Err(Error::not_supported(
                "another process is using a tensor that was sent from this memory; it can sleep once that \
                 process has dropped the tensor",
            ));
        }
        Ok(())
    }
}

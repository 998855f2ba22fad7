//! One address reservation, backed on demand with physical handles.
//!
//! # Invariant
//!
//! Each address is a hole, the *home* of exactly one handle, part of a view, or debris; the homes of a
//! sleeping section, and the views of them, keep their addresses but have no handle. Every handle
//! is charged to the ledger until the driver has released it. What a failed call could not undo is
//! kept as debris and undone later, so nothing is lost.
//!
//! Homes of large blocks grow from the bottom. Small pages and views are taken from the top, out of
//! their way.

use std::collections::BTreeMap;

use super::peers;
use crate::books::Books;
use crate::device::{Address, PhysicalHandle, Scope};
use crate::error::{Error, Result};
use crate::placement::{Range, RangeMap, push_merging};
use crate::pool::plan::handles::Handles;

/// Addresses cost nothing, and views need many more of them than there is memory.
const RESERVATION: usize = 1 << 40;

#[derive(Clone, Copy)]
struct Handle {
    id: PhysicalHandle,
    len: usize,
}

#[derive(Default)]
struct Debris {
    mapped: Vec<Range>,
    handles: Vec<Handle>,
}

/// Some homes, in order, and where views show runs of them.
pub(crate) struct Layout {
    pub(crate) homes: Vec<Range>,
    pub(crate) shown: Vec<(Address, Range)>,
}

impl Layout {
    /// All its addresses.
    pub(crate) fn runs(&self) -> Vec<Range> {
        let mut runs = Vec::new();
        let shown = self.shown.iter().map(|(start, homes)| *start..start + homes.len());
        self.homes.iter().cloned().chain(shown).for_each(|range| push_merging(&mut runs, range));
        runs
    }
}

pub(crate) struct Pages {
    books: &'static Books,
    /// The bytes of all reservations. No two touch, so no mapping spans them.
    pub(crate) addresses: usize,
    holes: RangeMap<()>,
    homes: BTreeMap<Address, Handle>,
    debris: Debris,
    mapped: RangeMap<()>,
    /// The homes that were made for a huge block.
    coarse: RangeMap<()>,
    /// What the driver last called free, and the ledger's reserved bytes at that time.
    last_free: Option<(usize, usize)>,
    /// Whether the driver has refused a handle, and granted no growth since.
    was_refused: bool,
    page: usize,
    /// The other devices that every mapping is open to.
    peers: Vec<i32>,
}

impl Pages {
    pub(crate) fn reserve(books: &'static Books, page: usize) -> Result<Self> {
        let (holes, homes, debris, mapped, coarse, peers) = Default::default();
        let (addresses, last_free, was_refused) = (0, None, false);
        let mut pages = Self {
            books,
            addresses,
            holes,
            homes,
            debris,
            mapped,
            coarse,
            last_free,
            was_refused,
            page,
            peers,
        };
        pages.add_reservation(page).map(|()| pages)
    }

    /// Reserves more addresses, with `least` bytes in a row, if the pool has fewer than it asked for.
    pub(crate) fn extend(&mut self, least: usize) -> Result<()> {
        match self.add_reservation(least) {
            Err(error) if !error.is_shutdown() => Err(self.no_addresses()),
            outcome => outcome,
        }
    }

    /// Halves the reservation until it is granted. Both the device and `ulimit -v` can refuse one, and
    /// then addresses are scarce, so a quarter as many again must be left for the program.
    fn add_reservation(&mut self, least: usize) -> Result<()> {
        let (device, page, least) = (self.books.device, self.page, least.next_multiple_of(self.page));
        let mut len = RESERVATION.max(device.total_memory().next_power_of_two() * 4);
        if self.addresses >= len {
            return Err(self.no_addresses());
        }
        let mut spare = 0;
        let start = loop {
            match device.reserve(len + page + spare) {
                Ok(start) if spare == 0 => break start.next_multiple_of(page),
                Ok(start) => device.unreserve(start, len + page + std::mem::take(&mut spare))?,
                Err(error) if len <= least || error.is_shutdown() => return Err(error),
                Err(_) => {
                    len = least.max((len / 2).next_multiple_of(page));
                    spare = (len / 4).next_multiple_of(page);
                }
            }
        };
        self.holes.insert(start..start + len, ());
        self.addresses += len;
        Ok(())
    }

    /// About what the device has free after a growth of `needed` bytes, if it has those. The driver's answer
    /// can take milliseconds, so the last one serves until half of it is used up.
    pub(crate) fn free_after(&mut self, needed: usize, is_pressed: bool) -> Result<Option<usize>> {
        let reserved = self.books.ledger.reserved();
        if let Some((free, then)) = self.last_free.filter(|_| !is_pressed && !self.was_refused)
            && (reserved + needed).saturating_sub(then) <= free / 2
        {
            return Ok(Some(free + then - reserved - needed));
        }
        let free = self.books.free_on_device()?;
        self.last_free = Some((free, reserved));
        Ok(free.checked_sub(needed))
    }

    pub(crate) fn is_coarse(&self, range: &Range) -> bool {
        self.coarse.within(range.clone()).next().is_some()
    }

    pub(crate) fn coarse_runs(&self) -> Vec<Range> {
        self.coarse.iter().map(|(run, ())| run).collect()
    }

    pub(crate) fn holes(&self) -> impl DoubleEndedIterator<Item = Range> {
        self.holes.iter().map(|(hole, ())| hole)
    }

    /// Where the homes of large blocks grow next.
    pub(crate) fn frontier(&self) -> Address {
        self.holes().max_by_key(Range::len).map_or(0, |hole| hole.start)
    }

    /// The highest `len` unused addresses.
    pub(crate) fn top_hole(&self, len: usize) -> Option<Range> {
        self.holes().rfind(|hole| hole.len() >= len).map(|hole| hole.end - len..hole.end)
    }

    /// The homes that lie wholly in `range`, in order.
    pub(crate) fn homes_within(&self, range: &Range) -> impl DoubleEndedIterator<Item = Range> + use<'_> {
        let end = range.end;
        self.homes
            .range(range.clone())
            .map(|(&at, handle)| at..at + handle.len)
            .filter(move |home| home.end <= end)
    }

    pub(crate) fn home_of(&self, address: Address) -> Option<Range> {
        let (&at, handle) = self.homes.range(..=address).next_back()?;
        Some(at..at + handle.len).filter(|home| home.contains(&address))
    }

    /// For a home that is awake.
    pub(crate) fn handle_of(&self, home: &Range) -> PhysicalHandle {
        self.homes[&home.start].id
    }

    /// The homes that have a part in `range`, which is all backed, in order.
    pub(crate) fn homes_touching(&self, range: &Range) -> impl Iterator<Item = Range> + use<'_> {
        let first = self.home_of(range.start).map_or(range.start, |home| home.start);
        self.homes.range(first..range.end).map(|(&at, handle)| at..at + handle.len)
    }

    /// The lowest unused addresses that make up `bytes`.
    pub(crate) fn lowest_holes(&mut self, mut bytes: usize) -> Result<Vec<Range>> {
        while self.holes().map(|hole| hole.len()).sum::<usize>() < bytes {
            self.extend(self.page)?;
        }
        let mut holes = Vec::new();
        for hole in self.holes() {
            let len = hole.len().min(bytes);
            holes.push(hole.start..hole.start + len);
            bytes -= len;
            if bytes == 0 {
                return Ok(holes);
            }
        }
        Err(self.no_addresses())
    }

    pub(crate) fn no_addresses(&self) -> Error {
        let reserved = self.addresses;
        Error::out_of_memory(format!(
            "the pool's {reserved} bytes of addresses have no such gap (see ulimit -v)"
        ))
    }

    /// Opens all mappings to the devices that have become peers.
    pub(crate) fn open_to_peers(&mut self) -> Result<()> {
        let device = self.books.device;
        let peers = peers::of(device, &self.peers)?;
        if peers.iter().any(|peer| !self.peers.contains(peer)) {
            self.mapped.iter().try_for_each(|(run, ())| device.grant_access(run.start, run.len(), &peers))?;
        }
        self.peers = peers;
        Ok(())
    }

    /// Backs holes with new handles: all of them, or none.
    pub(crate) fn back(&mut self, holes: &[Range], handles: &Handles) -> Result<()> {
        let _scope = Scope::enter(self.books.device)?;
        self.open_to_peers()?;
        let bytes = holes.iter().map(Range::len).sum();
        if self.was_refused && handles.next_len(bytes) < bytes {
            // One call finds out whether all the others would be in vain again.
            self.debris.handles.push(self.create(bytes)?);
            self.sweep()?;
        }
        let mut made = Debris::default();
        let mut homes = Vec::new();
        let outcome = holes.iter().try_for_each(|hole| {
            let mut at = hole.start;
            while at < hole.end {
                let handle = self.create(handles.next_len(hole.end - at))?;
                made.handles.push(handle);
                self.map(at, handle)?;
                push_merging(&mut made.mapped, at..at + handle.len);
                homes.push((at, handle));
                at += handle.len;
            }
            self.grant_access(hole)
        });
        self.was_refused = outcome.as_ref().is_err_and(Error::is_out_of_memory);
        outcome.inspect(|()| self.homes.extend(homes)).inspect_err(|_| self.undo(made))?;
        for hole in holes {
            self.holes.remove(hole);
            self.coarse.remove(hole);
            if handles.are_coarse {
                self.coarse.insert(hole.clone(), ());
            }
        }
        Ok(())
    }

    /// Maps runs of whole homes a second time, in a row, over the hole `view`.
    pub(crate) fn map_view(&mut self, view: &Range, runs: &[Range]) -> Result<()> {
        let _scope = Scope::enter(self.books.device)?;
        self.open_to_peers()?;
        let mut end = view.start;
        let handles: Vec<_> =
            runs.iter().flat_map(|run| self.homes.range(run.clone())).map(|(_, &handle)| handle).collect();
        let mapped =
            handles.into_iter().try_for_each(|handle| self.map(end, handle).map(|()| end += handle.len));
        mapped.and_then(|()| self.grant_access(view)).inspect_err(|_| {
            let mapped = Some(view.start..end).filter(|mapped| !mapped.is_empty());
            self.undo(Debris { mapped: mapped.into_iter().collect(), handles: Vec::new() });
        })?;
        self.holes.remove(view);
        Ok(())
    }

    /// Makes a hole of addresses that own no handle, and on which no work is pending: whole mappings
    /// of a view, or what is asleep.
    pub(crate) fn unmap_view(&mut self, part: Range) -> Result<()> {
        self.unmap_within(part.clone())?;
        self.coarse.remove(&part);
        self.holes.insert(part, ());
        Ok(())
    }

    /// Gives up a run of whole homes, which no view shows and on which no work is pending. They
    /// are out of the pool even if this fails.
    pub(crate) fn release(&mut self, run: Range) -> Result<()> {
        self.debris.handles.extend(self.homes.extract_if(run.clone(), |_, _| true).map(|(_, handle)| handle));
        self.coarse.remove(&run);
        self.debris.mapped.push(run);
        self.sweep().map(drop)
    }

    /// Unmaps and releases the debris, and returns the bytes that went back.
    pub(crate) fn sweep(&mut self) -> Result<usize> {
        let bytes = self.debris.handles.iter().map(|handle| handle.len).sum();
        while let Some(range) = self.debris.mapped.last().cloned() {
            self.unmap(&range)?;
            self.holes.insert(range, ());
            self.debris.mapped.pop();
        }
        while let Some(&handle) = self.debris.handles.last() {
            self.destroy(handle)?;
            self.debris.handles.pop();
        }
        Ok(bytes)
    }

    /// Takes away the memory of homes on which no work is pending, and keeps their addresses. After a
    /// failure this or `bring_up` can be called again.
    pub(crate) fn put_down(&mut self, layout: &Layout) -> Result<()> {
        let _scope = Scope::enter(self.books.device)?;
        self.sweep()?;
        layout.runs().into_iter().try_for_each(|run| self.unmap_within(run))?;
        for home in &layout.homes {
            self.homes.get(&home.start).map_or(Ok(()), |&handle| self.destroy(handle))?;
            self.homes.remove(&home.start);
        }
        Ok(())
    }

    /// The memory that `put_down` has yet to release.
    pub(crate) fn bytes_still_up(&self, layout: &Layout) -> usize {
        layout.homes.iter().filter(|home| self.homes.contains_key(&home.start)).map(Range::len).sum()
    }

    /// Undoes `put_down`, with new memory. After a failure either can be called again.
    pub(crate) fn bring_up(&mut self, layout: &Layout) -> Result<()> {
        let _scope = Scope::enter(self.books.device)?;
        self.open_to_peers()?;
        for home in &layout.homes {
            if !self.homes.contains_key(&home.start) {
                self.homes.insert(home.start, self.create(home.len())?);
            }
        }
        let at_home = layout.homes.iter().map(|home| (home.start, home.clone()));
        for (start, run) in at_home.chain(layout.shown.iter().cloned()) {
            let handles: Vec<_> =
                self.homes.range(run.clone()).map(|(&home, &handle)| (home, handle)).collect();
            for (home, handle) in handles {
                let at = start + (home - run.start);
                if self.mapped.within(at..at + 1).next().is_none() {
                    self.map(at, handle)?;
                }
            }
        }
        layout.runs().iter().try_for_each(|run| self.grant_access(run))
    }

    fn create(&self, len: usize) -> Result<Handle> {
        Ok(Handle { id: self.books.ledger.charge(len, || self.books.device.create_handle(len))?, len })
    }

    fn destroy(&self, handle: Handle) -> Result<()> {
        self.books.device.release_handle(handle.id).map(|()| self.books.ledger.refund(handle.len))
    }

    fn map(&mut self, at: Address, handle: Handle) -> Result<()> {
        self.books.device.map(at, handle.len, handle.id).map(|()| self.mapped.insert(at..at + handle.len, ()))
    }

    fn unmap(&mut self, run: &Range) -> Result<()> {
        self.books.device.unmap(run.start, run.len()).map(|()| self.mapped.remove(run))
    }

    fn unmap_within(&mut self, range: Range) -> Result<()> {
        let mapped: Vec<_> = self.mapped.within(range).map(|(part, ())| part).collect();
        mapped.iter().try_for_each(|part| self.unmap(part))
    }

    fn grant_access(&self, run: &Range) -> Result<()> {
        self.books.device.grant_access(run.start, run.len(), &self.peers)
    }

    fn undo(&mut self, made: Debris) {
        made.mapped.iter().for_each(|range| self.holes.remove(range));
        self.debris.mapped.extend(made.mapped);
        self.debris.handles.extend(made.handles);
        // The caller reports the failure that led here.
        let _ = self.sweep();
    }
}

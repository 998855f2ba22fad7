//! The host's allocations, reservations and page handles.
//!
//! # Invariant
//!
//! Pages are replaced or protected only inside a region of this table, so a wrong address cannot
//! damage the rest of the process.

use std::collections::hash_map::{Entry, HashMap};
use std::os::fd::{BorrowedFd, OwnedFd};

use super::pages::{self, PageFile};
use crate::device::{Address, PhysicalHandle};
use crate::error::{Error, Result};
use crate::placement::{Range, Ranges};

pub(super) const GRANULE: usize = 2 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Kind {
    Allocation,
    Pinned,
    Reservation,
}

struct Handle {
    size: usize,
    backing: Backing,
}

enum Backing {
    /// The handle is only an amount, whose pages come into being where it is mapped.
    None,
    /// At this offset.
    CommonFile(usize),
    /// Other processes may have it too.
    OwnFile(PageFile),
}

#[derive(Default)]
pub(super) struct Memory {
    regions: Ranges<Kind>,
    handles: HashMap<PhysicalHandle, Handle>,
    last_handle: u64,
    /// One file for all lasting handles until they are exported, since descriptors are scarce.
    file: Option<PageFile>,
    /// Where handles of that file are mapped, and with what protection.
    common_mappings: Ranges<(PhysicalHandle, i32)>,
    exported_allocations: HashMap<Address, PageFile>,
    /// Bytes in allocations and handles, which may exceed the machine's memory.
    in_use: usize,
}

impl Memory {
    pub(super) fn in_use(&self) -> usize {
        self.in_use
    }

    pub(super) fn add_region(&mut self, size: usize, kind: Kind) -> Result<Address> {
        let address = pages::map_anywhere(size, pages::READ_WRITE)?;
        self.regions.insert(address..address + size, kind);
        if kind == Kind::Allocation {
            self.in_use += size;
        }
        Ok(address)
    }

    pub(super) fn reserve(&mut self, size: usize, alignment: usize, hint: Address) -> Result<Address> {
        let address = pages::reserve(whole_granules(size)?, alignment, hint)?;
        self.regions.insert(address..address + size, Kind::Reservation);
        Ok(address)
    }

    fn region_at(&self, address: Address, kind: Kind) -> Result<Range> {
        let region = self.regions.starting_at(address).filter(|&(_, known)| *known == kind);
        region
            .map(|(region, _)| region)
            .ok_or_else(|| Error::refused(format!("no {kind:?} starts at {address:#x}")))
    }

    pub(super) fn remove_region(&mut self, address: Address, kind: Kind) -> Result<()> {
        let region = self.region_at(address, kind)?;
        // SAFETY: the region is ours, and its user has given it up.
        unsafe { pages::unmap(address, region.len()) }?;
        self.regions.remove(address);
        if kind == Kind::Allocation {
            self.in_use -= region.len();
            self.exported_allocations.remove(&address);
        }
        Ok(())
    }

    pub(super) fn create_handle(&mut self, size: usize) -> Result<PhysicalHandle> {
        self.add_handle(Handle { size: whole_granules(size)?, backing: Backing::None })
    }

    pub(super) fn create_lasting_handle(&mut self, size: usize) -> Result<PhysicalHandle> {
        let file = self.file.take().map_or_else(PageFile::new, Ok)?;
        let offset = self.file.insert(file).extend(whole_granules(size)?)?;
        self.add_handle(Handle { size, backing: Backing::CommonFile(offset) })
    }

    fn add_handle(&mut self, handle: Handle) -> Result<PhysicalHandle> {
        let in_use = self.in_use.checked_add(handle.size);
        self.in_use = in_use.ok_or_else(|| Error::out_of_memory("the request exceeds the address space"))?;
        self.last_handle += 1;
        self.handles.insert(PhysicalHandle(self.last_handle), handle);
        Ok(PhysicalHandle(self.last_handle))
    }

    pub(super) fn release_handle(&mut self, handle: PhysicalHandle) -> Result<()> {
        let &Handle { size, ref backing } = self.handle(handle)?;
        if let (Some(file), &Backing::CommonFile(offset)) = (&self.file, backing) {
            file.discard(offset, size)?;
        }
        self.handles.remove(&handle);
        self.in_use -= size;
        Ok(())
    }

    /// Nothing may write the handle's bytes meanwhile.
    pub(super) fn export_handle(&mut self, handle: PhysicalHandle) -> Result<OwnedFd> {
        let &Handle { size, ref backing } = self.handle(handle)?;
        let (common, offset) = match (&self.file, backing) {
            (_, Backing::OwnFile(own)) => return Ok(own.export()?.0),
            (Some(common), &Backing::CommonFile(offset)) => (common, offset),
            _ => return Err(Error::not_supported("the pool's pages on the host cannot be exported")),
        };
        let own = common.copy_of(offset, size)?;
        let (exported, _) = own.export()?;
        let mappings = || self.common_mappings.starting_in(..).filter(|(_, (mapped, _))| *mapped == handle);
        let map_all = |file: &PageFile, offset| {
            // SAFETY: the ranges lie in our reservations, and both files have the same bytes.
            mappings().try_for_each(|(at, &(_, protection))| unsafe {
                file.map(at.start, size, offset, protection)
            })
        };
        map_all(&own, 0).or_else(|error| map_all(common, offset).and(Err(error)))?;
        // If the system declines, the old pages merely stay.
        let _ = common.discard(offset, size);
        self.handles.insert(handle, Handle { size, backing: Backing::OwnFile(own) });
        Ok(exported)
    }

    pub(super) fn import_handle(&mut self, file: BorrowedFd, size: usize) -> Result<PhysicalHandle> {
        let backing = Backing::OwnFile(PageFile::import(file, whole_granules(size)?)?);
        self.add_handle(Handle { size, backing })
    }

    /// Returns the allocation that holds `address`, and a file of whole granules with its size. Nothing may write
    /// the allocation meanwhile.
    pub(super) fn export_allocation(&mut self, address: Address) -> Result<(Range, (OwnedFd, usize))> {
        let start = self.regions.holding(address).map_or(address, |(region, _)| region.start);
        let whole = self.region_at(start, Kind::Allocation)?;
        let file = match self.exported_allocations.entry(start) {
            Entry::Occupied(known) => known.into_mut(),
            // SAFETY: the region is ours, and the caller keeps writers away.
            Entry::Vacant(new) => new.insert(unsafe {
                PageFile::take_over(start, whole.len(), whole.len().next_multiple_of(GRANULE))
            }?),
        };
        Ok((whole, file.export()?))
    }

    fn handle(&self, handle: PhysicalHandle) -> Result<&Handle> {
        self.handles.get(&handle).ok_or_else(|| Error::refused("the page handle is not live"))
    }

    pub(super) fn map(&mut self, address: Address, size: usize, id: PhysicalHandle) -> Result<()> {
        self.check_reserved(address, size)?;
        let handle = self.handle(id)?;
        if handle.size != size {
            return Err(Error::refused(format!(
                "a page handle of {} bytes cannot fill {size} bytes",
                handle.size
            )));
        }
        // SAFETY: the range lies in our reservation, and its user asks for this.
        let map = |file: &PageFile, offset| unsafe { file.map(address, size, offset, libc::PROT_NONE) };
        match (&self.file, &handle.backing) {
            (_, Backing::OwnFile(own)) => map(own, 0),
            (Some(common), &Backing::CommonFile(offset)) => map(common, offset)
                .map(|()| self.common_mappings.insert(address..address + size, (id, libc::PROT_NONE))),
            // Reserved addresses already hold untouched pages, which only lack access.
            _ => Ok(()),
        }
    }

    pub(super) fn protect(&mut self, address: Address, size: usize, protection: i32) -> Result<()> {
        self.check_reserved(address, size)?;
        // SAFETY: the range lies in our reservation, and its user asks for this.
        unsafe { pages::protect(address, size, protection) }?;
        for (range, handle) in self.common_mappings_in(address, size) {
            self.common_mappings.insert(range, (handle, protection));
        }
        Ok(())
    }

    pub(super) fn unmap(&mut self, address: Address, size: usize) -> Result<()> {
        self.check_reserved(address, size)?;
        // SAFETY: the range lies in our reservation, and its user has given it up.
        unsafe { pages::discard(address, size) }?;
        for (range, _) in self.common_mappings_in(address, size) {
            self.common_mappings.remove(range.start);
        }
        Ok(())
    }

    fn common_mappings_in(&self, address: Address, size: usize) -> Vec<(Range, PhysicalHandle)> {
        self.common_mappings
            .starting_in(address..address + size)
            .map(|(range, &(id, _))| (range, id))
            .collect()
    }

    /// The kind of region that holds the whole range, if one does.
    pub(super) fn kind_of(&self, address: Address, size: usize) -> Option<Kind> {
        let (region, &kind) = self.regions.holding(address)?;
        (address.checked_add(size)? <= region.end).then_some(kind)
    }

    fn check_reserved(&self, address: Address, size: usize) -> Result<()> {
        if address.is_multiple_of(GRANULE)
            && self.kind_of(address, whole_granules(size)?) == Some(Kind::Reservation)
        {
            return Ok(());
        }
        Err(Error::refused(format!("{size} bytes at {address:#x} are not whole granules of one reservation")))
    }
}

fn whole_granules(size: usize) -> Result<usize> {
    if size == 0 || !size.is_multiple_of(GRANULE) {
        return Err(Error::refused(format!(
            "{size} bytes are not a multiple of the granule, {GRANULE} bytes"
        )));
    }
    Ok(size)
}

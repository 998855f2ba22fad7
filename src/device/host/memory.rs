//! The host's allocations, reservations and page handles.
//!
//! # Invariant
//!
//! Pages are replaced or protected only inside a region of this table, so a wrong address cannot
//! damage the rest of the process.

use std::collections::HashMap;

use super::pages::{self, PageFile};
use crate::device::{Address, PhysicalHandle};
use crate::error::{Error, Result};
use crate::placement::Ranges;

pub(super) const GRANULE: usize = 2 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Kind {
    Allocation,
    Pinned,
    Reservation,
}

struct Handle {
    size: usize,
    /// Where a lasting handle lies in the file. Any other is only an amount, whose pages come into
    /// being where it is mapped.
    offset: Option<usize>,
}

#[derive(Default)]
pub(super) struct Memory {
    regions: Ranges<Kind>,
    handles: HashMap<PhysicalHandle, Handle>,
    last_handle: u64,
    /// One file for all lasting handles, since descriptors are scarce.
    file: Option<PageFile>,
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

    pub(super) fn remove_region(&mut self, address: Address, kind: Kind) -> Result<()> {
        let region = self.regions.starting_at(address).filter(|&(_, known)| *known == kind);
        let (region, _) =
            region.ok_or_else(|| Error::refused(format!("no {kind:?} starts at {address:#x}")))?;
        // SAFETY: the region is ours, and its user has given it up.
        unsafe { pages::unmap(address, region.len()) }?;
        self.regions.remove(address);
        if kind == Kind::Allocation {
            self.in_use -= region.len();
        }
        Ok(())
    }

    pub(super) fn create_handle(&mut self, size: usize) -> Result<PhysicalHandle> {
        self.add_handle(Handle { size: whole_granules(size)?, offset: None })
    }

    pub(super) fn create_lasting_handle(&mut self, size: usize) -> Result<PhysicalHandle> {
        let file = self.file.take().map_or_else(PageFile::new, Ok)?;
        let offset = self.file.insert(file).extend(whole_granules(size)?)?;
        self.add_handle(Handle { size, offset: Some(offset) })
    }

    fn add_handle(&mut self, handle: Handle) -> Result<PhysicalHandle> {
        let in_use = self.in_use.checked_add(handle.size);
        self.in_use = in_use.ok_or_else(|| Error::out_of_memory("the request exceeds the address space"))?;
        self.last_handle += 1;
        self.handles.insert(PhysicalHandle(self.last_handle), handle);
        Ok(PhysicalHandle(self.last_handle))
    }

    pub(super) fn release_handle(&mut self, handle: PhysicalHandle) -> Result<()> {
        let &Handle { size, offset } = self.handle(handle)?;
        if let Some((file, offset)) = self.file.as_ref().zip(offset) {
            file.discard(offset, size)?;
        }
        self.handles.remove(&handle);
        self.in_use -= size;
        Ok(())
    }

    fn handle(&self, handle: PhysicalHandle) -> Result<&Handle> {
        self.handles.get(&handle).ok_or_else(|| Error::refused("the page handle is not live"))
    }

    pub(super) fn map(&self, address: Address, size: usize, handle: PhysicalHandle) -> Result<()> {
        self.check_reserved(address, size)?;
        let handle = self.handle(handle)?;
        if handle.size != size {
            return Err(Error::refused(format!(
                "a page handle of {} bytes cannot fill {size} bytes",
                handle.size
            )));
        }
        match self.file.as_ref().zip(handle.offset) {
            // SAFETY: the range lies in our reservation, and its user asks for this.
            Some((file, offset)) => unsafe { file.map(address, size, offset) },
            // Reserved addresses already hold untouched pages, which only lack access.
            None => Ok(()),
        }
    }

    pub(super) fn protect(&self, address: Address, size: usize, protection: i32) -> Result<()> {
        self.check_reserved(address, size)?;
        // SAFETY: the range lies in our reservation, and its user asks for this.
        unsafe { pages::protect(address, size, protection) }
    }

    pub(super) fn unmap(&self, address: Address, size: usize) -> Result<()> {
        self.check_reserved(address, size)?;
        // SAFETY: the range lies in our reservation, and its user has given it up.
        unsafe { pages::discard(address, size) }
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

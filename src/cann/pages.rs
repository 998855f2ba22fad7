//! Addresses and physical memory that users reserve, make and map themselves.
//!
//! # Invariant
//!
//! Every mapping is one whole handle inside one reservation, and keeps that handle alive. The
//! driver leaves mistakes here undefined, so all of them are refused before it is called. A reset of the
//! CUDA device leaves all of this alone.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::handles::{Handles, new_handle};
use super::log_failed_release;
use super::memory::{span, too_large, with_room};
use super::pending::wait_for_work_around;
use crate::device::{self, Access, Address, Device, PhysicalHandle, Residence};
use crate::error::{Error, ErrorCode, Result, unless_shutdown};
use crate::group::export::Offer;
use crate::placement::Ranges;
use crate::process::PerProcess;
use crate::sync::Mutex;

/// Physical memory that is released when dropped.
pub(crate) struct Physical {
    pub(crate) device: Device,
    pub(super) handle: PhysicalHandle,
    pub(super) size: usize,
    /// The NUMA node of memory that lies on the host.
    pub(crate) host_node: Option<i32>,
    /// The kind of memory and of location that the program has asked for.
    pub(crate) labels: [u32; 2],
    pub(super) is_imported: bool,
    pub(super) offer: Mutex<Option<Offer>>,
    /// The program's handle, which is valid until it has been freed so many times.
    number: usize,
    references: Mutex<usize>,
}

impl Physical {
    pub(super) fn new(
        device: Device,
        handle: PhysicalHandle,
        size: usize,
        host_node: Option<i32>,
        labels: [u32; 2],
    ) -> Self {
        let (number, (is_imported, offer, references)) = (new_handle(), Default::default());
        Self { device, handle, size, host_node, labels, is_imported, offer, number, references }
    }

    /// Returns the program's handle, which then needs one more free.
    pub(super) fn retain(self: Arc<Self>) -> usize {
        let mut references = self.references.lock();
        *references += 1;
        PHYSICAL.get().insert(self.number, Arc::clone(&self));
        self.number
    }

    /// Those that can use a new mapping.
    fn first_users(&self) -> impl Iterator<Item = Device> {
        [self.device].into_iter().chain(self.host_node.map(|_| device::host()))
    }

    fn can_be_opened_to(&self, user: Device) -> Result<bool> {
        Ok(self.host_node.is_some()
            || device::same(user, self.device)
            || user.can_access_peer(self.device.ordinal())?)
    }

    fn set_access(&self, range: &Range<Address>, user: Device, access: Access) -> Result<()> {
        match self.host_node.filter(|_| user.is_host()) {
            Some(node) => self.device.set_host_access(range.start, range.len(), node, access),
            None => user.set_access(range.start, range.len(), access),
        }
    }
}

impl Drop for Physical {
    fn drop(&mut self) {
        log_failed_release("physical memory", self.device.release_handle(self.handle));
    }
}

#[derive(Clone)]
struct Mapping {
    physical: Arc<Physical>,
    /// By device number. A device that is missing has no access.
    access: BTreeMap<i32, Access>,
}

impl Mapping {
    fn access_of(&self, device: Device) -> Access {
        self.access.get(&device.ordinal()).copied().unwrap_or(Access::None)
    }

    /// Waits for all the work that could be using it, on streams that we do not know too.
    fn wait_for_work(&self) -> Result<()> {
        let users = self.access.iter().filter(|(_, access)| **access != Access::None);
        let users = users.map(|(&ordinal, _)| device::get(ordinal)).collect::<Result<Vec<_>>>()?;
        wait_for_work_around(self.physical.device, &users)
    }
}

#[derive(Default)]
struct AddressSpace {
    reservations: Ranges<Device>,
    mappings: Ranges<Mapping>,
}

impl AddressSpace {
    fn mapping_at(&self, address: Address) -> Result<(Range<Address>, Mapping)> {
        let found = self.mappings.starting_at(address).map(|(range, mapping)| (range, mapping.clone()));
        found.ok_or_else(|| Error::refused(format!("no mapping made by aclrtMapMem starts at {address:#x}")))
    }
}

static SPACE: PerProcess<Mutex<AddressSpace>> = PerProcess::new(Mutex::default);
static PHYSICAL: PerProcess<Handles<Arc<Physical>>> =
    PerProcess::new(|| Handles::new("physical memory handle", ErrorCode::INVALID_HANDLE));

pub(crate) fn granule(device: Device) -> Result<usize> {
    let lacking =
        || Error::not_supported(format!("device {} has no virtual memory management", device.ordinal()));
    device.paging().map(|paging| paging.granule).ok_or_else(lacking)
}

fn whole_granules(device: Device, size: usize) -> Result<usize> {
    size.checked_next_multiple_of(granule(device)?).ok_or_else(|| too_large(size))
}

/// `alignment` is 0 or a power of two, and `hint` is 0 or a wish.
pub(crate) fn reserve(device: Device, size: usize, alignment: usize, hint: Address) -> Result<Address> {
    if alignment != 0 && !alignment.is_power_of_two() {
        return Err(Error::invalid(format!("an alignment of {alignment} is not 0 or a power of two")));
    }
    let (size, alignment) = (whole_granules(device, size)?, alignment.max(granule(device)?));
    let start =
        device.reserve_near(size, alignment, if hint.is_multiple_of(alignment) { hint } else { 0 })?;
    SPACE.get().lock().reservations.insert(start..start + size, device);
    Ok(start)
}

pub(crate) fn unreserve(address: Address) -> Result<()> {
    let mut space = SPACE.get().lock();
    let found = space.reservations.starting_at(address);
    let (range, device) =
        found.ok_or_else(|| Error::refused(format!("no reservation starts at {address:#x}")))?;
    if let Some((mapped, _)) = space.mappings.last_overlapping(&range) {
        return Err(Error::refused(format!(
            "the reservation still has a mapping at {:#x}; unmap it",
            mapped.start
        )));
    }
    unless_shutdown(device.unreserve(address, range.len()))?;
    space.reservations.remove(address);
    Ok(())
}

/// Makes physical memory of at least `size` bytes, and returns its handle.
pub(crate) fn create_physical(
    device: Device,
    size: usize,
    host_node: Option<i32>,
    labels: [u32; 2],
) -> Result<usize> {
    let size = whole_granules(device, size)?;
    let handle = with_room(host_node.map_or(device, |_| device::host()), size, || {
        device.create_lasting_handle(size, host_node)
    })?;
    Ok(Arc::new(Physical::new(device, handle, size, host_node, labels)).retain())
}

pub(crate) fn physical(handle: usize) -> Result<Arc<Physical>> {
    PHYSICAL.get().get(handle)
}

/// For the handle whose mapping starts at `address`.
pub(crate) fn retain(address: Address) -> Result<usize> {
    Ok(mapping_at(address)?.1.physical.retain())
}

/// The memory goes back when its last mapping has gone too.
pub(crate) fn free_physical(handle: usize) -> Result<()> {
    let physical = physical(handle)?;
    let mut references = physical.references.lock();
    *references = references.checked_sub(1).ok_or_else(|| PHYSICAL.get().not_live(handle))?;
    if *references == 0 { PHYSICAL.get().remove(handle).map(drop) } else { Ok(()) }
}

/// Maps a whole handle, for its own device (and for host memory, the CPU) to read and write.
pub(crate) fn map(address: Address, size: usize, handle: usize) -> Result<()> {
    let physical = physical(handle)?;
    let (device, range) = (physical.device, span(address, size)?);
    let granule = granule(device)?;
    let mut space = SPACE.get().lock();
    let fault = if size != physical.size {
        format!("the handle has {} bytes, and is mapped whole", physical.size)
    } else if !address.is_multiple_of(granule) {
        format!("the address is not a multiple of the granularity, {granule}")
    } else if space.reservations.holding(address).is_none_or(|(reserved, _)| reserved.end < range.end) {
        "they do not lie in one reservation made by aclrtReserveMemAddress".to_owned()
    } else if let Some((mapped, _)) = space.mappings.last_overlapping(&range) {
        format!("they overlap the mapping at {:#x}", mapped.start)
    } else {
        device.map(address, size, physical.handle)?;
        physical
            .first_users()
            .try_for_each(|user| physical.set_access(&range, user, Access::ReadWrite))
            .or_else(|error| device.unmap(address, size).and(Err(error)))?;
        let access = physical.first_users().map(|user| (user.ordinal(), Access::ReadWrite)).collect();
        space.mappings.insert(range, Mapping { physical, access });
        return Ok(());
    };
    Err(Error::refused(format!("cannot map {size} bytes at {address:#x}: {fault}")))
}

fn mapping_at(address: Address) -> Result<(Range<Address>, Mapping)> {
    SPACE.get().lock().mapping_at(address)
}

/// Waits for the work queued so far, which would fault on the missing pages.
pub(crate) fn unmap(address: Address) -> Result<()> {
    mapping_at(address)?.1.wait_for_work()?;
    let mut space = SPACE.get().lock();
    let (range, mapping) = space.mapping_at(address)?;
    unless_shutdown(mapping.physical.device.unmap(address, range.len()))?;
    space.mappings.remove(address);
    // The handle may be released with `mapping`, which is no work for under a lock.
    drop(space);
    Ok(())
}

/// Sets what each device may do with one whole mapping. To take a right away, it waits like `unmap`.
pub(crate) fn set_access(address: Address, size: usize, rights: &[(Device, Access)]) -> Result<()> {
    let check_size = |range: &Range<Address>| match range.len() {
        whole if whole == size => Ok(()),
        whole => Err(Error::refused(format!("the mapping at {address:#x} has {whole} bytes, not {size}"))),
    };
    let (range, before) = mapping_at(address)?;
    check_size(&range)?;
    let physical = &before.physical;
    for &(user, _) in rights {
        if !physical.can_be_opened_to(user)? {
            return Err(Error::not_supported(format!(
                "device {} has no path to this memory",
                user.ordinal()
            )));
        }
    }
    if rights.iter().any(|&(user, access)| access < before.access_of(user)) {
        before.wait_for_work()?;
    }
    let mut space = SPACE.get().lock();
    let (range, mut mapping) = space.mapping_at(address)?;
    check_size(&range)?;
    for (changed, &(user, access)) in rights.iter().enumerate() {
        if let Err(error) = physical.set_access(&range, user, access) {
            let restore =
                |&(user, _): &(Device, _)| physical.set_access(&range, user, mapping.access_of(user));
            return rights[..changed].iter().try_for_each(restore).and(Err(error));
        }
    }
    mapping.access.extend(rights.iter().map(|(user, access)| (user.ordinal(), *access)));
    space.mappings.insert(range, mapping);
    Ok(())
}

pub(crate) fn is_reserved(address: Address) -> bool {
    SPACE.get().lock().reservations.holding(address).is_some()
}

pub(crate) fn mapping_around(address: Address) -> Option<Range<Address>> {
    SPACE.get().lock().mappings.holding(address).map(|(range, _)| range)
}

/// What `user` may do with the mapping that holds `address`.
pub(crate) fn access(address: Address, user: Device) -> Result<Access> {
    let found = SPACE.get().lock().mappings.holding(address).map(|(_, mapping)| mapping.access_of(user));
    found.ok_or_else(|| Error::refused(format!("no mapping made by aclrtMapMem holds {address:#x}")))
}

/// What a range that starts in a reservation is, and the least access that its pages give their devices.
pub(crate) fn locate(range: &Range<Address>) -> Option<(Residence, Access)> {
    let space = SPACE.get().lock();
    space.reservations.holding(range.start)?;
    let (mut residence, mut access, mut next) = (None, Access::ReadWrite, range.start);
    while next < range.end {
        let Some((mapped, mapping)) = space.mappings.holding(next) else {
            return Some((Residence::Nowhere, Access::None));
        };
        let physical = &mapping.physical;
        residence.get_or_insert(
            physical.host_node.map_or(Residence::Device(physical.device), |_| Residence::Pinned),
        );
        access = physical.first_users().map(|user| mapping.access_of(user)).fold(access, Access::min);
        next = mapped.end;
    }
    residence.map(|residence| (residence, access))
}

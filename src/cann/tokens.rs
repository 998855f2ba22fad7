//! Physical memory that processes share by a number.

use std::os::fd::AsFd;
use std::sync::Arc;

use super::keys::wait_before_export;
use super::pages::{self, Physical};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::group::export::{self, Admission, Contents, Offer, Parcel, Purpose};
use crate::group::malformed;
use crate::router::windows::check_back_end;

/// In place of a NUMA node.
const ON_DEVICE: usize = usize::MAX;

/// Returns the token, which holds for as long as this process has the memory.
pub(crate) fn export(handle: usize, admission: Admission) -> Result<u64> {
    let physical = pages::physical(handle)?;
    let mut offer = physical.offer.lock();
    if offer.is_some() || physical.is_imported {
        return Err(Error::refused("a handle is exported once, by the process that made it"));
    }
    // Beside this reference and the table's, each mapping has one.
    if Arc::strong_count(&physical) > 2 {
        wait_before_export(physical.device)?;
    }
    // What would fail for an importer fails now. A descriptor is not kept, since a process has few.
    parcel_of(&physical)?;
    let memory = Arc::downgrade(&physical);
    let source =
        move |_| parcel_of(&*memory.upgrade().ok_or_else(|| Error::refused("the memory was freed"))?);
    Ok(offer.insert(Offer::new(Purpose::Handle, admission, source)?).token)
}

fn parcel_of(physical: &Physical) -> Result<Parcel> {
    let &Physical { device, handle, size, host_node, labels: [kind, place], .. } = physical;
    let details = [kind as usize, place as usize, host_node.map_or(ON_DEVICE, |node| node as usize)];
    let (files, device, pieces) = (vec![device.export_handle(handle)?], device.stable_id()?, vec![size]);
    Ok(Parcel {
        contents: Contents { device, extent: size, size, pieces, details, ..Contents::default() },
        files,
    })
}

pub(crate) fn admit(token: u64, pids: &[i32]) -> Result<()> {
    export::admit(token, Purpose::Handle, pids)
}

/// Returns a new handle.
pub(crate) fn import(device: Device, token: u64) -> Result<usize> {
    if export::is_own(token) {
        return Err(Error::refused("a shareable handle is for other processes than the one that exports it"));
    }
    pages::granule(device)?;
    let Parcel { contents, files } = export::fetch(token, Purpose::Handle, 0)?;
    check_back_end(device, &contents)?;
    let Contents { size, details: [kind, place, node], .. } = contents;
    let file = files.first().ok_or_else(|| malformed("it has no descriptor"))?;
    let (handle, host_node) =
        (device.import_handle(file.as_fd(), size)?, (node != ON_DEVICE).then_some(node as i32));
    let mut physical = Physical::new(device, handle, size, host_node, [kind as u32, place as u32]);
    physical.is_imported = true;
    Ok(Arc::new(physical).retain())
}

//! What shared data needs of its device: a seat in the group, and room.

use super::memory::DeviceMemory;
use super::neighbours::{self, Need};
use super::{relief, shortage, startup};
use crate::books::tag::TagId;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::group::Grants;

/// Joins the group, if the settings name one. No lock may be held.
pub(crate) fn join_group(device: Device) -> Result<&'static Grants> {
    let memory = DeviceMemory::of(device);
    neighbours::join_to_share(memory)?;
    startup::note_use(device).map(|()| &memory.ledger.grants)
}

/// Runs `attempt`, which takes `size` bytes for the group, and makes room as for a block. No lock may be held.
pub(crate) fn with_room_for_shared<T>(
    device: Device,
    size: usize,
    attempt: impl Fn() -> Result<T>,
) -> Result<T> {
    let memory = DeviceMemory::of(device);
    let alone = || relief::make_room(memory, attempt(), &attempt);
    alone().or_else(|error: Error| match error.is_out_of_memory() {
        true => shortage::ask_around(memory, TagId::NONE, Need::Shared(size), error, &alone),
        false => Err(error),
    })
}

//! What follows from the first use of a device: its group, peers' access, floors and the idle thread.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::memory::DeviceMemory;
use super::neighbours::{self, Errand, Need};
use super::reset::notice_reset;
use super::{idle, relief, windows};
use crate::device::Device;
use crate::error::{Error, ErrorCode, Result};

/// Notes that the program uses a device. No lock may be held.
pub(crate) fn note_use(device: Device) -> Result<()> {
    let memory = DeviceMemory::of(device);
    if memory.has_started.load(Acquire) {
        return Ok(());
    }
    memory.is_used.store(true, SeqCst);
    for other in DeviceMemory::all() {
        match other.pool.open_to_peers() {
            // A device that has faulted must not keep the others from starting.
            Err(error) if error.code() == ErrorCode::DRIVER && !error.is_shutdown() => {
                log::warn!(
                    "device {} cannot use the memory of device {}: {error}",
                    device.ordinal(),
                    other.device.ordinal()
                );
            }
            outcome => outcome?,
        }
    }
    if let Err(error) = windows::open_to_peers() {
        log::warn!("device {} cannot use memory that processes share: {error}", device.ordinal());
    }
    Ok(())
}

/// Does what the settings ask for at the first use of a device's allocators. No lock may be held.
#[inline]
pub(super) fn start(memory: &'static DeviceMemory) -> Result<()> {
    notice_reset(memory.device);
    if !memory.has_started.load(Acquire) {
        neighbours::join(memory)?;
        note_use(memory.device)?;
        keep_floors(memory)?;
        memory.has_started.store(true, Release);
        idle::watch();
    }
    Ok(())
}

pub(super) fn used_devices() -> impl Iterator<Item = &'static DeviceMemory> {
    DeviceMemory::all().filter(|memory| memory.has_started.load(Acquire) || memory.ledger.reserved() > 0)
}

pub(super) fn keep_floors(memory: &'static DeviceMemory) -> Result<()> {
    notice_reset(memory.device);
    let of_tags = memory.accounts.all().into_iter().map(|(_, account)| account.floor.load(Relaxed));
    let floors = of_tags.fold(0, usize::saturating_add).max(memory.ledger.floor());
    let errand = Errand::new(memory, Need::Own(floors.saturating_sub(memory.ledger.usage().resident())));
    errand.attempt(&|| relief::with_room(memory, 0, || memory.pool.fill_floors())).map_err(
        |error| match error.is_out_of_memory() {
            true => Error::out_of_memory(format!(
                "the memory that the reserve setting asks for cannot be had on device {}: {error}",
                memory.device.ordinal()
            )),
            false => error,
        },
    )
}

//! Brings a device's memory under the group that the settings name.

use super::answer::answer;
use super::ask::{Errand, Need};
use crate::error::Result;
use crate::group;
use crate::router::memory::DeviceMemory;

/// Does nothing without a group, or if the settings are as they were. No lock may be held.
pub(in crate::router) fn join(memory: &'static DeviceMemory) -> Result<()> {
    // Beside a GPU, the host has no number of its own and is not what the group shares.
    let needs_seat = memory.device.ordinal() >= 0 || memory.ledger.grants.holds_shared();
    if needs_seat { join_to_share(memory) } else { Ok(()) }
}

/// Like `join`, for shared data, which can lie on the host beside a GPU too.
pub(in crate::router) fn join_to_share(memory: &'static DeviceMemory) -> Result<()> {
    let (device, grants) = (memory.device, &memory.ledger.grants);
    if !group::join(device, grants, answer)? {
        return Ok(());
    }
    // What the others have cached in this process's guarantee could become live at any time.
    let lacking = grants.guarantee().saturating_sub(memory.ledger.usage().resident());
    if let Err(error) = Errand::new(memory, Need::Own(lacking)).attempt(&|| grants.secure_guarantee()) {
        log::warn!(
            "the guarantee on device {} holds only once others free memory: {error}",
            device.ordinal()
        );
    }
    Ok(())
}

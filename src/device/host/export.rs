//! Sharing the host's memory with other processes. What is exported gets a file in memory of its own.

use std::collections::BTreeMap;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::{Host, pages};
use crate::device::counters::CallKind;
use crate::device::faults::{Hazard, Watch};
use crate::device::*;
use crate::error::Result;
use crate::placement::Range;
use crate::process::{Inherited, PerProcess};

/// Taken before the table of memory.
static PLACE_OF_BYTES: PerProcess<RwLock<()>> = PerProcess::new(RwLock::default);
/// By their starts.
static SEALED: Inherited<BTreeMap<Address, Watch>> = Inherited::new(BTreeMap::new());

/// For work that writes memory and waits for nothing, so that no export moves the bytes meanwhile.
pub(super) fn keep_bytes_in_place() -> RwLockReadGuard<'static, ()> {
    PLACE_OF_BYTES.get().read().unwrap_or_else(PoisonError::into_inner)
}

fn keep_writers_out() -> RwLockWriteGuard<'static, ()> {
    PLACE_OF_BYTES.get().write().unwrap_or_else(PoisonError::into_inner)
}

impl Exports for Host {
    fn can_export(&self) -> bool {
        true
    }

    fn export_handle(&self, handle: PhysicalHandle) -> Result<OwnedFd> {
        let _alone = keep_writers_out();
        self.memory(CallKind::Memory).export_handle(handle)
    }

    fn import_handle(&self, file: BorrowedFd, size: usize) -> Result<PhysicalHandle> {
        self.memory(CallKind::Memory).import_handle(file, size)
    }

    fn export_allocation(&self, address: Address) -> Result<(Range, ExportedAllocation)> {
        let _alone = keep_writers_out();
        let (whole, (file, size)) = self.memory(CallKind::Memory).export_allocation(address)?;
        Ok((whole, ExportedAllocation::File(file, size)))
    }

    fn seal(&self, bytes: Range, key: &str) {
        pages::keep_in_forks(bytes.start, bytes.len());
        let when_touched = format!(
            "aclalloc: a write to the shared data {key:?}, which is read-only once it is published; write to a copy\n"
        );
        let watch = Watch::new(Hazard { runs: vec![bytes.clone()], when_touched, when_in_doubt: None });
        drop(SEALED.with(|all| all.insert(bytes.start, watch)));
    }

    fn unseal(&self, start: Address) {
        drop(SEALED.with(|all| all.remove(&start)));
    }
}

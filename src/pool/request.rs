//! An allocation on its way through the slow path.

use super::heap::{Anchor, Heap, HeapState};
use super::seat::{Claim, Tenant};
use crate::books::object::not_attached;
use crate::error::Result;
use crate::sync::SpinGuard;

pub(crate) struct Request {
    pub(crate) heap: &'static Heap,
    pub(super) claim: Claim,
    /// Positive and not above `MAX_LEN`.
    pub(crate) size: usize,
    pub(super) _anchor: Anchor,
}

impl Request {
    pub(super) fn lock_heap(&self) -> Result<SpinGuard<'static, HeapState>> {
        let mut state = self.heap.lock();
        if state.order.admits(self.claim) { Ok(state) } else { Err(not_attached()) }
    }

    /// Whose it is, if its stream can be made to wait.
    pub(crate) fn patient_tenant(&self) -> Result<Option<Tenant>> {
        Ok(self.lock_heap()?.order.tenant.filter(|tenant| tenant.stream.can_wait()))
    }
}

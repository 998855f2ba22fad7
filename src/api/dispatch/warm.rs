//! The warm path by address. A refusal means only that nothing was done, and that the full path must decide.

use super::{pointers, slots};
use crate::books::peak::Counted;
use crate::books::tag::TagId;
use crate::detours;
use crate::device::Address;
use crate::order::Runtime;
use crate::pool::{self, Claim, Heap, Passed};

#[inline(always)]
pub(super) fn allocate(runtime: Runtime, size: usize, stream: Passed) -> Option<Address> {
    let scope = if detours::any() { scope_unless_detoured(runtime)? } else { TagId::NONE };
    let heap = pool::recent_heap_on(stream, runtime, scope)?;
    let entered = heap.try_allocate_and(
        Claim::Handle(stream, runtime, scope),
        size,
        #[inline(always)]
        |block, address| if slots::try_refill(heap, address, block) { Ok(address) } else { Err(block) },
    )?;
    heap.share().note_peak();
    Some(entered.unwrap_or_else(pointers::insert_built_in))
}

#[inline(never)]
fn scope_unless_detoured(runtime: Runtime) -> Option<TagId> {
    let scope = (!detours::any_but_tag_scopes()).then(|| TagId::NONE.unless_scoped())?;
    // Only the full path sees whether PyTorch wants the block for all models.
    (runtime != Runtime::Torch || scope.sleeps_with().is_none()).then_some(scope)
}

/// On `stream`, or else on the block's own.
#[inline(always)]
pub(super) fn free(address: Address, stream: Option<Passed>) -> bool {
    let Some((slot, block)) = slots::find(address) else { return false };
    let Some(heap) = Heap::numbered(block.heap_number()) else { return false };
    !detours::any_but_tag_scopes()
        && heap.free_on_passed(
            block,
            stream,
            #[inline(always)]
            || slot.keep_for(heap),
        )
}

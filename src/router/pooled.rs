//! A request to the pool, with all that is tried before it is refused.

use super::memory::DeviceMemory;
use super::{caches, relief, startup};
use crate::books::blocks::{Block, Wish};
use crate::device::Address;
use crate::error::{Result, is_refusal, retry_after};
use crate::pool::{Claim, Request, Seat};

pub(super) fn allocate(seat: &Seat, claim: Claim, Wish { size, hint, .. }: Wish) -> Result<Block> {
    let memory = DeviceMemory::of(seat.stream.device);
    let request = memory.pool.request(seat, claim, size)?;
    let attempt = || from_idle_memory(memory, &request, hint);
    // This is when the runtime's own allocator gives up what its graphs may still use.
    let surrender = || match request.patient_tenant()? {
        Some(tenant) if relief::check_hope(memory, size).is_ok() => {
            memory.pool.surrender_kept_caches(&[tenant.runtime])
        }
        _ => Ok(false),
    };
    // The block is there, whether or not the cache can leave the headroom.
    let serve = || retry_after(attempt(), surrender, attempt).inspect(|_| drop(memory.pool.leave_headroom()));
    let Some(account) = request.heap.account else { return serve() };
    if memory.pool.is_below_floor(request.heap) {
        startup::keep_floors(memory)?;
    }
    account.spend(size, serve)
}

fn from_idle_memory(memory: &DeviceMemory, request: &Request, hint: Option<Address>) -> Result<Block> {
    let pool = memory.pool;
    memory.catch_up()?;
    if let Some(block) = pool.serve_at(request, hint)? {
        return Ok(block);
    }
    let outcome = caches::enforce_limit(memory, request.size).and_then(|()| pool.serve(request));
    if !is_refusal(&outcome) {
        return outcome;
    }
    relief::check_hope(memory, request.size)?;
    let outcome = relief::make_room(memory, pool.serve_under_pressure(request), || pool.serve_again(request));
    pool.serve_from_gaps(request, outcome)
}

//! The memory that a buffer and its sub-buffers share, and how it is given back.

use std::sync::Arc;

use super::accesses::{Accesses, Touch};
use super::{Allocator, Device};
use crate::api::dispatch;
use crate::cann::lifetime::Lifetime;
use crate::cann::log_failed_release;
use crate::device::callback::check_outside;
use crate::device::{self, Address, Task};
use crate::error::{Error, Result, retry_after};
use crate::order::release::{self, Kind};
use crate::order::runtime_streams::prove_without_barrier;
use crate::order::{Fence, Runtime, Urgency, uses, whole_device};
use crate::placement::ALIGNMENT;
use crate::plain::user::is_in_callback;
use crate::router;
use crate::sync::Mutex;

enum Source {
    /// With the start of its block, or 0 without one.
    Allocated(Allocator, Address),
    Wrapped(Mutex<Option<Task>>),
}

pub(super) struct Memory {
    pub(super) device: Device,
    source: Source,
    /// `None` if the memory outlasts a reset, as the pool's pages do.
    lifetime: Option<Lifetime>,
    pub(super) accesses: Mutex<Accesses>,
}

impl Memory {
    fn new(device: Device, address: Address, size: usize, source: Source) -> Self {
        let lifetime = dispatch::lifetime_of(device.0, address, size);
        Self { device, source, lifetime, accesses: Mutex::default() }
    }

    pub(super) fn foreign(device: Device, address: Address, size: usize, deleter: Option<Task>) -> Self {
        Self::new(device, address, size, Source::Wrapped(Mutex::new(deleter)))
    }

    /// Returns the memory and its aligned address. `alignment` is a power of two.
    pub(super) fn allocate(allocator: &Allocator, size: usize, alignment: usize) -> Result<(Self, Address)> {
        allocator.stream.uncaptured()?;
        let padded = size.checked_add(alignment - 1).ok_or_else(|| {
            Error::invalid(format!(
                "the size {size} overflows when it is padded to an alignment of {alignment}"
            ))
        })?;
        let take = |size| -> Result<_> {
            let block = allocate_block(allocator, size)?;
            Ok((
                Self::new(allocator.device(), block, size, Source::Allocated(allocator.clone(), block)),
                block,
            ))
        };
        // Built-in allocators give this much unasked, and a user's own probably does.
        let exact = (alignment <= ALIGNMENT || size == 0).then(|| take(size)).transpose()?;
        let (memory, block) =
            exact.filter(|(_, block)| block.is_multiple_of(alignment)).map_or_else(|| take(padded), Ok)?;
        let start = block.next_multiple_of(alignment);
        if size > 0 {
            // The block's last user may still have work queued on the allocator's stream.
            memory
                .accesses
                .lock()
                .note(&allocator.stream, Touch { range: start..start + size, writes: true });
        }
        Ok((memory, start))
    }

    pub(super) fn allocator(&self) -> Option<&Allocator> {
        if let Source::Allocated(allocator, _) = &self.source { Some(allocator) } else { None }
    }

    pub(super) fn check_alive(&self) -> Result<()> {
        check_outside()?;
        self.lifetime.map_or(Ok(()), |lifetime| lifetime.check("the buffer's memory"))
    }

    /// Once a reset has destroyed the memory, its address may be another's, so nobody is told to free it.
    fn release(&mut self) -> Result<()> {
        let (device, lifetime) = (self.device.0, self.lifetime);
        let is_destroyed = move || lifetime.is_some_and(Lifetime::is_over);
        let accesses = std::mem::take(&mut *self.accesses.lock());
        match self.source {
            Source::Wrapped(ref deleter) => {
                let Some(deleter) = deleter.lock().take() else { return Ok(()) };
                // Dropping it could free what it has captured.
                let delete = move || if is_destroyed() { std::mem::forget(deleter) } else { deleter() };
                release_behind(device, accesses.into_ends(None), Box::new(delete));
            }
            Source::Allocated(_, 0) => {}
            Source::Allocated(..) if is_destroyed() => router::notice_reset(device),
            Source::Allocated(ref allocator, block) if dispatch::is_users(block) => {
                // It may know nothing of streams, so it gets the block when all work has ended.
                let (home, mut ends) = (&allocator.stream.0.inner, accesses.into_ends(None));
                if !home.was_reset() {
                    ends.extend(prove_without_barrier(home.ordered()).ok().flatten());
                }
                release_behind(device, ends, Box::new(move || give_back(device, block, lifetime)));
            }
            Source::Allocated(ref allocator, block) => return free_in_order(allocator, block, accesses),
        }
        Ok(())
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        log_failed_release("a buffer", self.release());
    }
}

/// Frees a user's block, without touching its stream, which may be gone by now.
fn give_back(device: device::Device, block: Address, lifetime: Option<Lifetime>) {
    if is_in_callback() {
        // An allocator that waits for a stream does not expect to be called from inside that wait.
        release::release_later(device, Kind::UsersCode, Box::new(move || give_back(device, block, lifetime)));
    } else if !lifetime.is_some_and(Lifetime::is_over) {
        log_failed_release("a buffer", dispatch::free_surely_on_own_stream(block));
    }
}

/// Frees a built-in allocator's block on its stream, and has its reuse wait for the other streams' work.
fn free_in_order(allocator: &Allocator, block: Address, accesses: Accesses) -> Result<()> {
    if allocator.stream.0.inner.was_reset() {
        return dispatch::leave_to_device(block);
    }
    let (others, place) = (accesses.into_ends(Some(&allocator.stream)), allocator.stream.place());
    // A free looks for holds only on a block that has been recorded.
    if !others.is_empty() && dispatch::record_stream(block, place, Runtime::Program).is_err() {
        return dispatch::leave_to_device(block);
    }
    others.into_iter().for_each(|end| uses::hold(block, end));
    dispatch::free_surely(block, place)
}

fn allocate_block(allocator: &Allocator, size: usize) -> Result<Address> {
    let device = allocator.device().0;
    let attempt = || dispatch::allocate(size, allocator.stream.place());
    // Dropped buffers that still wait for their work may be what the allocator lacks.
    retry_after(
        attempt(),
        || Ok(size <= device.total_memory() && release::wait_for_prompt_releases(device)),
        attempt,
    )
}

/// Runs a user's code when the fences are done: at once if they are already.
pub(super) fn release_behind(device: device::Device, ends: Vec<Arc<Fence>>, release: Task) {
    if ends.iter().any(|end| end.needs_the_device()) {
        // If this fails, a shortage or a trim does it.
        let _ = whole_device::prove(device, Urgency::Soon);
    }
    release::release_after(device, ends, Kind::UsersCode, release);
}

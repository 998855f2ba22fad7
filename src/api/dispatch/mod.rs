//! Sends a request to its stream's allocator, and a pointer back to the allocator that made it.

mod place;
mod pointers;
pub(crate) mod runtime_streams;
pub(crate) mod sending;
mod slots;
pub(crate) mod torch;
mod warm;

pub(crate) use self::place::{Place, current_gpu};
use self::pointers::Owned;
pub(crate) use self::pointers::users_blocks;
use crate::books::blocks::{self, Wish};
use crate::cann::lifetime::Lifetime;
use crate::device::{Address, Device, RawStream};
use crate::error::{Error, Result, unless_shutdown};
use crate::order::{self, After, Runtime, Stream, Urgency, whole_device};
use crate::plain::user::{has_delayed_frees, run_delayed_frees};
use crate::registry::Entry;
use crate::{insight, router};

/// The warm allocation. `None` means only that [`allocate_for`] must decide, and run any delayed frees.
#[inline(always)]
pub(crate) fn try_allocate(size: usize, place: Place) -> Option<Address> {
    warm::allocate(Runtime::Program, size, place.as_passed().filter(|_| !has_delayed_frees())?)
}

/// The warm free. False means that nothing was done, and that [`free`] must decide.
#[inline(always)]
pub(crate) fn try_free(address: Address, place: Place) -> bool {
    let Some(stream) = place.as_passed() else { return false };
    !has_delayed_frees() && warm::free(address, Some(stream))
}

/// Returns 0 for size 0.
pub(crate) fn allocate(size: usize, place: Place) -> Result<Address> {
    try_allocate(size, place).map_or_else(|| allocate_for(Runtime::Program, size, place), Ok)
}

/// Like [`allocate`], for a block that keeps the guarantees of the runtime's own allocator.
pub(crate) fn allocate_for(runtime: Runtime, size: usize, place: Place) -> Result<Address> {
    if size == 0 {
        return Ok(0);
    }
    run_delayed_frees();
    let ((stream, entry), wish) = (place.resolve()?, Wish { size, hint: None, runtime });
    let block = match entry {
        Some(Entry { callbacks, is_built_in: false, .. }) => {
            let block = router::allocate_users(callbacks, stream, size)?;
            pointers::insert_users(block);
            return Ok(block.address);
        }
        Some(Entry { callbacks, .. }) => router::allocate_or_fall_back(callbacks.object, stream, wish)?,
        None => router::allocate_unattached(stream, None, wish)?,
    };
    Ok(pointers::insert_built_in(block))
}

/// Allocates, and waits for the stream, on which an earlier block's work may still use the bytes.
/// Work that is being captured has not run, so there is nothing to wait for then.
pub(crate) fn allocate_for_any_stream(runtime: Runtime, size: usize, place: Place) -> Result<Address> {
    let address = allocate_for(runtime, size, place)?;
    if address == 0 {
        return Ok(0);
    }
    let give_back = || drop(free_surely(address, place));
    let (stream, entry) = place.resolve().inspect_err(|_| give_back())?;
    let is_idle = stream.raw == RawStream::CPU || order::wait_for(stream).inspect_err(|_| give_back())?;
    // The legacy stream is not being captured, so its earlier work is real.
    if !is_idle && stream.raw == RawStream::LEGACY && router::reuses_memory(entry) {
        give_back();
        let address = allocate_on_idle_stream(stream.device, entry, Wish { size, hint: None, runtime })?;
        // The caller takes the legacy stream for the block's own, and may free it without naming one.
        let recorded = record_stream(address, Place::Known(stream.device, stream.raw), runtime);
        return recorded.map(|()| address).inspect_err(|_| drop(leave_to_device(address)));
    }
    Ok(address)
}

/// A block with no earlier work, which no capture holds. It gets the tag of the entry `like`.
#[cold]
fn allocate_on_idle_stream(device: Device, like: Option<Entry>, wish: Wish) -> Result<Address> {
    let idle = crate::cann::Stream::new(device, 0, 0)?;
    let stream = Stream::new(device, idle.raw());
    let address = pointers::insert_built_in(router::allocate_unattached(stream, like, wish)?);
    let ready = order::wait_for(stream).and_then(|_| router::end_stream(stream));
    ready.map(|()| address).inspect_err(|_| drop(leave_to_device(address)))
}

/// Whether [`free`] would take the address.
pub(crate) fn owns(address: Address) -> bool {
    pointers::get(address).is_some() || pointers::is_inherited(address)
}

pub(crate) fn free(address: Address, place: Place) -> Result<()> {
    free_after(address, || place.resolve().map(|(stream, _)| After::Stream(stream)))
}

/// Frees as the free callback does: on the allocation's stream, which may be gone.
pub(crate) fn free_on_own_stream(address: Address) -> Result<()> {
    free_after(address, || Ok(After::OwnStream))
}

/// Gives the safety of `cudaFree` without its wait. Only a bad pointer makes it fail.
pub(crate) fn free_after_device(address: Address) -> Result<()> {
    let device = device_of(address);
    free_after(address, || Ok(After::Device))?;
    // `cudaFree` would have spoilt a capture at this very moment. If this fails, a later request does it.
    device.inspect(|&device| drop(whole_device::prove(device, Urgency::Soon)));
    Ok(())
}

/// Like [`free`], for a caller that learns of no failure, and so would never free the block again.
pub(crate) fn free_surely(address: Address, place: Place) -> Result<()> {
    free(address, place).or_else(|_| leave_to_device(address))
}

/// Likewise for [`free_on_own_stream`].
pub(crate) fn free_surely_on_own_stream(address: Address) -> Result<()> {
    free_on_own_stream(address).or_else(|_| leave_to_device(address))
}

/// Like [`free_after_device`], but makes no driver call that a capture would mind.
pub(crate) fn leave_to_device(address: Address) -> Result<()> {
    free_after(address, || Ok(After::Device))
}

#[inline]
fn free_after(address: Address, after: impl FnOnce() -> Result<After>) -> Result<()> {
    if address == 0 {
        return Ok(());
    }
    let free = |owned: &Owned| {
        let outcome = after().and_then(|after| match *owned {
            Owned::BuiltIn(handle) if after != After::Device && router::try_free(handle, after.named()) => {
                Ok(())
            }
            Owned::BuiltIn(handle) => router::free(handle, after),
            Owned::User(ref block) => router::free_users(**block, after),
        });
        unless_shutdown(outcome.inspect_err(|error| match owned {
            Owned::BuiltIn(handle) => router::note_failed_free(*handle, error),
            Owned::User(block) => insight::note_failed_free(block.key(), error),
        }))
    };
    pointers::free_with(address, free).unwrap_or_else(|| refuse_unless_inherited(address))?;
    run_delayed_frees();
    Ok(())
}

/// The program's word that the stream lives until the free counts, and a runtime's does not.
pub(crate) fn record_stream(address: Address, place: impl Into<Place>, by: Runtime) -> Result<()> {
    if address == 0 {
        return Ok(());
    }
    let stream = || place.into().resolve().map(|(stream, _)| stream);
    let block = match pointers::get(address) {
        Some(Owned::User(block)) => return block.record_stream(stream()?, by),
        Some(Owned::BuiltIn(handle)) => blocks::find(handle),
        None => blocks::find_around(address).filter(|block| block.address() == address),
    };
    match block {
        Some(block) => router::record_stream(block, stream()?, by),
        None => refuse_unless_inherited(address),
    }
}

/// The device of a live pointer.
pub(crate) fn device_of(address: Address) -> Option<Device> {
    match pointers::get(address)? {
        Owned::BuiltIn(handle) => blocks::find(handle).map(blocks::Found::device),
        Owned::User(block) => Some(block.stream.device),
    }
}

/// How long `size` bytes that `device` can use last. `None` if no reset destroys them, as with the pools' blocks.
pub(crate) fn lifetime_of(device: Device, address: Address, size: usize) -> Option<Lifetime> {
    let outlasts = |handle| blocks::find(handle).is_some_and(|block| block.owner().outlasts_resets());
    if size == 0 || matches!(pointers::get(address), Some(Owned::BuiltIn(handle)) if outlasts(handle)) {
        return None;
    }
    crate::cann::memory::lifetime_of(device, address)
}

/// Whether a live pointer came from a user's own allocator.
pub(crate) fn is_users(address: Address) -> bool {
    matches!(pointers::get(address), Some(Owned::User(_)))
}

/// A forked child may still hold its parent's pointers, and what it does with them is ignored.
#[cold]
fn refuse_unless_inherited(address: Address) -> Result<()> {
    if pointers::is_inherited(address) {
        return Ok(());
    }
    Err(Error::invalid(match blocks::find_around(address).map(blocks::Found::address) {
        Some(start) if start == address => {
            format!("{address:#x} came from an alloc callback; give its block to the free callback")
        }
        Some(start) => {
            format!(
                "{address:#x} lies {} bytes inside the block at {start:#x}; pass its start",
                address - start
            )
        }
        None => format!("{address:#x} was already freed, or did not come from aclallocMalloc"),
    }))
}

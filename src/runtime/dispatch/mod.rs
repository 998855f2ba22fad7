//! Sends a request to its stream's allocator, and a pointer back to the allocator that made it.

mod place;
mod pointers;
mod slots;
pub(crate) mod torch;

pub(crate) use self::place::{Place, current_gpu};
use self::pointers::Owned;
pub(super) use self::pointers::users_blocks;
use crate::allocator::{self, Stream, UserBlock, blocks};
use crate::device::{Address, RawStream};
use crate::error::{Error, Result, unless_shutdown};
use crate::registry::Entry;

/// Returns 0 for size 0.
pub(crate) fn allocate(size: usize, place: impl Into<Place>) -> Result<Address> {
    if size == 0 {
        return Ok(0);
    }
    allocator::run_delayed_frees();
    let (stream, entry) = place.into().resolve()?;
    let block = match entry {
        Some(Entry { callbacks, is_built_in: false, .. }) => {
            let block = UserBlock::allocate(callbacks, stream, size)?;
            pointers::insert_users(block);
            return Ok(block.address);
        }
        Some(Entry { callbacks, .. }) => match allocator::try_allocate(callbacks.object, size) {
            Some(block) => block,
            None => allocator::allocate_or_fall_back(callbacks.object, stream, size)?,
        },
        None => allocator::allocate_unattached(stream, size)?,
    };
    Ok(pointers::insert_built_in(block))
}

/// Allocates, and waits for the stream, on which an earlier block's work may still use the bytes.
/// Work that is being captured has not run, so there is nothing to wait for then.
pub(crate) fn allocate_for_any_stream(size: usize, place: Place) -> Result<Address> {
    let address = allocate(size, place)?;
    let wait = |(stream, _): (Stream, _)| {
        if stream.raw == RawStream::CPU { Ok(()) } else { allocator::wait_for(stream) }
    };
    if address != 0 {
        place.resolve().and_then(wait).inspect_err(|_| drop(free(address, place)))?;
    }
    Ok(address)
}

/// Whether [`free`] would take the address.
pub(crate) fn owns(address: Address) -> bool {
    pointers::get(address).is_some() || pointers::is_inherited(address)
}

pub(crate) fn free(address: Address, place: impl Into<Place>) -> Result<()> {
    free_after(address, || place.into().resolve().map(|(stream, _)| Some(stream)))
}

/// Frees as the free callback does: on the allocation's stream, as far as that is promised to live.
pub(crate) fn free_on_own_stream(address: Address) -> Result<()> {
    free_after(address, || Ok(None))
}

#[inline]
fn free_after(address: Address, stream: impl FnOnce() -> Result<Option<Stream>>) -> Result<()> {
    if address == 0 {
        return Ok(());
    }
    let free = |owned: &Owned| {
        let outcome = stream().and_then(|stream| match *owned {
            Owned::BuiltIn(handle) if allocator::try_free(handle, stream) => Ok(()),
            Owned::BuiltIn(handle) => allocator::free(handle, stream),
            Owned::User(ref block) => block.free(stream),
        });
        unless_shutdown(outcome.inspect_err(|error| match owned {
            Owned::BuiltIn(handle) => allocator::note_failed_free(*handle, error),
            Owned::User(block) => block.note_failed_free(error),
        }))
    };
    pointers::free_with(address, free).unwrap_or_else(|| refuse_unless_inherited(address))?;
    allocator::run_delayed_frees();
    Ok(())
}

pub(crate) fn record_stream(address: Address, place: impl Into<Place>) -> Result<()> {
    if address == 0 {
        return Ok(());
    }
    let block = match pointers::get(address) {
        Some(Owned::User(block)) => {
            return place.into().resolve().and_then(|(stream, _)| block.record_stream(stream));
        }
        Some(Owned::BuiltIn(handle)) => blocks::find(handle),
        None => blocks::find_around(address).filter(|block| block.address() == address),
    };
    match block {
        Some(block) => place.into().resolve().and_then(|(stream, _)| allocator::record_stream(block, stream)),
        None => refuse_unless_inherited(address),
    }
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

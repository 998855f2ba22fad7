//! Frees a block of any built-in allocator, and notes the streams that its free must wait for.

use super::memory::DeviceMemory;
use super::reset::notice_reset;
use super::retire::free_found;
use crate::books::blocks::{self, Found};
use crate::error::{Error, Result};
use crate::order::{After, Runtime, Stream, uses};
use crate::pool::Heap;
use crate::{detours, insight};

/// The warm free. False means that nothing was done, and that [`free`] must decide.
#[inline(always)]
pub(crate) fn try_free(handle: usize, stream: Option<Stream>) -> bool {
    let Some(block) = blocks::find(handle).filter(|_| !detours::any_but_tag_scopes()) else { return false };
    match Heap::numbered(block.heap_number()) {
        Some(heap) => heap.free_warm(block, stream),
        None => try_free_unpooled(handle, stream),
    }
}

#[inline(never)]
fn try_free_unpooled(handle: usize, stream: Option<Stream>) -> bool {
    blocks::find(handle).is_some_and(|block| !block.is_inherited() && block.owner().try_free(block, stream))
}

/// If this fails, the block is still live. After the whole device, only a stale handle makes it fail.
pub(crate) fn free(handle: usize, after: After) -> Result<()> {
    let block = blocks::find(handle).ok_or_else(|| blocks::stale(handle))?;
    if block.is_inherited() || (after != After::Device && insight::try_free(block, after.named())) {
        return Ok(());
    }
    if !block.owner().outlasts_resets() {
        notice_reset(block.device());
    }
    let pool = DeviceMemory::of(block.device()).pool;
    // The block is freed, whether or not the cache can leave the headroom.
    free_found(block, after).inspect(|()| drop(pool.leave_headroom()))
}

/// To be told of each free that fails, also before it reaches [`free`].
#[cold]
pub(crate) fn note_failed_free(handle: usize, error: &Error) {
    blocks::find(handle).inspect(|block| insight::note_failed_free(block.key(), error));
}

/// Notes that `stream` uses the block too, so that its free waits for that stream as well.
pub(crate) fn record_stream(block: Found, stream: Stream, by: Runtime) -> Result<()> {
    if !block.is_inherited() {
        uses::add(block.address(), stream, by, block.owner().graph().as_ref().map(|(pool, _)| pool))?;
        block.involve();
    }
    Ok(())
}

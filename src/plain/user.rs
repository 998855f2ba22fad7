//! Blocks of a user's own allocator, freed in stream order.

use std::cell::Cell;
use std::sync::Arc;

use crate::books::Books;
use crate::books::blocks::{Key, Origin};
use crate::books::tag::TagId;
use crate::device::{Address, Scope};
use crate::error::Result;
use crate::order::{
    After, Fence, Pending, Runtime, Stamp, Stream, Urgency, device_fence, graphs, uses, whole_device,
};
use crate::process::PerProcess;
use crate::registry::{self, Callbacks};
use crate::trace::BlockFacts;

/// Blocks whose free callback waits for another stream.
static DELAYED: PerProcess<Pending<UserBlock>> = PerProcess::new(Pending::default);

thread_local! {
    /// An allocator that calls the library probably holds its own lock, so its delayed frees wait.
    static IS_IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Copy)]
pub(crate) struct UserBlock {
    pub(crate) callbacks: Callbacks,
    block: usize,
    pub(crate) address: Address,
    pub(crate) size: usize,
    pub(crate) stream: Stream,
    pub(crate) tag: TagId,
}

impl UserBlock {
    /// Calls the alloc callback.
    pub(crate) fn request(callbacks: Callbacks, Origin { stream, tag }: Origin, size: usize) -> Result<Self> {
        let (block, address) = in_callback(stream, || callbacks.allocate(size))??;
        Ok(Self { callbacks, block, address, size, stream, tag })
    }

    pub(crate) fn record_stream(&self, stream: Stream, by: Runtime) -> Result<()> {
        uses::add(self.address, stream, by, None)
    }

    /// What the free callback has to wait for: the streams other than its own, among them those that `after`
    /// names. If this fails, the block is live.
    pub(crate) fn retire(&self, after: After) -> Result<Vec<Arc<Fence>>> {
        let stream = after.named().unwrap_or(self.stream);
        let covered = |used| used == self.stream || used == stream;
        Ok(if after == After::Device {
            let all = device_fence(self.stream.device, Stamp::now(), Urgency::Soon);
            uses::give_up(self.address).into_iter().chain([all]).collect()
        } else {
            uses::consume(self.address, None, covered, |mut fences| {
                fences.extend((stream != self.stream).then(|| graphs::behind(stream, None)).transpose()?);
                Ok(fences)
            })?
        })
    }

    pub(crate) fn release_after(self, fences: Vec<Arc<Fence>>) {
        DELAYED.get().defer(fences, self).into_iter().for_each(Self::release);
    }

    /// Whether its allocator is still its stream's.
    pub(crate) fn is_registered(&self) -> bool {
        registry::get(self.stream.raw).is_some_and(|entry| {
            entry.callbacks.object == self.callbacks.object && entry.callbacks.same_functions(&self.callbacks)
        })
    }

    pub(crate) fn facts(&self) -> BlockFacts {
        Origin { stream: self.stream, tag: self.tag }.facts(self.address, self.size)
    }

    pub(crate) fn key(&self) -> Key {
        Key { address: self.address, handle: self.block }
    }

    fn release(self) {
        match in_callback(self.stream, || self.callbacks.free(self.block)) {
            Ok(Err(error)) => log::error!("freeing {:#x}: {error}", self.address),
            // The device could not be made current, so the next poll tries again.
            Err(error) if !error.is_shutdown() => {
                _ = DELAYED.get().defer(vec![Fence::done(self.stream)], self)
            }
            Ok(Ok(())) | Err(_) => {}
        }
    }
}

/// Calls the free callbacks that no longer have to wait. One that the driver cannot vouch for
/// stays delayed.
#[inline]
pub(crate) fn run_delayed_frees() {
    let delayed = DELAYED.get();
    if !delayed.is_empty() && !IS_IN_CALLBACK.get() {
        Books::all().for_each(|books| drop(graphs::advance(books.device)));
        let _ = delayed.poll(UserBlock::release);
    }
}

/// Whether this thread is inside a user's allocator, which probably holds its own lock.
pub(crate) fn is_in_callback() -> bool {
    IS_IN_CALLBACK.get()
}

#[inline(always)]
pub(crate) fn has_delayed_frees() -> bool {
    !DELAYED.get().is_empty()
}

/// Waits for the wanted delayed frees and runs them. Says whether there were any. Not inside a callback.
pub(crate) fn finish_delayed(is_wanted: impl Fn(&UserBlock) -> bool) -> Result<bool> {
    let fences = DELAYED.get().fences(is_wanted);
    whole_device::wait_for_all(&fences)?;
    DELAYED.get().poll(UserBlock::release)?;
    Ok(!fences.is_empty())
}

/// Fails only if `call` was not made.
fn in_callback<T>(stream: Stream, call: impl FnOnce() -> T) -> Result<T> {
    let _scope = Scope::enter_for_user(stream.device)?;
    let was_in_callback = IS_IN_CALLBACK.replace(true);
    let outcome = call();
    IS_IN_CALLBACK.set(was_in_callback);
    Ok(outcome)
}

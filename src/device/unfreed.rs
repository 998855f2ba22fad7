//! The one list of releases that the driver has refused, or that came at a bad time, kept for another try.

use super::{Address, Device, Life, background};
use crate::error::Result;
use crate::process::PerProcess;
use crate::sync::Mutex;

/// Returns the reserved bytes that went back, or `None` if this is no time for the call.
type Release = Box<dyn Fn() -> Result<Option<usize>> + Send>;

/// Each with its device's number.
static KEPT: PerProcess<Mutex<Vec<(i32, Release)>>> = PerProcess::new(Mutex::default);

/// Leaves `release` to [`retry_releases`]. Any lock may be held.
pub(crate) fn keep_release(device: Device, release: Release) {
    KEPT.get().lock().push((device.ordinal(), release));
}

/// For host memory that a copy of the library's own may still be using, after a wait for it has failed. Any
/// lock may be held.
pub(super) fn keep_until_copied(device: Device, memory: impl Send + 'static) {
    let (memory, finish) =
        (Mutex::new(Some(memory)), within(device, device.life(), move || device.finish_copies()));
    let release = move || {
        finish()?;
        let unused = memory.lock().take();
        drop(unused);
        Ok(Some(0))
    };
    keep_release(device, Box::new(release));
}

pub(crate) fn has_kept_releases(device: Device) -> bool {
    KEPT.get().lock().iter().any(|(ordinal, _)| *ordinal == device.ordinal())
}

/// A helper thread must not call the driver's free while streams are busy, and this layer cannot tell when
/// they are.
pub(super) fn keep_for_program(device: Device, free: impl Fn() -> Result<()> + Send + 'static) {
    let release = move || (!background::is_helper()).then(|| free().map(|()| 0)).transpose();
    keep_release(device, Box::new(release));
}

/// Calls `free` unless a reset has ended `life`, in which the memory was allocated. The caller has seen
/// to it that this thread may. No lock may be held.
pub(crate) fn free_or_keep(
    device: Device,
    life: Life,
    free: impl Fn() -> Result<()> + Send + 'static,
) -> Result<()> {
    let free = within(device, life, free);
    free().inspect_err(|_| keep_for_program(device, free))
}

/// As [`free_or_keep`], for any thread.
pub(crate) fn free_or_keep_pinned(device: Device, address: Address, life: Life) -> Result<()> {
    let free = move || device.free_pinned(address);
    if background::is_helper() && !device.is_host() {
        keep_for_program(device, within(device, life, free));
        return Ok(());
    }
    // This free waits for the device anyway. What fails again stays kept.
    let _ = retry_releases(device);
    free_or_keep(device, life, free)
}

fn within(device: Device, life: Life, free: impl Fn() -> Result<()>) -> impl Fn() -> Result<()> {
    move || if device.life() == life { free() } else { Ok(()) }
}

/// Returns the reserved bytes that went back. Goes on after a failure, and reports the first. No lock may
/// be held.
pub(crate) fn retry_releases(device: Device) -> Result<usize> {
    let kept: Vec<_> =
        KEPT.get().lock().extract_if(.., |(ordinal, _)| *ordinal == device.ordinal()).collect();
    let retry = |(_, release): (i32, Release)| {
        let outcome = release();
        if !matches!(outcome, Ok(Some(_))) {
            keep_release(device, release);
        }
        outcome.map(Option::unwrap_or_default)
    };
    Vec::from_iter(kept.into_iter().map(retry)).into_iter().sum()
}

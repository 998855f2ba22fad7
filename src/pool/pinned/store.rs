//! The process's pinned memory, and the ways in which it goes back to the system.
//!
//! Unpinning may wait for the work of every device. So it is done only while their known streams are idle,
//! unless a request would otherwise fail or a runtime's own allocator would wait too.

use std::sync::Arc;
use std::time::Instant;

use super::shelf::{Figures, Shelf, Vacancy};
use crate::books::{Books, Deferred};
use crate::config;
use crate::device::{self, Device};
use crate::error::Result;
use crate::order::release::{self, Kind};
use crate::order::{
    Fence, Pending, Promise, Runtime, Stamp, graphs, known_work, runtime_streams, whole_device,
};
use crate::placement::Range;
use crate::pool::plan::ageing::{Ageing, Idle};
use crate::process::PerProcess;
use crate::sync::{Mutex, MutexGuard};

static SHELF: PerProcess<Mutex<Shelf>> = PerProcess::new(Mutex::default);
/// A runtime's freed pieces. An attachment's wait in their device's books.
static PENDING: PerProcess<Pending<Range>> = PerProcess::new(Pending::default);

pub(super) fn shelf() -> MutexGuard<'static, Shelf> {
    SHELF.get().lock()
}

pub(crate) fn figures() -> Figures {
    shelf().figures
}

pub(crate) fn reset_peaks() {
    shelf().figures.reset_peaks();
}

pub(super) fn limit() -> usize {
    config::current().pinned_limit.map_or(usize::MAX, |limit| limit.bytes(device::host().total_memory()))
}

pub(super) fn give_back_after(fences: Vec<Arc<Fence>>, piece: Range) {
    PENDING.get().defer(fences, piece).into_iter().for_each(|due| shelf().give_back(due));
}

/// Takes back a runtime's pieces whose copies have ended. A device's trouble only keeps them pending. No lock
/// may be held.
pub(super) fn finish_due() {
    for device in PENDING.get().other_devices(device::host()) {
        let _ = graphs::advance(device).and_then(|()| whole_device::prove_if_due(device));
    }
    let _ = PENDING.get().poll(|due| shelf().give_back(due));
}

/// Likewise for the attachments' too.
pub(super) fn finish_all_due() {
    finish_due();
    Books::all().filter(|books| !books.pending.is_empty()).for_each(|books| drop(books.finish_pooled()));
}

/// What the freed pieces wait for.
pub(super) fn pending_fences() -> Vec<Arc<Fence>> {
    let is_pinned = |deferred: &Deferred| match deferred {
        Deferred::Block { address, .. } => shelf().holds(*address),
        Deferred::Allocation(_) => false,
    };
    let of_attachments = Books::all().flat_map(|books| books.pending.fences(is_pinned));
    of_attachments.chain(PENDING.get().fences(|_| true)).collect()
}

/// Whether unpinning these would wait for no work that is known. No lock may be held.
pub(super) fn may_unpin(vacancies: &[Vacancy]) -> bool {
    let is_idle = |device: Device| {
        let now = Stamp::now();
        // A collective may be running on one of PyTorch's streams that has never allocated.
        let is_torch_idle = || match runtime_streams::fences_since(Runtime::Torch, device, now, true)? {
            Some(fences) => fences.are_done_for(None),
            None => Ok(false),
        };
        device.is_host() || (known_work::is_idle(device) && is_torch_idle() == Ok(true))
    };
    let mut devices: Vec<_> = vacancies.iter().map(|vacancy| vacancy.device).collect();
    if devices.iter().any(|device| !device.is_host()) {
        devices.extend(Promise::devices());
    }
    devices.sort_unstable_by_key(|device| device.ordinal());
    devices.dedup_by(|left, right| device::same(*left, *right));
    devices.into_iter().all(is_idle)
}

/// Releases those that are still vacant. May wait for every device, so no lock may be held.
pub(super) fn unpin(vacancies: &[Vacancy]) -> Result<()> {
    for vacancy in vacancies {
        let Some(pinned) = shelf().take_out(vacancy) else { continue };
        let start = Instant::now();
        if let Err(error) = pinned.release() {
            shelf().put_back(pinned);
            return Err(error);
        }
        let mut shelf = shelf();
        shelf.figures.unpinning_time += start.elapsed();
        shelf.note_released(vacancy.range.len());
    }
    Ok(())
}

/// The first of `vacancies` that make up `wanted` bytes.
pub(super) fn enough_of(vacancies: impl Iterator<Item = Vacancy>, wanted: usize) -> Vec<Vacancy> {
    let mut bytes = 0;
    let is_needed = |vacancy: &Vacancy| {
        bytes += vacancy.range.len();
        bytes - vacancy.range.len() < wanted
    };
    vacancies.take_while(is_needed).collect()
}

/// What has to go so that at most `keep` bytes are idle, of the ranges that were vacant at that time.
fn surplus(keep: usize, at: Instant) -> Vec<Vacancy> {
    let mut shelf = shelf();
    let Figures { reserved, live, .. } = shelf.figures;
    shelf.most_needed = live.current;
    let vacancies = shelf.vacancies().into_iter().filter(|vacancy| vacancy.since <= at);
    enough_of(vacancies, (reserved.current - live.current).saturating_sub(keep))
}

/// Waits for the freed pieces' copies, and unpins idle memory until at most `keep` bytes of it are left. On
/// a busy device a helper thread does that later. No lock may be held.
pub(crate) fn trim(keep: usize) -> Result<()> {
    if figures().reserved.current == 0 {
        return Ok(());
    }
    PENDING.get().other_devices(device::host()).into_iter().try_for_each(graphs::settle)?;
    whole_device::wait_for_all(&PENDING.get().fences(|_| true))?;
    shrink(keep)
}

/// Like `trim`, without waiting, for the memory above a limit that was lowered.
pub(crate) fn shrink_to_limit() -> Result<()> {
    let (Figures { reserved, live, .. }, limit) = (figures(), limit());
    if reserved.current > limit { shrink(limit.saturating_sub(live.current)) } else { Ok(()) }
}

fn shrink(keep: usize) -> Result<()> {
    finish_all_due();
    let now = Instant::now();
    let vacancies = surplus(keep, now);
    let gpu = vacancies.iter().map(|vacancy| vacancy.device).find(|device| !device.is_host());
    let Some(gpu) = gpu.filter(|_| !may_unpin(&vacancies)) else { return unpin(&vacancies) };
    if shelf().owed_trim.replace((keep, now)).is_none() {
        let pay = || {
            let owed = shelf().owed_trim.take();
            // What cannot be released then stays in the pool.
            owed.inspect(|&(keep, at)| drop(unpin(&surplus(keep, at))));
        };
        release::release_later(gpu, Kind::PinnedFree, Box::new(pay));
    }
    Ok(())
}

/// Unpins all idle memory now, and so may wait for every device as `cudaFreeHost` does. No lock may be held.
pub(crate) fn empty() -> Result<()> {
    finish_all_due();
    unpin(&surplus(0, Instant::now()))
}

/// Unpins what `ageing` finds old enough. No lock may be held.
pub(crate) fn release_aged(ageing: &mut Ageing) -> Result<()> {
    finish_due();
    let (size, vacancies, now) = {
        let shelf = shelf();
        (shelf.figures.reserved.current, shelf.vacancies(), Instant::now())
    };
    let idle = vacancies.into_iter().map(|unit| Idle { bytes: unit.range.len(), since: unit.since, unit });
    let chosen = ageing.choose(now, size, idle.collect());
    let old: Vec<_> = chosen.iter().map(|idle| idle.unit.clone()).collect();
    if old.is_empty() || !may_unpin(&old) {
        return Ok(());
    }
    shelf().most_needed = 0;
    unpin(&old).inspect(|()| chosen.iter().for_each(|idle| ageing.note_release(now, idle)))
}

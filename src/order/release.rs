//! Runs a release once some fences have completed, without making its caller wait.
//!
//! # Invariant
//!
//! A release runs at most once, and only after each of its fences was seen to be done. While the driver
//! fails to say so, it stays queued. Once the process is ending, it never runs.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Once};
use std::time::Duration;

use super::fence::Fence;
use super::pending::Pending;
use super::promise::Promise;
use super::{graphs, known_work, whole_device};
use crate::device::{Device, Task, background, same};
use crate::process::PerProcess;
use crate::sync::Mutex;

const FIRST_PAUSE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

/// What a release does, which decides when it may run. The driver's free waits for the whole device, and
/// holds up other threads' calls meanwhile.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Calls that free, and so waits for the device to be idle, unless memory is short.
    DriverFree,
    /// Likewise for pinned memory, whose free waits for every device.
    PinnedFree,
    /// A user's code, which may call it. A helper thread waits for the device to be idle, and the program's
    /// own threads do not.
    UsersCode,
    /// Sees to that itself.
    Careful,
}

struct Entry {
    device: Device,
    kind: Kind,
    release: Mutex<Option<Task>>,
    settled: Once,
}

/// The devices that one pass over the queue has found busy, and does not ask again.
#[derive(Default)]
struct Busy(Vec<Device>);

#[derive(Default)]
struct Queue {
    waiting: Pending<Arc<Entry>>,
    /// Those whose fences are done, until they have run to their end.
    due: Vec<Arc<Entry>>,
    has_helper: bool,
}

static QUEUE: PerProcess<Mutex<Queue>> = PerProcess::new(Mutex::default);

thread_local! {
    static IS_RELEASING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `release` when the fences are done and its kind allows: before returning if that is so already, and
/// otherwise in a later call or on a helper thread. No lock may be held.
pub(crate) fn release_after(device: Device, fences: Vec<Arc<Fence>>, kind: Kind, release: Task) {
    let entry = Entry::new(device, kind, release);
    advance(&fences);
    match fences.iter().try_fold(true, |done, fence| if done { fence.is_done() } else { Ok(false) }) {
        // With no fence, the caller has just found the streams idle.
        Ok(true)
            if (fences.is_empty() && !background::is_helper()) || entry.is_allowed(&mut Busy::default()) =>
        {
            entry.run()
        }
        // Dropping it could free what it has captured.
        Err(error) if error.is_shutdown() => std::mem::forget(entry),
        _ => enqueue(fences, entry),
    }
    if kind == Kind::UsersCode && !IS_RELEASING.get() {
        // On a device that is never idle, this is what keeps them from piling up.
        let mut busy = Busy::default();
        run_due(
            |queue| drop(queue.waiting.poll(|entry| queue.due.push(entry))),
            |entry| entry.kind == kind && entry.is_allowed(&mut busy),
        );
    }
}

/// For a release that is due, but that this thread must not run just now.
pub(crate) fn release_later(device: Device, kind: Kind, release: Task) {
    enqueue(Vec::new(), Entry::new(device, kind, release));
}

fn enqueue(fences: Vec<Arc<Fence>>, entry: Entry) {
    let mut queue = QUEUE.get().lock();
    let due = queue.waiting.defer(fences, Arc::new(entry));
    queue.due.extend(due);
    // If no thread can be had, the next call tries again.
    queue.has_helper = queue.has_helper || background::repeat("aclalloc-free", FIRST_PAUSE, help);
}

/// Waits for the releases queued on `device`, and says whether there were any. No lock may be held.
pub(crate) fn wait_for_releases(device: Device) -> bool {
    wait_for(device, |_| true)
}

pub(crate) fn has_releases_on(device: Device) -> bool {
    QUEUE.get().lock().has(|entry| same(entry.device, device))
}

/// As [`wait_for_releases`], for those that need no idle device.
pub(crate) fn wait_for_prompt_releases(device: Device) -> bool {
    wait_for(device, |entry| matches!(entry.kind, Kind::UsersCode | Kind::Careful))
}

fn wait_for(device: Device, is_wanted: fn(&Entry) -> bool) -> bool {
    // A release that waited for itself would never end.
    if IS_RELEASING.get() {
        return false;
    }
    let is_wanted = |entry: &Arc<Entry>| same(entry.device, device) && is_wanted(entry);
    let queue = QUEUE.get().lock();
    let (had_any, fences) = (queue.has(is_wanted), queue.waiting.fences(is_wanted));
    drop(queue);
    advance(&fences);
    // What a capture holds, or the driver cannot vouch for, stays queued.
    fences.chunks(1).for_each(|fence| drop(whole_device::wait_for_all(fence)));
    if had_any {
        run_due(Queue::find_all_due, is_wanted);
    }
    had_any
}

/// Runs the releases that are due and allowed, ahead of the helper. No lock may be held.
pub(crate) fn run_due_releases() {
    if !IS_RELEASING.get() {
        let (fences, mut busy) = (QUEUE.get().lock().waiting.fences(|_| true), Busy::default());
        advance(&fences);
        run_due(Queue::find_all_due, |entry| entry.is_allowed(&mut busy));
    }
}

fn run_due(find_due: impl FnOnce(&mut Queue), mut is_wanted: impl FnMut(&Arc<Entry>) -> bool) {
    let mut queue = QUEUE.get().lock();
    find_due(&mut queue);
    let due = queue.due.clone();
    drop(queue);
    due.iter().filter(|entry| is_wanted(entry)).for_each(|entry| entry.run());
    QUEUE.get().lock().due.retain(|entry| !entry.settled.is_completed());
}

/// Gives the stand-ins their fences, if their captures have ended. A failure leaves them as they are.
fn advance(fences: &[Arc<Fence>]) {
    let mut stand_ins = fences.iter().filter(|fence| !fence.can_be_awaited());
    let _ = stand_ins.try_for_each(|fence| graphs::advance(fence.stream().device));
}

/// Polls rather than waits, so that one held stream does not hold up the other entries.
fn help(pause: Duration) -> Option<Duration> {
    run_due_releases();
    let mut queue = QUEUE.get().lock();
    queue.has_helper = !queue.waiting.is_empty() || !queue.due.is_empty();
    queue.has_helper.then(|| (pause * 2).min(LONGEST_PAUSE))
}

impl Queue {
    fn has(&self, is_wanted: impl Fn(&Arc<Entry>) -> bool) -> bool {
        self.due.iter().any(&is_wanted) || !self.waiting.fences(is_wanted).is_empty()
    }

    /// A caller that has waited for one fence expects its releases to end, whatever was queued before them.
    fn find_all_due(&mut self) {
        self.due.extend(self.waiting.take_all_due());
    }
}

impl Entry {
    fn new(device: Device, kind: Kind, release: Task) -> Self {
        Self { device, kind, release: Mutex::new(Some(release)), settled: Once::new() }
    }

    fn is_allowed(&self, busy: &mut Busy) -> bool {
        match self.kind {
            _ if self.device.is_host() => true,
            Kind::DriverFree => !busy.has(self.device),
            Kind::PinnedFree => !busy.has(self.device) && !busy.has_other_than(self.device),
            Kind::UsersCode => !background::is_helper() || !busy.has(self.device),
            Kind::Careful => true,
        }
    }

    /// Returns when the release has ended, even if another thread runs it.
    fn run(&self) {
        self.settled.call_once(|| {
            let (release, was_releasing) = (self.release.lock().take(), IS_RELEASING.replace(true));
            // The panic hook has reported a panic, and the other entries must still be served.
            let _ = release.map(|release| catch_unwind(AssertUnwindSafe(release)));
            IS_RELEASING.set(was_releasing);
        });
    }
}

impl Busy {
    fn has(&mut self, device: Device) -> bool {
        let is_known = self.0.iter().any(|&busy| same(busy, device));
        let is_new = !is_known && !known_work::is_idle(device);
        self.0.extend(is_new.then_some(device));
        is_known || is_new
    }

    fn has_other_than(&mut self, device: Device) -> bool {
        Promise::devices()
            .into_iter()
            .any(|other| !other.is_host() && !same(other, device) && self.has(other))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{TryRecvError, channel};

    use super::*;
    use crate::device::host;
    use crate::order::Stream;

    #[test]
    fn a_release_waits_for_all_its_fences_and_holds_up_no_other() {
        let release_behind = |fences: &[&Arc<Fence>]| {
            let (sender, has_run) = channel();
            let fences = fences.iter().copied().cloned().collect();
            release_after(host(), fences, Kind::DriverFree, Box::new(move || sender.send(()).unwrap()));
            has_run
        };
        let [slow, quick] = [(); 2].map(|()| Fence::stand_in(Stream::legacy(host())));
        release_behind(&[&Fence::done(slow.stream())]).try_recv().unwrap();

        let (behind_both, behind_quick) = (release_behind(&[&quick, &slow]), release_behind(&[&quick]));
        assert_eq!(behind_quick.try_recv(), Err(TryRecvError::Empty));
        quick.follow(None);
        behind_quick.recv().unwrap();
        assert_eq!(behind_both.try_recv(), Err(TryRecvError::Empty));

        slow.follow(None);
        wait_for_releases(host());
        behind_both.try_recv().unwrap();
    }
}

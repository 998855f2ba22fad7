//! The trace file's life: it follows the setting, takes the journal's events, and ends with the
//! process. Its lock comes before the journal's.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::journal::{self, Journal, open};
use super::sanitizer;
use crate::books::blocks::{Found, Key, Origin};
use crate::device::background;
use crate::error::Result;
use crate::order::Stream;
use crate::process::{Inherited, PerProcess};
use crate::sync::{Mutex, SpinGuard};
use crate::trace::{BlockFacts, Event, LogFile, Room, expand_name};
use crate::{config, detours, exit, stacks};

/// About the most that a killed process loses.
const WRITE_INTERVAL: Duration = Duration::from_millis(100);

static RECORDING: PerProcess<Mutex<Recording>> = PerProcess::new(Mutex::default);
static HAS_THREAD: PerProcess<AtomicBool> = PerProcess::new(AtomicBool::default);
/// The path that this process is recording to, or that its parent was at the fork.
static TAKEN_PATH: Inherited<Option<String>> = Inherited::new(None);

#[derive(Default)]
struct Recording {
    file: Option<LogFile>,
    /// Changes places with the journal's list, so that neither has to grow again.
    batch: Vec<Event>,
}

pub(crate) fn note_allocation(key: Key, origin: Origin, size: usize) {
    let stack = journal::stack();
    let Some(mut journal) = open() else { return };
    journal.allocate(key, origin, size, stack);
    close(journal);
}

/// The program may be about to end, so this is written at once.
pub(super) fn note_failure(request: BlockFacts, room: Room) {
    let Some(mut journal) = open() else { return };
    journal.fail(request, room);
    drop(journal);
    write();
}

/// `stream` is the one that the free named, if any.
pub(crate) fn note_free(key: Key, stream: Option<Stream>) {
    sanitizer::note_free(key);
    let Some(mut journal) = open() else { return };
    journal.free(key, stream);
    close(journal);
}

/// The warm free, while a recording is all that keeps requests off the warm path.
#[inline]
pub(crate) fn try_free(block: Found, stream: Option<Stream>) -> bool {
    let Some(mut journal) = detours::is_only_recording().then(open).flatten() else { return false };
    let key = block.key();
    let is_freed = block.owner().try_free(block, stream);
    if is_freed {
        journal.free(key, stream);
        close(journal);
    }
    is_freed
}

#[inline]
fn close(journal: SpinGuard<'_, Journal>) {
    let (has_any, is_due) = journal.backlog();
    drop(journal);
    if is_due {
        write();
    } else if has_any {
        write_soon();
    }
}

pub(super) fn follow_settings() -> Result<()> {
    let mut recording = RECORDING.get().lock();
    let settings = config::current();
    let (wanted, mut complaint, mut is_parents) = (settings.trace.map(expand_name), None, false);
    if wanted.as_deref() != recording.file.as_ref().map(LogFile::path) {
        if wanted.is_some() && TAKEN_PATH.with(|taken| *taken == wanted) {
            is_parents = true;
            config::forget_trace();
            recording.switch_to(None);
        } else {
            complaint = recording.switch_to(
                wanted.map(|path| LogFile::create(path, settings.stacks, stacks::frames_of)).transpose()?,
            );
            exit::after_the_program(finish);
        }
    }
    journal::follow(&settings);
    drop(recording);
    if settings.trace.is_some() || settings.history > 0 {
        journal::watch_exit();
    }
    complaint.inspect(|complaint| log::error!("{complaint}"));
    if is_parents {
        log::warn!(
            "this forked process records nothing, since the trace file is its parent's; put %p in the name"
        );
    }
    Ok(())
}

/// Writes the events so far. No lock may be held.
#[inline(never)]
fn write() {
    let complaint = RECORDING.get().lock().write();
    complaint.inspect(|complaint| log::error!("{complaint}"));
}

/// Has the events written even if no more come. The back end must have been chosen.
#[inline]
fn write_soon() {
    #[cold]
    fn start_thread() {
        let step = |pause| {
            write();
            let recording = RECORDING.get().lock();
            HAS_THREAD.get().store(recording.file.is_some(), Relaxed);
            recording.file.is_some().then_some(pause)
        };
        if !HAS_THREAD.get().swap(true, Relaxed)
            && !background::repeat("aclalloc-trace", WRITE_INTERVAL, step)
        {
            finish();
        }
    }
    if !HAS_THREAD.get().load(Relaxed) {
        start_thread();
    }
}

/// For when nobody will come to write later.
fn finish() {
    journal::write_at_once();
    write();
}

/// The methods return what is to be logged once the lock is free.
impl Recording {
    fn write(&mut self) -> Option<String> {
        let file = self.file.as_mut()?;
        self.batch.clear();
        journal::take_unwritten(&mut self.batch);
        let complaint = append(file, &self.batch)?;
        self.file = None;
        config::forget_trace();
        self.switch_to(None);
        Some(complaint)
    }

    fn switch_to(&mut self, next: Option<LogFile>) -> Option<String> {
        let last_events = journal::switch_file(next.is_some());
        TAKEN_PATH.with(|taken| *taken = next.as_ref().map(|file| file.path().to_owned()));
        let ended = std::mem::replace(&mut self.file, next);
        let complaint = ended.and_then(|mut file| append(&mut file, &last_events));
        self.write().or(complaint)
    }
}

fn append(file: &mut LogFile, events: &[Event]) -> Option<String> {
    let error = (!events.is_empty()).then(|| file.append(events))?.err()?;
    Some(format!(
        "the recording to {:?} has stopped, and the file holds its first part: {error}",
        file.path()
    ))
}

//! Gives memory back by itself, once it has been idle for `idle_release`. It never waits for a stream, so what
//! is still in use goes at a later look.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::memory::DeviceMemory;
use super::reset::notice_reset;
use crate::books::Patience;
use crate::device::{self, background};
use crate::error::Result;
use crate::insight::debug;
use crate::pool::{Ageing, Idle, pinned};
use crate::process::PerProcess;
use crate::sync::Mutex;
use crate::{config, order};

/// The thread looks this many times in an interval, and at least once in the longest pause, so that it
/// notices a new setting.
const LOOKS: u32 = 8;
const PAUSES: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(250));

static HAS_THREAD: PerProcess<Mutex<bool>> = PerProcess::new(Mutex::default);

/// What the thread has learnt under one setting.
struct Watch {
    interval: Duration,
    devices: HashMap<i32, DeviceWatch>,
    pinned: Ageing,
}

struct DeviceWatch {
    pool: Ageing,
    locals: Ageing,
    /// The thread-local allocators' chunks are all alike. Entry `n` is since when more than `n` were empty.
    empty_since: Vec<Instant>,
    /// The count of frees, and when it last changed.
    frees: (usize, Instant),
    /// When the backups of freed blocks were last given up.
    tidied_at: Instant,
}

/// Starts the thread, if the setting asks for one. The back end must have been chosen.
pub(crate) fn watch() {
    let mut has_thread = HAS_THREAD.get().lock();
    if !*has_thread && config::current().idle_release.is_some() {
        let mut watch = None;
        *has_thread = background::repeat("aclalloc-idle", PAUSES.0, move |_| look(&mut watch));
    }
}

fn look(watch: &mut Option<Watch>) -> Option<Duration> {
    let mut has_thread = HAS_THREAD.get().lock();
    let interval = config::current().idle_release;
    *has_thread = interval.is_some();
    drop(has_thread);
    let Some(interval) = interval else {
        DeviceMemory::all().for_each(|memory| memory.pool.forget_dates());
        return None;
    };
    watch.take_if(|watch| watch.interval != interval);
    let watch = watch.get_or_insert_with(|| Watch {
        interval,
        devices: HashMap::new(),
        pinned: Ageing::new(interval),
    });
    // What fails is tried again at the next look.
    for memory in DeviceMemory::all() {
        let device =
            watch.devices.entry(memory.device.ordinal()).or_insert_with(|| DeviceWatch::new(interval));
        let _ = device.look(memory, interval);
    }
    let _ = pinned::release_aged(&mut watch.pinned);
    Some((interval / LOOKS).clamp(PAUSES.0, PAUSES.1))
}

impl DeviceWatch {
    fn new(interval: Duration) -> Self {
        let (pool, locals) = (Ageing::new(interval), Ageing::new(interval));
        Self { pool, locals, empty_since: Vec::new(), frees: (0, Instant::now()), tidied_at: Instant::now() }
    }

    fn look(&mut self, memory: &DeviceMemory, interval: Duration) -> Result<()> {
        let (now, usage, reserved) = (Instant::now(), memory.ledger.usage(), memory.ledger.reserved());
        if usage.frees != self.frees.0 {
            self.frees = (usage.frees, now);
        }
        if reserved > usage.resident() || !memory.pending.is_empty() {
            notice_reset(memory.device);
            let _ = device::retry_releases(memory.device);
            if now.duration_since(self.frees.1) >= interval {
                debug::release_built_in(memory, Patience::None);
            }
            memory.finish_due()?;
        }
        if now.duration_since(self.tidied_at) >= interval {
            memory.pool.forget_freed_sleepers();
            self.tidied_at = now;
        }
        memory.pool.release_aged(&mut self.pool)?;
        self.release_chunks(memory, now)?;
        if memory.ledger.reserved() < reserved {
            order::tidy(memory.device);
        }
        Ok(())
    }

    fn release_chunks(&mut self, memory: &DeviceMemory, now: Instant) -> Result<()> {
        let ((all, empty), bytes) = (memory.locals.count_chunks(), memory.page);
        self.empty_since.resize(empty, now);
        let idle = self.empty_since.iter().map(|&since| Idle { unit: (), bytes, since });
        let old = self.locals.choose(now, all * bytes, idle.collect());
        old.iter().for_each(|idle| self.locals.note_release(now, idle));
        self.empty_since.drain(..old.len());
        if old.is_empty() { Ok(()) } else { memory.locals.release(old.len() * bytes).map(drop) }
    }
}

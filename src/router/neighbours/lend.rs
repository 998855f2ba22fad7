//! What a member gives up when it is asked. It runs on a helper thread, and blocks on a stream only for a model's sleep.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use crate::books::Patience;
use crate::error::Result;
use crate::group::requests::{Lend, Released};
use crate::order::{Urgency, graphs, whole_device};
use crate::router::caches::trim;
use crate::router::memory::DeviceMemory;
use crate::router::models;
use crate::{detours, device};

/// Between two looks at work that has not ended. Each is twice the one before.
const PAUSES: (Duration, Duration) = (Duration::from_micros(50), Duration::from_millis(5));

/// What a trim would release once the work so far has ended. It leaves out floors, the caches that are kept
/// for graphs, and the handles that live blocks pin.
pub(super) fn lendable_bytes(memory: &DeviceMemory) -> usize {
    let pool = memory.pool.idle_bytes();
    let pending = if has_frees_under_way(memory) { memory.ledger.pending.load(Relaxed) } else { 0 };
    // Blocks come and go between these readings. A difference could hide what was idle all along, so this is a sum.
    let (idle, in_pool) = (memory.ledger.idle(), (pool.releasable + pending).min(pool.all));
    (in_pool + idle.saturating_sub(pool.all)).min(idle) / memory.page * memory.page
}

fn has_frees_under_way(memory: &DeviceMemory) -> bool {
    let is_in_quarantine = detours::is_debugging() && memory.ledger.pending.load(Relaxed) > 0;
    is_in_quarantine || memory.things_in_transit() > memory.pending.held_by_graphs()
}

/// Keeps at least `kept` bytes, and stops as soon as nobody waits for the answer.
pub(super) fn lend(
    memory: &DeviceMemory,
    request: &Lend,
    kept: usize,
    is_abandoned: impl Fn() -> bool,
) -> Result<Released> {
    let (start, mut pause, mut released) = (Instant::now(), PAUSES.0, Released::default());
    let short_of = |wanted: usize, released: Released| {
        wanted.saturating_sub(released.bytes).min(memory.ledger.reserved().saturating_sub(kept))
    };
    while short_of(request.needed, released) > 0 && !is_abandoned() {
        let keep = memory.ledger.idle().saturating_sub(short_of(request.welcome, released));
        released.bytes += trim(memory, keep, Patience::None)?;
        if short_of(request.needed, released) == 0 {
            return Ok(Released { is_more_coming: false, ..released });
        }
        if request.includes_models {
            let before = memory.ledger.reserved();
            if models::put_one_to_sleep(memory)? {
                released.bytes += before.saturating_sub(memory.ledger.reserved());
                continue;
            }
        }
        released.is_more_coming = memory.pool.idle_bytes().releasable > 0
            || has_frees_under_way(memory)
            || device::has_kept_releases(memory.device);
        if !released.is_more_coming || start.elapsed() >= request.patience {
            break;
        }
        // No promise reaches the streams that the program has not attached.
        graphs::settle(memory.device)?;
        whole_device::prove(memory.device, Urgency::WhenShort)?;
        thread::sleep(pause);
        pause = PAUSES.1.min(pause * 2);
    }
    Ok(released)
}

//! Every tuning number of the pool. A *share* is of the most that the program has needed.

use std::ops::RangeInclusive;
use std::time::Duration;

/// One live block pins its whole handle, so blocks up to this size live apart, in handles of one page.
pub(crate) const SMALL_LIMIT: usize = 1 << 20;

/// Waste up to this share is not worth a driver call.
pub(super) const SLACK: f64 = 0.02;

/// The most driver time, in microseconds, that the pool can have in hand. It is about what mapping a
/// model's memory takes once.
pub(super) const BURST: f64 = 100_000.0;

/// The microseconds that each allocation earns for a pool that wastes as much as it needs. So a program
/// that never repeats itself, and wastes a fifth, makes fewer than two memory calls in 1,000 allocations.
pub(super) const RENT: f64 = 0.4;

/// An offer that saves this share is taken whatever it costs. One that saves less may spend that much
/// less of the time in hand.
pub(super) const LARGE_SHARE: f64 = 0.03;

/// The microseconds that a lender pays to get its pages back. This much is always in hand, so that the
/// pool never maps a large block to spare one event.
pub(super) const MISS: f64 = 10.0;

/// What a quiet stream's idle memory is charged for each allocation of the others, in microseconds for a
/// share of 1. It is far above `RENT`, because on a busy card a loan that waits until it is needed is late.
pub(super) const QUIET_RENT: f64 = 8.0;

/// A stream that has made this many allocations has had a turn, which pays for the misses of the next.
pub(super) const TURN: usize = 256;

/// A heap or a pool is as good as empty when its live bytes are below this fraction of what they were. A
/// page is as good as full when less than this fraction is free.
pub(super) const NEARLY_EMPTY: usize = 16;

/// Threads that work at the same time would wait for each other in every miss. So they keep their own pages
/// until this share is wasted, which is the most that two of them can come to.
pub(super) const RIVAL_SLACK: f64 = 1.0;

/// A usual handle is this fraction of the pool, and of the room left on the device, so that the one at
/// the pool's end wastes about 1%.
pub(super) const HANDLES_PER_POOL: usize = 96;

/// A group's members make so many handles in place of one, down to a quarter of a long one. The idle part of a
/// pinned handle still serves its own process, but is lost to the others.
pub(super) const HANDLES_TO_LEND: usize = 8;

/// A small pool's usual handles would make a long block cost many calls. So it gets longer ones, up to
/// this length. Half of it suits blocks of any size.
pub(super) const LONG_HANDLE: usize = 32 << 20;

/// But no handle is above this fraction of the pool, or on a full device of what is left of its block.
pub(super) const LONG_HANDLES_PER_POOL: usize = 16;

/// A survivor pins at most so many times its size, or so; and a growth ends in a handle of at least this
/// fraction of a usual one.
pub(super) const BLOCKS_PER_HANDLE: usize = 3;

/// Every miss searches the views, so only so many that no block uses are kept.
pub(crate) const UNUSED_VIEWS: usize = 64;

/// Idle memory that stays away this long was worth the milliseconds that it takes to get it back, so its
/// return is no sign of thrashing.
pub(super) const WORTHWHILE_ABSENCE: Duration = Duration::from_secs(10);

/// A usual range of the pinned pool is this fraction of that pool, so that the calls are few and the last range
/// wastes little.
pub(super) const PINNED_RANGES_PER_POOL: usize = 8;

/// Its bounds. The shortest holds a huge page wherever it lies, and the longest takes some milliseconds to pin.
pub(super) const PINNED_RANGE: RangeInclusive<usize> = 4 << 20..=64 << 20;

/// What the cache leaves free by default: room for a library's handle and workspace, or for loading a module.
pub(super) const HEADROOM: usize = 256 << 20;

/// But no more than this fraction of the device.
pub(super) const HEADROOMS_PER_DEVICE: usize = 32;

/// A pool that has left the headroom and needed it again so many times is in a loop, and stays.
pub(super) const HEADROOM_COMEBACKS: usize = 2;

/// After so many allocations it tries again. They cost far more time than mapping the headroom once does.
pub(super) const HEADROOM_LULL: usize = 100_000;

//! How the pool's time and bookkeeping depend on the number of blocks and streams.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::calls::{Callbacks, Interface, attached_stream};
use crate::churn::{Churn, STEPS};

const FEW: usize = 1000;
const MANY: usize = 1_000_000;
const STREAMS: usize = 1000;
/// Enough to replace each of the many blocks several times, after which the rounds are alike.
const WARM_UP: usize = 4 * MANY / STEPS;
const ROUNDS: usize = 100;

static HEAP_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: all is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP_BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HEAP_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

type Round<I> = fn(&mut Churn<I>);

/// Nanoseconds an operation, with few live blocks and with many.
pub fn with_blocks<I: Interface>(round: Round<I>) -> [f64; 2] {
    compare([FEW, MANY].map(|blocks| Churn::new(&[I::of(attached_stream(c""))], blocks)), round)
}

/// The same with one stream and with many, which hold the same blocks and take turns of `turn` steps.
pub fn with_streams(turn: usize) -> [f64; 2] {
    compare([1, STREAMS].map(|count| Churn::dealt(&streams(c"", count), turn, 16 * STREAMS)), Churn::in_order)
}

/// The same without a tag, and with a tag and a budget.
pub fn with_budget() -> [f64; 2] {
    compare(
        [c"", c"tag=model,budget=1TiB"].map(|settings| Churn::new(&streams(settings, 1), FEW)),
        Churn::in_order,
    )
}

/// The library's own memory for each live block, when there are many and they have been churned.
pub fn bookkeeping<I: Interface>() -> f64 {
    let stream = [I::of(attached_stream(c""))];
    let before = HEAP_BYTES.load(Relaxed);
    let mut churn = Churn::new(&stream, MANY);
    (0..WARM_UP).for_each(|_| churn.scattered());
    let ours = MANY * size_of::<(I, usize)>();
    let bytes = HEAP_BYTES.load(Relaxed) - before - ours;
    churn.end();
    bytes as f64 / MANY as f64
}

fn streams(settings: &std::ffi::CStr, count: usize) -> Vec<Callbacks> {
    (0..count).map(|_| Callbacks::of(attached_stream(settings))).collect()
}

fn compare<I: Interface>([mut first, mut second]: [Churn<I>; 2], round: Round<I>) -> [f64; 2] {
    let timed = |churn: &mut Churn<I>| {
        let start = Instant::now();
        round(churn);
        start.elapsed()
    };
    (0..WARM_UP).for_each(|_| _ = (timed(&mut first), timed(&mut second)));
    let times = crate::median_turn(ROUNDS, || timed(&mut first), || timed(&mut second));
    first.end();
    second.end();
    times.map(|time: Duration| time.as_nanos() as f64 / (2 * STEPS) as f64)
}

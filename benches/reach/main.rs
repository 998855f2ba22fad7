//! Ratios on the host back end: how the allocators scale with threads, blocks and streams, and what a
//! queued copy costs beside `memcpy`. `cargo bench -- WORD` runs the tables with WORD in their title.
//!
//! The two sides of a ratio take turns, and the turn with the median ratio counts. A shared machine
//! changes its speed from moment to moment, so only neighbouring rounds can be compared.

mod calls;
mod churn;
mod copy;
mod handoff;
mod scaling;
mod size;
mod tail;

use std::time::Duration;

use calls::{Callbacks, Malloc, Pointers};
use churn::Churn;

#[derive(Clone, Copy)]
enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

/// A title, the names of the two sides, and what prints the rows.
type Table = (&'static str, [&'static str; 2], fn());

const TABLES: [Table; 6] = [
    ("Threads: allocations and frees, million/s", ["1 thread", "2 threads"], || {
        let target = Target::AtLeast(1.7);
        print_row("thread_local, callbacks", scaling::of::<Callbacks>(c"allocator=thread_local"), target);
        print_row("thread_local, aclallocMalloc", scaling::of::<Pointers>(c"allocator=thread_local"), target);
        print_row("pool, callbacks", scaling::of::<Callbacks>(c""), target);
        print_row("pool, aclallocMalloc", scaling::of::<Pointers>(c""), Target::None);
        print_row("arithmetic alone: what this machine allows", scaling::of_arithmetic(), Target::None);
    }),
    ("Copy of 64 MiB, GB/s", ["memcpy", "queued"], || {
        print_row("aclrtMemcpyAsync, and the wait for it", copy::rates(), Target::AtLeast(0.9));
    }),
    ("Tail: a warm allocation, ns", ["median", "99.9%"], || {
        print_row("pool, callbacks", tail::percentiles(), Target::AtMost(10.0));
    }),
    ("Handoff from one stream to another", ["1st half", "2nd half"], || {
        let [reserved, calls] = handoff::halves();
        print_row("reserved MiB at its end", reserved, Target::AtMost(1.0));
        print_row("memory calls to the driver", calls, Target::AtMost(0.0));
    }),
    ("Bookkeeping for a live block, bytes", ["allowed", "used"], || {
        print_row("callbacks", [128.0, size::bookkeeping::<Callbacks>()], Target::AtMost(1.0));
        print_row("aclallocMalloc", [128.0, size::bookkeeping::<Pointers>()], Target::AtMost(1.0));
    }),
    ("Size: an operation on the pool, ns", ["plain", "with"], || {
        print_row("a tag and a budget", size::with_budget(), Target::AtMost(1.25));
        print_row(
            "1,000,000 live blocks, oldest freed first",
            size::with_blocks::<Callbacks>(Churn::in_order),
            Target::AtMost(3.0),
        );
        print_row(
            "1,000,000 live blocks, any freed",
            size::with_blocks::<Callbacks>(Churn::scattered),
            Target::AtMost(3.0),
        );
        print_row(
            "the same on malloc: what the caches allow",
            size::with_blocks::<Malloc>(Churn::scattered),
            Target::None,
        );
        print_row("1,000 streams, 16 blocks in a turn", size::with_streams(16), Target::AtMost(1.5));
        print_row("1,000 streams, 1 block in a turn", size::with_streams(1), Target::AtMost(1.5));
    }),
];

fn main() -> aclalloc::Result<()> {
    // A worker's failure would otherwise leave the others waiting for it.
    std::panic::set_hook(Box::new(|failure| {
        eprintln!("{failure}");
        std::process::exit(1);
    }));
    aclalloc::configure("backend=host")?;
    let word = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    for (title, [baseline, measured], print_rows) in TABLES {
        if title.to_lowercase().contains(&word.to_lowercase()) {
            println!("\n{title:<44}{baseline:>11}{measured:>13}{:>7}", "ratio");
            print_rows();
        }
    }
    Ok(())
}

/// The times of two measurements that take turns, in the turn with the median ratio.
fn median_turn(
    rounds: usize,
    mut first: impl FnMut() -> Duration,
    mut second: impl FnMut() -> Duration,
) -> [Duration; 2] {
    let mut turns: Vec<_> = (0..rounds).map(|_| [first(), second()]).collect();
    let ratio = |[first, second]: &[Duration; 2]| second.div_duration_f64(*first);
    turns.sort_by(|left, right| ratio(left).total_cmp(&ratio(right)));
    turns[rounds / 2]
}

fn print_row(name: &str, [baseline, measured]: [f64; 2], target: Target) {
    let ratio = measured / baseline;
    let verdict = match target {
        Target::AtLeast(bound) if ratio >= bound => format!("  reaches {bound}"),
        Target::AtMost(bound) if ratio <= bound => format!("  within {bound}"),
        Target::AtLeast(bound) | Target::AtMost(bound) => format!("  MISSES {bound}"),
        Target::None => String::new(),
    };
    println!("{name:<44}{baseline:>11.1}{measured:>13.1}{ratio:>7.2}{verdict}");
}

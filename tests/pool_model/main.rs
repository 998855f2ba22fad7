//! Random programs on the built-in allocators, judged by a plain model and by real bytes.
//!
//! This runs on whichever back end is found. `make test` also runs it on the fake driver, where no
//! work ends until the host waits, unordered accesses abort, and driver calls are made to fail.

mod fake;
mod isolation;
mod world;

use std::cell::Cell;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::world::{MIB, STREAMS, TAGS, World};

#[derive(Clone, Debug)]
enum Op {
    /// Through the callbacks where the stream is attached, if `by_callback`.
    Allocate {
        stream: usize,
        size: usize,
        by_callback: bool,
    },
    /// Asks for the address of the last block that was freed.
    Advise {
        stream: usize,
        size: usize,
    },
    Free(Index),
    /// Frees every block but this many, as when models are unloaded.
    Unload(usize),
    /// Allocates and frees a small block so often that the pool's rations fill up.
    Age(usize),
    FreeOn(Index, usize),
    UseOn(Index, usize),
    Attach(usize, &'static str),
    Detach(usize),
    /// Destroys the stream without waiting, and makes another.
    Replace(usize),
    Synchronize(usize),
    Trim(usize),
    /// Later blocks get this tag.
    Scope(&'static str),
    /// Puts a tag, or all, to sleep, frees up to this many of the last blocks, and wakes it.
    Nap(Option<&'static str>, usize),
    /// On the fake driver, captures a graph that writes to scratch of this size.
    Capture(usize, usize),
    Replay(Index, usize),
    DestroyGraph(Index),
    /// On the fake driver, the next operation's nth driver call fails with this code.
    FailNext(u64, i32),
}

/// Limits and long blocks are `scale` times their usual size.
#[derive(Clone, Copy)]
struct Kind {
    allocators: &'static [&'static str],
    scale: usize,
}

const KINDS: [Kind; 3] = [
    Kind { allocators: &["allocator=pool"], scale: 1 },
    Kind { allocators: &["allocator=pool", "allocator=thread_local", "allocator=direct"], scale: 1 },
    // Only a large pool has handles of several pages. Its programs are slow, so they are fewer.
    Kind { allocators: &["allocator=pool"], scale: 12 },
];

fn any_op(Kind { allocators, scale }: Kind) -> impl Strategy<Value = Op> {
    // Mostly one stream, so that its heap gets fragmented enough for pages to be moved.
    let stream = || prop_oneof![Just(0), 0..STREAMS];
    let size = || {
        prop_oneof![
            1..2000usize,
            1..2 * MIB,
            MIB..scale * 6 * MIB,
            (1..4usize).prop_map(|n| n * 2 * MIB),
            MIB..scale * 24 * MIB
        ]
    };
    let block = any::<Index>;
    prop_oneof![
        30 => (stream(), size(), any::<bool>())
            .prop_map(|(stream, size, by_callback)| Op::Allocate { stream, size, by_callback }),
        3 => (stream(), size()).prop_map(|(stream, size)| Op::Advise { stream, size }),
        22 => block().prop_map(Op::Free),
        1 => (0..3usize).prop_map(Op::Unload),
        1 => stream().prop_map(Op::Age),
        3 => (block(), stream()).prop_map(|(block, stream)| Op::FreeOn(block, stream)),
        3 => (block(), stream()).prop_map(|(block, stream)| Op::UseOn(block, stream)),
        3 => (stream(), select(allocators)).prop_map(|(stream, settings)| Op::Attach(stream, settings)),
        1 => stream().prop_map(Op::Detach),
        1 => stream().prop_map(Op::Replace),
        2 => stream().prop_map(Op::Synchronize),
        1 => prop_oneof![Just(0), 0..32 * MIB].prop_map(Op::Trim),
        3 => select(&TAGS[..]).prop_map(Op::Scope),
        1 => (proptest::option::of(select(&TAGS[..])), 0..4usize).prop_map(|(tag, frees)| Op::Nap(tag, frees)),
        1 => (stream(), 1..6 * MIB).prop_map(|(stream, size)| Op::Capture(stream, size)),
        2 => (block(), stream()).prop_map(|(graph, stream)| Op::Replay(graph, stream)),
        2 => block().prop_map(Op::DestroyGraph),
        4 => (1..24u64, select(&[1, 2, 999][..])).prop_map(|(nth, code)| Op::FailNext(nth, code)),
    ]
}

/// Says whether the program moved a page, or could not have.
fn run(limit: Option<usize>, only_pool: bool, ops: &[Op]) -> bool {
    let mut world = World::new(limit, only_pool);
    for op in ops.iter().cloned() {
        match op {
            Op::Allocate { stream, size, by_callback } => world.allocate(stream, size, by_callback, false),
            Op::Advise { stream, size } => world.allocate(stream, size, true, true),
            Op::Free(block) => world.free(block, None),
            Op::Unload(kept) => world.unload(kept),
            Op::Age(stream) => world.age(stream),
            Op::FreeOn(block, stream) => world.free(block, Some(stream)),
            Op::UseOn(block, stream) => world.use_on(block, stream),
            Op::Attach(stream, settings) => world.attach(stream, Some(settings)),
            Op::Detach(stream) => world.attach(stream, None),
            Op::Replace(stream) => world.replace(stream),
            Op::Synchronize(stream) => world.synchronize(stream),
            Op::Trim(keep) => world.trim(keep),
            Op::Scope(tag) => world.enter_scope(tag),
            Op::Nap(tag, frees) => world.nap(tag, frees),
            Op::Capture(stream, size) => world.capture(stream, size),
            Op::Replay(graph, stream) => world.replay(graph, stream),
            Op::DestroyGraph(graph) => world.destroy_graph(graph),
            Op::FailNext(nth, code) => world.fail_next(nth, code),
        }
        world.check_accounts();
    }
    world.finish();
    !world::has_pages() || world::stat("stitched_count") > 0
}

/// One test, so that no other thread holds a lock when it forks.
#[test]
fn no_byte_is_shared_or_lost_and_only_a_full_pool_refuses() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (seed, cases) = (number("MODEL_SEED", 1), number("MODEL_CASES", 40) as u32);
    let (has_moved_pages, tries) = (Cell::new(false), Cell::new(1));
    for kind in KINDS {
        let config = Config {
            cases: cases.div_ceil(kind.scale.isqrt() as u32),
            rng_seed: RngSeed::Fixed(seed),
            failure_persistence: None,
            max_shrink_iters: 2000,
            ..Config::default()
        };
        let limit = prop_oneof![1 => Just(None), 3 => (12..48usize).prop_map(move |pages| Some(kind.scale * pages * 2 * MIB))];
        let programs = (limit, vec(any_op(kind), 0..250));
        let outcome = TestRunner::new(config).run(&programs, |(limit, ops)| {
            for _ in 0..tries.get() {
                let moved = isolation::in_new_process(|| run(limit, kind.allocators.len() == 1, &ops));
                // A fault may depend on the streams' timing, so shrinking gives it several chances.
                let moved = moved.inspect_err(|_| tries.set(3)).map_err(TestCaseError::fail)?;
                has_moved_pages.set(has_moved_pages.get() || moved);
            }
            Ok(())
        });
        outcome.unwrap_or_else(|failure| panic!("MODEL_SEED={seed}: {failure}"));
    }
    assert!(has_moved_pages.get(), "no program moved a page");
}

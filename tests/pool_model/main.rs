//! Random right programs on the built-in allocators, judged by a plain model and by real bytes.
//!
//! With `MODEL_FAKE`, the fake driver's folder, each program has a machine of its own, on which unordered
//! accesses abort and driver calls are made to fail. It then also has graphs, resets, and the streams and
//! blocks of PyTorch and CuPy. Otherwise it runs on whichever back end is found.

#![allow(clippy::undocumented_unsafe_blocks, reason = "each call passes live handles and blocks")]

/// Adds a line to the story that a failure prints. The test runner would swallow `eprintln!`.
macro_rules! tell {
    ($($line:tt)*) => {
        std::io::Write::write_all(&mut std::io::stderr(), (format!($($line)*) + "\n").as_bytes()).unwrap()
    };
}

mod blocks;
mod bytes;
mod doors;
mod fake;
mod figures;
mod graphs;
mod idioms;
mod isolation;
mod program;
mod shrink;
mod sleep;
mod streams;
mod swap;
mod work;
mod world;

use std::env;
use std::path::{Path, PathBuf};

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, RngSeed, TestRunner};

use crate::program::{FAMILIES, Family, Program};
use crate::world::World;

fn draw(family: Family, seed: u64, is_on_fake: bool) -> Program {
    let config =
        Config { rng_seed: RngSeed::Fixed(seed), rng_algorithm: RngAlgorithm::XorShift, ..Config::default() };
    family.programs(is_on_fake).new_tree(&mut TestRunner::new(config)).unwrap().current()
}

/// Says whether the program moved a page.
fn run(program: &Program, family: Family, fake: Option<&Path>) -> bool {
    if let Some(folder) = fake {
        tell!("{:?}, PyTorch's hooks: {}", program.machine, program.has_hooks);
        fake::load(folder, program.machine);
    }
    tell!("limit: {:?}", program.limit);
    let mut world = World::new(program.clone(), family.allocators == ["pool"]);
    program.ops.iter().for_each(|op| world.step(op));
    world.finish();
    figures::stat(None, "stitched_count") > 0
}

/// One test, so that no other thread holds a lock when it forks.
#[test]
fn no_byte_is_shared_or_lost_and_only_a_full_pool_refuses() {
    let fake = env::var_os("MODEL_FAKE").map(PathBuf::from);
    let number = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let (seed, cases) =
        (number("MODEL_SEED", 1), number("MODEL_CASES", if fake.is_some() { 1600 } else { 200 }));
    let first = number("MODEL_FIRST", 1);
    let is_wanted = |family: &Family| env::var("MODEL_FAMILY").ok().is_none_or(|name| name == family.name);
    let turns = FAMILIES.into_iter().flat_map(|family| std::iter::repeat_n(family, family.turns));
    let mut has_moved_pages = false;
    for (case, family) in
        (1..=cases).zip(turns.cycle()).skip(first as usize - 1).filter(|(_, family)| is_wanted(family))
    {
        let program = draw(family, seed << 32 | case, fake.is_some());
        let try_out = |program: &Program| isolation::in_new_process(|| run(program, family, fake.as_deref()));
        match try_out(&program) {
            Ok(has_moved) => has_moved_pages |= has_moved,
            Err(mut story) => {
                if number("MODEL_SHRINKS", 1) > 0 {
                    shrink::shrink(program, |shorter| {
                        try_out(shorter).map_err(|failure| story = failure).is_err()
                    });
                }
                panic!("MODEL_SEED={seed} fails at program {case} ({}):\n{story}", family.name);
            }
        }
    }
    assert!(has_moved_pages || first > 1 || !FAMILIES.iter().all(is_wanted), "no program moved a page");
}

use std::fmt::Write;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::trace::Variant;

const MIB: u64 = 1 << 20;

/// Writes a log whose tags stand in for sites.
#[derive(Default)]
struct Run {
    rows: String,
    blocks: Vec<(u64, &'static str)>,
    is_exiting: bool,
}

impl Run {
    fn row(&mut self, action: &str, pointer: usize, mib: u64, site: &str) {
        let thread = if self.is_exiting { u32::MAX } else { 1 };
        writeln!(self.rows, "{thread},{action},{pointer:x},{},0,{site}", mib * MIB).unwrap();
    }

    fn allocate(&mut self, mib: u64, site: &'static str) -> usize {
        self.blocks.push((mib, site));
        self.row("allocate", self.blocks.len(), mib, site);
        self.blocks.len()
    }

    fn many(&mut self, count: usize, mib: u64, site: &'static str) -> Vec<usize> {
        (0..count).map(|_| self.allocate(mib, site)).collect()
    }

    fn free(&mut self, blocks: impl IntoIterator<Item = usize>) {
        for block in blocks {
            let (mib, site) = self.blocks[block - 1];
            self.row("free", block, mib, site);
        }
    }

    /// A forward and a backward pass.
    fn step(&mut self) {
        let activations = self.many(6, 8, "model");
        self.free(activations.into_iter().rev());
    }

    /// Loads weights, and runs steps that each keep 4 MiB at `site`. Returns all that is live.
    fn leak(&mut self, steps: usize, site: &'static str) -> Vec<usize> {
        let mut kept = self.many(20, 16, "weights");
        for _ in 0..steps {
            self.step();
            kept.push(self.allocate(4, site));
        }
        kept
    }

    fn story(&self) -> Story {
        let text = format!("Thread,Action,Pointer,Size,Stream,Tag\n{}", self.rows);
        Story::of(Trace::with_story(text.as_bytes()).unwrap())
    }

    /// Each site with the MiB that it reached.
    fn growth(&self) -> Vec<(String, u64)> {
        let Story { sites, growth, .. } = self.story();
        growth
            .iter()
            .map(|each| (sites.frame(each.site).function[4..].to_owned(), each.to_bytes / MIB))
            .collect()
    }
}

#[test]
fn teardown_does_not_hide_a_leak_in_any_order_with_or_without_a_mark() {
    for (is_marked, is_reversed, allocates) in (0..8).map(|bits| (bits & 1 > 0, bits & 2 > 0, bits & 4 > 0)) {
        let mut run = Run::default();
        let mut kept = run.leak(30, "leak");
        let work = run.rows.lines().count();
        if is_reversed {
            kept.reverse();
        }
        // `main` returns before the mark.
        run.free(kept.drain(..25));
        run.is_exiting = is_marked;
        let handlers = run.many(usize::from(allocates), 1, "handler");
        run.free(kept.into_iter().chain(handlers));
        assert_eq!((run.story().work_end, run.growth()), (work, vec![("leak".into(), 120)]));
    }
}

#[test]
fn the_last_frees_of_a_step_are_no_teardown() {
    let mut run = Run::default();
    run.many(3, 16, "weights");
    (0..3).for_each(|_| run.step());
    assert!(!run.story().has_teardown());
}

#[test]
fn a_leak_is_found_after_a_few_steps_and_among_its_sites_other_blocks() {
    for steps in [3, 4, 5, 7, 50] {
        let mut run = Run::default();
        run.leak(steps, "leak");
        assert_eq!(run.growth(), [("leak".into(), 4 * steps as u64)], "{steps}");
    }
    for (site, mib) in [("model", 200), ("weights", 520)] {
        let mut run = Run::default();
        run.leak(50, site);
        assert_eq!(run.growth(), [(site.into(), mib)]);
    }
}

#[test]
fn a_block_that_is_replaced_by_ever_larger_ones_grows() {
    let mut run = Run::default();
    let mut joined = run.allocate(1, "cat");
    for mib in 2..=20 {
        run.step();
        let larger = run.allocate(mib, "cat");
        run.free([std::mem::replace(&mut joined, larger)]);
    }
    assert_eq!(run.growth(), [("cat".into(), 20)]);
}

#[test]
fn a_leak_counts_if_it_starts_late_or_the_run_goes_on_without_it() {
    let mut late = Run::default();
    (0..200).for_each(|_| late.step());
    late.many(10, 64, "evaluation");
    late.row("allocate failure", 0, 64, "evaluation");
    assert_eq!(late.growth(), [("evaluation".into(), 640)]);

    let mut cleared = Run::default();
    let kept = cleared.leak(50, "leak");
    cleared.free(kept);
    (0..8).for_each(|_| cleared.step());
    assert_eq!(cleared.growth(), [("leak".into(), 196)]);
}

#[test]
fn weights_states_a_full_cache_and_a_half_done_pass_do_not_grow() {
    let mut run = Run::default();
    run.many(100, 16, "weights");
    run.many(3, 1, "model");
    let mut cache = std::collections::VecDeque::new();
    for step in 0..20 {
        run.step();
        run.many(if step == 0 { 30 } else { 0 }, 16, "optimiser");
        run.many(usize::from(step == 18), 1, "weights");
        cache.push_back(run.allocate(4, "cache"));
        run.free(if cache.len() > 5 { cache.pop_front() } else { None });
    }
    run.many(5, 8, "model");
    run.row("allocate failure", 0, 8, "model");
    assert_eq!(run.growth(), []);
}

#[test]
fn moments_are_found_by_name_or_refused_with_the_reason() {
    let mut run = Run::default();
    let kept = run.leak(3, "leak");
    run.row("allocate failure", 0, 64, "");
    run.free(kept);
    let story = run.story();
    let events = |text: &str| {
        let moment = story.moment(Some(text.parse()?));
        moment.map(|moment| moment.events).map_err(|error| error.to_string())
    };
    assert_eq!(["peak", " End", "failure", "failure:1", "7"].map(events), [52, 59, 59, 59, 7].map(Ok));
    for (text, cause) in [
        ("failure:2", "the last is failure 1"),
        ("83", "only 82 events"),
        ("1s", "no times"),
        ("-1s", "expected peak"),
    ] {
        assert!(events(text).unwrap_err().contains(cause), "{text}");
    }
}

#[test]
fn a_variant_of_a_long_run_keeps_its_hardest_moment() {
    let mut run = Run::default();
    run.leak(30, "leak");
    run.row("allocate failure", 0, 50, "");
    let Story { trace, .. } = run.story();
    let leaked = &trace.live_after(trace.lines.len())[20..];
    for (granted, without, mib) in
        [(None, &[][..], 484), (trace.failures.last(), &[], 490), (None, leaked, 368)]
    {
        let [whole, part] = [usize::MAX, 10].map(|most_events| {
            Variant { granted: granted.copied(), without, is_on_one_stream: false, most_events }.of(&trace)
        });
        assert_eq!([whole.peak_live_bytes, part.peak_live_bytes], [mib * MIB; 2]);
        assert!(part.lines.len() < 70 && whole.lines.len() >= 380);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), cases: 500, ..ProptestConfig::default() })]

    #[test]
    fn sites_hold_what_a_plain_count_gives(steps in prop::collection::vec((0..12usize, 1..9u64, 0..20u8), 1..80)) {
        const SITES: [&str; 3] = ["a", "b", "c"];
        let (mut run, mut slots, mut expected) = (Run::default(), [None; 12], Vec::new());
        for (slot, mib, chance) in steps {
            run.is_exiting |= chance == 0;
            if chance == 1 {
                run.row("allocate failure", 0, mib, "");
            }
            match slots[slot].take() {
                Some((block, _)) => run.free([block]),
                None => slots[slot] = Some((run.allocate(mib, SITES[slot % 3]), mib * MIB)),
            }
            let held = |site| slots[site..].iter().step_by(3).flatten().map(|(_, bytes)| bytes).sum::<u64>();
            expected.push([0, 1, 2].map(held));
        }
        let Story { trace, sites, work_end, growth } = run.story();
        let place = |site| SITES.iter().position(|name| sites.frame(site).function.ends_with(name)).unwrap();
        let mut sweep = Sweep::new(&trace);
        for (events, expected) in (1..).zip(&expected) {
            let mut held = [0; 3];
            sweep.by_site(events, &sites).iter().for_each(|share| held[place(share.site)] = share.held.bytes);
            prop_assert_eq!(&held, expected);
        }
        prop_assert!((1..=expected.len()).contains(&work_end));
        for each in growth {
            prop_assert!(each.from_bytes < each.to_bytes && each.to_bytes == expected[each.until - 1][place(each.site)]);
        }
    }
}

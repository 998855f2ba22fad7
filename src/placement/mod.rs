//! Indexes of free ranges. They hold numbers only: no driver, no lock, no device memory.

#![forbid(unsafe_code)]

mod bins;
mod buddy;
mod range_map;
mod ranges;
mod slab;
mod spread;
mod tlsf;
mod window;

pub(crate) use buddy::Buddy;
pub(crate) use range_map::RangeMap;
pub(crate) use ranges::Ranges;
pub(crate) use slab::Slab;
pub(crate) use spread::{Spreading, spread};
pub(crate) use tlsf::{NodeId, Tlsf};
pub(crate) use window::{Span, Window, cheapest_window};

/// Every block's address and length is a multiple of this.
pub(crate) const ALIGNMENT: usize = 512;
/// No range is longer: it is the whole of a process's address space.
pub(crate) const MAX_LEN: usize = 1 << 47;

pub(crate) type Range = std::ops::Range<usize>;

/// The part that two ranges share, which may be empty.
pub(crate) fn overlap(a: &Range, b: &Range) -> Range {
    let start = a.start.max(b.start);
    start..a.end.min(b.end).max(start)
}

pub(crate) fn covers(outer: &Range, inner: &Range) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

/// Appends `range`, or lengthens the last one if it ends where `range` starts.
pub(crate) fn push_merging(ranges: &mut Vec<Range>, range: Range) {
    match ranges.last_mut() {
        Some(last) if last.end == range.start => last.end = range.end,
        _ => ranges.push(range),
    }
}

/// A fixed seed, so that a failure in CI can be repeated.
#[cfg(test)]
pub(crate) fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(0xac1a110c), failure_persistence: None, ..Config::default() }
}

#[cfg(test)]
mod tests;

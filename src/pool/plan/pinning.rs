//! How the pinned pool grows. Its ranges never merge, since no copy may cross from one into the next.

use super::tuning::*;
use crate::placement::ALIGNMENT;

/// Blocks of this size or more start at a page, as the driver's do, so that they can serve direct I/O.
const HOST_PAGE: usize = 4096;
/// The largest page of any host.
const RANGE_STEP: usize = 64 << 10;

/// What a block's address and length are multiples of.
pub(crate) fn alignment(size: usize) -> usize {
    if size < HOST_PAGE { ALIGNMENT } else { HOST_PAGE }
}

/// The shortest range that holds a block of `len` bytes.
pub(crate) fn least_range(len: usize) -> usize {
    len.next_multiple_of(RANGE_STEP)
}

/// The range to add for a block of `len` bytes, in a pool of `size`. It holds a whole number of such blocks.
pub(crate) fn usual_range(len: usize, size: usize) -> usize {
    let usual = (size / PINNED_RANGES_PER_POOL).clamp(*PINNED_RANGE.start(), *PINNED_RANGE.end());
    least_range((usual / len).max(1) * len)
}

/// Likewise while outgrown ranges cannot be unpinned. Each new longest block would leave one more behind, so
/// the range is made to last.
pub(crate) fn lasting_range(len: usize, size: usize) -> usize {
    usual_range(len, size).max(len.next_power_of_two())
}

/// Whether a block of `len` bytes may keep a range from the long blocks that it was made for.
pub(crate) fn suits(range_len: usize, len: usize) -> bool {
    range_len <= (len * NEARLY_EMPTY).max(*PINNED_RANGE.end())
}

/// What a pool of `size` bytes holds beyond the slack, if `peak` is the most that was needed.
pub(crate) fn excess(size: usize, peak: usize) -> usize {
    size.saturating_sub(peak + (peak as f64 * SLACK) as usize)
}

/// The longest range that fits into `room` bytes.
pub(crate) fn longest_range(room: usize) -> usize {
    room / RANGE_STEP * RANGE_STEP
}

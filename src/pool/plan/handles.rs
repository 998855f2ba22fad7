//! How long new handles are. One live block pins its handle, and a handle costs the same whatever its length.

use super::tuning::*;

/// The handles for one growth.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Handles {
    longest: usize,
    /// What they shrink to at the end of the growth, as the device fills.
    at_tail: usize,
    /// The last one is lengthened to this.
    least: usize,
    page: usize,
    /// Whether they suit one huge block, and would have to be cut up for ordinary ones.
    pub(crate) are_coarse: bool,
}

impl Handles {
    pub(crate) fn of_one(page: usize) -> Self {
        Self { longest: page, at_tail: page, least: page, page, are_coarse: false }
    }

    /// For a block of `len` bytes, in a pool of `size` bytes with `room` left, both after the growth.
    pub(crate) fn for_block(len: usize, size: usize, room: usize, page: usize) -> Self {
        let usual = size / HANDLES_PER_POOL;
        // In a small pool usual handles would make a long block cost many calls, to back and to move.
        let long = len.min(LONG_HANDLE).min(size / LONG_HANDLES_PER_POOL);
        let longest = usual.max(long).min(fitting(len));
        let at_tail = longest.min(room / HANDLES_PER_POOL);
        let whole = |bytes: usize| whole_pages(bytes, page);
        Self {
            longest: whole(longest),
            at_tail: whole(at_tail),
            least: whole((usual / BLOCKS_PER_HANDLE).min(at_tail)),
            page,
            are_coarse: is_huge(len, size) && longest > LONG_HANDLE,
        }
    }

    /// For a pool whose idle memory other processes may want.
    pub(crate) fn fit_for_lending(self) -> Self {
        let longest =
            whole_pages((self.longest / HANDLES_TO_LEND).max(LONG_HANDLE / 4), self.page).min(self.longest);
        let (at_tail, least) = (self.at_tail.min(longest), self.least.min(longest));
        Self { longest, at_tail, least, are_coarse: self.are_coarse && longest > LONG_HANDLE, ..self }
    }

    /// The length of the next handle, when `left` bytes of the growth have none.
    pub(crate) fn next_len(&self, left: usize) -> usize {
        whole_pages(left / LONG_HANDLES_PER_POOL, self.page).clamp(self.at_tail, self.longest).min(left)
    }

    /// What to back where `len` bytes are needed, so that the last handle is not a very short one.
    pub(crate) fn lengthen(&self, len: usize) -> usize {
        let mut left = len;
        while self.next_len(left) < left {
            left -= self.next_len(left);
        }
        len + self.least.saturating_sub(left)
    }
}

/// The longest handle that blocks of `len` bytes should live in.
fn fitting(len: usize) -> usize {
    len.saturating_mul(BLOCKS_PER_HANDLE).max(LONG_HANDLE / 2)
}

/// Whether a block says nothing of those that will follow it: it is most of a pool of `size` bytes, or would
/// alone make a pool whose usual handles are above two long ones.
pub(crate) fn is_huge(len: usize, size: usize) -> bool {
    len >= size / 2 || len / HANDLES_PER_POOL / 2 > LONG_HANDLE
}

/// Whether a handle that was made for a huge block has to be cut up before one of `len` bytes moves in.
pub(crate) fn is_too_long(handle_len: usize, len: usize) -> bool {
    handle_len / 2 > fitting(len)
}

/// The least that a pool of `size` bytes takes from the driver at a time, while there is room.
pub(crate) fn usual_len(size: usize, page: usize) -> usize {
    whole_pages(size / HANDLES_PER_POOL, page)
}

/// Rounds down, but not to nothing.
fn whole_pages(bytes: usize, page: usize) -> usize {
    (bytes / page).max(1) * page
}

//! The pinned pool: host memory that streams can copy to and from, in ranges that are pinned once and
//! used again. There is one in a process, since every device can use all of it.
//!
//! # Invariant
//!
//! The CPU touches a piece as soon as it has it. So unlike a heap's memory, a freed piece serves nobody, not
//! even its own stream, until the copies from it are known to have ended.
//!
//! The shelf's lock comes after all others, and nothing waits under it.

mod blocks;
mod loans;
mod piece;
mod shelf;
mod store;
mod supply;

pub(crate) use self::blocks::allocate;
pub(crate) use self::loans::{end_loan, lend, record_stream};
pub(crate) use self::piece::Piece;
pub(crate) use self::shelf::Level;
pub(crate) use self::store::{empty, figures, release_aged, reset_peaks, shrink_to_limit, trim};

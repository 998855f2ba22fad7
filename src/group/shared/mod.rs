//! Who has the group's copy of a key, and who is to make it.
//!
//! # Invariant
//!
//! Each holder of a copy, and the first while it fills that, has a record in the ledger. A member becomes the
//! first only if, after writing its record, it finds none for the key of another member that answers. So nothing
//! is ever locked, and one that dies or is stopped is simply passed over.

mod hold;
mod messages;
mod search;

pub(crate) use self::hold::{File, Hold, answer};
#[cfg(test)]
pub(super) use self::messages::{AskForCopy, Holding};
pub(crate) use self::search::{Search, other_size};

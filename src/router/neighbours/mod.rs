//! The other processes of a group: asking them for memory, lending them some, and counting theirs.

mod answer;
mod ask;
mod figures;
mod join;
mod lend;

pub(super) use self::ask::{Errand, Need};
pub(super) use self::figures::{Neighbourhood, free_memory};
pub(super) use self::join::{join, join_to_share};

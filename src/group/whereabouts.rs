//! Tells a newcomer that some members are still on a ledger that has been deleted, where it cannot see them.
//!
//! Each member has a shared lock on the folder above the group's, at a byte that stands for its ledger's file.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;

use super::folder::Folder;
use super::system;
use super::wire::stable_hash;
use crate::process::Unforked;

/// The bytes that one device of one group has.
const SPAN: u64 = 1 << 20;

pub(super) struct Whereabouts {
    above: Unforked<File>,
    start: u64,
    /// Never at an end of the span, since a lock of no length means all that follows.
    own: u64,
}

impl Whereabouts {
    /// `None` if the folder above cannot be read or locked.
    pub(super) fn mark(folder: &Folder, device: &str, ledger_inode: u64) -> Option<Self> {
        let (above, name) = folder.path().parent().zip(folder.path().file_name())?;
        let above = Unforked::open(|| File::open(above)).ok()?;
        let hash = stable_hash(&[name.as_bytes(), device.as_bytes()].join(&b'/'));
        let start = hash % (system::EVERYTHING.end / SPAN) * SPAN;
        let own = start + 1 + ledger_inode % (SPAN - 2);
        system::share(&*above, own..own + 1).ok().map(|()| Self { above, start, own })
    }

    pub(super) fn is_anybody_elsewhere(&self) -> bool {
        let others = [self.start..self.own, self.own + 1..self.start + SPAN];
        others.into_iter().any(|bytes| system::is_locked_by_another(&*self.above, bytes).unwrap_or(false))
    }
}

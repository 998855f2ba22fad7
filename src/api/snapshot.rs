//! Snapshots, which also hold the blocks of users' allocators that only this layer knows.

use std::path::Path;

use crate::api::dispatch;
use crate::error::Result;
use crate::insight;
use crate::plain::user::UserBlock;
use crate::trace::snapshot::Snapshot;

/// The live blocks of every device in use, and the events that the `history` setting has kept, as
/// JSON with a format version. It makes no driver call.
pub fn snapshot() -> String {
    gather().into_json()
}

/// Writes a [`snapshot`] to a file. If that fails, a file that was there stays as it was.
pub fn write_snapshot(path: impl AsRef<Path>) -> Result<()> {
    gather().save(path.as_ref())
}

fn gather() -> Snapshot {
    insight::snapshot(|| dispatch::users_blocks().iter().map(UserBlock::facts).collect())
}

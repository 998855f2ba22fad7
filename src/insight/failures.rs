//! What is kept of a request that ran out of memory: its event, and for the first a snapshot.

use std::path::Path;

use super::journal::{self, Live};
use super::{recording, survey};
use crate::books::Books;
use crate::books::account::Account;
use crate::books::blocks::{self, Origin};
use crate::config;
use crate::error::Error;
use crate::process::PerProcess;
use crate::sync::Mutex;
use crate::trace::{BlockFacts, Room, expand_name};

/// The value of `failure_snapshot` that has had its failure.
static WRITTEN: PerProcess<Mutex<Option<&'static str>>> = PerProcess::new(Mutex::default);

/// Returns the error, which then names the snapshot if one was written. No lock may be held.
#[cold]
pub(crate) fn note_failure(origin: Origin, size: usize, error: Error) -> Error {
    if !error.is_out_of_memory() || journal::open().is_none() {
        return error;
    }
    let request = BlockFacts { stack: journal::stack(), ..origin.facts(0, size) };
    recording::note_failure(request, room(origin, size));
    match write_snapshot() {
        Some(path) => Error::out_of_memory(format!("{error}. To see more, run aclalloc why {path:?}")),
        None => error,
    }
}

/// Returns the path, if this is the first failure under the setting's present value.
fn write_snapshot() -> Option<String> {
    let name = config::current().failure_snapshot?;
    let is_first = WRITTEN.get().lock().replace(name).is_none_or(|written| !std::ptr::eq(written, name));
    let path = is_first.then(|| expand_name(name))?;
    let outcome = survey::snapshot(users_blocks).save(Path::new(&path));
    outcome.inspect_err(|error| log::error!("failure_snapshot: {error}")).ok().map(|()| path)
}

fn room(origin: Origin, size: usize) -> Room {
    let books = Books::of(origin.stream.device);
    let reserved = books.ledger.reserved();
    let on_device = books.free_on_device().map_or(books.capacity(), |free| reserved + free);
    let account =
        books.accounts.of(books.accounts.tightest(origin.tag)).filter(|account| !account.has_room_for(size));
    Room {
        live_bytes: books.ledger.usage().resident() as u64,
        reserved_bytes: reserved as u64,
        capacity_bytes: on_device.min(books.ledger.limit().unwrap_or(usize::MAX)) as u64,
        budget_bytes: account.and_then(Account::budget).map(|budget| budget as u64),
    }
}

fn users_blocks() -> Vec<BlockFacts> {
    let is_users =
        |live: &Live| blocks::find(live.handle).is_none_or(|found| found.address() != live.block.address);
    journal::live_blocks().into_iter().filter(is_users).map(|live| live.block).collect()
}

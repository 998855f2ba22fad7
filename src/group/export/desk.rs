//! The socket at which a process hands out what it offers.

use std::fs;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{SocketAddrUnix, connect};

use crate::error::Result;
use crate::exit;
use crate::group::connection::{Connection, new_socket};
use crate::group::folder::Folder;
use crate::group::listener::{Answer, Listener};
use crate::group::record::{MemberId, random_number};
use crate::process::PerProcess;
use crate::sync::Mutex;

pub(super) const ID_BITS: u32 = 39;
/// A socket refuses callers for a moment after it is made.
const SETTLED: Duration = Duration::from_secs(10);

static DESK: PerProcess<Mutex<Option<(MemberId, Listener)>>> = PerProcess::new(Mutex::default);

fn folder() -> Result<Folder> {
    Folder::of("exports")
}

/// Starts to listen, unless this process does already. Returns its id, which is not 0.
pub(super) fn open(answer: Answer) -> Result<u64> {
    let mut desk = DESK.get().lock();
    if let Some((id, _)) = &*desk {
        return Ok(id.0);
    }
    let (folder, id) = (folder()?, MemberId((random_number() >> (u64::BITS - ID_BITS)).max(1)));
    folder.create(false)?;
    clear_away_the_dead(&folder);
    *desk = Some((id, Listener::start(&folder, id, answer, || Ok(()))?));
    exit::after_the_program(close);
    Ok(id.0)
}

pub(super) fn own_id() -> Option<u64> {
    DESK.get().lock().as_ref().map(|(id, _)| id.0)
}

pub(super) fn call(id: u64) -> Result<Connection> {
    Connection::to(&folder()?, MemberId(id))
}

fn close() {
    if let (Some((id, _listener)), Ok(folder)) = (DESK.get().lock().take(), folder()) {
        let _ = fs::remove_file(folder.socket(id));
    }
}

fn clear_away_the_dead(folder: &Folder) {
    for entry in fs::read_dir(folder.path()).into_iter().flatten().flatten() {
        let age = entry.metadata().ok().and_then(|about| about.modified().ok()?.elapsed().ok());
        let is_refused = || {
            // A stopped process's full queue would hold up a caller that can wait.
            let socket = new_socket().ok()?;
            let address = SocketAddrUnix::new(entry.path()).ok()?;
            Some(connect(&*socket, &address) == Err(Errno::CONNREFUSED))
        };
        if age > Some(SETTLED)
            && entry.path().extension() == Some("socket".as_ref())
            && is_refused() == Some(true)
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

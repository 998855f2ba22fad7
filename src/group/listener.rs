//! The thread that waits for a member's callers, and for the loss of its files. It never wakes by itself.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::net;

use super::connection::{Connection, SOCKET_FLAGS, new_socket, wait_for_any};
use super::folder::Folder;
use super::message::Message;
use super::record::MemberId;
use crate::device::background;
use crate::error::Result;
use crate::process::Unforked;

const BACKLOG: i32 = 1024;
/// Each caller gets a thread, so that a slow or stopped one delays no other.
const MAX_CALLERS: usize = 256;
const REQUEST_PATIENCE: Duration = Duration::from_secs(5);
/// Lets whoever is deleting the folder finish. It doubles for as long as the folder cannot be made again.
const REPAIR_PAUSES: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(10));
const PAUSE_WITHOUT_DESCRIPTORS: Duration = Duration::from_millis(10);

/// Serves one request, on a helper thread. If it fails, the caller is sent the error.
pub(crate) type Answer = fn(&Message, &Connection) -> Result<()>;

/// Dropping it ends the thread.
pub(super) struct Listener {
    stop: Arc<Unforked<OwnedFd>>,
}

struct Post {
    folder: Folder,
    member: MemberId,
    socket: Unforked<OwnedFd>,
    /// `None` if the user has too many.
    watch: Option<Unforked<OwnedFd>>,
    stop: Arc<Unforked<OwnedFd>>,
    answer: Answer,
    repair_ledgers: fn() -> Result<()>,
    /// Each caller's thread has a clone.
    callers: Arc<()>,
}

impl Listener {
    pub(super) fn start(
        folder: &Folder,
        member: MemberId,
        answer: Answer,
        repair_ledgers: fn() -> Result<()>,
    ) -> Result<Self> {
        background::watch_exit();
        let start = || {
            let stop = Arc::new(Unforked::open(|| Ok(eventfd(0, EventfdFlags::CLOEXEC)?))?);
            let watch =
                Unforked::open(|| Ok(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?)).ok();
            let (socket, callers, listener) =
                (listen(folder, member)?, Arc::default(), Self { stop: stop.clone() });
            let post =
                Post { folder: folder.clone(), member, socket, watch, stop, answer, repair_ledgers, callers };
            thread::Builder::new().name("aclalloc-group".into()).spawn(|| post.run()).map(|_| listener)
        };
        start().map_err(|error| folder.failure("listen", &error))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = rustix::io::write(&**self.stop, &1u64.to_ne_bytes());
    }
}

fn listen(folder: &Folder, member: MemberId) -> io::Result<Unforked<OwnedFd>> {
    let socket = new_socket()?;
    folder.at_socket(member, |address| net::bind(&*socket, address))?;
    fs::set_permissions(folder.socket(member), Permissions::from_mode(0o600))?;
    net::listen(&*socket, BACKLOG)?;
    Ok(socket)
}

impl Post {
    fn run(mut self) {
        let (mut repair_at, mut pause) = (Some(Instant::now()), REPAIR_PAUSES.0);
        loop {
            let sources = [&**self.stop, &*self.socket].into_iter().chain(self.watch.as_deref());
            let mut watched = Vec::from_iter(sources.map(|source| PollFd::new(source, PollFlags::IN)));
            wait_for_any(&mut watched, repair_at);
            let [is_stopped, is_called, has_changed] =
                [0, 1, 2].map(|at| watched.get(at).is_some_and(|watched| !watched.revents().is_empty()));
            if is_stopped {
                let _ = fs::remove_file(self.folder.socket(self.member));
                return;
            }
            if is_called {
                self.accept();
            }
            if let Some(watch) = self.watch.as_deref().filter(|_| has_changed) {
                // Whatever has changed, all is looked at.
                let _ = rustix::io::read(watch, &mut [0; 4096]);
                repair_at.get_or_insert(Instant::now() + pause);
            }
            if repair_at.is_some_and(|due| due <= Instant::now()) {
                let Some(outcome) = background::unless_exiting(|| self.repair()) else { return };
                pause = if outcome.is_ok() { REPAIR_PAUSES.0 } else { REPAIR_PAUSES.1.min(pause * 2) };
                repair_at = outcome.is_err().then(|| Instant::now() + pause);
            }
        }
    }

    /// Puts back whatever has been deleted.
    fn repair(&mut self) -> Result<()> {
        self.folder.create(false)?;
        let changes = WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::MOVE_SELF | WatchFlags::DONT_FOLLOW;
        if let Some(watch) = self.watch.as_deref() {
            let _ = inotify::add_watch(watch, self.folder.path(), changes);
        }
        if fs::symlink_metadata(self.folder.socket(self.member)).is_err() {
            self.socket =
                listen(&self.folder, self.member).map_err(|error| self.folder.failure("listen", &error))?;
        }
        (self.repair_ledgers)()
    }

    fn accept(&self) {
        let Ok(socket) = Unforked::open(|| Ok(net::accept_with(&*self.socket, SOCKET_FLAGS)?)) else {
            return thread::sleep(PAUSE_WITHOUT_DESCRIPTORS);
        };
        match Connection::checked(socket) {
            // After a stop, many have come and gone.
            Ok(connection) if connection.is_abandoned() || Arc::strong_count(&self.callers) > MAX_CALLERS => {
            }
            Ok(connection) => {
                let (answer, counted) = (self.answer, Arc::clone(&self.callers));
                // Without a thread the connection closes, which tells the caller.
                let _ = thread::Builder::new().name("aclalloc-answer".into()).spawn(move || {
                    serve(&connection, answer);
                    drop(counted);
                });
            }
            Err(error) => log::warn!("{} refuses a caller: {error}", self.folder),
        }
    }
}

fn serve(connection: &Connection, answer: Answer) {
    let outcome = connection.receive_request(Instant::now() + REQUEST_PATIENCE).and_then(|request| {
        // The panic hook has reported a panic.
        let answer = || catch_unwind(AssertUnwindSafe(|| answer(&request, connection))).unwrap_or(Ok(()));
        background::unless_exiting(answer).unwrap_or(Ok(()))
    });
    if let Err(error) = outcome
        && connection.send(&error, Instant::now()).is_ok()
    {
        log::warn!("a request from process {} has failed: {error}", connection.pid);
    }
}

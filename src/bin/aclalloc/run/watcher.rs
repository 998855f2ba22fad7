//! A process beside the command, which says at the end if nothing has used the pool. The first use ends it.
//!
//! Each connection to its socket is one report:
//!
//! | It carries | From | Means |
//! |---|---|---|
//! | Nothing | The library | The pool is in use |
//! | A module's name | The hook | A Python has imported that runtime |
//! | `exit` | The hook | The command is about to end, and waits so that the note comes before a shell's prompt |

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::process::{self, Command};
use std::ptr::null_mut;
use std::time::Duration;
use std::{env, fs};

use aclalloc::internal::WATCHERS_VARIABLE;

use super::process_end::ProcessEnd;
use crate::output;

const MAX_REPORT_BYTES: usize = 64;
/// How long a report may take to follow its connection.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Watcher {
    address: SocketAddr,
}

impl Watcher {
    /// Watches this process, which must have one thread and is about to become `command`.
    pub fn start(command: &mut Command) -> io::Result<Self> {
        let inherited = env::var(WATCHERS_VARIABLE).unwrap_or_default();
        let mut names: Vec<_> = inherited.split(':').filter(|name| !name.is_empty()).collect();
        let stem = format!("aclalloc-run/{}/", process::id());
        // The command of an `aclalloc run` may be another one, and one note is enough.
        if let Some(name) = names.iter().find(|name| name.starts_with(&stem)) {
            return Ok(Self { address: SocketAddr::from_abstract_name(name)? });
        }
        // Containers may share the names and repeat the process ids.
        let name = format!("{stem}{:x}", RandomState::new().hash_one(()));
        let address = SocketAddr::from_abstract_name(&name)?;
        let (listener, end) = (UnixListener::bind_addr(&address)?, ProcessEnd::of(process::id()));
        listener.set_nonblocking(true)?;
        detach(&[libc::STDERR_FILENO, listener.as_raw_fd(), end.descriptor()], || watch(&listener, &end))?;
        names.push(&name);
        command.env(WATCHERS_VARIABLE, names.join(":"));
        Ok(Self { address })
    }

    /// Ends it without a note.
    pub fn dismiss(self) {
        let _ = UnixStream::connect_addr(&self.address);
    }
}

/// Runs `work` in a grandchild, since the command may wait for all of its children. It has no open file
/// but the `kept` ones, so that pipes end when the command closes them, and ignores the command's signals.
fn detach(kept: &[RawFd], work: impl FnOnce()) -> io::Result<()> {
    // SAFETY: with one thread, a child inherits no lock that is held. Neither child returns, so nothing
    // drops the files that are closed.
    unsafe {
        let child = libc::fork();
        if child < 0 {
            return Err(io::Error::last_os_error());
        }
        if child > 0 {
            libc::waitpid(child, null_mut(), 0);
            return Ok(());
        }
        let mut signals = MaybeUninit::uninit();
        libc::sigfillset(signals.as_mut_ptr());
        libc::sigprocmask(libc::SIG_BLOCK, signals.as_ptr(), null_mut());
        if libc::fork() == 0 {
            for file in open_files().into_iter().filter(|file| !kept.contains(file)) {
                libc::close(file);
            }
            work();
        }
        libc::_exit(0)
    }
}

fn open_files() -> Vec<RawFd> {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

fn watch(listener: &UnixListener, end: &ProcessEnd) {
    let mut imported = BTreeSet::new();
    loop {
        // The reports are read afterwards, so none from before the end is missed.
        let has_ended = end.has_come(listener.as_fd());
        while let Ok((connection, _)) = listener.accept() {
            match read_report(&connection).as_deref() {
                Ok("") => return,
                Ok("exit") => return write_note(imported),
                Ok(module) => _ = imported.insert(module.to_owned()),
                Err(_) => {}
            }
        }
        if has_ended {
            return write_note(imported);
        }
    }
}

fn read_report(mut connection: &UnixStream) -> io::Result<String> {
    let mut report = [0; MAX_REPORT_BYTES];
    connection.set_read_timeout(Some(PATIENCE))?;
    let length = connection.read(&mut report)?;
    Ok(String::from_utf8_lossy(&report[..length]).into_owned())
}

fn write_note(imported: BTreeSet<String>) {
    let reason = match Vec::from_iter(imported).join(", ") {
        modules if modules.is_empty() => {
            "no Python imported a runtime that has an adapter (one that runs with -E, -I or -S is not seen)"
                .into()
        }
        modules => format!(
            "the program imported {modules}, but took no memory from it (where there is a GPU, the CPU's \
             memory is left alone)"
        ),
    };
    output::diagnose("note", &format!("nothing used the pool: {reason}"));
}

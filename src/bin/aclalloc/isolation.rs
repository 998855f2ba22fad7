//! Runs work in a forked child, which starts with no pool, no peak and no back end, and shares the
//! parsed trace. Whatever happens to the child, the parent lives to report it.
//!
//! # Invariant
//!
//! The parent has one thread and never starts a back end: CUDA does not survive a fork.

use std::fs::File;
use std::io::{self, BufReader, Seek, Write};
use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, Error, Result, bail, ensure};
use rustix::fs::{MemfdFlags, memfd_create};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::progress::Progress;
use crate::pulse::{Activity, Pulse};

const SHORTEST_NAP: Duration = Duration::from_micros(500);
const LONGEST_NAP: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub struct Child {
    /// How long it may give no sign of life.
    pub patience: Duration,
    /// Whether it ends as a program does, with `atexit` handlers and static destructors.
    pub runs_exit_handlers: bool,
}

impl Child {
    /// For the built-in allocators.
    pub const TRUSTED: Self = Self { patience: Duration::MAX, runs_exit_handlers: true };

    /// The steps that `work` reports to its pulse advance `progress`.
    pub fn run<T: Serialize + DeserializeOwned>(
        self,
        progress: &mut Progress,
        work: impl FnOnce(&Pulse) -> Result<T>,
    ) -> Result<T> {
        let (pulse, mut answer) = (Pulse::new()?, memory_file()?);
        // SAFETY: with one thread, the child inherits no lock that is held.
        let child = unsafe {
            // An inherited `SIG_IGN` would discard the child's status.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::fork()
        };
        ensure!(child >= 0, "cannot start a process: {}", io::Error::last_os_error());
        if child == 0 {
            self.be_child(&pulse, &answer, work);
        }

        let status = self.watch(child, &pulse, progress)?;
        ensure!(status.signal().is_none(), "crashed{} with {status}", pulse.whereabouts());
        ensure!(
            status.success() && answer.stream_position()? > 0,
            "quit{} with {status}",
            pulse.whereabouts()
        );
        answer.rewind()?;
        let answer: Result<T, String> =
            serde_json::from_reader(BufReader::new(answer)).context("cannot read the child's result")?;
        answer.map_err(Error::msg)
    }

    fn be_child<T: Serialize>(
        self,
        pulse: &Pulse,
        mut file: &File,
        work: impl FnOnce(&Pulse) -> Result<T>,
    ) -> ! {
        // SAFETY: these change only the child's own signals and standard output.
        unsafe {
            // Rust's handlers would swallow one that a library raises.
            libc::signal(libc::SIGSEGV, libc::SIG_DFL);
            libc::signal(libc::SIGBUS, libc::SIG_DFL);
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
            // What a library prints is no part of the result.
            libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO);
        }
        let sent = catch_unwind(AssertUnwindSafe(|| {
            let answer = serde_json::to_vec(&work(pulse).map_err(|error| format!("{error:#}")));
            answer.is_ok_and(|answer| file.write_all(&answer).is_ok())
        }));
        let status = i32::from(!sent.unwrap_or(false));
        pulse.enter(Activity::Exit, 0);
        // SAFETY: both end the process, and a null stream means all of C's.
        unsafe {
            if self.runs_exit_handlers {
                libc::exit(status)
            }
            libc::fflush(std::ptr::null_mut());
            libc::_exit(status)
        }
    }

    fn watch(self, child: libc::pid_t, pulse: &Pulse, progress: &mut Progress) -> Result<ExitStatus> {
        let (mut beats, mut nap) = (0, SHORTEST_NAP);
        // A sum of naps, not a clock: a job that was suspended has not hung.
        let mut silence = Duration::ZERO;
        loop {
            let ended = wait(child, libc::WNOHANG)?;
            progress.advance(pulse.take_steps());
            if let Some(status) = ended {
                return Ok(status);
            }
            if silence >= self.patience {
                // SAFETY: the child has not been reaped, so the id is still its own.
                unsafe { libc::kill(child, libc::SIGKILL) };
                wait(child, 0)?;
                bail!("hung{} for {:?}, and was stopped", pulse.whereabouts(), self.patience);
            }
            std::thread::sleep(nap);
            let is_silent = std::mem::replace(&mut beats, pulse.beats()) == beats;
            silence = if is_silent { silence + nap } else { Duration::ZERO };
            nap = LONGEST_NAP.min(2 * nap);
        }
    }
}

fn wait(child: libc::pid_t, options: i32) -> Result<Option<ExitStatus>> {
    let mut status = 0;
    // SAFETY: `status` is writable, and the child is ours.
    let waited = unsafe { libc::waitpid(child, &mut status, options) };
    ensure!(waited >= 0, "cannot wait for a process: {}", io::Error::last_os_error());
    Ok((waited == child).then(|| ExitStatus::from_raw(status)))
}

/// Unlike a pipe, it never fills, and no process that the child starts can hold it open.
fn memory_file() -> Result<File> {
    memfd_create(c"aclalloc-result", MemfdFlags::CLOEXEC)
        .map(File::from)
        .context("cannot create a file in memory")
}

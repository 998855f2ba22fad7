//! Waits for the end of a process that is not a child.

use std::fs;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

/// How often a process is looked at where the kernel cannot tell of its end.
const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

pub struct ProcessEnd {
    id: u32,
    /// `None` before Linux 5.3, and in some sandboxes.
    descriptor: Option<OwnedFd>,
}

impl ProcessEnd {
    pub fn of(id: u32) -> Self {
        let descriptor = Pid::from_raw(id as i32).and_then(|id| pidfd_open(id, PidfdFlags::empty()).ok());
        Self { id, descriptor }
    }

    /// Negative if there is none.
    pub fn descriptor(&self) -> RawFd {
        self.descriptor.as_ref().map_or(-1, AsRawFd::as_raw_fd)
    }

    /// Waits until `other` can be read at the latest, and says whether the process has ended.
    pub fn has_come(&self, other: BorrowedFd) -> bool {
        let files = self.descriptor.iter().map(AsFd::as_fd).chain([other]);
        let mut files = Vec::from_iter(files.map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN)));
        let _ = poll(&mut files, self.descriptor.is_none().then_some(&PAUSE));
        if self.descriptor.is_some() { !files[0].revents().is_empty() } else { !self.is_running() }
    }

    /// A zombie is not. Its parent may be reading our standard error to the end before it waits.
    fn is_running(&self) -> bool {
        let status = fs::read(format!("/proc/{}/stat", self.id)).unwrap_or_default();
        let state =
            status.iter().rposition(|&byte| byte == b')').and_then(|name_end| status.get(name_end + 2));
        state.is_some_and(|state| !b"ZX".contains(state))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, Write};
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn the_end_is_seen_before_the_parent_waits_with_and_without_the_kernels_help() {
        let (readable, mut writer) = io::pipe().unwrap();
        writer.write_all(b"x").unwrap();
        for follow in [ProcessEnd::of, |id| ProcessEnd { id, descriptor: None }] {
            let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
            let end = follow(child.id());
            assert!(!end.has_come(readable.as_fd()));
            drop(child.stdin.take());
            while !end.has_come(readable.as_fd()) {}
            assert!(child.wait().unwrap().success());
        }
    }
}

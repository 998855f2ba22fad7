//! The other end of a puppet. The benchmark uses it too.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

/// Only a hang takes this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Dropping it kills the process.
pub struct Member {
    pub process: Child,
    pub line: BufReader<UnixStream>,
}

impl Member {
    /// `command` runs `puppet::obey`.
    pub fn start(command: &mut Command) -> Self {
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_read_timeout(Some(PATIENCE)).unwrap();
        let process = command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn().unwrap();
        command.stdin(Stdio::null());
        Self { process, line: BufReader::new(ours) }
    }

    pub fn send(&mut self, order: &str) {
        self.line.get_ref().write_all(format!("{order}\n").as_bytes()).unwrap();
    }

    #[track_caller]
    pub fn receive(&mut self) -> Result<usize, String> {
        let mut answer = String::new();
        self.line.read_line(&mut answer).expect("the member hangs");
        match answer.trim_end().split_once(' ').expect("the member has died") {
            ("ok", number) => Ok(number.parse().unwrap()),
            (_, error) => Err(error.to_owned()),
        }
    }

    #[track_caller]
    pub fn attempt(&mut self, order: &str) -> Result<usize, String> {
        self.send(order);
        self.receive()
    }

    /// Orders with semicolons between them, all of which must succeed. Returns the last one's number.
    #[track_caller]
    pub fn run(&mut self, orders: &str) -> usize {
        let mut number = 0;
        for order in orders.split("; ") {
            match self.attempt(order) {
                Ok(answer) => number = answer,
                Err(error) => panic!("{order}: {error}"),
            }
        }
        number
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

//! A group in a folder of its own. On the host back end it has a limit, and on the fake driver a card of that size.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde_json::Value;

use crate::member::{Member, PATIENCE};
use crate::puppet::MIB;

pub fn is_on_fake() -> bool {
    env::var("ACLALLOC_CONFIG").is_ok_and(|config| config.contains("backend=cuda"))
}

/// Says past the test runner, which hides what a passing test prints, that the test cannot run.
pub fn lacks(has_it: bool, what: &str) -> bool {
    if !has_it {
        let note = format!("skipped {}: it needs {what}\n", thread::current().name().unwrap());
        std::io::stderr().write_all(note.as_bytes()).unwrap();
    }
    !has_it
}

pub struct Scene {
    pub root: PathBuf,
    pub folder: PathBuf,
    mebibytes: usize,
}

impl Scene {
    pub fn of(mebibytes: usize) -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let name = format!("group-{}-{}", std::process::id(), MADE.fetch_add(1, Relaxed));
        let root = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
        let _ = fs::remove_dir_all(&root);
        fs::create_dir_all(root.join("cards")).unwrap();
        Self { folder: root.join("group"), root, mebibytes }
    }

    /// The timeout is so long that a busy machine fails no request. A test of the timeout sets its own.
    pub fn command(&self, settings: &str) -> Command {
        let mut command = Command::new(env::current_exe().unwrap());
        let bound = match is_on_fake() {
            true => "backend=cuda,headroom=0".to_owned(),
            false => format!("backend=host,group_limit={}M", self.mebibytes),
        };
        let config = format!("{bound},group={},group_timeout=30s,{settings}", self.folder.display());
        command.args(["--exact", "act_as_member", "--ignored", "--nocapture", "--test-threads=1"]);
        command.env("ACLALLOC_CONFIG", config).env("ACLALLOC_LOG", "off");
        command.env("FAKE_CUDA_CAPACITY", format!("{}MiB", self.mebibytes)).env("FAKE_CUDA_DIRTY", "off");
        command.env("FAKE_CUDA_SHARED", self.root.join("cards"));
        command
    }

    pub fn member(&self, settings: &str) -> Member {
        Member::start(&mut self.command(settings))
    }

    #[track_caller]
    pub fn member_after(&self, settings: &str, orders: &str) -> Member {
        let mut member = self.member(settings);
        member.run(orders);
        member
    }

    pub fn files(&self, ending: &str) -> Vec<PathBuf> {
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|file| file.path());
        files.filter(|path| path.extension().is_some_and(|found| found == ending)).collect()
    }

    pub fn top(&self, arguments: &[&str]) -> Output {
        aclalloc(&["top", "--group", self.folder.to_str().unwrap()]).args(arguments).output().unwrap()
    }

    /// The first device, as `aclalloc top --json` gives it.
    pub fn device(&self) -> Value {
        serde_json::from_str::<Value>(&printed(self.top(&["--json"]))).unwrap()["devices"][0].clone()
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.root);
    }
}

impl Member {
    pub fn pid(&self) -> String {
        self.process.id().to_string()
    }

    /// In MiB.
    #[track_caller]
    pub fn held(&mut self) -> usize {
        self.run("stat reserved_bytes").div_ceil(MIB)
    }

    #[track_caller]
    pub fn is_refused(&mut self, order: &str, causes: &[&str]) {
        assert_mentions(&self.attempt(order).expect_err(order), causes);
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: the process is a child that has not been waited for.
        assert_eq!(unsafe { libc::kill(self.process.id() as i32, signal) }, 0);
    }

    pub fn stop(&self) {
        self.signal(libc::SIGSTOP);
        eventually(|| self.threads("State:").iter().all(|state| state.starts_with('T')));
    }

    /// A field of each thread's status.
    pub fn threads(&self, field: &str) -> Vec<String> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap().flatten();
        let statuses = threads.flat_map(|thread| fs::read_to_string(thread.path().join("status")));
        statuses
            .filter_map(|status| {
                Some(status.lines().find_map(|line| line.strip_prefix(field))?.trim().to_owned())
            })
            .collect()
    }
}

pub fn aclalloc(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_aclalloc"));
    command.args(arguments).env_remove("ACLALLOC_CONFIG");
    command
}

#[track_caller]
pub fn printed(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn assert_fails(output: Output, causes: &[&str]) {
    assert!(matches!(output.status.code(), Some(1 | 2)), "{output:?}");
    assert_mentions(&String::from_utf8_lossy(&output.stderr), causes);
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} are not all in: {text}");
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        thread::sleep(Duration::from_millis(5));
    }
}

//! This process as a member: joining, and leaving.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::calls::Place;
use super::folder::Folder;
use super::grants::Grants;
use super::listener::{Answer, Listener};
use super::record::MemberId;
use super::seat::Seat;
use crate::config::{self, GroupSettings};
use crate::device::Device;
use crate::error::Result;
use crate::exit;
use crate::process::PerProcess;
use crate::sync::Mutex;

const USUAL_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer than anybody waits, and short enough to add to any clock.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(1 << 30);
const MAX_COMMAND_BYTES: usize = 4096;

static PROCESS: PerProcess<Process> = PerProcess::new(Process::default);

#[derive(Default)]
struct Process {
    /// Locked before any device's grants.
    member: Mutex<Option<Member>>,
    has_joined: AtomicBool,
    has_own_settings: AtomicBool,
}

struct Member {
    id: MemberId,
    folder: Folder,
    devices: Vec<&'static Grants>,
    listener: Option<Listener>,
}

impl Drop for Member {
    fn drop(&mut self) {
        self.devices.iter().for_each(|grants| grants.leave());
    }
}

/// A member's forked child is a member of its own, and the guarantee stays with the parent.
pub(crate) fn settings() -> GroupSettings {
    if !PROCESS.get().has_own_settings.load(Relaxed) {
        if PROCESS.inherited().any(|ancestor| ancestor.has_joined.load(Relaxed)) {
            // The parent has read the environment without an error.
            let _ = config::configure("guarantee=none");
        }
        PROCESS.get().has_own_settings.store(true, Relaxed);
    }
    config::current().group
}

/// How long a request may wait for the other members.
pub(crate) fn timeout() -> Duration {
    settings().timeout.unwrap_or(USUAL_TIMEOUT).min(LONGEST_TIMEOUT)
}

/// Leaves the group unless the settings still name it, and checks the folder of the one that they do.
pub(crate) fn follow_name() -> Result<()> {
    follow(&mut PROCESS.get().member.lock(), settings().name)
}

fn follow(member: &mut Option<Member>, name: Option<&str>) -> Result<()> {
    if member.as_ref().map(|member| member.folder.name()) != name {
        let folder = name.map(Folder::of).transpose()?;
        folder.iter().try_for_each(|folder| folder.create(true))?;
        *member = folder.map(|folder| Member {
            id: MemberId::random(),
            folder,
            devices: Vec::new(),
            listener: None,
        });
    }
    Ok(())
}

/// Brings a device under the group that the settings name, if any. Says whether its terms there are new.
pub(crate) fn join(device: Device, grants: &'static Grants, answer: Answer) -> Result<bool> {
    let (settings, patience, mut member) = (settings(), timeout(), PROCESS.get().member.lock());
    follow(&mut member, settings.name)?;
    let Some(member) = &mut *member else { return Ok(false) };
    // The amounts are for the GPUs. Beside one, the host has a seat only for the sake of shared data.
    let terms = if device.ordinal() < 0 { GroupSettings::default() } else { settings };
    let is_new = grants.sit(terms, |held| {
        member.folder.create(true)?;
        let place = Place { folder: member.folder.clone(), device: device.stable_id()? };
        Seat::new(place, device, member.id, &command(), held).inspect(|seat| seat.await_stragglers(patience))
    })?;
    // After the record, so that the next to join finds the socket if this process is killed.
    if member.listener.is_none() {
        let listener = Listener::start(&member.folder, member.id, answer, repair_ledgers);
        member.listener = Some(listener.inspect_err(|_| grants.leave())?);
        PROCESS.get().has_joined.store(true, Relaxed);
        exit::after_the_program(remove_socket);
    }
    if !member.devices.iter().any(|&known| std::ptr::eq(known, grants)) {
        member.devices.push(grants);
    }
    Ok(is_new)
}

fn repair_ledgers() -> Result<()> {
    let devices = PROCESS.get().member.lock().as_ref().map(|member| member.devices.clone());
    devices.into_iter().flatten().map(Grants::repair).fold(Ok(()), Result::and)
}

/// The records stay until the process has ended, as its memory does.
fn remove_socket() {
    if let Some(member) = &mut *PROCESS.get().member.lock() {
        member.listener = None;
        let _ = fs::remove_file(member.folder.socket(member.id));
    }
}

/// This process's command line, without the program's folder.
pub(crate) fn command() -> String {
    let line = fs::read("/proc/self/cmdline").unwrap_or_default();
    let line = String::from_utf8_lossy(&line[..line.len().min(MAX_COMMAND_BYTES)]);
    let mut words: Vec<_> = line.trim_end_matches('\0').split('\0').collect();
    words[0] = Path::new(words[0])
        .file_name()
        .filter(|_| !words[0].contains(' '))
        .and_then(|name| name.to_str())
        .unwrap_or(words[0]);
    words.join(" ")
}

//! One device's ledger: a small file that members read whole, and of which each writes only its own slots.
//!
//! It is not mapped, since a mapped file that somebody truncates kills its readers. A member holds a lock on
//! the byte with its id, which the kernel ends with the process, and one on the byte with each slot's number.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::thread;
use std::time::Duration;

use super::folder::{Folder, why_not_private};
use super::record::{self, Fault, Header, MemberId, Record, SLOT_BYTES};
use super::system::{self, EVERYTHING};
use super::wire::VERSION;
use crate::error::{Error, ErrorCode, Result};
use crate::process::Unforked;

/// With the header's.
const MAX_SLOTS: u64 = 1 << 14;
/// A slot that is being written looks corrupt, so it is read again after each of these.
const PAUSES: [Duration; 4] =
    [Duration::ZERO, Duration::from_micros(200), Duration::from_millis(5), Duration::from_millis(100)];

pub(super) struct Ledger {
    file: Unforked<File>,
    path: PathBuf,
    identity: (u64, u64),
}

pub(super) struct Contents {
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only `aclalloc top` shows it"))]
    pub(super) header: Header,
    pub(super) living: Vec<Record>,
    pub(super) dead: BTreeSet<MemberId>,
}

/// What lies at a ledger's path now.
#[derive(PartialEq, Eq)]
pub(super) enum AtPath {
    Itself,
    Nothing,
    Another,
}

impl Ledger {
    /// Creates it if need be. One that another version has left behind is replaced.
    pub(super) fn open(folder: &Folder, device: &str, header: &Header) -> Result<Self> {
        let mut ledger = Self::open_file(folder, device, true)?;
        if ledger.is_of_other_version()? && !ledger.has_members()? {
            if ledger.at_path() == AtPath::Itself {
                // Whoever has opened its successor meanwhile moves on, as after any deletion.
                let _ = fs::remove_file(&ledger.path);
            }
            ledger = Self::open_file(folder, device, true)?;
        }
        // An empty file that has members was truncated.
        if ledger.bytes()?.is_empty() && !ledger.has_members()? {
            ledger.write_at(0, &header.to_bytes())?;
        }
        Ok(ledger)
    }

    /// Whether it has no members, and is new or another version's.
    #[cfg(feature = "cli")]
    pub(super) fn is_unused(&self) -> Result<bool> {
        let is_empty = self.bytes()?.is_empty();
        Ok((is_empty || self.is_of_other_version()?) && !self.has_members()?)
    }

    fn is_of_other_version(&self) -> Result<bool> {
        Ok(matches!(record::parse(&self.bytes()?), Err(Fault::OtherVersion { .. })))
    }

    pub(super) fn open_file(folder: &Folder, device: &str, is_member: bool) -> Result<Self> {
        folder.check()?;
        let (path, mut options) = (folder.ledger(device), File::options());
        options.read(true).write(is_member).create(is_member).mode(0o600);
        options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
        let refusal = |reason: String| Error::invalid(format!("the ledger {path:?} is refused: {reason}"));
        let file = Unforked::open(|| options.open(&path)).map_err(|error| match error.raw_os_error() {
            Some(libc::ELOOP) => refusal("it is a symbolic link".into()),
            _ => folder.failure("open its ledger", &error),
        })?;
        let about = file.metadata().map_err(|error| folder.failure("examine its ledger", &error))?;
        match if about.is_file() { why_not_private(&about) } else { Some("it is not a plain file".into()) } {
            Some(reason) => Err(refusal(reason)),
            None => Ok(Self { file, path, identity: (about.dev(), about.ino()) }),
        }
    }

    pub(super) fn inode(&self) -> u64 {
        self.identity.1
    }

    pub(super) fn at_path(&self) -> AtPath {
        match fs::symlink_metadata(&self.path) {
            Ok(about) if (about.dev(), about.ino()) == self.identity => AtPath::Itself,
            Ok(_) => AtPath::Another,
            Err(_) => AtPath::Nothing,
        }
    }

    fn has_members(&self) -> Result<bool> {
        self.checked(system::is_locked_by_another(&*self.file, EVERYTHING))
    }

    /// From now on the member counts as alive, until the file is closed or it calls `leave`.
    pub(super) fn enter(&self, member: MemberId) -> Result<()> {
        let is_ours = self.checked(system::try_lock(&*self.file, byte(member.0)))?;
        is_ours.then_some(()).ok_or_else(|| self.error("is locked by another program"))
    }

    pub(super) fn leave(&self) -> Result<()> {
        self.checked(system::unlock(&*self.file, EVERYTHING))
    }

    /// The first slot that no living member has.
    pub(super) fn claim_slot(&self, is_ours: impl Fn(u64) -> bool) -> Result<u64> {
        for slot in (1..MAX_SLOTS).filter(|&slot| !is_ours(slot)) {
            if self.checked(system::try_lock(&*self.file, byte(slot)))? {
                return Ok(slot);
            }
        }
        Err(self.error(&format!("is full: it holds {} members and uses of shared memory", MAX_SLOTS - 1)))
    }

    pub(super) fn vacate(&self, slot: u64) -> Result<()> {
        self.write_at(slot, &[0; SLOT_BYTES])?;
        self.checked(system::unlock(&*self.file, byte(slot)))
    }

    pub(super) fn write(&self, slot: u64, record: &Record) -> Result<()> {
        self.write_at(slot, &record.to_bytes())
    }

    fn write_at(&self, slot: u64, bytes: &[u8]) -> Result<()> {
        self.checked(self.file.write_all_at(bytes, slot * SLOT_BYTES as u64))?;
        // Of two that each write and then read, at least one must see the other.
        fence(SeqCst);
        Ok(())
    }

    /// `reader` is the member that has this file open, whose own lock the kernel does not report.
    pub(super) fn read(&self, reader: Option<MemberId>) -> Result<Contents> {
        let ((header, mut records), mut dead) = (self.parse()?, BTreeSet::new());
        for member in BTreeSet::from_iter(records.iter().map(|record| record.member)) {
            let is_alive = || self.checked(system::is_locked_by_another(&*self.file, byte(member.0)));
            if Some(member) != reader && !is_alive()? {
                dead.insert(member);
            }
        }
        // A holder of shared memory may have handed it on after the reading, and then died.
        if records.iter().any(|record| record.entry != 0 && dead.contains(&record.member)) {
            records = self.parse()?.1;
        }
        records.retain(|record| !dead.contains(&record.member));
        Ok(Contents { header, living: records, dead })
    }

    fn parse(&self) -> Result<(Header, Vec<Record>)> {
        let mut outcome = record::parse(&self.bytes()?);
        for pause in PAUSES {
            if outcome == Err(Fault::Corrupt) {
                thread::sleep(pause);
                outcome = record::parse(&self.bytes()?);
            }
        }
        outcome.map_err(|fault| match fault {
            Fault::Corrupt => self.corrupt(),
            Fault::OtherVersion { version, release } => self.error(&format!(
                "is in use by another release of aclalloc, {release:?}, with version {version} of the group's \
                 format; this is {} with version {VERSION}. Run one release in a group",
                env!("CARGO_PKG_VERSION")
            )),
        })
    }

    fn bytes(&self) -> Result<Vec<u8>> {
        let len = self.checked(self.file.metadata())?.len();
        if len > MAX_SLOTS * SLOT_BYTES as u64 {
            return Err(self.corrupt());
        }
        let mut bytes = vec![0; len as usize];
        let read = self.checked(self.file.read_at(&mut bytes, 0))?;
        bytes.truncate(read);
        Ok(bytes)
    }

    pub(super) fn corrupt(&self) -> Error {
        self.error("is corrupt; delete it, and the members write a new one")
    }

    fn checked<T>(&self, outcome: io::Result<T>) -> Result<T> {
        outcome.map_err(|error| self.error(&format!("cannot be used: {error}")))
    }

    fn error(&self, what: &str) -> Error {
        Error::new(ErrorCode::FAILURE, format!("the group's ledger {:?} {what}", self.path))
    }
}

fn byte(at: u64) -> Range<u64> {
    at..at + 1
}

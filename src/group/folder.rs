//! The folder in which a group meets: a ledger for each device, and a socket for each member.

use std::fmt::{self, Write};
use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{self, Path, PathBuf};

use rustix::net::SocketAddrUnix;
use rustix::process::geteuid;

use super::record::MemberId;
use crate::error::{Error, ErrorCode, Result};

/// The same for a service and a shell, unlike the folders that the environment names.
const HOMES: [&str; 2] = ["/dev/shm", "/tmp"];
const WRITABLE_BY_OTHERS: u32 = 0o022;
pub(super) const LEDGER_ENDING: &str = ".ledger";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Folder {
    /// As in the setting.
    name: String,
    path: PathBuf,
}

impl Folder {
    /// Touches nothing.
    pub(super) fn of(name: &str) -> Result<Self> {
        let path = if name.contains('/') {
            // Without a slash at its end, which would hide that it is a link.
            let path = path::absolute(name).map(|path| path.components().collect());
            path.map_err(|error| Error::invalid(format!("the folder {name:?} cannot be found: {error}")))?
        } else {
            let home = HOMES.into_iter().map(Path::new).find(|home| home.is_dir());
            home.unwrap_or(HOMES[0].as_ref()).join(format!(
                "aclalloc-{}-{}",
                geteuid().as_raw(),
                escaped(name)
            ))
        };
        Ok(Self { name: name.to_owned(), path })
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Makes the folder unless it is there, and checks it.
    pub(super) fn create(&self, with_parents: bool) -> Result<()> {
        match DirBuilder::new().recursive(with_parents).mode(0o700).create(&self.path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                Err(self.refusal(&format!("it cannot be made: {error}")))
            }
            _ => self.check(),
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        let about = fs::symlink_metadata(&self.path).map_err(|error| self.refusal(&error.to_string()))?;
        let fault = match about.file_type() {
            kind if kind.is_symlink() => Some("it is a symbolic link; name the folder itself".to_owned()),
            kind if !kind.is_dir() => Some("it is not a folder".to_owned()),
            _ => why_not_private(&about),
        };
        fault.map_or(Ok(()), |fault| Err(self.refusal(&fault)))
    }

    fn refusal(&self, reason: &str) -> Error {
        Error::invalid(format!("the group's folder {:?} is refused: {reason}", self.path))
    }

    pub(super) fn ledger(&self, device: &str) -> PathBuf {
        self.path.join(format!("{device}{LEDGER_ENDING}"))
    }

    pub(super) fn socket(&self, member: MemberId) -> PathBuf {
        self.path.join(format!("{member}.socket"))
    }

    /// A socket's address holds about a hundred bytes, so a longer path is reached through the open folder.
    pub(super) fn at_socket(
        &self,
        member: MemberId,
        act: impl FnOnce(&SocketAddrUnix) -> rustix::io::Result<()>,
    ) -> io::Result<()> {
        let path = self.socket(member);
        if let Ok(address) = SocketAddrUnix::new(&path) {
            return Ok(act(&address)?);
        }
        let folder = File::open(&self.path)?;
        let short = Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string());
        Ok(act(&SocketAddrUnix::new(short.join(path.file_name().unwrap_or_default()))?)?)
    }

    /// For a system call on one of its files.
    pub(super) fn failure(&self, what: &str, error: &io::Error) -> Error {
        Error::new(ErrorCode::FAILURE, format!("{self} cannot {what} in {:?}: {error}", self.path))
    }
}

impl fmt::Display for Folder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "group {:?}", self.name)
    }
}

pub(super) fn why_not_private(about: &Metadata) -> Option<String> {
    let (owner, user, mode) = (about.uid(), geteuid().as_raw(), about.mode() & 0o7777);
    if owner != user {
        return Some(format!("it belongs to user {owner}, and this process runs as user {user}"));
    }
    (mode & WRITABLE_BY_OTHERS != 0).then(|| {
        format!("others can write to it (its mode is {mode:o}); take that permission away with chmod go-w")
    })
}

/// Different names give different folders, which a shell can list safely.
fn escaped(name: &str) -> String {
    let mut escaped = String::new();
    for character in name.chars() {
        if character.is_control() || character == '%' {
            let _ = write!(escaped, "%{:02X}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

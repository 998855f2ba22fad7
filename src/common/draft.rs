//! Replaces a file in one step, so that a failure leaves it as it was.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A new file beside its target, with no more permissions than that. Dropping it removes it.
pub(crate) struct Draft {
    file: File,
    path: PathBuf,
    is_renamed: bool,
    target: PathBuf,
}

impl Draft {
    /// `None` for a device or a pipe, which must stay what it is. A link's target is the file behind it.
    pub(crate) fn of(path: &Path) -> io::Result<Option<Self>> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let mode = match fs::metadata(path) {
            Ok(about) if !about.is_file() => return Ok(None),
            about => about.map_or(0o666, |about| about.permissions().mode() & 0o777),
        };
        let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        loop {
            let name = format!(".aclalloc-draft-{}-{}", std::process::id(), MADE.fetch_add(1, Relaxed));
            let path = target.with_file_name(name);
            match File::options().write(true).create_new(true).mode(mode).open(&path) {
                // Left by a process that was killed, or that has our id in another container.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                file => return Ok(Some(Self { file: file?, path, is_renamed: false, target })),
            }
        }
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if !self.is_renamed {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Gives `path` all that `write` writes or, if it is a file and that fails, nothing.
pub(crate) fn replace(path: &Path, write: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    let Some(mut draft) = Draft::of(path)? else { return write(&File::create(path)?) };
    write(&draft.file)?;
    fs::rename(&draft.path, &draft.target).map(|()| draft.is_renamed = true)
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_private_file_behind_a_link_is_replaced_whole_and_stays_private() {
        let folder = std::env::temp_dir().join(format!("aclalloc-drafts-{}", std::process::id()));
        let [file, link] = ["file", "link"].map(|name| folder.join(name));
        fs::create_dir(&folder).unwrap();
        fs::write(&file, "old").unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
        symlink(&file, &link).unwrap();

        let failure =
            replace(&link, |mut draft| draft.write_all(b"n").and(Err(ErrorKind::StorageFull.into())));
        let after_failure = fs::read_to_string(&file).unwrap();
        replace(&link, |mut draft| draft.write_all(b"new")).unwrap();
        let after_success = fs::read_to_string(&file).unwrap();
        let mode = fs::metadata(&file).unwrap().permissions().mode() & 0o777;
        let (is_link, entries) = (link.is_symlink(), fs::read_dir(&folder).unwrap().count());
        fs::remove_dir_all(&folder).unwrap();

        assert_eq!(failure.unwrap_err().kind(), ErrorKind::StorageFull);
        assert_eq!(
            (&*after_failure, &*after_success, mode, is_link, entries),
            ("old", "new", 0o600, true, 2)
        );
    }
}

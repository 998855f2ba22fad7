//! Where the page goes.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::common::draft::{self, Draft};
use crate::output;

/// `None` is standard output.
pub(super) struct Destination<'a>(Option<&'a Path>);

impl<'a> Destination<'a> {
    /// To be called before the work, so that a wrong path costs no time.
    pub(super) fn open(path: &'a Path, trace: &Path) -> Result<Self> {
        if path == Path::new("-") {
            return Ok(Self(None));
        }
        check_writable(path, trace).with_context(|| cannot_write(path))?;
        Ok(Self(Some(path)))
    }

    pub(super) fn write(&self, html: &str) -> Result<()> {
        let Some(path) = self.0 else { return output::print(html.trim_end()) };
        draft::replace(path, |mut file| file.write_all(html.as_bytes())).with_context(|| cannot_write(path))
    }
}

fn check_writable(path: &Path, trace: &Path) -> Result<()> {
    let identity = |about: fs::Metadata| about.is_file().then(|| (about.dev(), about.ino()));
    let trace = if trace == Path::new("-") { Path::new("/dev/stdin") } else { trace };
    let [page, trace] = [path, trace].map(|path| fs::metadata(path).ok().and_then(identity));
    ensure!(page.is_none() || page != trace, "it is the trace");
    ensure!(!path.is_dir(), "it is a folder");
    Draft::of(path)?;
    Ok(())
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

//! Where a page or an export goes.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::common::draft::{self, Draft};
use crate::{output, trace};

pub struct Destination<'a> {
    /// `None` is standard output.
    path: Option<&'a Path>,
    signature: Option<&'a [u8]>,
}

impl<'a> Destination<'a> {
    /// To be called before the work, so that a wrong path costs no time. A file that begins with `signature` is an
    /// earlier result, even if it looks like a trace.
    pub fn open(path: &'a Path, trace: &Path, signature: Option<&'a [u8]>) -> Result<Self> {
        if path == Path::new("-") {
            return output::ensure_apart_from([trace]).map(|()| Self { path: None, signature });
        }
        let signature = signature.filter(|_| !output::is_input(path, trace));
        check_writable(path, signature).with_context(|| cannot_write(path))?;
        Ok(Self { path: Some(path), signature })
    }

    pub fn write(&self, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let buffered = |file: &mut dyn Write| {
            let mut file = BufWriter::new(file);
            contents(&mut file).and_then(|()| file.flush())
        };
        let Some(path) = self.path else { return output::print_with(buffered) };
        // The replay may have been recorded to it.
        check_writable(path, self.signature).with_context(|| cannot_write(path))?;
        draft::replace(path, |mut file| buffered(&mut file)).with_context(|| cannot_write(path))
    }
}

fn check_writable(path: &Path, signature: Option<&[u8]>) -> Result<()> {
    let begins_with = |signature: &[u8]| {
        let mut start = vec![0; signature.len()];
        File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == signature
    };
    // Judged by its contents, since a trace that comes through a pipe has no name to compare.
    let holds_a_trace = path.is_file() && File::open(path).is_ok_and(trace::begins_like_one);
    ensure!(
        !holds_a_trace || signature.is_some_and(begins_with),
        "it is the trace, or looks like another; name a new file"
    );
    ensure!(!path.is_dir(), "it is a folder");
    Draft::of(path)?;
    Ok(())
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

//! Gives a file to the reader of its format.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::Result;

use super::lines::Lines;
use super::source::Source;
use super::{LIMITS, Limits, Options, Trace, json, own_snapshot, rmm_csv, torch_snapshot};
use crate::output;
use crate::progress::Progress;

impl Trace {
    /// Reads a file, or for `-` the standard input, and prints its notes.
    pub fn open(path: &Path, options: Options) -> Result<Self> {
        let (file, length): (Box<dyn Read>, _) = if path == Path::new("-") {
            (Box::new(io::stdin()), None)
        } else {
            let file = File::open(path)?;
            let length = file.metadata().ok().filter(|about| about.is_file()).map(|about| about.len());
            (Box::new(file), length)
        };
        let progress = Progress::new(&format!("reading {}", path.display()), length);
        let trace = Self::read(progress.following(file), options, LIMITS)?;
        for note in trace.describe_notes() {
            output::diagnose("note", &format!("{}: {note}", path.display()));
        }
        Ok(trace)
    }

    pub fn of_bytes(bytes: &[u8]) -> Result<Self> {
        Self::read(bytes, Options::default(), LIMITS)
    }

    #[cfg(test)]
    pub fn with_story(bytes: &[u8]) -> Result<Self> {
        Self::read(bytes, Options { with_story: true, ..Options::default() }, LIMITS)
    }

    pub(super) fn read(file: impl Read, options: Options, limits: Limits) -> Result<Self> {
        match Source::new(file)? {
            Source::Log(text) => rmm_csv::read(Lines::new(text, limits), options, limits),
            Source::Json(text) => match json::read(text, limits)? {
                json::Document::Own(snapshot) => own_snapshot::read(snapshot, options, limits),
                json::Document::Torch(values, root) => torch_snapshot::read(*values, root, options, limits),
            },
            Source::Pickle(bytes) => {
                let (values, root) = torch_snapshot::pickle::read(bytes, limits)?;
                torch_snapshot::read(values, root, options, limits)
            }
        }
    }
}

/// Whether the file starts as one of the formats does, or is packed and so may hold one.
pub fn begins_like_one(file: impl Read) -> bool {
    match Source::new(file) {
        Ok(Source::Log(text)) => rmm_csv::has_header(Lines::new(text, LIMITS)),
        Ok(Source::Json(_) | Source::Pickle(_)) | Err(_) => true,
    }
}

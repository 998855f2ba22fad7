//! The file of a recording.
//!
//! # Invariant
//!
//! The file ends with a whole row. A write that fails is cut back to one. A fatal signal stops a
//! write only between two pages of the file, so no row lies across two. A stack's row comes after
//! those of its frames and before its first use, so every beginning of the file is a whole recording.

#![forbid(unsafe_code)]

use std::fs::{File, TryLockError};
use std::io;
use std::iter::repeat_n;
use std::os::fd::AsRawFd;

use super::catalog::Catalog;
use super::rows::{self, Rows};
use super::{Event, LookUp, StackId};
use crate::error::{Error, Result};
use crate::logging::write_all;

/// Every page size is a multiple of this, and the longest row is below it.
const PAGE: usize = 4096;
/// More than a row with a short tag takes.
const USUAL_ROW: usize = 128;

pub(crate) struct LogFile {
    file: File,
    path: String,
    written: usize,
    /// Whole rows that follow what is written.
    text: Vec<u8>,
    /// Where the last of them starts.
    last_row: Option<usize>,
    rows: Rows,
    catalog: Catalog,
}

/// Replaces `%p` with the process id, and `%%` with `%`.
pub fn expand_name(name: &str) -> String {
    let id = std::process::id().to_string();
    name.split("%%").map(|part| part.replace("%p", &id)).collect::<Vec<_>>().join("%")
}

impl LogFile {
    /// Empties a file that exists, unless another process is recording to it.
    pub(crate) fn create(path: String, has_stacks: bool, look_up: LookUp) -> Result<Self> {
        let refuse = |cause: &dyn std::fmt::Display| {
            Error::invalid(format!("bad setting \"trace\": {path:?} cannot be written: {cause}"))
        };
        let file = File::options().create(true).append(true).open(&path).map_err(|error| refuse(&error))?;
        if file.metadata().is_ok_and(|about| about.is_file()) {
            // Some file systems have no locks.
            if let Err(TryLockError::WouldBlock) = file.try_lock() {
                return Err(refuse(&"a recording is going there already; put %p in the name"));
            }
            file.set_len(0).map_err(|error| refuse(&error))?;
        }
        let (rows, catalog) = (Rows::new(has_stacks), Catalog::new(look_up));
        let text = rows.header().into();
        let mut log = Self { file, path: path.clone(), written: 0, text, last_row: None, rows, catalog };
        log.write_text().map_err(|error| refuse(&error))?;
        Ok(log)
    }

    pub(crate) fn path(&self) -> &str {
        &self.path
    }

    /// After a failure nothing more may be appended.
    pub(crate) fn append(&mut self, events: &[Event]) -> io::Result<()> {
        for event in events {
            let stack = event.block.stack.map(|stack| self.number(stack));
            self.add_row(|rows, text| rows.append(event, stack, text));
        }
        let room = self.room_at(self.text.len());
        if let Some(row) = self.last_row.take().filter(|_| room < USUAL_ROW) {
            self.widen(row, room);
        }
        self.write_text()
    }

    /// The number of a stack in this file, after the rows that it still lacks.
    fn number(&mut self, stack: StackId) -> u32 {
        if let Some(number) = self.catalog.known(stack) {
            return number;
        }
        if !self.rows.have_stacks {
            self.rows = Rows::new(true);
            self.add_row(|rows, text| text.extend(rows.header()));
        }
        let number = self.catalog.number(stack);
        for (number, frame) in std::mem::take(&mut self.catalog.new_frames) {
            self.add_row(|_, text| rows::define("frame", number, &frame, text));
        }
        for (number, stack) in std::mem::take(&mut self.catalog.new_stacks) {
            self.add_row(|_, text| rows::define("stack", number, &stack, text));
        }
        number
    }

    #[inline]
    fn add_row(&mut self, write: impl FnOnce(&mut Rows, &mut Vec<u8>)) {
        let start = self.text.len();
        write(&mut self.rows, &mut self.text);
        let room = self.room_at(start);
        let fits = self.text.len() - start <= room;
        match self.last_row {
            _ if fits => {}
            Some(previous) => self.widen(previous, room),
            // The row before is written, and left too little room for such a long one.
            None => drop(self.text.splice(..0, repeat_n(b' ', room - 1).chain([b'\n']))),
        }
        self.last_row = Some(if fits { start } else { start + room });
    }

    /// The bytes from a place in `text` to the end of its page.
    fn room_at(&self, place: usize) -> usize {
        PAGE - (self.written + place) % PAGE
    }

    /// Readers skip spaces before a number, such as the first field.
    fn widen(&mut self, row: usize, bytes: usize) {
        self.text.splice(row..row, repeat_n(b' ', bytes));
    }

    fn write_text(&mut self) -> io::Result<()> {
        write_all(self.file.as_raw_fd(), &self.text).inspect_err(|_| self.cut_back())?;
        self.written += self.text.len();
        self.text.clear();
        Ok(())
    }

    /// A pipe or a device cannot take anything back.
    fn cut_back(&self) {
        let Ok(about) = self.file.metadata() else { return };
        let arrived = (about.len() as usize).saturating_sub(self.written).min(self.text.len());
        let whole = self.text[..arrived].iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        if whole < arrived {
            let _ = self.file.set_len((self.written + whole) as u64);
        }
    }
}

/// Closing would leave the lock to a forked child, which shares it.
impl Drop for LogFile {
    fn drop(&mut self) {
        let _ = self.file.unlock();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::samples;

    fn record<'a>(name: &str, has_stacks: bool, batches: impl IntoIterator<Item = &'a [Event]>) -> String {
        let path = std::env::temp_dir().join(expand_name(&format!("aclalloc-{name}-%p.csv")));
        let mut log = LogFile::create(path.display().to_string(), has_stacks, samples::look_up).unwrap();
        batches.into_iter().for_each(|batch| log.append(batch).unwrap());
        let text = std::fs::read_to_string(&path).unwrap();
        std::fs::remove_file(path).unwrap();
        text
    }

    #[test]
    fn recordings_are_written_like_the_stored_samples() {
        assert_eq!(record("sample", false, [&*samples::events()]), samples::stored("trace-1.csv"));
        assert_eq!(record("sample", true, [&*samples::events_with_stacks()]), samples::stored("trace-2.csv"));
    }

    #[test]
    fn the_first_stack_brings_the_header_of_version_2() {
        let (text, stored) =
            (record("late", false, [&*samples::events_with_stacks()]), samples::stored("trace-2.csv"));
        let mut expected: Vec<_> = stored.lines().collect();
        let first = samples::stored("trace-1.csv");
        expected.splice(..2, first.lines().take(2).chain(stored.lines().take(1)));
        assert_eq!(Vec::from_iter(text.lines()), expected);
    }

    #[test]
    fn every_page_ends_with_a_row_and_no_row_is_lost() {
        let mut events = [samples::events(), samples::events_with_stacks()].concat();
        events[1].block.tag = Some("\x1b".repeat(255).into());
        events[9].block.stack = Some(StackId(u32::MAX.try_into().unwrap()));
        let events = vec![events; 100].concat();
        let text = record("pages", false, (1..10).flat_map(|len| events.chunks(len)));
        assert!(text.as_bytes().chunks(PAGE).all(|page| page.ends_with(b"\n")));

        let is_event = |row: &&str| row.starts_with(|first: char| first.is_ascii_digit());
        let rows: Vec<_> = text.lines().map(str::trim_start).filter(is_event).collect();
        assert_eq!(rows.len(), 9 * events.len());
        for (row, event) in rows.iter().zip(events.iter().cycle()) {
            let mut expected = Vec::new();
            Rows::default().append(event, None, &mut expected);
            assert!(row.as_bytes().starts_with(expected.trim_ascii_end()), "{row}");
        }
    }

    #[test]
    fn only_two_sequences_of_a_name_are_replaced() {
        assert_eq!(expand_name("%p/%%p-%d%%%p%"), format!("{0}/%p-%d%{0}%", std::process::id()));
    }
}

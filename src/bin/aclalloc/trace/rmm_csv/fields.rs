//! Splits a line into its fields.

use std::borrow::Cow;

use anyhow::{Result, ensure};
use csv_core::{ReadRecordResult, ReaderBuilder};

use crate::common::text;

pub(super) const UNCLOSED: &str = "a quotation mark is not closed";
const MAX_QUOTED_CHARS: usize = 40;

/// The fields of one line, in buffers that the next line reuses.
pub(super) struct Fields {
    parser: csv_core::Reader,
    pub(super) delimiter: u8,
    bytes: Vec<u8>,
    ends: Vec<usize>,
    pub(super) count: usize,
    /// The field whose quotation mark the line left open.
    pub(super) open_field: Option<usize>,
}

impl Fields {
    pub(super) fn new(delimiter: u8) -> Self {
        Self {
            parser: ReaderBuilder::new().delimiter(delimiter).build(),
            bytes: vec![],
            ends: vec![],
            count: 0,
            delimiter,
            open_field: None,
        }
    }

    pub(super) fn split(&mut self, text: &str) -> Result<()> {
        self.count = 0;
        if self.open_field.take().is_some() {
            self.parser.reset();
        }
        if text.is_empty() {
            return Ok(());
        }
        self.bytes.resize(text.len() + 1, 0);
        self.ends.resize(text.len() + 1, 0);
        let (_, _, written, ended) =
            self.parser.read_record(text.as_bytes(), &mut self.bytes, &mut self.ends);
        let (result, _, _, last) =
            self.parser.read_record(b"\n", &mut self.bytes[written..], &mut self.ends[ended..]);
        self.open_field = (result != ReadRecordResult::Record).then_some(ended);
        ensure!(self.open_field.is_none(), UNCLOSED);
        self.count = ended + last;
        Ok(())
    }

    fn raw(&self, index: usize) -> &str {
        let start = index.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        str::from_utf8(&self.bytes[start..self.ends[index]]).expect("text is split only at ASCII characters")
    }

    pub(super) fn get(&self, index: usize) -> &str {
        // Quotation marks are left over where a space came before them.
        self.raw(index).trim_matches(|c: char| c.is_whitespace() || c == '"')
    }

    /// Empty if the table or the line lacks the column.
    pub(super) fn optional(&self, index: Option<usize>) -> &str {
        index.filter(|&index| index < self.count).map_or("", |index| self.get(index))
    }

    /// A field of free text, whose own quotation marks stay.
    pub(super) fn name(&self, index: usize) -> Cow<'_, str> {
        let (raw, trimmed) = (self.raw(index), self.raw(index).trim_ascii());
        match trimmed.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(inside) if !raw.starts_with('"') => inside.replace("\"\"", "\"").into(),
            _ => trimmed.into(),
        }
    }
}

/// A field as a message shows it.
pub(super) fn quoted(field: &str) -> String {
    text::quoted(field, MAX_QUOTED_CHARS)
}

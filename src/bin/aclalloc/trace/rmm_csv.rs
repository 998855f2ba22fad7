//! RMM's log, `Thread,Time,Action,Pointer,Size,Stream`, as RMM writes it and as people save it.
//! This library's own recordings add a column `Tag`.

use std::borrow::Cow;
use std::collections::HashSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use csv_core::{ReadRecordResult, ReaderBuilder};

use super::builder::{Builder, Request};
use super::clock::Clock;
use super::lines::{Line, Lines};
use super::{Format, Limits, Note, Options, Trace};
use crate::common::text;

/// The columns that a replay needs. Rows run in file order, whatever their thread and time.
const COLUMNS: [&str; 4] = ["Action", "Pointer", "Size", "Stream"];
const OPTIONAL_COLUMNS: [&str; 2] = ["Time", "Tag"];
const DELIMITERS: [u8; 4] = *b",;\t|";
const MAX_LINES_TO_HEADER: u32 = 100;
const UNCLOSED: &str = "a quotation mark is not closed";
const MAX_QUOTED_CHARS: usize = 40;

pub(super) fn read(mut lines: Lines, options: Options, limits: Limits) -> Result<Trace> {
    let mut table = find_header(&mut lines)?;
    table.time = table.time.filter(|_| options.with_times);
    let mut builder =
        Builder::new(Format::RmmLog, Options { with_times: table.time.is_some(), ..options }, limits);
    // The first line and the text so far of a row that goes on, since its tag has a line break.
    let mut open_row: Option<(u32, Vec<u8>)> = None;
    let mut filler = 0;
    while let Some(mut line) = lines.next()? {
        let joined;
        if let Some((number, start)) = open_row.take() {
            let delimiters = line.text.iter().filter(|&&byte| byte == table.fields.delimiter).count();
            // A stray quotation mark must not swallow the rows after it.
            let goes_on = delimiters < COLUMNS.len() && start.len() + line.text.len() < limits.line_bytes;
            ensure!(goes_on, "line {number}: {UNCLOSED}");
            joined = [&start, &b"\n"[..], line.text].concat();
            line = Line { number, text: &joined, ..line };
        }
        let cut = if line.ended { "" } else { " has no line end, so the file may be cut short" };
        let outcome = table.read_row(&line, &mut builder);
        if line.ended
            && table.tag.is_some()
            && table.fields.open_field == table.tag
            && !line.text.starts_with(b"#")
        {
            open_row = Some((line.number, line.text.to_vec()));
        } else {
            let has_data = outcome.with_context(|| format!("line {}{cut}", line.number))?;
            filler = if has_data { 0 } else { filler + line.text.len() as u64 + 1 };
            let most = limits.filler_bytes;
            ensure!(filler <= most, "line {}: more than {most} bytes with no row in them", line.number);
        }
    }
    if let Some((number, _)) = open_row {
        bail!("line {number}: {UNCLOSED}, so the file may be cut short");
    }
    builder.finish()
}

fn find_header(lines: &mut Lines) -> Result<Table> {
    let mut near_miss = None;
    let mut lines_read = 0;
    while lines_read < MAX_LINES_TO_HEADER
        && let Some(line) = lines.next()?
    {
        lines_read = line.number;
        for delimiter in DELIMITERS {
            match Table::from_header(line.text, delimiter) {
                Ok(Some(table)) => return Ok(table),
                Ok(None) => {}
                // A title may mention some of the columns, so the search goes on.
                Err(error) => near_miss = Some(error.context(format!("line {}", line.number))),
            }
        }
    }
    ensure!(lines_read > 0, "the file is empty");
    Err(near_miss.unwrap_or_else(|| {
        let columns = COLUMNS.join(", ");
        anyhow!(
            "no header up to line {lines_read}: an RMM log starts with the column names {columns}, \
             and a snapshot is a pickle of protocol 2 or later"
        )
    }))
}

struct Table {
    fields: Fields,
    /// Where each of `COLUMNS` is.
    positions: [usize; 4],
    time: Option<usize>,
    tag: Option<usize>,
    width: usize,
    clock: Clock,
    streams: Spellings,
    tags: Spellings,
}

impl Table {
    /// `None` if the line does not look like a header at all.
    fn from_header(text: &[u8], delimiter: u8) -> Result<Option<Self>> {
        let mut fields = Fields::new(delimiter);
        if fields.split(text).is_err() {
            return Ok(None);
        }
        let find = |name| -> Vec<usize> {
            (0..fields.count).filter(|&at| fields.get(at).eq_ignore_ascii_case(name)).collect()
        };
        let (found, optional) = (COLUMNS.map(find), OPTIONAL_COLUMNS.map(find));
        if found.iter().filter(|positions| !positions.is_empty()).count() < 2 {
            return Ok(None);
        }
        for (name, positions) in COLUMNS.iter().zip(&found) {
            ensure!(!positions.is_empty(), "the header has no {name} column");
        }
        for (name, positions) in COLUMNS.iter().chain(&OPTIONAL_COLUMNS).zip(found.iter().chain(&optional)) {
            ensure!(positions.len() <= 1, "the header has more than one {name} column");
        }
        let positions = found.map(|positions| positions[0]);
        let [time, tag] = optional.map(|positions| positions.first().copied());
        let (clock, streams, tags) = Default::default();
        Ok(Some(Self { width: fields.count, fields, positions, time, tag, clock, streams, tags }))
    }

    /// False for a blank line, a remark or the header again.
    fn read_row(&mut self, line: &Line, builder: &mut Builder) -> Result<bool> {
        let split = self.fields.split(line.text);
        if line.text.starts_with(b"#") {
            // A whole row may have been commented out, or start with a spreadsheet's `#N/A`.
            ensure!(self.fields.count < self.width, "a row starts with #; delete the # or the whole line");
            return Ok(false);
        }
        split?;
        let Self { fields, positions, time, tag, width, clock, streams, tags } = self;
        let is_blank_from = |first| (first..fields.count).all(|at| fields.get(at).is_empty());
        if is_blank_from(0) {
            return Ok(false);
        }
        ensure!(
            positions.iter().all(|&at| at < fields.count)
                && is_blank_from(*width)
                && (line.ended || fields.count >= *width),
            "expected {width} fields, found {}",
            fields.count
        );
        let [action, pointer, size, stream] = positions.map(|at| fields.get(at));

        let name = tag.filter(|&at| at < fields.count).map(|at| fields.name(at)).unwrap_or_default();

        // The usual last columns are those whose beginning is still a valid value.
        let may_be_cut = |at| !line.ended && at == Some(fields.count - 1);
        streams.admit("Stream", &stream, may_be_cut(Some(positions[3])))?;
        if tag.is_some() {
            tags.admit("Tag", &name, may_be_cut(*tag))?;
        }
        if !line.ended {
            builder.note(Note::UnendedLastLine, line.number);
        }

        let mut request = |size| -> Result<Request> {
            let (pointer, stream) = (parse_handle("Pointer", &pointer)?, parse_handle("Stream", &stream)?);
            let time = time.filter(|&at| at < fields.count);
            let time = time.and_then(|at| clock.elapsed_at_time_of_day(&fields.get(at)));
            Ok(Request { line: line.number, pointer, size, stream, time })
        };
        match action.to_ascii_lowercase().as_str() {
            "allocate" => {
                // The writer puts this mark before a name that a spreadsheet would take for a formula.
                let name = name.strip_prefix('\'').unwrap_or(&name);
                builder.allocate(request(parse_size(&size)?)?, name)?;
            }
            "free" => builder.free(request(if size.is_empty() { 0 } else { parse_size(&size)? })?)?,
            "allocate failure" => builder.note(Note::FailedAllocations, line.number),
            // The header again, where two parts of a log were joined.
            "action" => return Ok(false),
            _ => bail!("Action {} is not allocate, free or allocate failure", quoted(&action)),
        }
        Ok(true)
    }
}

/// The values that a column has had, up to a bound.
#[derive(Default)]
struct Spellings(HashSet<String>);

impl Spellings {
    const MOST: usize = 4096;

    fn admit(&mut self, column: &str, text: &str, may_be_cut: bool) -> Result<()> {
        if !self.0.contains(text) {
            let is_cut = may_be_cut && self.0.iter().any(|whole| whole.starts_with(text));
            ensure!(!is_cut, "{column} {} is only the beginning of an earlier one", quoted(text));
            if self.0.len() < Self::MOST {
                self.0.insert(text.to_owned());
            }
        }
        Ok(())
    }
}

/// The fields of one line, in buffers that the next line reuses.
struct Fields {
    parser: csv_core::Reader,
    delimiter: u8,
    bytes: Vec<u8>,
    ends: Vec<usize>,
    count: usize,
    /// The field whose quotation mark the line left open.
    open_field: Option<usize>,
}

impl Fields {
    fn new(delimiter: u8) -> Self {
        Self {
            parser: ReaderBuilder::new().delimiter(delimiter).build(),
            bytes: vec![],
            ends: vec![],
            count: 0,
            delimiter,
            open_field: None,
        }
    }

    fn split(&mut self, text: &[u8]) -> Result<()> {
        self.count = 0;
        if self.open_field.take().is_some() {
            self.parser.reset();
        }
        if text.is_empty() {
            return Ok(());
        }
        self.bytes.resize(text.len() + 1, 0);
        self.ends.resize(text.len() + 1, 0);
        let (_, _, written, ended) = self.parser.read_record(text, &mut self.bytes, &mut self.ends);
        let (result, _, _, last) =
            self.parser.read_record(b"\n", &mut self.bytes[written..], &mut self.ends[ended..]);
        self.open_field = (result != ReadRecordResult::Record).then_some(ended);
        ensure!(self.open_field.is_none(), UNCLOSED);
        self.count = ended + last;
        Ok(())
    }

    fn raw(&self, index: usize) -> &[u8] {
        &self.bytes[index.checked_sub(1).map_or(0, |previous| self.ends[previous])..self.ends[index]]
    }

    fn get(&self, index: usize) -> Cow<'_, str> {
        match str::from_utf8(self.raw(index)) {
            // Quotation marks are left over where a space came before them.
            Ok(text) => text.trim_matches(|c: char| c.is_whitespace() || c == '"').into(),
            Err(_) => String::from_utf8_lossy(self.raw(index)),
        }
    }

    /// A field of free text, whose own quotation marks stay.
    fn name(&self, index: usize) -> Cow<'_, str> {
        let (raw, trimmed) = (self.raw(index), self.raw(index).trim_ascii());
        match trimmed {
            [b'"', inside @ .., b'"'] if raw[0] != b'"' => {
                String::from_utf8_lossy(inside).replace("\"\"", "\"").into()
            }
            _ => String::from_utf8_lossy(trimmed),
        }
    }
}

/// A pointer or a stream. C prints NULL as `(nil)`, and C++ as `0`.
fn parse_handle(column: &str, text: &str) -> Result<u64> {
    if text.eq_ignore_ascii_case("(nil)") {
        return Ok(0);
    }
    let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text);
    u64::from_str_radix(digits, 16)
        .map_err(|_| anyhow!("{column} {} is not a hexadecimal number of up to 64 bits", quoted(text)))
}

/// A count of bytes, to which a spreadsheet may have added thousands separators or `.00`.
fn parse_size(text: &str) -> Result<usize> {
    let ungrouped = || {
        let whole =
            [".0", ".00", ",0", ",00"].iter().find_map(|zero| text.strip_suffix(zero)).unwrap_or(text);
        let groups: Vec<&str> = whole.split(|c: char| ",.'’".contains(c) || c.is_whitespace()).collect();
        let grouped = (1..=3).contains(&groups[0].len())
            && !groups[0].starts_with('0')
            && groups[1..].iter().all(|group| group.len() == 3);
        if grouped { groups.concat().parse().ok() } else { whole.parse().ok() }
    };
    text.parse().ok().or_else(ungrouped).with_context(|| {
        let problem = if text.contains(['e', 'E']) && text.replace(',', ".").parse::<f64>().is_ok() {
            "has been rounded; save the column with all its digits"
        } else {
            "is not a whole number of bytes of up to 64 bits"
        };
        format!("Size {} {problem}", quoted(text))
    })
}

fn quoted(field: &str) -> String {
    text::quoted(field, MAX_QUOTED_CHARS)
}

//! RMM's log, `Thread,Time,Action,Pointer,Size,Stream`, as RMM writes it and as people save it.
//! This library's own recordings add columns, and rows that define stacks.

mod columns;
mod fields;
mod numbers;
mod recording;

use std::collections::HashSet;

use aclalloc::internal::schema::{self, TEARDOWN_THREAD, Whole};
use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;

use self::columns::{Columns, NEEDED};
use self::fields::{Fields, UNCLOSED, quoted};
use self::numbers::{Notation, parse_handle};
use self::recording::Recording;
use super::builder::Request;
use super::clock::Clock;
use super::lines::{Line, Lines};
use super::{Limits, Note, Options, Room, Trace};

const DELIMITERS: [u8; 4] = *b",;\t|";
const MAX_LINES_TO_HEADER: u32 = 100;
/// The first size may need later ones to show how the column is written.
const LINES_AHEAD: usize = 1000;

pub(super) fn read(mut lines: Lines, options: Options, limits: Limits) -> Result<Trace> {
    let mut table = find_header(&mut lines)?;
    table.reads_times = options.with_story && table.columns.time.is_some();
    lines.look_ahead(LINES_AHEAD, |text| table.learn_notation(text))?;
    let mut recording = Recording::new(options, limits, table.reads_times);
    // The first line and the text so far of a row that goes on, since its tag has a line break.
    let mut open_row: Option<(u32, String)> = None;
    let mut filler = 0;
    while let Some(mut line) = lines.next()? {
        let joined;
        if let Some((number, start)) = open_row.take() {
            let delimiters = line.text.bytes().filter(|&byte| byte == table.fields.delimiter).count();
            // A stray quotation mark must not swallow the rows after it.
            let goes_on = delimiters < NEEDED.len() && start.len() + line.text.len() < limits.line_bytes;
            ensure!(goes_on, "line {number}: {UNCLOSED}");
            joined = format!("{start}\n{}", line.text);
            line = Line { number, text: &joined, ..line };
        }
        let cut = if line.ended { "" } else { " has no line end, so the file may be cut short" };
        let outcome = table.read_row(&line, &mut recording);
        if line.ended
            && table.columns.tag.is_some()
            && table.fields.open_field == table.columns.tag
            && !line.text.starts_with('#')
        {
            open_row = Some((line.number, line.text.to_owned()));
        } else {
            let has_data = outcome.with_context(|| format!("line {}{cut}", line.number))?;
            filler = if has_data { 0 } else { filler + line.text.len() as u64 + 1 };
            let most = limits.filler_bytes;
            ensure!(filler <= most, "line {}: more than {most} bytes with no row in them", line.number);
            let most = limits.snapshot_memory;
            ensure!(
                recording.catalog.stacks.bytes() <= most,
                "the stacks need more than {most} bytes of memory"
            );
        }
    }
    if let Some((number, _)) = open_row {
        bail!("line {number}: {UNCLOSED}, so the file may be cut short");
    }
    recording.finish()
}

pub(super) fn has_header(mut lines: Lines) -> bool {
    find_header(&mut lines).is_ok()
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
        let columns = NEEDED.join(", ");
        anyhow!(
            "no header up to line {lines_read}: an RMM log starts with the column names {columns}, \
             a snapshot is JSON or a pickle of protocol 2 or later, \
             and text is UTF-8, or UTF-16 with a byte-order mark"
        )
    }))
}

struct Table {
    fields: Fields,
    columns: Columns,
    reads_times: bool,
    clock: Clock,
    notation: Notation,
    streams: Spellings,
    tags: Spellings,
}

impl Table {
    /// `None` if the line does not look like a header at all.
    fn from_header(text: &str, delimiter: u8) -> Result<Option<Self>> {
        let mut fields = Fields::new(delimiter);
        if fields.split(text).is_err() {
            return Ok(None);
        }
        let Some(columns) = Columns::of_header(&fields)? else { return Ok(None) };
        let (notation, (clock, streams, tags)) = (Notation::new(delimiter), Default::default());
        Ok(Some(Self { fields, columns, reads_times: false, clock, notation, streams, tags }))
    }

    /// What is wrong with the line is reported when its turn comes.
    fn learn_notation(&mut self, text: &str) {
        let size = self.columns.needed[2];
        if self.fields.split(text).is_ok() && size < self.fields.count && !text.starts_with('#') {
            _ = self.notation.parse_size(self.fields.get(size));
        }
    }

    /// False for a blank line, a remark or the header again.
    fn read_row(&mut self, line: &Line, recording: &mut Recording) -> Result<bool> {
        let (split, Columns { needed, width, .. }) = (self.fields.split(line.text), self.columns);
        let fields = &self.fields;
        if line.text.starts_with('#') {
            // A whole row may have been commented out, or start with a spreadsheet's `#N/A`.
            ensure!(fields.count < width, "a row starts with #; delete the # or the whole line");
            return Ok(false);
        }
        split?;
        let is_blank_from = |first| (first..fields.count).all(|at| fields.get(at).is_empty());
        if is_blank_from(0) {
            return Ok(false);
        }
        // Where two parts of a log were joined, or stacks were turned on.
        if fields.optional(Some(needed[0])).eq_ignore_ascii_case("action") && line.ended {
            self.columns = Columns::of_header(fields)?.unwrap_or(self.columns);
            return Ok(false);
        }
        ensure!(
            needed.iter().all(|&at| at < fields.count)
                && is_blank_from(width)
                && (line.ended || fields.count >= width),
            "expected {width} fields, found {}",
            fields.count
        );

        let has_stacks = self.columns.stack.is_some();
        let defined = || self.number("Stack", self.columns.stack)?.context("the Stack column is empty");
        match fields.get(needed[0]).to_ascii_lowercase().as_str() {
            "frame" if has_stacks => recording.catalog.define_frame(defined()?, &self.detail()?),
            "stack" if has_stacks => recording.catalog.define_stack(defined()?, &self.detail()?),
            "action" => return Ok(false),
            action => self.read_event(action, line, recording)?,
        }
        Ok(true)
    }

    fn read_event(&mut self, action: &str, line: &Line, recording: &mut Recording) -> Result<()> {
        let Columns { needed, thread, time, tag, device, stack, detail, .. } = self.columns;
        let (stack, is_whole) = recording.catalog.find(self.number("Stack", stack)?);
        let builder = recording.of_device(self.number("Device", device)?)?;
        let has_room = action == "allocate failure" && !self.fields.optional(detail).is_empty();
        let room = has_room.then(|| self.detail::<schema::Room>().map(Room::from)).transpose()?;

        let Self { fields, reads_times, clock, notation, streams, tags, .. } = self;
        let [written_action, pointer, size, stream] = needed.map(|at| fields.get(at));
        let name = tag.filter(|&at| at < fields.count).map(|at| fields.name(at)).unwrap_or_default();
        // The usual last columns are those whose beginning is still a valid value.
        let may_be_cut = |at| !line.ended && at == Some(fields.count - 1);
        streams.admit("Stream", stream, may_be_cut(Some(needed[3])))?;
        if tag.is_some() {
            tags.admit("Tag", &name, may_be_cut(tag))?;
        }
        for (holds, note) in [(!line.ended, Note::UnendedLastLine), (!is_whole, Note::MissingStacks)] {
            if holds {
                builder.note(note, line.number);
            }
        }
        if fields.optional(thread).parse() == Ok(TEARDOWN_THREAD) {
            builder.mark_exit();
        }

        let mut request = |pointer, size| -> Result<Request> {
            let (pointer, stream) = (parse_handle("Pointer", pointer)?, parse_handle("Stream", stream)?);
            let time = reads_times.then(|| clock.elapsed_at_time_of_day(fields.optional(time))).flatten();
            Ok(Request { line: line.number, pointer, size, stream, time, stack })
        };
        // The writer puts this mark before a name that a spreadsheet would take for a formula.
        let name = name.strip_prefix('\'').unwrap_or(&name);
        let mut size_or_0 = || if size.is_empty() { Ok(0) } else { notation.parse_size(size) };
        match action {
            "allocate" => builder.allocate(request(pointer, notation.parse_size(size)?)?, name)?,
            "free" => builder.free(request(pointer, size_or_0()?)?)?,
            // An absurd request may have been rounded, which is no reason to refuse the rest.
            "allocate failure" => builder.fail(request("0", size_or_0().unwrap_or(0))?, name, room),
            _ => bail!("Action {} is not allocate, free or allocate failure", quoted(written_action)),
        }
        Ok(())
    }

    fn number<T: TryFrom<i128>>(&self, column: &str, at: Option<usize>) -> Result<Option<T>> {
        let text = self.fields.optional(at);
        let parse = || serde_json::from_str(&text.replace(',', ".")).map(|Whole(number)| number);
        let plain = text.parse::<i128>().ok().and_then(|number| number.try_into().ok());
        let number = (!text.is_empty()).then(|| plain.map_or_else(parse, Ok)).transpose();
        number.map_err(|_| anyhow!("{column} {} is not a whole number", quoted(text)))
    }

    fn detail<T: DeserializeOwned>(&self) -> Result<T> {
        let at = self.columns.detail.filter(|&at| at < self.fields.count);
        let text = at.map(|at| self.fields.name(at)).unwrap_or_default();
        serde_json::from_str(&text)
            .with_context(|| format!("Detail {} is not what its row needs", quoted(&text)))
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

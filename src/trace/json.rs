//! The layout of the JSON that the library writes.

#![forbid(unsafe_code)]

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{CharEscape, CompactFormatter, Formatter, Serializer};

/// Each object or list within a list has a line of its own, for `grep` and `diff`.
pub(super) fn write(value: &impl Serialize, to: &mut impl Write) -> io::Result<()> {
    value.serialize(&mut Serializer::with_formatter(&mut *to, Lines::default()))?;
    to.write_all(b"\n")
}

#[derive(Default)]
struct Lines {
    is_at_item: bool,
}

impl Lines {
    fn open<W: Write + ?Sized>(&mut self, to: &mut W, bracket: &[u8]) -> io::Result<()> {
        if std::mem::take(&mut self.is_at_item) {
            to.write_all(b"\n")?;
        }
        to.write_all(bracket)
    }
}

impl Formatter for Lines {
    fn begin_array<W: Write + ?Sized>(&mut self, to: &mut W) -> io::Result<()> {
        self.open(to, b"[")
    }

    fn begin_object<W: Write + ?Sized>(&mut self, to: &mut W) -> io::Result<()> {
        self.open(to, b"{")
    }

    fn begin_array_value<W: Write + ?Sized>(&mut self, to: &mut W, first: bool) -> io::Result<()> {
        self.is_at_item = true;
        CompactFormatter.begin_array_value(to, first)
    }

    fn end_array_value<W: Write + ?Sized>(&mut self, _: &mut W) -> io::Result<()> {
        self.is_at_item = false;
        Ok(())
    }

    fn begin_object_key<W: Write + ?Sized>(&mut self, to: &mut W, first: bool) -> io::Result<()> {
        to.write_all(if first { b"" } else { b", " })
    }

    fn begin_object_value<W: Write + ?Sized>(&mut self, to: &mut W) -> io::Result<()> {
        to.write_all(b": ")
    }

    /// JSON lets the controls above ASCII's through, and they can steer a terminal.
    fn write_string_fragment<W: Write + ?Sized>(&mut self, to: &mut W, mut text: &str) -> io::Result<()> {
        while let Some((at, control)) = text.char_indices().find(|(_, character)| character.is_control()) {
            write!(to, "{}\\u{:04x}", &text[..at], u32::from(control))?;
            text = &text[at + control.len_utf8()..];
        }
        to.write_all(text.as_bytes())
    }

    fn write_char_escape<W: Write + ?Sized>(&mut self, to: &mut W, escape: CharEscape) -> io::Result<()> {
        let by_number = match escape {
            CharEscape::LineFeed => CharEscape::AsciiControl(b'\n'),
            other => other,
        };
        CompactFormatter.write_char_escape(to, by_number)
    }
}

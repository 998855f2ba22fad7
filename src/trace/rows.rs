//! Events as rows of RMM's log, with more columns.
//!
//! Formatting is much of a recording's cost, so the parts that seldom change are kept as text.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;

use serde::Serialize;

use super::{Action, Event};
use crate::common::text::escape_controls;
use crate::placement::Spreading;

/// A spreadsheet takes a field that starts with one of the first four for a formula.
const MARKED_STARTS: [char; 5] = ['=', '+', '-', '@', '\''];
/// A program may make new streams without end.
const MAX_ENDINGS: usize = 4096;

static DIGIT_TRIPLES: [[u8; 3]; 1000] = spelled(10);
static HEX_PAIRS: [[u8; 2]; 256] = spelled(16);

#[derive(Default)]
pub(super) struct Rows {
    /// Whether they are of version 2.
    pub(super) have_stacks: bool,
    /// The thread and the second that `beginning` spells.
    begun_for: Option<(u32, u64)>,
    beginning: String,
    /// By the stream, the address of the tag's name and the device.
    endings: HashMap<(usize, usize, i32), Ending, Spreading>,
}

/// The last columns of a row, and their tag's name, which is kept so that no other gets its address.
type Ending = (String, Option<Arc<str>>);

/// Appends the row of version 2 that says what a frame or a stack is.
pub(super) fn define(kind: &str, number: u32, detail: &impl Serialize, text: &mut Vec<u8>) {
    let _ = writeln!(text, ",,{kind},,,,,,{number},{}", detail_field(detail));
}

impl Rows {
    pub(super) fn new(have_stacks: bool) -> Self {
        Self { have_stacks, ..Self::default() }
    }

    /// The columns are also the format's version: later ones may only be added at the end.
    pub(super) fn header(&self) -> &'static [u8] {
        match self.have_stacks {
            false => b"Thread,Time,Action,Pointer,Size,Stream,Tag\n",
            true => b"Thread,Time,Action,Pointer,Size,Stream,Tag,Device,Stack,Detail\n",
        }
    }

    /// `stack` is the number that the event's stack has in the file.
    pub(super) fn append(&mut self, event: &Event, stack: Option<u32>, text: &mut Vec<u8>) {
        let Event { ref block, microseconds, thread, action, ref room } = *event;
        let second = microseconds / 1_000_000;
        if self.begun_for.replace((thread, second)) != Some((thread, second)) {
            let (hours, minutes, seconds) = (second / 3600 % 24, second / 60 % 60, second % 60);
            self.beginning = format!("{thread},{hours:02}:{minutes:02}:{seconds:02}.");
        }
        if self.endings.len() == MAX_ENDINGS {
            self.endings.clear();
        }
        let (ending, _) = self
            .endings
            .entry((block.stream, block.tag.as_ref().map_or(0, |name| name.as_ptr().addr()), block.device))
            .or_insert_with(|| {
                let rest = if self.have_stacks { format!(",{},", block.device) } else { "\n".to_owned() };
                let tag = tag_field(block.tag.as_deref().unwrap_or_default());
                (format!(",{:#x},{tag}{rest}", block.stream), block.tag.clone())
            });

        let mut middle = Backwards { bytes: [0; _], start: Backwards::LEN };
        middle.decimal(block.size as u64, block.size.max(1).ilog10() + 1);
        middle.text(b",");
        middle.hexadecimal(block.address as u64);
        middle.text(b",0x");
        middle.text(action_field(action));
        middle.text(b",");
        middle.decimal(microseconds % 1_000_000, 6);
        for part in [self.beginning.as_bytes(), &middle.bytes[middle.start..], ending.as_bytes()] {
            text.extend_from_slice(part);
        }
        if self.have_stacks {
            let mut number = Backwards { start: Backwards::LEN, ..middle };
            stack.inspect(|&stack| number.decimal(stack.into(), stack.max(1).ilog10() + 1));
            text.extend_from_slice(&number.bytes[number.start..]);
            text.push(b',');
            room.iter().for_each(|room| text.extend(detail_field(room).bytes()));
            text.push(b'\n');
        }
    }
}

/// Text that grows at its front. A number is written in whole groups of digits, which costs fewer
/// branches, and what comes next covers its leading zeros.
struct Backwards {
    bytes: [u8; Self::LEN],
    start: usize,
}

impl Backwards {
    const LEN: usize = 80;

    #[inline(always)]
    fn text(&mut self, text: &[u8]) {
        self.start -= text.len();
        self.bytes[self.start..][..text.len()].copy_from_slice(text);
    }

    #[inline(always)]
    fn decimal(&mut self, mut number: u64, digits: u32) {
        let start = self.start - digits as usize;
        while self.start > start {
            self.text(&DIGIT_TRIPLES[(number % 1000) as usize]);
            number /= 1000;
        }
        self.start = start;
    }

    #[inline(always)]
    fn hexadecimal(&mut self, number: u64) {
        let start = self.start - (number.max(1).ilog2() as usize / 4 + 1);
        self.text(number.to_be_bytes().map(|byte| HEX_PAIRS[usize::from(byte)]).as_flattened());
        self.start = start;
    }
}

/// The numbers from 0 on, each with its leading zeros.
const fn spelled<const COUNT: usize, const DIGITS: usize>(base: usize) -> [[u8; DIGITS]; COUNT] {
    let (mut table, mut at) = ([[0; DIGITS]; COUNT], 0);
    while at < COUNT * DIGITS {
        let (number, place) = (at / DIGITS, at % DIGITS);
        table[number][DIGITS - 1 - place] = b"0123456789abcdef"[number / base.pow(place as u32) % base];
        at += 1;
    }
    table
}

fn action_field(action: Action) -> &'static [u8] {
    match action {
        Action::Allocate => b"allocate",
        Action::Free => b"free",
        Action::Failure => b"allocate failure",
        Action::Unknown => unreachable!("only a reader finds such an action"),
    }
}

fn detail_field(detail: &impl Serialize) -> String {
    quoted(&serde_json::to_string(detail).expect("it has only numbers and text"))
}

fn quoted(field: &str) -> String {
    format!("\"{}\"", field.replace('"', "\"\""))
}

fn tag_field(name: &str) -> String {
    let mark = if name.starts_with(MARKED_STARTS) { "'" } else { "" };
    let field = format!("{mark}{}", escape_controls(name));
    // Where a semicolon is the separator, it would start a field of its own.
    if field.contains([',', '"', ';', ' ']) { quoted(&field) } else { field }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::samples;

    #[test]
    fn numbers_of_every_length_are_spelled_right() {
        let powers = (0..64).map(|bit| 1 << bit).chain((0..20).map(|zeros| 10_usize.pow(zeros)));
        for number in powers.flat_map(|power| [power - 1, power]).chain([usize::MAX]) {
            let (mut event, mut text) = (samples::events().remove(2), Vec::new());
            (event.block.address, event.block.size) = (number, number);
            Rows::default().append(&event, None, &mut text);
            let expected = format!("41,23:59:59.800007,allocate failure,{number:#x},{number},0x1,'=1+1\n");
            assert_eq!(String::from_utf8(text).unwrap(), expected);
        }
    }
}

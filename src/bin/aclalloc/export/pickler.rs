//! Writes plain data as a pickle of protocol 2, a part at a time.

use std::collections::HashMap;
use std::io::{self, Write};

use crate::trace::pickle_op as op;
use crate::trace::{FrameId, StackId, Stacks};

/// What is written once, and referred to after that.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Shared {
    Word(&'static str),
    Frame(FrameId),
    Stack(StackId),
}

#[derive(Clone, Copy)]
pub(super) enum Field<'a> {
    Number(u64),
    Word(&'static str),
    Text(&'a str),
    False,
    /// A tuple of two zeros.
    NoPool,
    /// A list of dictionaries, as PyTorch has them.
    Stack(StackId),
}

pub(super) struct Pickler<'a> {
    file: &'a mut dyn Write,
    stacks: &'a Stacks,
    memo: HashMap<Shared, u32>,
}

impl<'a> Pickler<'a> {
    pub(super) fn new(file: &'a mut dyn Write, stacks: &'a Stacks) -> Self {
        Self { file, stacks, memo: HashMap::new() }
    }

    pub(super) fn raw(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)
    }

    /// A dictionary, which stays open for `list_under`.
    pub(super) fn dict(&mut self, fields: &[(&'static str, Field)]) -> io::Result<()> {
        self.raw(&[op::EMPTY_DICT, op::MARK])?;
        for &(key, field) in fields {
            self.field(Field::Word(key)).and_then(|()| self.field(field))?;
        }
        self.raw(&[op::SETITEMS])
    }

    /// Adds a list to the latest dictionary.
    pub(super) fn list_under(
        &mut self,
        key: &'static str,
        items: impl FnOnce(&mut Self) -> io::Result<()>,
    ) -> io::Result<()> {
        self.field(Field::Word(key))?;
        self.list(items)?;
        self.raw(&[op::SETITEM])
    }

    pub(super) fn list(&mut self, items: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        self.raw(&[op::EMPTY_LIST, op::MARK])?;
        items(self)?;
        self.raw(&[op::APPENDS])
    }

    /// Moves the items so far into the open list, so that a reader need not hold them aside.
    pub(super) fn flush_list(&mut self) -> io::Result<()> {
        self.raw(&[op::APPENDS, op::MARK])
    }

    fn field(&mut self, field: Field) -> io::Result<()> {
        match field {
            Field::Number(number) => {
                // With room for a sign bit of 0.
                let length = (u64::BITS - number.leading_zeros()) as usize / 8 + 1;
                self.raw(&[op::LONG1, length as u8])?;
                self.raw(&u128::from(number).to_le_bytes()[..length])
            }
            Field::Word(word) => self.shared(Shared::Word(word), |this| this.field(Field::Text(word))),
            Field::Text(text) => {
                self.raw(&[op::BINUNICODE])?;
                self.raw(&(text.len() as u32).to_le_bytes())?;
                self.raw(text.as_bytes())
            }
            Field::False => self.raw(&[op::NEWFALSE]),
            Field::NoPool => self.raw(&[op::MARK, op::BININT1, 0, op::BININT1, 0, op::TUPLE]),
            Field::Stack(stack) => self.shared(Shared::Stack(stack), |this| {
                this.list(|this| this.stacks.frame_ids(stack).iter().try_for_each(|&frame| this.frame(frame)))
            }),
        }
    }

    fn frame(&mut self, id: FrameId) -> io::Result<()> {
        let frame = self.stacks.frame(id);
        let (file, line, name) =
            (Field::Text(&frame.file), Field::Number(frame.line.into()), Field::Text(&frame.function));
        self.shared(Shared::Frame(id), |this| {
            this.dict(&[("filename", file), ("line", line), ("name", name)])
        })
    }

    fn shared(&mut self, value: Shared, write: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        let (codes, index) = match self.memo.get(&value) {
            Some(&index) => ([op::BINGET, op::LONG_BINGET], index),
            None => {
                write(self)?;
                let index = self.memo.len() as u32;
                self.memo.insert(value, index);
                ([op::BINPUT, op::LONG_BINPUT], index)
            }
        };
        match u8::try_from(index) {
            Ok(index) => self.raw(&[codes[0], index]),
            Err(_) => self.raw(&[codes[1]]).and_then(|()| self.raw(&index.to_le_bytes())),
        }
    }
}

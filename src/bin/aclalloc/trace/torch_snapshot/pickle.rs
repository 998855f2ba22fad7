//! Reads Python's pickle format, protocols 2 to 5, as data.
//!
//! # Invariant
//!
//! Only the instructions that build numbers, text and plain containers are known. Nothing that a
//! file names is looked up or called. A shared value stays one value, and nothing here recurses.
//! General readers copy shared values, which for a snapshot's stack traces takes gigabytes.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, Result, bail, ensure};

use super::values::{Packed, Value, Values};
use crate::trace::Limits;
use crate::trace::source::{Bytes, explain};
use crate::trace::stacks::MOST_TEXT_BYTES;

const NEWEST_PROTOCOL: u64 = 5;
const INSTRUCTIONS_PER_CHECK: usize = 256;

/// The instructions, under the names that Python's `pickletools` prints.
pub mod op {
    pub const MARK: u8 = b'(';
    pub const EMPTY_TUPLE: u8 = b')';
    pub const STOP: u8 = b'.';
    pub const BINBYTES: u8 = b'B';
    pub const SHORT_BINBYTES: u8 = b'C';
    pub const BINFLOAT: u8 = b'G';
    pub const BININT: u8 = b'J';
    pub const BININT1: u8 = b'K';
    pub const BININT2: u8 = b'M';
    pub const NONE: u8 = b'N';
    pub const BINUNICODE: u8 = b'X';
    pub const EMPTY_LIST: u8 = b']';
    pub const APPEND: u8 = b'a';
    pub const APPENDS: u8 = b'e';
    pub const BINGET: u8 = b'h';
    pub const LONG_BINGET: u8 = b'j';
    pub const BINPUT: u8 = b'q';
    pub const LONG_BINPUT: u8 = b'r';
    pub const SETITEM: u8 = b's';
    pub const TUPLE: u8 = b't';
    pub const SETITEMS: u8 = b'u';
    pub const EMPTY_DICT: u8 = b'}';
    pub const PROTO: u8 = 0x80;
    pub const TUPLE1: u8 = 0x85;
    pub const TUPLE3: u8 = 0x87;
    pub const NEWTRUE: u8 = 0x88;
    pub const NEWFALSE: u8 = 0x89;
    pub const LONG1: u8 = 0x8a;
    pub const SHORT_BINUNICODE: u8 = 0x8c;
    pub const EMPTY_SET: u8 = 0x8f;
    pub const ADDITEMS: u8 = 0x90;
    pub const FROZENSET: u8 = 0x91;
    pub const MEMOIZE: u8 = 0x94;
    pub const FRAME: u8 = 0x95;
    /// Those that import a name, call an object or ask the program for one.
    pub const CODE: &[u8] = b"cRbioPQ\x81\x82\x83\x84\x92\x93";
}

/// Returns the values and the outermost one.
pub(in crate::trace) fn read(bytes: Bytes, limits: Limits) -> Result<(Values, Value)> {
    let input =
        Input { reader: BufReader::with_capacity(64 << 10, bytes), position: 0, text: Vec::new(), limits };
    let (stack, marks, memo, values, contents) = Default::default();
    let mut machine = Machine { input, stack, marks, memo, values, contents };
    let (mut kept, mut grew_at) = (0, 0);
    loop {
        for _ in 0..INSTRUCTIONS_PER_CHECK {
            let position = machine.input.position;
            if let Some(root) = machine.step().with_context(|| format!("byte {position}"))? {
                machine.input.expect_end()?;
                return Ok((machine.values, root));
            }
        }
        let held = machine.values.bytes() + size_of_val(&machine.stack[..]) + size_of_val(&machine.memo[..]);
        let most = limits.snapshot_memory;
        ensure!(held <= most, "the pickle needs more than {most} bytes of memory; record fewer entries");
        let (position, most) = (machine.input.position, limits.filler_bytes);
        if machine.values.bytes() > kept {
            (kept, grew_at) = (machine.values.bytes(), position);
        }
        ensure!(position - grew_at <= most, "byte {position}: more than {most} bytes with no entry in them");
    }
}

struct Input<'a> {
    reader: BufReader<Bytes<'a>>,
    position: u64,
    /// The latest that was read.
    text: Vec<u8>,
    limits: Limits,
}

impl Input<'_> {
    fn claim(&mut self, bytes: u64) -> Result<()> {
        self.position += bytes;
        let most = self.limits.unpacked_bytes;
        ensure!(self.position <= most, "more than {most} bytes; record fewer entries");
        Ok(())
    }

    fn fill(&mut self, buffer: &mut [u8]) -> Result<()> {
        self.claim(buffer.len() as u64)?;
        self.reader.read_exact(buffer).map_err(explain)
    }

    fn unsigned<const BYTES: usize>(&mut self) -> Result<u64> {
        let mut bytes = [0; 8];
        self.fill(&mut bytes[..BYTES])?;
        Ok(u64::from_le_bytes(bytes))
    }

    /// A number of any length, in two's complement.
    fn long(&mut self) -> Result<Value> {
        let mut buffer = [0; 255];
        let length = self.unsigned::<1>()? as usize;
        self.fill(&mut buffer[..length])?;
        let is_negative = buffer[..length].last().is_some_and(|&highest| highest >= 0x80);
        let fits = !is_negative && buffer[8..length.max(8)].iter().all(|&byte| byte == 0);
        Ok(buffer
            .first_chunk()
            .filter(|_| fits)
            .map_or(Value::Unread, |&low| Value::Number(u64::from_le_bytes(low))))
    }

    /// The beginning of a long one.
    fn text<const LENGTH_BYTES: usize>(&mut self) -> Result<&[u8]> {
        let length = self.unsigned::<LENGTH_BYTES>()?;
        self.claim(length)?;
        self.text.resize(MOST_TEXT_BYTES.min(length as usize), 0);
        self.reader.read_exact(&mut self.text).map_err(explain)?;
        if let rest @ 1.. = length - self.text.len() as u64 {
            // If there is less, the next instruction finds that the file is cut short.
            io::copy(&mut self.reader.by_ref().take(rest), &mut io::sink()).map_err(explain)?;
        }
        Ok(&self.text)
    }

    /// Also has gzip compare its checksum.
    fn expect_end(&mut self) -> Result<()> {
        let is_at_end = self.reader.fill_buf().map_err(explain)?.is_empty();
        ensure!(
            is_at_end,
            "byte {}: more data follows the pickle; save one snapshot to a file",
            self.position
        );
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Item {
    value: Value,
    /// The levels of containers that the file has put inside it.
    depth: u8,
    /// Where the memo has it, which must follow when a container is filled.
    remembered_at: Option<u32>,
}

impl Item {
    fn new(value: Value, depth: u8) -> Self {
        Self { value, depth, remembered_at: None }
    }
}

struct Machine<'a> {
    input: Input<'a>,
    stack: Vec<Item>,
    /// The stack's height at each open mark.
    marks: Vec<usize>,
    /// The values that the file may refer to again.
    memo: Vec<Packed>,
    values: Values,
    /// What a container is being filled with.
    contents: Vec<Value>,
}

impl Machine<'_> {
    /// Runs one instruction. The last gives the outermost value.
    fn step(&mut self) -> Result<Option<Value>> {
        match self.input.unsigned::<1>()? as u8 {
            op::STOP => {
                ensure!(
                    self.stack.len() == 1 && self.marks.is_empty(),
                    "the pickle is damaged: it stops early"
                );
                return Ok(Some(self.stack[0].value));
            }
            op::PROTO => {
                let protocol = self.input.unsigned::<1>()?;
                ensure!((2..=NEWEST_PROTOCOL).contains(&protocol), "pickle protocol {protocol} is not known");
            }
            op::FRAME => _ = self.input.unsigned::<8>()?,
            op::MARK => {
                self.marks.push(self.stack.len());
                self.check_depth(self.marks.len())?;
            }
            op::MEMOIZE => self.remember(self.memo.len() as u64)?,
            op::BINPUT => self.input.unsigned::<1>().and_then(|index| self.remember(index))?,
            op::LONG_BINPUT => self.input.unsigned::<4>().and_then(|index| self.remember(index))?,
            op::APPEND => self.append(self.below_top(1)?)?,
            op::APPENDS | op::ADDITEMS => self.close_mark().and_then(|first| self.append(first))?,
            op::SETITEM => self.set_items(self.below_top(2)?)?,
            op::SETITEMS => self.close_mark().and_then(|first| self.set_items(first))?,
            op::TUPLE | op::FROZENSET => self.close_mark().and_then(|first| self.fold_tuple(first))?,
            code @ op::TUPLE1..=op::TUPLE3 => {
                self.fold_tuple(self.below_top(usize::from(code - op::TUPLE1) + 1)?)?
            }
            code => {
                let value = self.new_value(code)?;
                self.stack.push(Item::new(value, 0));
            }
        }
        Ok(None)
    }

    fn new_value(&mut self, code: u8) -> Result<Value> {
        let input = &mut self.input;
        Ok(match code {
            op::BINGET => input.unsigned::<1>().and_then(|index| self.recall(index))?,
            op::LONG_BINGET => input.unsigned::<4>().and_then(|index| self.recall(index))?,
            op::BININT1 => Value::Number(input.unsigned::<1>()?),
            op::BININT2 => Value::Number(input.unsigned::<2>()?),
            op::BININT => u64::try_from(input.unsigned::<4>()? as i32).map_or(Value::Unread, Value::Number),
            op::LONG1 => input.long()?,
            op::SHORT_BINUNICODE | op::SHORT_BINBYTES => self.values.text(input.text::<1>()?),
            op::BINUNICODE | op::BINBYTES => self.values.text(input.text::<4>()?),
            op::BINFLOAT => input.unsigned::<8>().map(|_| Value::Unread)?,
            op::NONE | op::NEWTRUE | op::NEWFALSE | op::EMPTY_TUPLE | op::EMPTY_SET => Value::Unread,
            op::EMPTY_LIST => Value::EmptyList,
            op::EMPTY_DICT => Value::EmptyDict,
            _ if op::CODE.contains(&code) => bail!(
                "the pickle asks to run Python code, which a snapshot never does; nothing was run. \
                 Give a file from torch.cuda.memory._dump_snapshot"
            ),
            _ => bail!("the pickle is damaged, or is no snapshot: instruction {code:#04x} is not known"),
        })
    }

    fn recall(&self, index: u64) -> Result<Value> {
        let packed = self.memo.get(index as usize).context("the pickle is damaged: it refers to no value")?;
        Ok(self.values.unpack(*packed))
    }

    fn remember(&mut self, index: u64) -> Result<()> {
        let top = self.below_top(1)?;
        let packed = self.values.pack(self.stack[top].value);
        // Writers count from 0 or from 1, so a larger step would only waste memory.
        ensure!(index <= self.memo.len() as u64 + 1, "the pickle is damaged: it numbers a value out of turn");
        self.memo.resize(self.memo.len().max(index as usize + 1), packed);
        self.memo[index as usize] = packed;
        self.stack[top].remembered_at = Some(index as u32);
        Ok(())
    }

    /// Where the top `count` items of the stack begin.
    fn below_top(&self, count: usize) -> Result<usize> {
        let floor = self.marks.last().copied().unwrap_or(0);
        let first = self.stack.len().checked_sub(count).filter(|&first| first >= floor);
        first.context("the pickle is damaged: an instruction lacks its values")
    }

    fn close_mark(&mut self) -> Result<usize> {
        self.marks.pop().context("the pickle is damaged: it closes what it has not opened")
    }

    fn append(&mut self, first: usize) -> Result<()> {
        self.fill_container(first, Values::append)
    }

    fn set_items(&mut self, first: usize) -> Result<()> {
        self.fill_container(first, |values, dict, contents| match contents.as_chunks() {
            (pairs, []) => values.set(dict, pairs),
            _ => bail!("the pickle is damaged: a key has no value"),
        })
    }

    fn fold_tuple(&mut self, first: usize) -> Result<()> {
        let depth = self.depth_around(first)?;
        self.stack.truncate(first);
        self.stack.push(Item::new(Value::Unread, depth));
        Ok(())
    }

    /// Moves the items from `first` on into the container below them.
    fn fill_container(
        &mut self,
        first: usize,
        fill: impl FnOnce(&mut Values, Value, &[Value]) -> Result<Value>,
    ) -> Result<()> {
        let (depth, place) = (self.depth_around(first)?, self.below_top(self.stack.len() - first + 1)?);
        self.contents.clear();
        self.contents.extend(self.stack.drain(first..).map(|item| item.value));
        let container = &mut self.stack[place];
        container.depth = container.depth.max(depth);
        container.value = fill(&mut self.values, container.value, &self.contents)?;
        if let Some(index) = container.remembered_at {
            self.memo[index as usize] = self.values.pack(container.value);
        }
        Ok(())
    }

    fn depth_around(&self, first: usize) -> Result<u8> {
        let depth = self.stack[first..].iter().map(|item| item.depth).max().unwrap_or(0) + 1;
        self.check_depth(depth.into()).map(|()| depth)
    }

    fn check_depth(&self, depth: usize) -> Result<()> {
        let most = self.input.limits.nesting;
        ensure!(depth <= most.into(), "the pickle is nested more than {most} levels deep");
        Ok(())
    }
}

//! Reads what CPython's frames are running, without the GIL. A frame keeps its code object alive, and what is
//! read of that never changes.

use std::slice;

use crate::stacks::interpreter::Thread;

/// The offsets that every supported version has alike, and that the Python package checks.
const TYPE: usize = 8;
const LENGTH: usize = 16;
const BYTES: usize = 32;
const TEXT_STATE: usize = 32;
const IS_COMPACT: u32 = 1 << 5;
const IS_ASCII: u32 = 1 << 6;
/// From 3.14 on, a frame keeps flags in the lowest bits of its code's address.
const FLAG_BITS: usize = 3;

/// Offsets in bytes, in the order of `aclallocFollowPython`.
pub(crate) struct Layout {
    code_type: usize,
    code: usize,
    instruction: usize,
    /// 0 in 3.10, whose frames have the instruction's index instead of its address.
    instructions: usize,
    name: usize,
    file: usize,
    lines: usize,
    first_line: usize,
    ascii_text: usize,
    other_text: usize,
}

/// A `str`, each of whose characters takes `width` bytes.
#[derive(Clone, Copy)]
pub(super) struct Text<'a> {
    pub(super) width: usize,
    pub(super) bytes: &'a [u8],
}

/// What a frame is doing.
pub(super) struct Running<'a> {
    pub(super) code: usize,
    pub(super) instruction: usize,
    pub(super) name: Text<'a>,
    pub(super) file: Text<'a>,
    pub(super) lines: &'a [u8],
    pub(super) first_line: i32,
}

/// # Safety
/// There must be such a value at the offset.
unsafe fn read<T>(object: usize, offset: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { ((object + offset) as *const T).read() }
}

impl Layout {
    /// `None` unless there are 10 numbers.
    ///
    /// # Safety
    /// They must be true of the interpreter that is followed.
    pub(crate) unsafe fn new(numbers: &[usize]) -> Option<Self> {
        let (&[code_type, code, instruction, instructions], rest) = numbers.split_first_chunk()?;
        let [name, file, lines, first_line, ascii_text, other_text] = rest.try_into().ok()?;
        Some(Self {
            code_type,
            code,
            instruction,
            instructions,
            name,
            file,
            lines,
            first_line,
            ascii_text,
            other_text,
        })
    }

    /// Visits at most `depth` frames, from the innermost.
    #[inline]
    pub(super) fn walk(&self, thread: Thread, depth: usize, mut visit: impl FnMut(&Running)) {
        for frame in thread.frames().take(depth) {
            // SAFETY: the frame stays on the stack until our caller returns.
            unsafe { self.running(frame) }.inspect(&mut visit);
        }
    }

    pub(super) fn has_lines_in_pairs(&self) -> bool {
        self.instructions == 0
    }

    /// `None` for a frame that marks a call from C, or has not started.
    ///
    /// # Safety
    /// The frame must be on this thread's stack throughout `'a`.
    #[inline]
    unsafe fn running<'a>(&self, frame: usize) -> Option<Running<'a>> {
        // SAFETY: the offsets are true by the promise of `new`, and the frame keeps its code alive.
        unsafe {
            let code = read::<usize>(frame, self.code) & !FLAG_BITS;
            if code == 0 || read::<usize>(code, TYPE) != self.code_type {
                return None;
            }
            let instruction = match self.instructions {
                0 => read::<i32>(frame, self.instruction).try_into().ok()?,
                first => read::<usize>(frame, self.instruction).checked_sub(code + first)? / 2,
            };
            let lines: usize = read(code, self.lines);
            Some(Running {
                code,
                instruction,
                name: self.text(read(code, self.name)),
                file: self.text(read(code, self.file)),
                lines: slice::from_raw_parts((lines + BYTES) as *const u8, read(lines, LENGTH)),
                first_line: read(code, self.first_line),
            })
        }
    }

    /// # Safety
    /// `object` must be a `str` that lives throughout `'a`.
    #[inline]
    unsafe fn text<'a>(&self, object: usize) -> Text<'a> {
        // SAFETY: the offsets are true by the promise of `new`.
        unsafe {
            let state: u32 = read(object, TEXT_STATE);
            let start = match (state & IS_COMPACT != 0, state & IS_ASCII != 0) {
                (true, true) => object + self.ascii_text,
                (true, false) => object + self.other_text,
                (false, _) => read(object, self.other_text),
            };
            let width = (state >> 2 & 7) as usize;
            let length = width * read::<usize>(object, LENGTH);
            let bytes = if start == 0 { &[] } else { slice::from_raw_parts(start as *const u8, length) };
            Text { width: width.max(1), bytes }
        }
    }
}

impl Text<'_> {
    /// A byte of a file's name that is not UTF-8 becomes U+FFFD.
    pub(super) fn decode(self) -> String {
        let number = |unit: &[u8]| match *unit {
            [a, b] => u16::from_ne_bytes([a, b]).into(),
            [a, b, c, d] => u32::from_ne_bytes([a, b, c, d]),
            _ => unit[0].into(),
        };
        let units = self.bytes.chunks_exact(self.width);
        units.map(|unit| char::from_u32(number(unit)).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
    }
}

//! Reads CPython's frames and code objects where they lie, without the GIL.
//!
//! # Invariant
//!
//! Only the calling thread's frames are read. It is inside our call, so they stand still, and they keep their
//! code objects alive. What is read of those never changes.

use std::ffi::c_void;
use std::slice;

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
    get_thread: unsafe extern "C" fn() -> *mut c_void,
    code_type: usize,
    /// From a thread's state to what holds its innermost frame, or 0 if it holds that itself.
    holder: usize,
    innermost: usize,
    caller: usize,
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

/// The state of the thread that asked for it.
#[derive(Clone, Copy)]
pub(in crate::stacks) struct Thread {
    pub(super) layout: &'static Layout,
    state: *mut c_void,
}

/// # Safety
/// There must be such a value at the offset.
unsafe fn read<T>(object: usize, offset: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { ((object + offset) as *const T).read() }
}

impl Layout {
    /// `None` unless there are 13 numbers.
    ///
    /// # Safety
    /// They must be true of this process's interpreter, and any thread may call `get_thread` at any time.
    pub(crate) unsafe fn new(
        get_thread: unsafe extern "C" fn() -> *mut c_void,
        numbers: &[usize],
    ) -> Option<Self> {
        let (&[code_type, holder, innermost, caller, code, instruction], of_code) =
            numbers.split_first_chunk()?;
        let [instructions, name, file, lines, first_line, ascii_text, other_text] =
            of_code.try_into().ok()?;
        Some(Self {
            get_thread,
            code_type,
            holder,
            innermost,
            caller,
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

    pub(super) fn this_thread(&'static self) -> Option<Thread> {
        // SAFETY: the promise of `new`.
        let state = unsafe { (self.get_thread)() };
        (!state.is_null()).then_some(Thread { layout: self, state })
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

impl Thread {
    /// Visits at most `depth` frames, from the innermost. The interpreter must not be ending on another thread.
    #[inline]
    pub(super) fn walk(self, depth: usize, mut visit: impl FnMut(&Running)) {
        let layout = self.layout;
        // SAFETY: the offsets are true by the promise of `Layout::new`, and the frames are this thread's.
        let follow = |from: usize, offset| Some(unsafe { read::<usize>(from, offset) }).filter(|&to| to != 0);
        let state = self.state as usize;
        let holder = if layout.holder == 0 { Some(state) } else { follow(state, layout.holder) };
        let innermost = holder.and_then(|holder| follow(holder, layout.innermost));
        for frame in std::iter::successors(innermost, |&frame| follow(frame, layout.caller)).take(depth) {
            // SAFETY: the frame stays on the stack until our caller returns.
            unsafe { layout.running(frame) }.inspect(&mut visit);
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

//! Python's frames, as calls with a function, a file and a line.
//!
//! # Invariant
//!
//! A code object may be freed and its address used again, and without the GIL none can be kept alive. So
//! what is remembered of an instruction counts only while all that it was worked out from is still the same.

mod lines;
mod objects;

use std::collections::HashMap;

use once_cell::race::OnceBox;

pub(crate) use self::objects::Layout;
use self::objects::Running;
use super::interpreter::Thread;
use crate::placement::Spreading;
use crate::trace::Frame;

/// Beyond this, all that is remembered is worked out anew.
const MAX_REMEMBERED_BYTES: usize = 16 << 20;
/// The file of the frames by which 3.12 marks a call from C.
const SHIM: &str = "<shim>";

/// With the folder of the Python package, whose frames are left out.
static PYTHON: OnceBox<(Layout, String)> = OnceBox::new();

/// A process has one interpreter, so the first one stays.
pub(crate) fn follow(layout: Layout, package: &str) {
    PYTHON.get_or_init(|| Box::new((layout, format!("{package}/"))));
}

#[derive(Default)]
pub(super) struct Reader {
    /// By the code's address and the instruction.
    remembered: HashMap<(usize, usize), Remembered, Spreading>,
    remembered_bytes: usize,
}

struct Remembered {
    /// `None` for a frame that is left out.
    call: Option<u32>,
    shape: Shape,
    /// The name, the file, and the table of lines as far as it was read.
    bytes: Box<[u8]>,
}

type Shape = (i32, [usize; 4]);

fn shape_of(Running { name, file, first_line, .. }: &Running) -> Shape {
    (*first_line, [name.width, name.bytes.len(), file.width, file.bytes.len()])
}

impl Remembered {
    #[inline]
    fn fits(&self, running: &Running) -> bool {
        let after_name = || self.bytes.strip_prefix(running.name.bytes);
        let lines = || after_name()?.strip_prefix(running.file.bytes);
        self.shape == shape_of(running) && lines().is_some_and(|lines| running.lines.starts_with(lines))
    }
}

impl Reader {
    /// Adds the thread's calls to `stack`, each under the number that `number` has given it.
    pub(super) fn read(
        &mut self,
        thread: Thread,
        depth: usize,
        stack: &mut Vec<u32>,
        mut number: impl FnMut(Frame) -> u32,
    ) {
        let Some((layout, package)) = PYTHON.get() else { return };
        layout.walk(thread, depth, |running| {
            stack.extend(match self.remembered.get(&(running.code, running.instruction)) {
                Some(known) if known.fits(running) => known.call,
                _ => self.learn(running, layout, package, &mut number),
            });
        });
    }

    #[cold]
    fn learn(
        &mut self,
        running: &Running,
        layout: &Layout,
        package: &str,
        number: &mut dyn FnMut(Frame) -> u32,
    ) -> Option<u32> {
        let find_line = if layout.has_lines_in_pairs() { lines::in_pairs } else { lines::in_locations };
        let (step, read) = find_line(running.lines, running.instruction);
        let line = step.and_then(|step| u32::try_from(i64::from(running.first_line) + step).ok());
        let file = running.file.decode();
        let line = line.filter(|&line| line > 0 && file != SHIM && !file.starts_with(package));
        let call = line.map(|line| number(Frame::new(&running.name.decode(), &file, line)));

        if self.remembered_bytes > MAX_REMEMBERED_BYTES {
            (self.remembered, self.remembered_bytes) = Default::default();
        }
        let bytes: Box<[u8]> =
            [running.name.bytes, running.file.bytes, &running.lines[..read]].concat().into();
        self.remembered_bytes += bytes.len() + size_of::<Remembered>();
        let remembered = Remembered { call, shape: shape_of(running), bytes };
        self.remembered.insert((running.code, running.instruction), remembered);
        call
    }
}

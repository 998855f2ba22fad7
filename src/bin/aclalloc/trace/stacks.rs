//! Call stacks, with each text, frame and stack kept once.

use aclalloc::internal::schema::Frame;
use indexmap::{IndexMap, IndexSet};

/// Of a deeper stack, the innermost are kept.
pub(super) const MOST_FRAMES: usize = 1024;
/// A longer name is cut.
pub(super) const MOST_TEXT_BYTES: usize = 4096;
/// What a set spends on an item beside its contents.
const ITEM_BYTES: usize = 48;

pub type StackId = u32;
pub type FrameId = u32;
pub(super) type TextId = u32;

/// The stack with no frames.
pub const NO_STACK: StackId = 0;

/// The default has no file, line or function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct FrameKey {
    pub(super) file: TextId,
    pub(super) line: u32,
    pub(super) function: TextId,
}

#[derive(Debug)]
pub struct Stacks {
    texts: IndexSet<Box<str>>,
    frames: IndexMap<FrameKey, Frame>,
    /// Innermost frame first.
    stacks: IndexSet<Box<[FrameId]>>,
    bytes: usize,
}

impl Default for Stacks {
    fn default() -> Self {
        Self { texts: ["".into()].into(), frames: IndexMap::new(), stacks: [[].into()].into(), bytes: 0 }
    }
}

impl Stacks {
    /// Every `StackId` is below it.
    pub fn count(&self) -> usize {
        self.stacks.len()
    }

    /// Innermost first.
    pub fn frame_ids(&self, stack: StackId) -> &[FrameId] {
        &self.stacks[stack as usize]
    }

    pub fn frame(&self, frame: FrameId) -> &Frame {
        &self.frames[frame as usize]
    }

    pub fn frames(&self, stack: StackId) -> impl DoubleEndedIterator<Item = &Frame> + Clone {
        self.frame_ids(stack).iter().map(|&frame| self.frame(frame))
    }

    /// The memory in use.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn key(&self, frame: FrameId) -> FrameKey {
        *self.frames.get_index(frame as usize).expect("the frame was added").0
    }

    pub(super) fn add_text(&mut self, text: &str) -> TextId {
        let text = &text[..text.floor_char_boundary(MOST_TEXT_BYTES)];
        self.texts.get_index_of(text).unwrap_or_else(|| {
            self.bytes += ITEM_BYTES + text.len();
            self.texts.insert_full(text.into()).0
        }) as TextId
    }

    pub(super) fn add_key(&mut self, key: FrameKey) -> FrameId {
        self.frames.get_index_of(&key).unwrap_or_else(|| {
            let frame =
                Frame::new(&self.texts[key.function as usize], &self.texts[key.file as usize], key.line);
            self.bytes += 2 * ITEM_BYTES + frame.function.len() + frame.file.len();
            self.frames.insert_full(key, frame).0
        }) as FrameId
    }

    pub(super) fn add_frame(&mut self, Frame { function, file, line }: &Frame) -> FrameId {
        let key = FrameKey { file: self.add_text(file), line: *line, function: self.add_text(function) };
        self.add_key(key)
    }

    pub(super) fn add_stack(&mut self, frames: &[FrameId]) -> StackId {
        let frames = &frames[..frames.len().min(MOST_FRAMES)];
        self.stacks.get_index_of(frames).unwrap_or_else(|| {
            self.bytes += ITEM_BYTES + size_of_val(frames);
            self.stacks.insert_full(frames.into()).0
        }) as StackId
    }
}

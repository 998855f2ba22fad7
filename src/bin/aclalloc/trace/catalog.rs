//! The frames and stacks of this library's files, which go by numbers of the file's own.

use std::collections::HashMap;

use aclalloc::internal::schema::{Frame, Stack};

use super::{FrameId, NO_STACK, StackId, Stacks};

#[derive(Default)]
pub(super) struct Catalog {
    pub(super) stacks: Stacks,
    frame_ids: HashMap<u32, FrameId>,
    /// With whether all its frames were there.
    stack_ids: HashMap<u32, (StackId, bool)>,
}

impl Catalog {
    pub(super) fn define_frame(&mut self, number: u32, frame: &Frame) {
        self.frame_ids.insert(number, self.stacks.add_frame(frame));
    }

    pub(super) fn define_stack(&mut self, number: u32, stack: &Stack) {
        let frames: Vec<FrameId> =
            stack.iter().filter_map(|frame| self.frame_ids.get(&frame.0).copied()).collect();
        self.stack_ids.insert(number, (self.stacks.add_stack(&frames), frames.len() == stack.len()));
    }

    /// As much of the stack as the file has, and whether that is all of it.
    pub(super) fn find(&self, number: Option<u32>) -> (StackId, bool) {
        number.map_or((NO_STACK, true), |number| *self.stack_ids.get(&number).unwrap_or(&(NO_STACK, false)))
    }
}

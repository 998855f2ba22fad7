//! Numbers the stacks and frames of one file, in the order of their first use.

#![forbid(unsafe_code)]

use std::collections::HashMap;

use super::schema::{Frame, Stack, Whole};
use super::{LookUp, StackId};
use crate::placement::Spreading;

pub(super) struct Catalog {
    look_up: LookUp,
    frames: HashMap<Frame, u32>,
    stacks: HashMap<StackId, u32, Spreading>,
    /// What has been numbered and not yet taken for the file, each with its number.
    pub(super) new_frames: Vec<(u32, Frame)>,
    pub(super) new_stacks: Vec<(u32, Stack)>,
}

impl Catalog {
    pub(super) fn new(look_up: LookUp) -> Self {
        let (frames, stacks, new_frames, new_stacks) = Default::default();
        Self { look_up, frames, stacks, new_frames, new_stacks }
    }

    #[inline]
    pub(super) fn number(&mut self, stack: StackId) -> u32 {
        self.known(stack).unwrap_or_else(|| self.add(stack))
    }

    #[inline]
    pub(super) fn known(&self, stack: StackId) -> Option<u32> {
        self.stacks.get(&stack).copied()
    }

    #[cold]
    fn add(&mut self, stack: StackId) -> u32 {
        let frames = (self.look_up)(stack).into_iter().map(|frame| Whole(self.frame_number(frame))).collect();
        let number = self.stacks.len() as u32;
        self.stacks.insert(stack, number);
        self.new_stacks.push((number, frames));
        number
    }

    fn frame_number(&mut self, frame: Frame) -> u32 {
        let next = self.frames.len() as u32;
        *self.frames.entry(frame).or_insert_with_key(|frame| {
            self.new_frames.push((next, frame.clone()));
            next
        })
    }
}

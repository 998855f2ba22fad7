//! Groups stacks by their site, the innermost frame in the user's own code.

use aclalloc::internal::schema::site_of;
use indexmap::IndexSet;

use crate::trace::{Frame, FrameId, StackId, Stacks};

pub type SiteId = usize;

pub struct Sites {
    of_stacks: Vec<SiteId>,
    /// That of the stack with no frames is empty.
    frames: IndexSet<Frame>,
}

impl Sites {
    pub(super) fn of(stacks: &Stacks) -> Self {
        let mut frames = IndexSet::new();
        let site = |stack| site_of(stacks.frames(stack)).cloned().unwrap_or_default();
        let of_stacks =
            (0..stacks.count() as StackId).map(|stack| frames.insert_full(site(stack)).0).collect();
        Self { of_stacks, frames }
    }

    /// Every `SiteId` is below it.
    pub fn count(&self) -> usize {
        self.frames.len()
    }

    pub fn of_stack(&self, stack: StackId) -> SiteId {
        self.of_stacks[stack as usize]
    }

    pub fn frame(&self, site: SiteId) -> &Frame {
        &self.frames[site]
    }
}

/// The frames that people look for, innermost first: only Python's where there are any, since each of those
/// stands for dozens of the interpreter's and the runtime's.
pub fn telling_frames(stacks: &Stacks, stack: StackId) -> Vec<FrameId> {
    let is_native = stacks.frames(stack).all(Frame::is_native);
    let frames = stacks.frame_ids(stack).iter().copied();
    frames.filter(|&frame| stacks.frame(frame).is_native() == is_native).collect()
}

//! Finds single forward passes of a model. Their activations rise with each layer, as a leak does with each step.

use std::ops::Range;

use crate::trace::{StackId, Trace};

/// What PyTorch's modules, and most others, call the function.
const FUNCTION: &str = "forward";

/// The events of each, in order. All its allocations are within such a function, and the stack of the first does
/// not come again, as it would in a next pass.
pub(super) struct Passes(Vec<Range<usize>>);

impl Passes {
    pub(super) fn of(trace: &Trace) -> Self {
        let is_forward = |stack| trace.stacks.frames(stack).any(|frame| frame.function == FUNCTION);
        let is_inside = Vec::from_iter((0..trace.stacks.count() as StackId).map(is_forward));
        // The first allocation of a run of those inside, and whether its stack has come again.
        let (mut passes, mut run) = (Vec::new(), None::<(usize, bool)>);
        for step in trace.steps().filter(|step| !step.is_free() && trace.lines[step.index] > 0) {
            match (&mut run, is_inside[step.stack as usize]) {
                (Some((first, repeats)), true) => *repeats |= trace.event_stacks[*first] == step.stack,
                (None, true) => run = Some((step.index, false)),
                (_, false) => passes.extend(single(run.take(), step.index)),
            }
        }
        passes.extend(single(run, trace.lines.len()));
        Self(passes)
    }

    /// Whether both events lie in the same one.
    pub(super) fn have_both(&self, first: usize, last: usize) -> bool {
        let next = self.0.get(self.0.partition_point(|pass| pass.end <= first));
        next.is_some_and(|pass| pass.contains(&first) && pass.contains(&last))
    }
}

fn single(run: Option<(usize, bool)>, end: usize) -> Option<Range<usize>> {
    run.filter(|&(_, repeats)| !repeats).map(|(first, _)| first..end)
}

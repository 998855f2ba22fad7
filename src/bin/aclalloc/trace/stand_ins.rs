//! Gives each block that has no stack one of a single frame, so that everything can go by stacks.
//!
//! The frame names the block's tag. In a file with no stacks at all, that of an untagged block names its size.

use std::collections::HashMap;

use super::{Frame, NO_STACK, Trace};
use crate::common::text::rounded_size;

/// The built-in allocators' alignment, below which all sizes cost the same.
const SMALLEST_CLASS_BITS: u32 = 9;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Tag(u16),
    SizeClass(u32),
    Unknown,
}

/// The least `bits` for which the size is at most `1 << bits`.
pub fn size_class(size: u64) -> u32 {
    (u64::BITS - (size - 1).leading_zeros()).max(SMALLEST_CLASS_BITS)
}

pub(super) fn fill(trace: &mut Trace) {
    let (mut made, mut of_slots) = (HashMap::new(), vec![NO_STACK; trace.slots]);
    for (event, stack) in trace.events.iter().zip(&mut trace.event_stacks) {
        if *stack != NO_STACK {
            continue;
        }
        if let Some(size) = event.size {
            let kind = match event.tag {
                0 if trace.has_stacks => Kind::Unknown,
                0 => Kind::SizeClass(size_class(size.get() as u64)),
                tag => Kind::Tag(tag),
            };
            of_slots[event.slot as usize] = *made.entry(kind).or_insert_with(|| {
                let frame = trace.stacks.add_frame(&Frame::new(&describe(kind, &trace.tags), "", 0));
                trace.stacks.add_stack(&[frame])
            });
        }
        *stack = of_slots[event.slot as usize];
    }
}

fn describe(kind: Kind, tags: &[String]) -> String {
    let power = |bits| rounded_size(1u64.checked_shl(bits).unwrap_or(u64::MAX), 0);
    match kind {
        Kind::Tag(tag) => format!("tag {}", tags[usize::from(tag)]),
        Kind::SizeClass(SMALLEST_CLASS_BITS) => format!("blocks of up to {}", power(SMALLEST_CLASS_BITS)),
        Kind::SizeClass(bits) => format!("blocks of {} to {}", power(bits - 1), power(bits)),
        Kind::Unknown => "blocks with no stack".into(),
    }
}

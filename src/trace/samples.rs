//! The events of the stored samples in `tests/formats`.

use std::num::NonZeroU32;

use super::schema::{Frame, Room, TEARDOWN_THREAD};
use super::{Action, BlockFacts, Event, StackId};

pub(super) fn stored(name: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/formats/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

pub(super) fn events() -> Vec<Event> {
    let events = [
        (Action::Allocate, 0x7f00_0000_0000, 1_000, 0x1, None),
        (Action::Allocate, 0x7f00_0020_0000, 4 << 20, 0x5590_0000, Some("kv cache, \"large\"")),
        (Action::Failure, 0, usize::MAX, 0x1, Some("=1+1")),
        (Action::Free, 0x7f00_0000_0000, 1_000, 0x1, None),
        (Action::Allocate, 0x7f00_0000_0000, 512, 0x1, Some("'é\n\x1b")),
    ];
    let event = |(step, (action, address, size, stream, tag)): (u64, (_, _, _, _, Option<&str>))| Event {
        block: BlockFacts { address, size, stream, tag: tag.map(Into::into), device: 0, stack: None },
        microseconds: 1_700_006_399_000_007 + step * 400_000,
        thread: 41 + step as u32 % 2,
        action,
        room: None,
    };
    (0..).zip(events).map(event).collect()
}

/// The same with stacks, and with a free at exit.
pub(super) fn events_with_stacks() -> Vec<Event> {
    let mut events = events();
    for (event, stack) in events.iter_mut().zip([0, 7, 7, 0, 3]) {
        event.block.stack = NonZeroU32::new(stack).map(StackId);
    }
    let room = Room {
        live_bytes: (4 << 20) + 1000,
        reserved_bytes: 8 << 20,
        capacity_bytes: 8 << 20,
        budget_bytes: None,
    };
    (events[2].block.size, events[2].room) = (4 << 20, Some(Box::new(room)));
    let microseconds = events[4].microseconds + 100_000;
    events.push(Event { action: Action::Free, thread: TEARDOWN_THREAD, microseconds, ..events[1].clone() });
    events
}

pub(super) fn look_up(stack: StackId) -> Vec<Frame> {
    match stack.0.get() {
        7 => vec![
            Frame::new("forward", "/venv/lib/python3.12/site-packages/torch/nn/modules/linear.py", 125),
            Frame::new("step", "/home/me/my \"job\", é/train.py", 12),
            Frame::new("<module>", "/home/me/my \"job\", é/train.py", 20),
        ],
        3 => vec![Frame::new("0x1149", "/opt/app/libstripped.so", 0), Frame::new("main", "/src/main.c", 7)],
        _ => vec![Frame::new(&"\"".repeat(5000), &"\"".repeat(5000), u32::MAX); 2],
    }
}

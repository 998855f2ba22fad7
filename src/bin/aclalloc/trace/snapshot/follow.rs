//! Turns a device's state and history into a trace.

use anyhow::{Context, Result, ensure};

use super::rewind::Rewound;
use super::{Change, Device, Entry, History, Segments, Shortage, place};
use crate::trace::builder::Builder;
use crate::trace::clock::Clock;
use crate::trace::devices::choose;
use crate::trace::{Format, Limits, Note, Options};

/// Gives a builder the blocks of the device that was asked for, or else of the busiest.
pub(in crate::trace) fn follow<'a>(
    devices: Vec<Device<'a, impl History<'a>>>,
    options: Options,
    limits: Limits,
) -> Result<Builder> {
    let entries: usize = devices.iter().map(|device| device.history.len()).sum();
    ensure!(entries <= limits.lines as usize, "more than {} entries", limits.lines);
    let busy = |device: Device<'a, _>| anyhow::Ok((device.number, device.bytes_in_use()?, device));
    let chosen = choose(devices.into_iter().map(busy).collect::<Result<_>>()?, options.snapshot_device);
    let (Device { number, end, history, older_failures, growing_stacks }, leaves_out) =
        chosen.context("the snapshot has no allocations: no live block, and no alloc entry")??;
    let mut builder = Builder::new(Format::Snapshot { device: number }, options, limits);
    if leaves_out {
        builder.note(Note::OtherDevices, 0);
    }
    let rewound = Rewound::new(end, history.clone())?;
    rewound.notes().for_each(|(note, entry)| builder.note(note, entry));
    builder.mark_growing(growing_stacks);
    for block in rewound.start.live.values() {
        builder.allocate(block.request(0, Some(0)), block.tag)?;
    }
    for (request, room) in older_failures {
        builder.fail(request.request(0, Some(0)), request.tag, room);
    }
    play(rewound, history, &mut builder)?;
    Ok(builder)
}

fn play<'a>(rewound: Rewound, history: impl History<'a>, builder: &mut Builder) -> Result<()> {
    let Rewound { start, mut final_requests, has_segment_gaps, .. } = rewound;
    let mut segments = start.segments.filter(|_| !has_segment_gaps);
    let reserved = |segments: &Option<Segments>| segments.as_ref().map(|segments| segments.bytes);
    reserved(&segments).inspect(|&bytes| builder.record_reserved(bytes));

    let mut clock = Clock::default();
    for (entry, number) in history.zip(1..) {
        let Entry { change, microseconds, is_teardown } = entry?;
        if is_teardown {
            builder.mark_exit();
        }
        let (time, before) = (microseconds.map(|time| clock.elapsed(time)), reserved(&segments));
        match change {
            Change::Allocate(block) => {
                builder.allocate(block.request(number, time), block.tag).with_context(|| place(number))?;
            }
            Change::RequestFree(block) if final_requests.pop_if(|next| *next == number).is_some() => {
                builder.note(Note::UncompletedFrees, number);
                builder.free(block.request(number, time)).with_context(|| place(number))?;
            }
            Change::Free(block) => {
                builder.free(block.request(number, time)).with_context(|| place(number))?
            }
            Change::Reserve(range, stream) => _ = segments.as_mut().map(|all| all.add(range, stream)),
            Change::Release(range, stream) => _ = segments.as_mut().map(|all| all.remove(range, stream)),
            Change::Failure(request, shortage) => {
                let room = match shortage {
                    Shortage::Room(room) => Some(room),
                    Shortage::DeviceFree(bytes) => {
                        segments.as_ref().map(|all| all.room(request.stream, bytes))
                    }
                    Shortage::Unknown => None,
                };
                builder.fail(request.request(number, time), request.tag, room)
            }
            Change::Unknown => builder.note(Note::UnknownActions, number),
            Change::RequestFree(_) | Change::Nothing => {}
        }
        reserved(&segments)
            .filter(|&bytes| Some(bytes) != before)
            .inspect(|&bytes| builder.record_reserved(bytes));
    }
    Ok(())
}

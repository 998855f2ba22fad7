//! Judges what stood in a request's way, from what the file says and what the replays need.

use serde::Serialize;

use super::remedies::{LARGEST_REPLAY, Remedies};
use crate::replay::PAGE;
use crate::story::{Moment, Story};
use crate::trace::Room;

/// No allocator does without some waste, so less than one part in so many is no cause.
const PARTS: u64 = 20;
/// The most by which PyTorch rounds up what it asks of the driver.
const SEGMENT_ROUNDING: u64 = 20 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Cause {
    LiveBytes,
    Fragmentation,
    OtherStreams,
    Budget,
    /// There was room, so it was something that the file does not show.
    Outside,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Facts {
    /// Of the failure, if the moment is one.
    pub(super) request: Option<u64>,
    pub(super) room: Option<Room>,
    pub(super) live: u64,
    pub(super) live_on_stream: u64,
    /// The most that was live before, for which there was room.
    pub(super) earlier_peak: u64,
}

impl Facts {
    pub(super) fn at(Story { trace, .. }: &Story, moment: Moment) -> Self {
        let Some(failure) = moment.failure else { return Self::default() };
        let mut facts = Self { request: Some(failure.size), room: failure.room, ..Self::default() };
        for step in trace.steps().take(moment.events) {
            (facts.live, facts.earlier_peak) = (step.live, facts.earlier_peak.max(step.live));
            if trace.events[step.index].stream == failure.stream {
                step.apply_to(&mut facts.live_on_stream);
            }
        }
        Self { live: failure.room.and_then(|room| room.live).unwrap_or(facts.live), ..facts }
    }

    pub(super) fn needed(&self) -> u64 {
        self.live.saturating_add(self.request.unwrap_or(0))
    }

    /// With no failure, it is what takes the memory that the run needs. `None` if only a replay could tell.
    pub(super) fn cause(&self, remedies: Option<&Remedies>) -> Option<Cause> {
        let nearly_fills = |capacity: u64| self.needed() > capacity - capacity / PARTS;
        let Some(room) = self.room else {
            let Some(remedies) = remedies else {
                return (self.needed() > LARGEST_REPLAY).then_some(Cause::LiveBytes);
            };

            return Some(if self.request.is_some() && !nearly_fills(self.earlier_peak) {
                // The run had held more before, so its live bytes alone cannot have been too many.
                waste(remedies).unwrap_or(Cause::Outside)
            } else {
                waste(remedies).unwrap_or(Cause::LiveBytes)
            });
        };
        let (request, free) = (self.request?, room.capacity.saturating_sub(room.reserved));
        Some(match room.reserved_for_stream {
            _ if room.budget.is_some() => Cause::Budget,
            _ if nearly_fills(room.capacity) => Cause::LiveBytes,
            _ if free >= request.saturating_add(SEGMENT_ROUNDING) => Cause::Outside,
            Some(own) if own.saturating_sub(self.live_on_stream) + free < request => Cause::OtherStreams,
            Some(_) => Cause::Fragmentation,
            None => match remedies? {
                remedies if remedies.enough_bytes - remedies.other_streams_bytes > room.capacity => {
                    Cause::Fragmentation
                }
                remedies if remedies.enough_bytes > room.capacity => Cause::OtherStreams,
                _ => Cause::Outside,
            },
        })
    }
}

/// The larger kind of waste in the replay, if there is more than any allocator has.
fn waste(remedies: &Remedies) -> Option<Cause> {
    let Remedies { enough_bytes, fragmentation_bytes, other_streams_bytes, .. } = *remedies;
    let kind =
        if other_streams_bytes > fragmentation_bytes { Cause::OtherStreams } else { Cause::Fragmentation };
    (fragmentation_bytes + other_streams_bytes > enough_bytes / PARTS + 2 * PAGE).then_some(kind)
}

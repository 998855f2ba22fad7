//! A built-in allocator that is ready to play a trace, on a device of the process's back end or a simulated one.

use std::time::Duration;

use aclalloc::internal::{Simulation, SplitSettings, Tally};
use anyhow::Result;

use crate::player::{Allocator, Player};
use crate::pulse::Pulse;
use crate::runtime::{Handle, Stream};
use crate::trace::Trace;

/// Where a trace is played.
#[derive(Clone, Copy)]
pub struct Target {
    pub device: i32,
    /// `None` for a device of the process's back end.
    pub lag: Option<u32>,
    /// The memory of a simulated device.
    pub capacity: usize,
}

pub enum Subject<'a> {
    Real(Player<'a>),
    Simulated { player: Player<'a, Working>, simulation: Simulation, first_race: Option<usize> },
}

impl<'a> Subject<'a> {
    pub fn start(
        trace: &'a Trace,
        settings: &SplitSettings,
        target: Target,
        pulse: &'a Pulse,
    ) -> Result<Self> {
        let Some(lag) = target.lag else {
            return Player::built_in(trace, settings, target.device, pulse).map(Self::Real);
        };
        let simulation = Simulation::start(lag, target.capacity)?;
        let player = Player::built_in(trace, settings, target.device, pulse)?;
        let player = player.wrapped(|stream| Working { stream, simulation });
        Ok(Self::Simulated { player, simulation, first_race: None })
    }

    /// Returns its time, unless that is mostly the simulation's.
    pub fn pass(&mut self) -> Result<Option<Duration>> {
        match self {
            Self::Real(player) => player.timed_pass().map(Some),
            Self::Simulated { player, simulation, first_race } => {
                let watch = |index, _, _| {
                    *first_race = first_race.or((simulation.tally().races > 0).then_some(index));
                    Ok(())
                };
                player.pass(watch).map(|_| None)
            }
        }
    }

    /// A simulated device goes on trailing, as in a program that never waits.
    pub(super) fn end_pass(&self) -> Result<()> {
        if let Self::Real(player) = self { player.synchronize() } else { Ok(()) }
    }

    pub(super) fn tally(&self) -> Option<Tally> {
        if let Self::Simulated { simulation, .. } = self { Some(simulation.tally()) } else { None }
    }

    /// The event at which it happened.
    pub(super) fn first_race(&self) -> Option<usize> {
        if let Self::Simulated { first_race, .. } = self { *first_race } else { None }
    }
}

/// Why a run with a race at this event fails.
pub(super) fn describe_race(trace: &Trace, event: usize) -> String {
    let place = if event < trace.lines.len() { trace.place(event) } else { "after the last event".into() };
    format!(
        "{place}: a race: the pool gave out or unmapped memory that was in use, which is a bug in aclalloc"
    )
}

/// A stream that queues simulated work on each block that it gets.
pub struct Working {
    stream: Stream,
    simulation: Simulation,
}

impl Allocator for Working {
    /// With its address and size.
    type Block = (Handle, usize, usize);

    fn stream(&self) -> Handle {
        self.stream.handle
    }

    fn allocate(&self, size: usize) -> Option<(Self::Block, usize)> {
        let (block, address) = self.stream.allocate(size)?;
        self.simulation.begin_use(self.stream.handle as usize, address, size);
        Some(((block, address, size), address))
    }

    unsafe fn free(&self, (block, address, size): Self::Block) {
        self.simulation.end_use(self.stream.handle as usize, address, size);
        // SAFETY: the caller's promise.
        unsafe { self.stream.free(block) }
    }
}

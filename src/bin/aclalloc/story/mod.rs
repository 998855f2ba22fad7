//! What a trace tells by site: who held the memory at a moment, and who kept growing.
//!
//! `report`, `why` and `export` each show this in their own way.

#![forbid(unsafe_code)]

mod growth;
mod holdings;
mod moment;
mod passes;
mod sites;
mod teardown;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::{Context, Result};

use crate::trace::{Options, Trace};
pub use growth::Growth;
pub use holdings::{Held, Share, Sweep, fullest_moments, own_peaks};
pub use moment::{MOMENT_HELP, Moment, When};
pub use sites::{SiteId, Sites, telling_frames};

pub struct Story {
    pub trace: Trace,
    pub sites: Sites,
    /// How many events came before teardown.
    pub work_end: usize,
    /// Largest first.
    pub growth: Vec<Growth>,
}

impl Story {
    pub fn open(path: &Path, options: Options) -> Result<Self> {
        let trace = Trace::open(path, Options { with_story: true, ..options });
        trace.map(Self::of).with_context(|| path.display().to_string())
    }

    fn of(trace: Trace) -> Self {
        let sites = Sites::of(&trace.stacks);
        let work_end = teardown::work_end(&trace, &sites);
        let growth = growth::find(&trace, &sites, work_end);
        Self { trace, sites, work_end, growth }
    }

    /// By default the last failure, which is the one that a program dies of, or else the peak.
    pub fn moment(&self, when: Option<When>) -> Result<Moment> {
        let usual = if self.trace.failures.is_empty() { When::Peak } else { When::Failure(None) };
        when.unwrap_or(usual).find(&self.trace, self.work_end)
    }

    pub fn has_teardown(&self) -> bool {
        self.work_end < self.trace.lines.len()
    }
}

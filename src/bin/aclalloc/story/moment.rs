//! The moments of a run that a user can name.

use std::str::FromStr;

use anyhow::{Context, Result, ensure};

use crate::trace::{Failure, Trace};

pub const MOMENT_HELP: &str =
    "peak, end (before teardown), failure (the last), failure:N, a number of events, or a time such as 1.5s";
const UNITS: [(&str, f64); 3] = [("us", 1.0), ("ms", 1e3), ("s", 1e6)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    Peak,
    End,
    /// Counted from 1, or the last.
    Failure(Option<usize>),
    Event(usize),
    Microseconds(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct Moment {
    /// A failure has its number.
    pub when: When,
    /// How many events came before it.
    pub events: usize,
    /// Since the first event.
    pub microseconds: Option<u64>,
    pub failure: Option<Failure>,
}

impl FromStr for When {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let time = || {
            let (number, scale) =
                UNITS.iter().find_map(|(unit, scale)| Some((text.strip_suffix(unit)?, scale)))?;
            let number: f64 =
                number.trim().parse().ok().filter(|number| (0.0..f64::INFINITY).contains(number))?;
            Some(Self::Microseconds((number * scale).round() as u64))
        };
        let when = match (&*text, text.strip_prefix("failure:")) {
            ("peak", _) => Some(Self::Peak),
            ("end", _) => Some(Self::End),
            ("failure", _) => Some(Self::Failure(None)),
            (_, Some(number)) => {
                number.parse().ok().filter(|&number| number > 0).map(Some).map(Self::Failure)
            }
            _ => text.parse().ok().map(Self::Event).or_else(time),
        };
        when.ok_or_else(|| format!("expected {MOMENT_HELP}"))
    }
}

impl When {
    pub(super) fn find(self, trace: &Trace, work_end: usize) -> Result<Moment> {
        let events = match self {
            Self::Peak => trace.peak_event + 1,
            Self::End => work_end,
            Self::Failure(number) => {
                let count = trace.failures.len();
                ensure!(count > 0, "no request in it failed");
                let number = number.unwrap_or(count);
                let failure = *trace
                    .failures
                    .get(number - 1)
                    .with_context(|| format!("it has no failure {number}: the last is failure {count}"))?;
                let (when, microseconds) =
                    (Self::Failure(Some(number)), failure.time.filter(|_| failure.line > 0));
                return Ok(Moment {
                    when,
                    events: failure.after_events,
                    microseconds,
                    failure: Some(failure),
                });
            }
            Self::Event(events) => {
                ensure!(events <= trace.lines.len(), "it has only {} events", trace.lines.len());
                events
            }
            Self::Microseconds(time) => {
                let last = *trace.times.last().context("it has no times; give a number of events")?;
                ensure!(time <= last, "it ends after {} s", last as f64 / 1e6);
                let events = trace.times.partition_point(|&each| each <= time);
                return Ok(Moment { when: self, events, microseconds: Some(time), failure: None });
            }
        };
        let microseconds = trace.time_after(events);
        Ok(Moment { when: self, events, microseconds, failure: None })
    }
}

impl Moment {
    /// As `--at` takes it.
    pub fn name(self) -> String {
        match self.when {
            When::Peak => "peak".into(),
            When::End => "end".into(),
            When::Failure(number) => format!("failure:{}", number.unwrap_or(1)),
            When::Event(events) => events.to_string(),
            When::Microseconds(time) => format!("{}s", time as f64 / 1e6),
        }
    }
}

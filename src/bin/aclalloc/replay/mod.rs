//! `aclalloc replay`: every trace under every configuration, each in a process of its own.

mod fit;
mod ideal;
mod measure;
mod peers;
mod subject;
mod summary;

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use aclalloc::internal::{parse_size, settings_in_force};
use anyhow::{Result, bail};
use clap::value_parser;

use crate::isolation::Child;
use crate::options::{Config, Devices};
use crate::output;
use crate::progress::Progress;
use crate::trace::Trace;
pub use fit::{PAGE, fit};
use peers::Peer;
pub use subject::{Subject, Target};
use summary::{Failure, Run, Summary};

/// Generous, since a library may take long to load.
const PEER: Child = Child { patience: Duration::from_secs(60), runs_exit_handlers: false };

/// From one page to what the pool can reserve addresses for.
pub const CAPACITIES: RangeInclusive<usize> = 2 << 20..=16 << 40;

#[derive(clap::Args)]
pub struct Arguments {
    /// RMM logs (CSV) or snapshots (JSON or pickle), plain or gzipped, or - for standard input
    #[arg(value_name = "TRACE", required = true)]
    traces: Vec<PathBuf>,

    /// Process-wide and attachment settings, such as allocator=direct,limit=8GiB. Repeat to compare
    #[arg(long = "config", value_name = "SETTINGS", value_parser = Config::parse)]
    configs: Vec<Config>,

    /// Also replay on a library with PyTorch's pluggable-allocator signatures. Repeat to compare
    #[arg(long = "plugin", value_name = "LIB:ALLOC:FREE", value_parser = Peer::parse_plugin)]
    plugins: Vec<Peer>,

    /// Also replay on cuMemAllocAsync, if there is a GPU
    #[arg(long)]
    cuda_async: bool,

    /// Replay on a simulated GPU, where the work on a block ends N allocations later. List several to compare
    #[arg(long = "lag", value_name = "N", value_parser = parse_lag, value_delimiter = ',')]
    #[arg(allow_negative_numbers = true, conflicts_with_all = ["plugins", "cuda_async", "device"])]
    lags: Vec<u32>,

    /// The memory of the simulated GPU
    #[arg(long, value_name = "SIZE", default_value = "80GiB", value_parser = parse_capacity, requires = "lags")]
    capacity: usize,

    /// Warm passes to run after the cold one
    #[arg(long, value_name = "N", default_value_t = 9, value_parser = value_parser!(u32).range(1..))]
    passes: u32,

    /// Also find the smallest device on which each trace runs
    #[arg(long)]
    fit: bool,

    #[command(flatten)]
    devices: Devices,

    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

fn parse_lag(text: &str) -> Result<u32, String> {
    text.parse().map_err(|_| format!("expected a number of allocations from 0 to {}, such as 256", u32::MAX))
}

fn parse_capacity(text: &str) -> Result<usize, String> {
    let bytes = parse_size(text)?;
    CAPACITIES.contains(&bytes).then_some(bytes).ok_or_else(|| "expected a size from 2MiB to 16TiB".into())
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    // A malformed environment would fail every run in the same way.
    settings_in_force()?;
    output::ensure_apart_from(
        arguments.traces.iter().chain(arguments.plugins.iter().filter_map(Peer::library)),
    )?;
    let mut summary = Summary::default();
    for path in &arguments.traces {
        replay_file(path, arguments, &mut summary);
    }
    if arguments.json {
        output::print_json(&summary)?;
    } else if !summary.results.is_empty() {
        output::print(&summary.text())?;
    }
    Ok(if summary.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn replay_file(path: &Path, arguments: &Arguments, summary: &mut Summary) {
    let name = path.to_string_lossy();
    let mut fail = |config: Option<String>, lag: Option<u32>, error: String| {
        let under = config.iter().filter(|text| !text.is_empty()).map(|text| format!(" with {text}"));
        let under = under.chain(lag.map(|lag| format!(" at lag {lag}")));
        output::diagnose("error", &format!("{name}{}: {error}", under.collect::<String>()));
        summary.failures.push(Failure { trace: name.to_string(), config, lag, error });
    };
    let trace = match Trace::open(path, arguments.devices.reading) {
        Ok(trace) => trace,
        Err(error) => return fail(None, None, format!("{error:#}")),
    };
    let default = [Config::default()];
    for config in if arguments.configs.is_empty() { &default[..] } else { &arguments.configs } {
        for lag in arguments.lags.iter().copied().map(Some).chain(arguments.lags.is_empty().then_some(None)) {
            match replay(&name, &trace, config, lag, arguments) {
                Ok(run) => {
                    if let Some(race) = run.first_race() {
                        fail(Some(config.text.clone()), lag, race.to_owned());
                    }
                    summary.results.push(run);
                }
                Err(error) => fail(Some(config.text.clone()), lag, format!("{error:#}")),
            }
        }
    }
    for peer in arguments.plugins.iter().chain(arguments.cuda_async.then_some(&Peer::CudaAsync)) {
        let measure = |pulse: &_| peer.measure(&trace, arguments.devices.device, arguments.passes, pulse);
        let outcome = PEER.run(&mut progress(&name, &trace, arguments.passes), measure);
        match outcome {
            Ok(Some(measured)) => {
                summary.results.push(Run::new(&name, &peer.label(), &trace, measured, None))
            }
            Ok(None) => {
                output::diagnose("note", &format!("{name}: skipped {}, which needs a GPU", peer.label()))
            }
            Err(error) => fail(Some(peer.label()), None, format!("{error:#}")),
        }
    }
}

fn progress(name: &str, trace: &Trace, warm_passes: u32) -> Progress {
    Progress::new(
        &format!("replaying {name}"),
        Some((u64::from(warm_passes) + 1) * trace.events.len() as u64),
    )
}

fn replay(
    name: &str,
    trace: &Trace,
    config: &Config,
    lag: Option<u32>,
    arguments: &Arguments,
) -> Result<Run> {
    let (settings, passes) = (&config.settings, arguments.passes);
    if lag.is_some()
        && let Some(setting) = settings.beyond_simulation()?
    {
        bail!("--lag simulates the pool with no real memory or clock, so it cannot be used with {setting}");
    }
    let target = Target { device: arguments.devices.device, lag, capacity: arguments.capacity };
    let measure = |pulse: &_| measure::measure(trace, settings, target, passes, pulse);
    let measured = Child::TRUSTED.run(&mut progress(name, trace, passes), measure)?;
    // No limit applies to pinned host memory, of which none counts as reserved.
    let reserved = measured.peak_reserved_bytes.filter(|&bytes| arguments.fit && bytes > 0);
    let fit = reserved.map(|reserved| fit(name, trace, settings, target, reserved, PAGE)).transpose()?;
    Ok(Run::new(name, &config.text, trace, measured, fit))
}

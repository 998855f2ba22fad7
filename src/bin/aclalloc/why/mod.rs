//! `aclalloc why`: says who held the memory, and tests by replay what would have helped.

#![forbid(unsafe_code)]

mod answer;
mod cause;
mod changes;
mod remedies;
mod text;

use std::path::PathBuf;
use std::process::ExitCode;

use aclalloc::internal::settings_in_force;
use anyhow::{Context, Result};

use crate::options::Config;
use crate::output;
use crate::story::{MOMENT_HELP, Story, When};
use crate::trace::Options;
use answer::Answer;
use changes::Changes;

#[derive(clap::Args)]
pub struct Arguments {
    /// A recording, an RMM log or a snapshot (JSON or pickle), plain or gzipped, or - for standard input
    #[arg(value_name = "TRACE")]
    trace: PathBuf,

    /// A second one, to show what changed by site
    #[arg(value_name = "LATER", conflicts_with_all = ["config", "no_replay"])]
    later: Option<PathBuf>,

    #[arg(long, value_name = "MOMENT")]
    #[arg(help = format!("The moment to explain: {MOMENT_HELP} [default: failure, or else peak]"))]
    at: Option<When>,

    /// How many sites to list. The JSON has all
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,

    /// Settings for the replays, such as vmm=off
    #[arg(long, value_name = "SETTINGS", value_parser = Config::parse)]
    config: Option<Config>,

    /// Only read the file, and test no remedies
    #[arg(long, conflicts_with = "config")]
    no_replay: bool,

    #[command(flatten)]
    reading: Options,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    settings_in_force()?;
    output::ensure_apart_from([&arguments.trace].into_iter().chain(&arguments.later))?;
    let Arguments { trace, at, top, reading, json, .. } = arguments;
    if let Some(later) = &arguments.later {
        let changes = Changes::between([trace, later], *at, *reading)?;
        if *json { output::print_json(&changes) } else { output::print(&changes.text(*top)) }?;
        return Ok(ExitCode::SUCCESS);
    }

    let settings = remedies::settings(&arguments.config.clone().unwrap_or_default())?;
    let (name, story) = (trace.display().to_string(), Story::open(trace, *reading)?);
    let moment = story.moment(*at).with_context(|| name.clone())?;
    let mut answer = Answer::new(&name, &story, moment)?;
    // The first part does not wait for the replays.
    if !json {
        output::print(&text::findings(&answer, *top))?;
    }
    let facts = cause::Facts::at(&story, moment);
    if !arguments.no_replay {
        answer.remedies = remedies::test(&name, &story, moment, &settings).context(name)?;
    }
    answer.cause = facts.cause(answer.remedies.as_ref());
    match text::verdict(&answer, &facts) {
        _ if *json => output::print_json(&answer)?,
        verdict if verdict.is_empty() => {}
        verdict => output::print(&format!("\n{verdict}"))?,
    }
    Ok(ExitCode::SUCCESS)
}

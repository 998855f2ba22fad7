//! `aclalloc top`: what the members of a group hold, and trimming, limiting or looking into one from outside.

mod actions;
mod live;
mod metrics;
mod screen;
mod text;

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use aclalloc::internal::{DeviceView, Group, parse_duration, settings_in_force};
use anyhow::{Context, Result};
use serde::Serialize;

use self::actions::Action;
use crate::{options, output};

/// How long a member has to give its figures.
const PATIENCE: Duration = Duration::from_millis(500);
/// Longer than anybody waits, and short enough to add to the clock.
const LONGEST_INTERVAL: Duration = Duration::from_secs(1 << 30);

#[derive(clap::Args)]
pub struct Arguments {
    /// The group's name, or with a / its folder [default: that of ACLALLOC_CONFIG]
    #[arg(long, global = true, value_name = "NAME", value_parser = options::group)]
    group: Option<String>,

    /// Print the table once, as happens anyway when the output is not a terminal
    #[arg(long, group = "format")]
    once: bool,

    /// Print JSON once, with exact bytes
    #[arg(long, group = "format")]
    json: bool,

    /// Print Prometheus text once
    #[arg(long, group = "format")]
    prometheus: bool,

    /// The time between two updates of the live view
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_duration, conflicts_with = "format")]
    interval: Duration,

    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Serialize)]
struct Document<'a> {
    group: &'a str,
    folder: String,
    devices: Vec<DeviceView>,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let name = match &arguments.group {
        Some(name) => name,
        None => settings_in_force()?
            .group
            .context("no group is named; give --group NAME, or group=NAME in ACLALLOC_CONFIG")?,
    };
    let group = Group::named(name)?;
    let devices = group.devices(PATIENCE)?;
    let has_terminal =
        io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|kind| kind != "dumb");
    match arguments {
        Arguments { action: Some(action), .. } => action.run(&group, &devices),
        Arguments { json: true, .. } => output::print_json(&Document {
            group: name,
            folder: group.folder().display().to_string(),
            devices,
        }),
        Arguments { prometheus: true, .. } => output::print(metrics::text(name, &devices).trim_end()),
        Arguments { once: false, interval, .. } if has_terminal => {
            live::show(&group, devices, (*interval).min(LONGEST_INTERVAL), PATIENCE)
        }
        _ => output::print(
            &Vec::from_iter(text::lines(&group, &devices).into_iter().map(|line| line.text)).join("\n"),
        ),
    }?;
    Ok(ExitCode::SUCCESS)
}

//! Arguments that several subcommands take.

use aclalloc::internal::{SettingsInForce, SplitSettings};
use anyhow::ensure;
use clap::value_parser;

use crate::trace;

/// Settings of both scopes, as they were typed and split.
#[derive(Clone, Default)]
pub struct Config {
    pub text: String,
    pub settings: SplitSettings,
}

impl Config {
    pub fn parse(text: &str) -> aclalloc::Result<Self> {
        Ok(Self { text: text.to_owned(), settings: SplitSettings::parse(text)? })
    }
}

/// Accepts only what would mean the same group in a string of settings.
pub fn group(name: &str) -> anyhow::Result<String> {
    ensure!(!name.contains(','), "a group's name or folder cannot hold a comma, which ends a setting");
    SettingsInForce::check(&format!("group={name}"))?;
    Ok(name.trim().to_owned())
}

#[derive(clap::Args)]
pub struct Devices {
    /// The device to run on
    #[arg(long, value_name = "ID", default_value_t = 0, value_parser = value_parser!(i32).range(0..))]
    pub device: i32,

    #[command(flatten)]
    pub reading: trace::Options,
}

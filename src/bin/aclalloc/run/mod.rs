//! `aclalloc run`: puts an unchanged Python program and its child processes on the pool.
//!
//! This process becomes the command. So the command's id, signals, terminal and exit status are what they
//! would be without us, and nothing has to be passed on.

mod hook;
mod process_end;
mod watcher;

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use aclalloc::internal::{CONFIG_VARIABLE, Group, SettingsInForce, settings_in_force};
use anyhow::Result;

use self::watcher::Watcher;
use crate::{options, output};

/// As a shell has them.
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(clap::Args)]
pub struct Arguments {
    /// Settings for each process, on top of ACLALLOC_CONFIG, such as limit=8GiB or tag=chat,budget=6GiB
    #[arg(long, value_name = "SETTINGS", value_parser = checked)]
    config: Vec<String>,

    /// Has each block remember where it was allocated, as --config stacks=on does
    #[arg(long)]
    stacks: bool,

    /// Share each device with the other processes of this group: a name, or with a / a folder
    #[arg(long, value_name = "NAME", value_parser = options::group)]
    group: Option<String>,

    /// The program and its arguments, such as: python train.py
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn checked(settings: &str) -> aclalloc::Result<String> {
    SettingsInForce::check(settings).map(|()| settings.to_owned())
}

/// Returns only if the command cannot be started.
pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    settings_in_force()?;
    let program = &arguments.command[0];
    let mut command = Command::new(program);
    command.args(&arguments.command[1..]);
    let added = arguments.config.iter().map(String::as_str).chain(arguments.stacks.then_some("stacks=on"));
    let group = arguments.group.as_deref().map(joining).transpose()?;
    let added = added.chain(group.as_deref());
    if added.clone().next().is_some() {
        let inherited = env::var_os(CONFIG_VARIABLE).filter(|settings| !settings.is_empty());
        let settings = inherited.into_iter().chain(added.map(OsString::from));
        command.env(CONFIG_VARIABLE, settings.collect::<Vec<_>>().join(OsStr::new(",")));
    }
    hook::add_to(&mut command)?;
    let watcher = Watcher::start(&mut command).inspect_err(|error| {
        output::diagnose("warning", &format!("cannot watch whether anything uses the pool: {error}"));
    });

    let error = command.exec();
    if let Ok(watcher) = watcher {
        watcher.dismiss();
    }
    let (status, reason) = explain(Path::new(program), &error);
    output::diagnose("error", &format!("cannot run {program:?}: {reason}"));
    Ok(ExitCode::from(status))
}

/// The setting for a group. A bad folder is reported now, and a relative one holds wherever the command goes.
fn joining(name: &str) -> Result<String> {
    let group = Group::named(name)?;
    group.check()?;
    let folder = group.folder().to_str().filter(|folder| name.contains('/') && !folder.contains(','));
    Ok(format!("group={}", folder.unwrap_or(name)))
}

fn explain(program: &Path, error: &io::Error) -> (u8, String) {
    let is_missing = error.kind() == ErrorKind::NotFound;
    let is_path = program.as_os_str().as_encoded_bytes().contains(&b'/');
    let reason = match (is_missing, is_path) {
        (true, true) if program.is_file() => "its interpreter was not found".to_owned(),
        (true, true) => "the file was not found".to_owned(),
        (true, false) => "the command was not found on PATH".to_owned(),
        (false, _) => error.to_string(),
    };
    let is_script = program.is_file() && program.extension().is_some_and(|extension| extension == "py");
    let cure =
        if is_script { format!("; try aclalloc run -- python {}", program.display()) } else { String::new() };
    (if is_missing { NOT_FOUND } else { CANNOT_EXECUTE }, reason + &cure)
}

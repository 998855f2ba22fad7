//! The `aclalloc` command: puts programs on the pool, replays and draws traces, tests users' allocators, and
//! describes the machine.

mod check;
#[path = "../../common/mod.rs"]
mod common;
mod destination;
mod export;
mod info;
mod isolation;
mod options;
mod output;
mod player;
mod progress;
mod pulse;
mod recording;
mod replay;
mod report;
mod run;
mod runtime;
mod story;
mod top;
mod trace;
mod why;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Run a Python program on the pool, explain, replay and draw allocation traces, and test your own allocator.
#[derive(Parser)]
#[command(name = "aclalloc", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Put an unchanged Python program and its child processes on the pool
    Run(run::Arguments),
    /// Show what the processes of a group hold, and trim, limit or look into one
    Top(top::Arguments),
    /// Run traces through a stream's registered callbacks, and measure memory and time
    Replay(replay::Arguments),
    /// Say which lines held the memory, and test by replay what would have helped
    Why(why::Arguments),
    /// Draw a trace's memory as one self-contained web page
    Report(report::Arguments),
    /// Write a trace for pprof, Perfetto or PyTorch's memory viewer
    Export(export::Arguments),
    /// Test your own allocator, and measure it beside the pool
    Check(check::Arguments),
    /// Show the back end that is chosen and why, its devices and the settings in force
    Info(info::Arguments),
}

fn main() -> ExitCode {
    let command = Arguments::parse().command;
    if !matches!(command, Command::Run(_) | Command::Top(_)) {
        // SAFETY: no thread has been started.
        unsafe { recording::switch_off_in_environment() };
    }
    let result = match command {
        Command::Run(arguments) => run::run(&arguments),
        Command::Top(arguments) => top::run(&arguments),
        Command::Replay(arguments) => replay::run(&arguments),
        Command::Why(arguments) => why::run(&arguments),
        Command::Report(arguments) => report::run(&arguments),
        Command::Export(arguments) => export::run(&arguments),
        Command::Check(arguments) => check::run(&arguments),
        Command::Info(arguments) => info::run(&arguments),
    };
    result.unwrap_or_else(|error| {
        output::diagnose("error", &format!("{error:#}"));
        ExitCode::FAILURE
    })
}

//! `aclalloc export`: writes a trace for other people's viewers.

#![forbid(unsafe_code)]

mod perfetto;
mod pickler;
mod pprof;
mod pytorch;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use crate::destination::Destination;
use crate::story::{MOMENT_HELP, Story, When};
use crate::trace::Options;

#[derive(clap::Args)]
pub struct Arguments {
    /// An RMM log (CSV) or a snapshot (JSON or pickle), plain or gzipped, or - for standard input
    #[arg(value_name = "TRACE")]
    trace: PathBuf,

    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// The viewer to write for [default: by the file's ending, .pb.gz, .json or .pickle]
    #[arg(long, value_enum)]
    format: Option<Format>,

    #[arg(long, value_name = "MOMENT", help = format!("The moment whose live blocks are shown: {MOMENT_HELP}"))]
    at: Option<When>,

    #[command(flatten)]
    reading: Options,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// A heap profile, by default of the last failure or else the peak
    Pprof,
    /// The whole run as trace events in JSON
    Perfetto,
    /// A pickle for PyTorch's memory viewer, by default up to the end of the work
    #[value(alias = "pickle")]
    Pytorch,
}

const ENDINGS: [(&str, Format); 5] = [
    (".pb.gz", Format::Pprof),
    (".pprof", Format::Pprof),
    (".json", Format::Perfetto),
    (".pickle", Format::Pytorch),
    (".pkl", Format::Pytorch),
];

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let Arguments { trace, output, format, at, reading } = arguments;
    let by_ending = ENDINGS.iter().find(|(ending, _)| output.to_string_lossy().ends_with(ending));
    let format = format.or(by_ending.map(|&(_, format)| format)).with_context(|| {
        format!(
            "the name {} does not tell the format; give --format pprof, perfetto or pytorch",
            output.display()
        )
    })?;
    let is_text = format == Format::Perfetto;
    ensure!(!is_text || at.is_none(), "Perfetto shows the whole run, so --at does not apply");
    ensure!(
        is_text || output != Path::new("-") || !io::stdout().is_terminal(),
        "the format is not text; name a file"
    );
    let signature = match format {
        Format::Pprof => None,
        Format::Perfetto => Some(perfetto::SIGNATURE.as_bytes()),
        Format::Pytorch => Some(pytorch::SIGNATURE),
    };
    let destination = Destination::open(output, trace, signature)?;

    let story = Story::open(trace, Options { with_addresses: format == Format::Pytorch, ..*reading })?;
    let when = at.or((format == Format::Pytorch).then_some(When::End));
    let moment = story.moment(when).with_context(|| trace.display().to_string())?;
    destination.write(|file| match format {
        Format::Pprof => pprof::write(&story.trace, moment, file),
        Format::Perfetto => perfetto::write(&story, file),
        Format::Pytorch => pytorch::write(&story.trace, moment, file),
    })?;
    Ok(ExitCode::SUCCESS)
}

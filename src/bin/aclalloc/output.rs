//! Results go to standard output, as text or JSON, and everything else to standard error.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use crate::common::text::{escape_controls, rounded_size};

/// Raised when a JSON field is removed or changes its meaning.
const FORMAT_VERSION: u32 = 1;

/// Fails if standard output leads to one of the files.
pub fn ensure_apart_from(inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<()> {
    for input in inputs {
        let path = input.as_ref();
        ensure!(
            !is_input("/dev/stdout".as_ref(), path),
            "{} is both an input and the output",
            path.display()
        );
    }
    Ok(())
}

/// Whether `output` is the file that `input` is, which for `-` is standard input.
pub fn is_input(output: &Path, input: &Path) -> bool {
    let identity = |path: &Path| {
        fs::metadata(path).ok().filter(|about| about.is_file()).map(|about| (about.dev(), about.ino()))
    };
    let input = if input == Path::new("-") { Path::new("/dev/stdin") } else { input };
    identity(output).is_some_and(|output| identity(input) == Some(output))
}

pub fn print(text: &str) -> Result<()> {
    print_with(|out| writeln!(out, "{text}"))
}

pub fn print_with(contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    match contents(&mut io::stdout().lock()) {
        // The reader, such as `head`, has all that it wants.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the result"),
    }
}

pub fn print_json(document: &impl Serialize) -> Result<()> {
    #[derive(Serialize)]
    struct Versioned<T> {
        format_version: u32,
        #[serde(flatten)]
        document: T,
    }
    print(&serde_json::to_string_pretty(&Versioned { format_version: FORMAT_VERSION, document })?)
}

pub fn diagnose(severity: &str, message: &str) {
    // There is nowhere to report a failure to.
    let _ = writeln!(io::stderr(), "aclalloc: {severity}: {}", escape_controls(message));
}

/// Aligns the first `text_columns` columns to the left and the rest, the numbers, to the right.
pub fn table(rows: &[Vec<String>], text_columns: usize) -> String {
    let rows: Vec<Vec<String>> =
        rows.iter().map(|row| row.iter().map(|cell| escape_controls(cell)).collect()).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
    let padded = |(column, cell): (usize, &String)| {
        let padding = " ".repeat(width(column) - cell.width());
        if column < text_columns { format!("{cell}{padding}") } else { format!("{padding}{cell}") }
    };
    let line = |row: &Vec<String>| row.iter().enumerate().map(padded).collect::<Vec<_>>().join("  ");
    rows.iter().map(|row| line(row).trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}

pub fn size(bytes: u64) -> String {
    rounded_size(bytes, 2)
}

pub fn percent(value: Option<f64>) -> String {
    value.map_or("-".into(), |value| format!("{value:.1}%"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_on_a_terminal() {
        let rows = [["name", "n"], ["模型", "100"], ["a\n", "7"]].map(|row| row.map(String::from).to_vec());
        assert_eq!(table(&rows, 1), "name    n\n模型  100\na\\n     7");
    }
}

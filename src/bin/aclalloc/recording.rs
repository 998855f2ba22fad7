//! The setting `trace`, with which the library empties a file and records to it.
//!
//! # Invariant
//!
//! The command records only if `--config` asks, and only to a file that holds nothing yet. So it
//! needs no list of its inputs, which links and pipes would leave incomplete.

use std::{env, fs};

use aclalloc::internal::{CONFIG_VARIABLE, SplitSettings};
use anyhow::{Result, ensure};

use crate::output;

/// The environment's files are the user's program's, and a replay that runs out of memory must not replace
/// its snapshot. Changing the variable reaches every copy of the library, also the one that a plugin loads.
///
/// # Safety
/// The process must have one thread.
pub unsafe fn switch_off_in_environment() {
    let Some(mut settings) = env::var_os(CONFIG_VARIABLE) else { return };
    // The library reports a malformed variable.
    let Ok(split) = SplitSettings::parse(&settings.to_string_lossy()) else { return };
    if split.recording.is_some() {
        output::diagnose("note", &format!("trace in {CONFIG_VARIABLE} does not apply to this command"));
    }
    settings.push(",trace=off,stacks=off,failure_snapshot=off");
    // SAFETY: the caller's promise.
    unsafe { env::set_var(CONFIG_VARIABLE, settings) };
}

/// To be called by the process that will record, since the name may hold its id.
pub fn ensure_new_file(settings: &SplitSettings) -> Result<()> {
    let Some(name) = settings.recording else { return Ok(()) };
    let path = aclalloc::internal::expand_name(name);
    ensure!(
        !fs::metadata(&path).is_ok_and(|about| about.is_file() && about.len() > 0),
        "cannot record to {path}: it exists; name a new file, with %p in the name for several runs"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_with_this_process_id_in_its_name_is_found() {
        let file = env::temp_dir().join(format!("aclalloc-%p-{}.csv", std::process::id()));
        let settings = format!("trace={}", file.with_file_name("aclalloc-%%p-%p.csv").display());
        let settings = SplitSettings::parse(&settings).unwrap();
        fs::write(&file, "an earlier run").unwrap();
        let while_it_exists = ensure_new_file(&settings);
        fs::remove_file(file).unwrap();
        assert!(while_it_exists.is_err() && ensure_new_file(&settings).is_ok());
    }
}

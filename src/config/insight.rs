//! The values of `trace`, `failure_snapshot` and `history`.

use super::syntax::{Setting, kept};
use crate::error::Result;

const USUAL_HISTORY: usize = 100_000;
const MAX_HISTORY: usize = 10_000_000;
const MAX_PATH_BYTES: usize = 4095;

pub(super) fn file(setting: &Setting, present: Option<&'static str>) -> Result<Option<&'static str>> {
    let name = match setting.value.as_bytes() {
        [open @ (b'"' | b'\''), _, .., close] if open == close => &setting.value[1..setting.value.len() - 1],
        _ => setting.value,
    };
    match setting.switch() {
        Ok(false) => Ok(None),
        Err(_) if name.eq_ignore_ascii_case("none") => Ok(None),
        Err(_) if name.len() <= MAX_PATH_BYTES => Ok(Some(kept(name, present))),
        _ => {
            Err(setting
                .error("the value must be the name of a file, where %p stands for the process id, or off"))
        }
    }
}

pub(super) fn history(setting: &Setting) -> Result<usize> {
    match (setting.value.replace(['_', ' '], "").parse(), setting.switch()) {
        (Ok(count @ ..=MAX_HISTORY), _) => Ok(count),
        (_, Ok(is_on)) => Ok(if is_on { USUAL_HISTORY } else { 0 }),
        _ if setting.value.eq_ignore_ascii_case("none") => Ok(0),
        _ => {
            Err(setting.error(&format!("the value must be on, off or a count of events up to {MAX_HISTORY}")))
        }
    }
}

//! The settings with which a process shares its devices with others.

use std::time::Duration;

use super::quantity::Amount;
use super::syntax::{Setting, kept};
use crate::error::Result;

/// It becomes part of a file's name.
const MAX_NAME_BYTES: usize = 200;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct GroupSettings {
    /// A name, or with a `/` a folder.
    pub(crate) name: Option<&'static str>,
    /// The most that the group holds on each device.
    pub(crate) limit: Option<Amount>,
    /// What this process can always get.
    pub(crate) guarantee: Option<Amount>,
    /// How long a request waits for the neighbours. `None` is the default.
    pub(crate) timeout: Option<Duration>,
}

pub(super) fn name(setting: &Setting, present: Option<&'static str>) -> Result<Option<&'static str>> {
    Ok(match setting.value {
        name if ["none", "off"].iter().any(|word| name.eq_ignore_ascii_case(word)) => None,
        name if !name.contains('/') && name.len() > MAX_NAME_BYTES => {
            return Err(
                setting.error(&format!("a name has at most {MAX_NAME_BYTES} bytes; a folder needs a /"))
            );
        }
        name => Some(kept(name, present)),
    })
}

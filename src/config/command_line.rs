//! What the command line needs: both scopes in one string, and the settings in force.

pub use super::CONFIG_VARIABLE;
pub use super::quantity::parse_duration;
pub use super::size::parse_size;
use super::syntax::{Key, TagKey, settings};
pub use super::watchers::WATCHERS_VARIABLE;
use super::{AllocatorKind, Amount, AttachSettings, State, with_state};
use crate::error::Result;

pub struct SettingsInForce {
    pub backend: &'static str,
    pub group: Option<&'static str>,
    limit: Option<Amount>,
}

impl SettingsInForce {
    /// Fails unless `text` would do in `ACLALLOC_CONFIG`.
    pub fn check(text: &str) -> Result<()> {
        State::default().apply(text)
    }

    /// On a device of `total` bytes.
    pub fn limit(&self, total: usize) -> Option<usize> {
        self.limit.map(|limit| limit.bytes(total))
    }
}

/// Fails if `ACLALLOC_CONFIG` is malformed. It starts no back end, so the caller may still fork.
pub fn settings_in_force() -> Result<SettingsInForce> {
    with_state(|state| SettingsInForce {
        backend: state.backend.name(),
        group: state.settings.group.name,
        limit: state.settings.limit,
    })
}

/// Two valid strings: one for `aclallocConfigure` and one for `aclallocAttach`.
#[derive(Clone, Debug, Default)]
pub struct SplitSettings {
    pub process: String,
    pub attachment: String,
    /// The file name that `process` gives for `trace`.
    pub recording: Option<&'static str>,
}

impl SplitSettings {
    pub fn parse(text: &str) -> Result<Self> {
        let mut split = Self::default();
        for setting in settings(text) {
            let setting = setting?;
            let part = match setting.key {
                Key::Attachment(_) | Key::Tag(TagKey::Budget) => &mut split.attachment,
                Key::Process(_) | Key::Tag(_) | Key::Model(_) => &mut split.process,
            };
            part.extend([setting.text, ","]);
        }
        let mut state = State::default();
        state.apply(&split.process)?;
        split.recording = state.settings.trace;
        AttachSettings::parse(&split.attachment)?;
        Ok(split)
    }

    /// A setting, of these or the environment's, that needs real memory or goes by real time.
    pub fn beyond_simulation(&self) -> Result<Option<&'static str>> {
        let mut state = with_state(|state| *state)?;
        // A simulation leaves the environment's.
        state.settings.group.name = None;
        state.apply(&self.process)?;
        let settings = [
            (AttachSettings::parse(&self.attachment)?.allocator != AllocatorKind::Pool, "another allocator"),
            (state.settings.debug, "debug=on"),
            (state.settings.idle_release.is_some(), "idle_release"),
            (state.settings.group.name.is_some(), "group"),
        ];
        Ok(settings.into_iter().find_map(|(is_set, name)| is_set.then_some(name)))
    }
}

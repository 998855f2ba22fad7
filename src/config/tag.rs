//! The settings of one tag.

use super::quantity::Amount;
use super::syntax::{Key, ModelKey, Setting, TagKey, kept, settings};
use crate::error::Result;

pub(crate) const MAX_TAG_NAME_BYTES: usize = 255;
/// The tag of a process that has a budget, and no name for it.
pub(super) const OF_UNNAMED_PROCESS: &str = "process";

pub(super) fn of_process(setting: &Setting, present: Option<&'static str>) -> Result<Option<&'static str>> {
    match setting.value {
        name if name.eq_ignore_ascii_case("none") => Ok(None),
        name if name.len() <= MAX_TAG_NAME_BYTES && !name.contains('\0') => Ok(Some(kept(name, present))),
        _ => {
            Err(setting
                .error(&format!("a tag's name has up to {MAX_TAG_NAME_BYTES} bytes, none of them NUL")))
        }
    }
}

/// `None` leaves a setting as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct TagSettings {
    pub(crate) budget: Option<Option<Amount>>,
    pub(crate) reserve: Option<Option<Amount>>,
    pub(crate) vmm: Option<bool>,
    /// Whether the model never sleeps.
    pub(crate) pinned: Option<bool>,
    /// Whether its loaded blocks change only while it is loading.
    pub(crate) read_only: Option<bool>,
    /// Whether its bytes are undefined after a sleep.
    pub(crate) discard: Option<bool>,
}

impl TagSettings {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let mut parsed = Self::default();
        for setting in settings(text) {
            let setting = setting?;
            match setting.key {
                Key::Tag(key) => parsed.read(key, &setting)?,
                Key::Model(ModelKey::Pinned) => parsed.pinned = Some(setting.switch()?),
                Key::Model(ModelKey::ReadOnly) => parsed.read_only = Some(setting.switch()?),
                Key::Model(ModelKey::Discard) => parsed.discard = Some(setting.switch()?),
                Key::Process(_) | Key::Attachment(_) => return Err(setting.misplaced()),
            }
        }
        Ok(parsed)
    }

    pub(super) fn read(&mut self, key: TagKey, setting: &Setting) -> Result<()> {
        match key {
            TagKey::Budget => self.budget = Some(setting.optional(Amount::parse)?),
            TagKey::Reserve => self.reserve = Some(setting.optional(Amount::parse)?),
            TagKey::Vmm => self.vmm = Some(setting.switch()?),
        }
        Ok(())
    }

    /// These settings, and for the rest those of `earlier`.
    pub(crate) fn over(self, earlier: Self) -> Self {
        Self {
            budget: self.budget.or(earlier.budget),
            reserve: self.reserve.or(earlier.reserve),
            vmm: self.vmm.or(earlier.vmm),
            pinned: self.pinned.or(earlier.pinned),
            read_only: self.read_only.or(earlier.read_only),
            discard: self.discard.or(earlier.discard),
        }
    }

    /// Whether they are as good as none.
    pub(crate) fn are_plain(self) -> bool {
        self.budget.flatten().or(self.reserve.flatten()).is_none()
            && self.vmm.is_none()
            && ![self.pinned, self.read_only, self.discard].contains(&Some(true))
    }
}

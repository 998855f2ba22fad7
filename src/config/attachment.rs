//! The settings of one attachment of a built-in allocator to a stream.

use super::TagSettings;
use super::syntax::{AttachKey, Key, settings};
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum AllocatorKind {
    #[default]
    Pool,
    Direct,
    ThreadLocal,
    /// What `allocator=pool` means with `memory=pinned_host`.
    PinnedPool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum MemoryKind {
    #[default]
    Device,
    PinnedHost,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct AttachSettings {
    pub(crate) allocator: AllocatorKind,
    pub(crate) memory: MemoryKind,
    /// Whether a failed allocation stays out of the log.
    pub(crate) quiet: bool,
    /// Whether the program promises to announce each capture, so that no call has to ask the driver.
    pub(crate) announces_captures: bool,
    pub(crate) tag: Option<String>,
    pub(crate) of_tag: TagSettings,
}

const ALLOCATORS: [(&str, AllocatorKind); 3] = [
    ("pool", AllocatorKind::Pool),
    ("direct", AllocatorKind::Direct),
    ("thread_local", AllocatorKind::ThreadLocal),
];
const MEMORIES: [(&str, MemoryKind); 2] =
    [("device", MemoryKind::Device), ("pinned_host", MemoryKind::PinnedHost)];

const CAPTURES: [(&str, bool); 2] = [("detect", false), ("announced", true)];

impl AttachSettings {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let mut parsed = Self::default();
        for setting in settings(text) {
            let setting = setting?;
            match setting.key {
                Key::Attachment(AttachKey::Allocator) => parsed.allocator = setting.choice(&ALLOCATORS)?,
                Key::Attachment(AttachKey::Memory) => parsed.memory = setting.choice(&MEMORIES)?,
                Key::Attachment(AttachKey::Quiet) => parsed.quiet = setting.switch()?,
                Key::Attachment(AttachKey::Tag) => parsed.tag = Some(setting.value.to_owned()),
                Key::Attachment(AttachKey::Capture) => {
                    parsed.announces_captures = setting.choice(&CAPTURES)?
                }
                Key::Tag(key) => parsed.of_tag.read(key, &setting)?,
                Key::Process(_) | Key::Model(_) => return Err(setting.misplaced()),
            }
        }
        match (parsed.memory, parsed.allocator) {
            (MemoryKind::PinnedHost, AllocatorKind::Pool) => parsed.allocator = AllocatorKind::PinnedPool,
            (MemoryKind::PinnedHost, AllocatorKind::ThreadLocal) => {
                return Err(Error::invalid(
                    "bad setting \"memory=pinned_host\": it needs allocator=pool or allocator=direct",
                ));
            }
            _ => {}
        }
        Ok(parsed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_is_the_pool() {
        assert_eq!(AttachSettings::parse(" ").unwrap().allocator, AllocatorKind::Pool);
    }

    #[test]
    fn every_key_is_read() {
        let expected = AttachSettings {
            allocator: AllocatorKind::Direct,
            memory: MemoryKind::PinnedHost,
            quiet: true,
            announces_captures: true,
            tag: Some("Big Model".into()),
            of_tag: TagSettings { budget: Some(None), vmm: Some(false), ..TagSettings::default() },
        };
        let text = "Memory = Pinned-Host, QUIET:True, allocator=direct,capture=announced,tag= Big Model,budget=none,vmm=0,";
        assert_eq!(AttachSettings::parse(text), Ok(expected));
    }

    #[test]
    fn errors_say_what_to_do() {
        for (text, cure) in [
            ("limit=1GiB", "aclallocConfigure"),
            ("allocator=thread_local,memory=pinned_host", "needs allocator=pool or allocator=direct"),
            ("allocator=slab", "pool, direct, thread_local"),
            ("quiet=maybe", "on, off"),
        ] {
            let message = AttachSettings::parse(text).unwrap_err().to_string();
            assert!(
                message.contains(text.rsplit(',').next().unwrap()) && message.contains(cure),
                "{message}"
            );
        }
    }
}

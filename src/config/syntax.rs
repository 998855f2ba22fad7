//! The one grammar of settings, `key=value,key=value`, and the table of keys.

use crate::common::text::quoted;
use crate::error::{Error, Result};

const MAX_QUOTED_CHARS: usize = 80;
/// A typo further than this from every key gets the list of keys instead of a guess.
const MAX_TYPO_DISTANCE: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Key {
    Process(ProcessKey),
    Attachment(AttachKey),
    /// Given to an attachment, it applies to that attachment's tag.
    Tag(TagKey),
    Model(ModelKey),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ProcessKey {
    Backend,
    Limit,
    MaxWaste,
    IdleRelease,
    Headroom,
    PinnedLimit,
    Group,
    GroupLimit,
    Guarantee,
    GroupTimeout,
    Peers,
    Trace,
    History,
    Stacks,
    FailureSnapshot,
    Debug,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AttachKey {
    Allocator,
    Memory,
    Quiet,
    /// It can also be set for the process.
    Tag,
    Capture,
}

/// Each can also be set for the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TagKey {
    Budget,
    Reserve,
    Vmm,
}

/// A tag's, which count when it is used as a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ModelKey {
    Pinned,
    ReadOnly,
    Discard,
}

const KEYS: &[(&str, Key)] = &[
    ("backend", Key::Process(ProcessKey::Backend)),
    ("limit", Key::Process(ProcessKey::Limit)),
    ("max_waste", Key::Process(ProcessKey::MaxWaste)),
    ("idle_release", Key::Process(ProcessKey::IdleRelease)),
    ("headroom", Key::Process(ProcessKey::Headroom)),
    ("pinned_limit", Key::Process(ProcessKey::PinnedLimit)),
    ("group", Key::Process(ProcessKey::Group)),
    ("group_limit", Key::Process(ProcessKey::GroupLimit)),
    ("guarantee", Key::Process(ProcessKey::Guarantee)),
    ("group_timeout", Key::Process(ProcessKey::GroupTimeout)),
    ("peers", Key::Process(ProcessKey::Peers)),
    ("trace", Key::Process(ProcessKey::Trace)),
    ("history", Key::Process(ProcessKey::History)),
    ("stacks", Key::Process(ProcessKey::Stacks)),
    ("failure_snapshot", Key::Process(ProcessKey::FailureSnapshot)),
    ("debug", Key::Process(ProcessKey::Debug)),
    ("allocator", Key::Attachment(AttachKey::Allocator)),
    ("memory", Key::Attachment(AttachKey::Memory)),
    ("quiet", Key::Attachment(AttachKey::Quiet)),
    ("tag", Key::Attachment(AttachKey::Tag)),
    ("capture", Key::Attachment(AttachKey::Capture)),
    ("budget", Key::Tag(TagKey::Budget)),
    ("reserve", Key::Tag(TagKey::Reserve)),
    ("vmm", Key::Tag(TagKey::Vmm)),
    ("pinned", Key::Model(ModelKey::Pinned)),
    ("read_only", Key::Model(ModelKey::ReadOnly)),
    ("discard", Key::Model(ModelKey::Discard)),
];

/// A known key with a value that is not empty.
pub(super) struct Setting<'a> {
    pub(super) key: Key,
    pub(super) value: &'a str,
    /// The whole setting as it was typed.
    pub(super) text: &'a str,
}

/// The settings of a string, in order. Empty parts are skipped.
pub(super) fn settings(text: &str) -> impl Iterator<Item = Result<Setting<'_>>> {
    text.split(',').map(str::trim).filter(|part| !part.is_empty()).map(Setting::parse)
}

impl<'a> Setting<'a> {
    fn parse(text: &'a str) -> Result<Self> {
        let (name, value) = text.split_once(['=', ':']).unwrap_or((text, ""));
        let (name, value) = (name.trim(), value.trim());
        let key = look_up(KEYS, name).ok_or_else(|| bad_setting(text, &unknown_key(name)))?;
        if value.is_empty() {
            return Err(bad_setting(text, &format!("it has no value; write {name}=VALUE")));
        }
        Ok(Self { key, value, text })
    }

    pub(super) fn error(&self, reason: &str) -> Error {
        bad_setting(self.text, reason)
    }

    /// The meaning of a value that must be one of a few words.
    pub(super) fn choice<T: Copy>(&self, words: &[(&str, T)]) -> Result<T> {
        look_up(words, self.value)
            .ok_or_else(|| self.error(&format!("the value must be one of {}", listed(words))))
    }

    /// `None` for the word `none` or `off`, and otherwise what `parse` makes of the value.
    pub(super) fn optional<T>(&self, parse: fn(&str) -> Result<T, String>) -> Result<Option<T>> {
        if look_up(&[("none", ()), ("off", ())], self.value).is_some() {
            return Ok(None);
        }
        parse(self.value).map(Some).map_err(|reason| self.error(&reason))
    }

    /// The error for a key that was given to the wrong call.
    pub(super) fn misplaced(&self) -> Error {
        self.error(match self.key {
            Key::Process(_) => "it is process-wide; give it to aclallocConfigure or in ACLALLOC_CONFIG",
            Key::Model(_) => "it applies to a model; give it to aclallocConfigureTag",
            // Every call takes a tag's keys.
            Key::Attachment(_) | Key::Tag(_) => "it applies to one stream; give it to aclallocAttach",
        })
    }

    pub(super) fn switch(&self) -> Result<bool> {
        let synonyms = [("true", true), ("1", true), ("false", false), ("0", false)];
        look_up(&synonyms, self.value).map_or_else(|| self.choice(&[("on", true), ("off", false)]), Ok)
    }
}

/// Settings are copied freely, so a name other than the `present` one is kept for good.
pub(super) fn kept(name: &str, present: Option<&'static str>) -> &'static str {
    present.filter(|&present| present == name).unwrap_or_else(|| name.to_owned().leak())
}

fn bad_setting(text: &str, reason: &str) -> Error {
    Error::invalid(format!("bad setting {}: {reason}", quoted(text, MAX_QUOTED_CHARS)))
}

fn normalized(word: &str) -> String {
    word.to_ascii_lowercase().replace('-', "_")
}

fn look_up<T: Copy>(words: &[(&str, T)], typed: &str) -> Option<T> {
    let typed = normalized(typed);
    words.iter().find(|(word, _)| *word == typed).map(|&(_, meaning)| meaning)
}

fn listed<T>(words: &[(&str, T)]) -> String {
    words.iter().map(|&(word, _)| word).collect::<Vec<_>>().join(", ")
}

fn unknown_key(name: &str) -> String {
    let name = normalized(name);
    let distances = KEYS.iter().map(|&(key, _)| (strsim::osa_distance(&name, key), key));
    match distances.min() {
        Some((distance, key)) if distance <= MAX_TYPO_DISTANCE => format!("unknown key; did you mean {key}?"),
        _ => format!("unknown key; write key=value,key=value with the keys {}", listed(KEYS)),
    }
}

//! Settings: the process-wide ones, from `ACLALLOC_CONFIG` and `aclallocConfigure`, and those of
//! an attachment.
//!
//! # Invariant
//!
//! A string is parsed whole before any of it is applied, so a bad one changes nothing.

#![forbid(unsafe_code)]

mod attachment;
#[cfg(feature = "cli")]
pub(crate) mod command_line;
mod group;
mod insight;
mod quantity;
mod size;
mod syntax;
mod tag;
mod watchers;

use std::env;
use std::ffi::OsStr;
use std::time::Duration;

pub(crate) use attachment::{AllocatorKind, AttachSettings, MemoryKind};
pub(crate) use group::GroupSettings;
pub(crate) use quantity::Amount;
use quantity::parse_duration;
use syntax::{AttachKey, Key, ProcessKey, TagKey, settings};
pub(crate) use tag::{MAX_TAG_NAME_BYTES, TagSettings};
pub(crate) use watchers::watchers;

use crate::error::{Error, Result};
use crate::process::Inherited;

/// The environment's settings.
pub const CONFIG_VARIABLE: &str = "ACLALLOC_CONFIG";

/// `None` until the environment has been read without an error.
static STATE: Inherited<Option<State>> = Inherited::new(None);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum BackendChoice {
    #[default]
    Auto,
    Cuda,
    Host,
}

const BACKENDS: [(&str, BackendChoice); 3] =
    [("auto", BackendChoice::Auto), ("cuda", BackendChoice::Cuda), ("host", BackendChoice::Host)];

impl BackendChoice {
    pub(crate) fn name(self) -> &'static str {
        BACKENDS[self as usize].0
    }
}

/// Which other devices may use the pool's pages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Peers {
    /// Those that the process uses.
    #[default]
    Auto,
    All,
    None,
}

const PEERS: [(&str, Peers); 3] = [("auto", Peers::Auto), ("all", Peers::All), ("none", Peers::None)];

/// The process-wide settings that can change at any time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Settings {
    /// The most that the built-in allocators may reserve on each device.
    pub(crate) limit: Option<Amount>,
    /// The least that each device's pool keeps.
    pub(crate) reserve: Option<Amount>,
    /// Above this much idle memory a stream waits for another, and the pool does not grow. A share is of the peak.
    pub(crate) max_waste: Option<Amount>,
    pub(crate) idle_release: Option<Duration>,
    /// Device memory that the cache leaves to others. `None` is the default, which depends on the device.
    pub(crate) headroom: Option<Amount>,
    /// The most host memory that the pinned pool holds.
    pub(crate) pinned_limit: Option<Amount>,
    pub(crate) group: GroupSettings,
    pub(crate) peers: Peers,
    /// `None` is the default: pages, unless compute-sanitizer is watching.
    pub(crate) vmm: Option<bool>,
    /// The name of the file that every event goes to, as it was typed.
    pub(crate) trace: Option<&'static str>,
    /// How many of the latest events a snapshot holds.
    pub(crate) history: usize,
    /// Whether each block remembers where it was allocated.
    pub(crate) stacks: bool,
    /// The name of the file that gets a snapshot when memory first runs out, as it was typed.
    pub(crate) failure_snapshot: Option<&'static str>,
    pub(crate) debug: bool,
    /// Of the blocks that get none from a scope or a stream.
    pub(crate) tag: Option<&'static str>,
    /// What these settings say of that tag.
    pub(crate) of_tag: TagSettings,
}

/// Changes the process-wide settings that `text` names. Returns the earlier ones, for [`restore`].
pub(crate) fn configure(text: &str) -> Result<Settings> {
    with_state(|state| {
        let earlier = state.settings;
        state.apply(text).map(|()| earlier)
    })?
}

/// Whether `text` sets the process's tag or its budget, even to what they are.
pub(crate) fn names_the_tag(text: &str) -> bool {
    let is_of_tag = |key| matches!(key, Key::Attachment(AttachKey::Tag) | Key::Tag(TagKey::Budget));
    settings(text).flatten().any(|setting| is_of_tag(setting.key))
}

pub(crate) fn restore(settings: Settings) {
    STATE.with(|state| state.as_mut().map(|state| state.settings = settings));
}

/// For a recording that has failed, so that naming its file again starts a new one.
pub(crate) fn forget_trace() {
    STATE.with(|state| state.as_mut().map(|state| state.settings.trace = None));
}

/// The back end that was asked for, which from now on cannot change. The caller selects one and
/// tells [`settle_backend`] how that went.
pub(crate) fn fix_backend() -> Result<BackendChoice> {
    with_state(State::fix)
}

/// The back end that is asked for so far, which this does not fix.
pub(crate) fn asked_backend() -> BackendChoice {
    with_state(|state| state.backend).unwrap_or_default()
}

/// Records the back end that was really chosen. `None` says that selection failed, so that the
/// program may ask for another.
pub(crate) fn settle_backend(chosen: Option<BackendChoice>) {
    STATE.with(|state| state.as_mut().map(|state| state.settle(chosen)));
}

/// Fails while `ACLALLOC_CONFIG` is malformed.
pub(crate) fn check_environment() -> Result<()> {
    with_state(|_| ())
}

pub(crate) fn current() -> Settings {
    // While the environment is malformed no device can be had, so nothing is being allocated.
    with_state(|state| state.settings).unwrap_or_default()
}

fn with_state<R>(access: impl FnOnce(&mut State) -> R) -> Result<R> {
    let initial = match STATE.with(|state| *state) {
        Some(state) => state,
        None => State::from_environment(&env::var_os(CONFIG_VARIABLE).unwrap_or_default())?,
    };
    Ok(STATE.with(|state| access(state.get_or_insert(initial))))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Selection {
    #[default]
    Open,
    UnderWay,
    Chosen(BackendChoice),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct State {
    backend: BackendChoice,
    selection: Selection,
    settings: Settings,
}

impl State {
    fn from_environment(text: &OsStr) -> Result<Self> {
        let mut state = Self::default();
        state
            .apply(&text.to_string_lossy())
            .map_err(|error| Error::invalid(format!("{CONFIG_VARIABLE}: {error}")))?;
        Ok(state)
    }

    fn apply(&mut self, text: &str) -> Result<()> {
        let (mut backend, mut changed) = (self.backend, self.settings);
        for setting in settings(text) {
            let setting = setting?;
            match setting.key {
                Key::Process(ProcessKey::Backend) => backend = setting.choice(&BACKENDS)?,
                Key::Process(ProcessKey::Limit) => changed.limit = setting.optional(Amount::parse)?,
                Key::Process(ProcessKey::MaxWaste) => changed.max_waste = setting.optional(Amount::parse)?,
                Key::Process(ProcessKey::IdleRelease) => {
                    changed.idle_release = setting.optional(parse_duration)?
                }
                Key::Process(ProcessKey::Headroom) => {
                    changed.headroom = Some(setting.optional(Amount::parse)?.unwrap_or(Amount::Bytes(0)))
                }
                Key::Process(ProcessKey::PinnedLimit) => {
                    changed.pinned_limit = setting.optional(Amount::parse)?
                }
                Key::Process(ProcessKey::Group) => {
                    changed.group.name = group::name(&setting, changed.group.name)?
                }
                Key::Process(ProcessKey::GroupLimit) => {
                    changed.group.limit = setting.optional(Amount::parse)?
                }
                Key::Process(ProcessKey::Guarantee) => {
                    changed.group.guarantee = setting.optional(Amount::parse)?
                }
                Key::Process(ProcessKey::GroupTimeout) => {
                    changed.group.timeout = setting.optional(parse_duration)?
                }
                Key::Process(ProcessKey::Peers) => changed.peers = setting.choice(&PEERS)?,
                Key::Process(ProcessKey::Trace) => changed.trace = insight::file(&setting, changed.trace)?,
                Key::Process(ProcessKey::History) => changed.history = insight::history(&setting)?,
                Key::Process(ProcessKey::Stacks) => changed.stacks = setting.switch()?,
                Key::Process(ProcessKey::FailureSnapshot) => {
                    changed.failure_snapshot = insight::file(&setting, changed.failure_snapshot)?
                }
                Key::Process(ProcessKey::Debug) => changed.debug = setting.switch()?,
                Key::Tag(TagKey::Reserve) => changed.reserve = setting.optional(Amount::parse)?,
                Key::Tag(TagKey::Vmm) => changed.vmm = Some(setting.switch()?),
                Key::Tag(TagKey::Budget) => changed.of_tag.read(TagKey::Budget, &setting)?,
                Key::Attachment(AttachKey::Tag) => changed.tag = tag::of_process(&setting, changed.tag)?,
                Key::Attachment(_) | Key::Model(_) => return Err(setting.misplaced()),
            }
        }
        if changed.of_tag.budget.flatten().is_some() {
            changed.tag.get_or_insert(tag::OF_UNNAMED_PROCESS);
        }
        self.ask_for(backend)?;
        self.settings = changed;
        Ok(())
    }

    fn ask_for(&mut self, wanted: BackendChoice) -> Result<()> {
        let in_use = match self.selection {
            Selection::Open => {
                self.backend = wanted;
                wanted
            }
            Selection::UnderWay => self.backend,
            Selection::Chosen(chosen) => chosen,
        };
        if wanted != self.backend && wanted != in_use {
            return Err(Error::invalid(format!(
                "bad setting \"backend={}\": the back end was fixed as {} at first use; choose it earlier, \
                 or in {CONFIG_VARIABLE}",
                wanted.name(),
                in_use.name()
            )));
        }
        Ok(())
    }

    fn fix(&mut self) -> BackendChoice {
        if self.selection == Selection::Open {
            self.selection = Selection::UnderWay;
        }
        self.backend
    }

    fn settle(&mut self, chosen: Option<BackendChoice>) {
        if !matches!(self.selection, Selection::Chosen(_)) {
            self.selection = chosen.map_or(Selection::Open, Selection::Chosen);
        }
    }
}

#[cfg(test)]
mod tests;

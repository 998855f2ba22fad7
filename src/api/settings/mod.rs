//! The settings as types. Each builder changes only the keys whose methods were called.
//!
//! ```
//! use aclalloc::settings::{Amount, Settings, TagSettings};
//!
//! Settings::new().limit(Amount::Percent(80.0)).max_waste(None).apply()?;
//! TagSettings::new().budget(Amount::gib(2)).apply_to("decoder")?;
//! # Ok::<(), aclalloc::Error>(())
//! ```
//!
//! A method has the name of its key, which `tests/objects/settings.rs` checks for every key. The values go
//! through the one parser of settings, so both forms have the same rules and errors.

mod text;
mod values;

use std::path::Path;
use std::time::Duration;

use self::text::Text;
pub use self::values::{AllocatorKind, Amount, Backend, Capture, MemoryKind, Peers};
use super::Stream;
use crate::error::Result;
use crate::router;

/// Process-wide settings.
#[derive(Clone, Debug, Default)]
#[must_use = "nothing changes until `apply`"]
pub struct Settings(Text);

impl Settings {
    /// Changes nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Where the memory is. It is fixed at first use.
    pub fn backend(self, backend: Backend) -> Self {
        Self(self.0.with("backend", backend))
    }

    /// The most that the built-in allocators reserve on each device, or `None` for no limit.
    pub fn limit(self, limit: impl Into<Option<Amount>>) -> Self {
        Self(self.0.with("limit", limit.into()))
    }

    /// The least that each device's pool keeps.
    pub fn reserve(self, floor: impl Into<Option<Amount>>) -> Self {
        Self(self.0.with("reserve", floor.into()))
    }

    /// Above this much waste a stream waits for another, and the pool does not grow. A share is of the
    /// peak of live bytes.
    pub fn max_waste(self, waste: impl Into<Option<Amount>>) -> Self {
        Self(self.0.with("max_waste", waste.into()))
    }

    /// Releases the memory that has been idle for this long.
    pub fn idle_release(self, after: impl Into<Option<Duration>>) -> Self {
        Self(self.0.with("idle_release", after.into()))
    }

    /// Device memory that the pool leaves to others, unless live blocks need it.
    pub fn headroom(self, headroom: Amount) -> Self {
        Self(self.0.with("headroom", headroom))
    }

    /// The most host memory that the pinned pool holds, or `None` for no limit.
    pub fn pinned_limit(self, limit: impl Into<Option<Amount>>) -> Self {
        Self(self.0.with("pinned_limit", limit.into()))
    }

    /// Joins the processes that share their devices under this name, or with a `/` in this folder.
    pub fn group<'a>(self, name: impl Into<Option<&'a str>>) -> Self {
        Self(self.0.with("group", name.into()))
    }

    /// The most that the group holds on each device, or `None` for all of it.
    pub fn group_limit(self, limit: impl Into<Option<Amount>>) -> Self {
        Self(self.0.with("group_limit", limit.into()))
    }

    /// What this process can always get of each device, whatever the rest of its group does.
    pub fn guarantee(self, guarantee: impl Into<Option<Amount>>) -> Self {
        Self(self.0.with("guarantee", guarantee.into()))
    }

    /// How long a request waits for the group's other members to make room.
    pub fn group_timeout(self, timeout: Duration) -> Self {
        Self(self.0.with("group_timeout", timeout))
    }

    /// Which other devices may use the pool's pages.
    pub fn peers(self, peers: Peers) -> Self {
        Self(self.0.with("peers", peers))
    }

    /// Whether the pool maps pages, or else takes `cuMemAlloc` segments.
    pub fn vmm(self, is_on: bool) -> Self {
        Self(self.0.with("vmm", is_on))
    }

    /// The tag of the blocks that get none from a scope or a stream.
    pub fn tag<'a>(self, name: impl Into<Option<&'a str>>) -> Self {
        Self(self.0.with("tag", name.into()))
    }

    /// That tag's most live bytes on each device. Without [`Settings::tag`], it is named `process`.
    pub fn budget(self, budget: impl Into<Option<Amount>>) -> Self {
        Self(self.0.with("budget", budget.into()))
    }

    /// Records every allocation and free to this file. In its name, `%p` is the process id.
    pub fn trace(self, path: impl AsRef<Path>) -> Self {
        Self(self.0.with("trace", path.as_ref()))
    }

    /// Ends the recording.
    pub fn no_trace(self) -> Self {
        Self(self.0.with("trace", false))
    }

    /// How many of the latest events a snapshot holds.
    pub fn history(self, events: usize) -> Self {
        Self(self.0.with("history", events))
    }

    /// Whether each block remembers where it was allocated.
    pub fn stacks(self, is_on: bool) -> Self {
        Self(self.0.with("stacks", is_on))
    }

    /// Writes a snapshot to this file when memory first runs out. In its name, `%p` is the process id.
    pub fn failure_snapshot<'a>(self, path: impl Into<Option<&'a Path>>) -> Self {
        Self(self.0.with("failure_snapshot", path.into()))
    }

    /// Whether to look for overruns, writes after free and leaks.
    pub fn debug(self, is_on: bool) -> Self {
        Self(self.0.with("debug", is_on))
    }

    /// Changes all the settings, or after an error none. See [`configure`](crate::configure).
    pub fn apply(&self) -> Result<()> {
        router::configure(self.text()?)
    }

    /// The settings as a string, such as for a child process's `ACLALLOC_CONFIG`.
    pub fn text(&self) -> Result<&str> {
        self.0.get()
    }
}

/// The settings of a tag, which hold on each device apart.
#[derive(Clone, Debug, Default)]
#[must_use = "nothing changes until `apply_to`"]
pub struct TagSettings(Text);

impl TagSettings {
    /// Changes nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most live bytes, or `None` for no budget.
    pub fn budget(self, budget: impl Into<Option<Amount>>) -> Self {
        Self(self.0.with("budget", budget.into()))
    }

    /// Memory that is mapped at once, never trimmed and never lent to another tag.
    pub fn reserve(self, floor: impl Into<Option<Amount>>) -> Self {
        Self(self.0.with("reserve", floor.into()))
    }

    /// As [`Settings::vmm`], for this tag alone.
    pub fn vmm(self, is_on: bool) -> Self {
        Self(self.0.with("vmm", is_on))
    }

    /// Whether the model of this name never sleeps.
    pub fn pinned(self, is_on: bool) -> Self {
        Self(self.0.with("pinned", is_on))
    }

    /// The promise that the model's loaded blocks change only while it is loading, so that one backup serves
    /// all its sleeps.
    pub fn read_only(self, is_on: bool) -> Self {
        Self(self.0.with("read_only", is_on))
    }

    /// Whether the model's bytes are dropped when it sleeps, and so are undefined when it wakes.
    pub fn discard(self, is_on: bool) -> Self {
        Self(self.0.with("discard", is_on))
    }

    /// Changes all the settings, or after an error none. The tag is made if it is new.
    pub fn apply_to(&self, tag: &str) -> Result<()> {
        router::configure_tag(tag, self.text()?)
    }

    /// The settings as a string.
    pub fn text(&self) -> Result<&str> {
        self.0.get()
    }
}

/// The settings of a built-in allocator on one stream.
#[derive(Clone, Debug, Default)]
#[must_use = "nothing changes until `apply_to`"]
pub struct AttachSettings(Text);

impl AttachSettings {
    /// The pool, with its defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Which built-in allocator serves the stream.
    pub fn allocator(self, allocator: AllocatorKind) -> Self {
        Self(self.0.with("allocator", allocator))
    }

    /// Which memory it hands out.
    pub fn memory(self, memory: MemoryKind) -> Self {
        Self(self.0.with("memory", memory))
    }

    /// Whether failed allocations stay out of the log.
    pub fn quiet(self, is_on: bool) -> Self {
        Self(self.0.with("quiet", is_on))
    }

    /// How the library learns that the stream is being captured.
    pub fn capture(self, capture: Capture) -> Self {
        Self(self.0.with("capture", capture))
    }

    /// The tag of the stream's blocks.
    pub fn tag(self, name: &str) -> Self {
        Self(self.0.with("tag", name))
    }

    /// Changes the settings of the stream's tag. A stream with none gets a tag of its own.
    pub fn tag_settings(self, settings: &TagSettings) -> Self {
        Self(self.0.and(&settings.0))
    }

    /// Makes such an allocator the stream's. See [`Stream::attach`].
    pub fn apply_to(&self, stream: &Stream) -> Result<()> {
        stream.attach(self.text()?)
    }

    /// The settings as a string, such as for [`Allocator::built_in`](crate::Allocator::built_in).
    pub fn text(&self) -> Result<&str> {
        self.0.get()
    }
}

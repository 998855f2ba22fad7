//! The types of a snapshot, which the library writes and the command reads. `docs/traces.md` describes them.
//!
//! A reader skips fields and actions that it does not know, and takes defaults for those that came later.

#![forbid(unsafe_code)]

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use super::frame::Frame;
#[cfg(feature = "cli")]
pub use super::frame::site_of;
pub use super::numbers::Whole;
#[cfg(feature = "cli")]
pub use super::numbers::exact;
use super::numbers::{hexadecimal, optional, whole};

pub const FORMAT: &str = "aclalloc-snapshot";
/// That of a snapshot with stacks. One without has version 1.
pub const NEWEST_VERSION: u64 = 2;
/// Stands in for the thread of every event since the program began to exit, in a recording too. It is no
/// row of its own, so that RMM's tools can read the recording.
pub const TEARDOWN_THREAD: u32 = u32::MAX;

pub type Text = Cow<'static, str>;
/// Places in the list of frames, from the innermost call.
pub type Stack = Vec<Whole<u32>>;

/// `History` is a list of [`Event`]s. It can be millions long, so each user chooses how to hold it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Snapshot<History = Vec<Event>> {
    pub format: Text,
    #[serde(deserialize_with = "whole")]
    pub version: u64,
    /// Since 1970, like every time.
    #[serde(default, deserialize_with = "optional")]
    pub time_us: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub frames: Vec<Frame>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stacks: Vec<Stack>,
    pub devices: Vec<Device<History>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Device<History = Vec<Event>> {
    /// -1 is the CPU.
    #[serde(deserialize_with = "whole")]
    pub device: i32,
    #[serde(default)]
    pub stats: BTreeMap<Text, Whole<u64>>,
    #[serde(default)]
    pub segments: Vec<Segment>,
    pub blocks: Vec<Block>,
    /// The stacks whose live bytes have kept growing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub growing_stacks: Vec<Whole<u32>>,
    /// The first request that failed and the latest ones, whether or not the history has them too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<Event>,
    pub history: History,
}

/// A run of the pool's memory.
#[derive(Debug, Serialize, Deserialize)]
pub struct Segment {
    #[serde(with = "hexadecimal")]
    pub address: u64,
    #[serde(deserialize_with = "whole")]
    pub size: u64,
    pub tag: Option<Text>,
    #[serde(default)]
    pub asleep: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Block {
    #[serde(with = "hexadecimal")]
    pub address: u64,
    #[serde(deserialize_with = "whole")]
    pub size: u64,
    #[serde(with = "hexadecimal")]
    pub stream: u64,
    pub tag: Option<Text>,
    /// A built-in one's name, or [`Block::USERS`].
    #[serde(default)]
    pub allocator: Text,
    /// A place in the list of stacks.
    #[serde(default, deserialize_with = "optional", skip_serializing_if = "Option::is_none")]
    pub stack: Option<u32>,
}

impl Block {
    /// The allocator of a block that a user's own has handed out.
    pub const USERS: &str = "user";
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Event {
    #[serde(default)]
    pub action: Action,
    #[serde(with = "hexadecimal")]
    pub address: u64,
    #[serde(deserialize_with = "whole")]
    pub size: u64,
    #[serde(with = "hexadecimal")]
    pub stream: u64,
    pub tag: Option<Text>,
    #[serde(default, deserialize_with = "whole")]
    pub thread: u32,
    #[serde(default, deserialize_with = "optional")]
    pub time_us: Option<u64>,
    /// A free has the stack of its block's allocation.
    #[serde(default, deserialize_with = "optional", skip_serializing_if = "Option::is_none")]
    pub stack: Option<u32>,
    /// Only of a failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub room: Option<Room>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Allocate,
    Free,
    #[serde(rename = "allocate failure")]
    Failure,
    /// Of a later release.
    #[default]
    #[serde(other)]
    Unknown,
}

/// How a device stood when a request failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Room {
    #[serde(deserialize_with = "whole")]
    pub live_bytes: u64,
    #[serde(deserialize_with = "whole")]
    pub reserved_bytes: u64,
    /// The most that the process could have reserved, given its limit and what others held.
    #[serde(deserialize_with = "whole")]
    pub capacity_bytes: u64,
    /// The budget of the request's tag, if that was in the way.
    #[serde(default, deserialize_with = "optional", skip_serializing_if = "Option::is_none")]
    pub budget_bytes: Option<u64>,
}

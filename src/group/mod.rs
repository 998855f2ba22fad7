//! Other processes: the ledger that they keep together, and their messages.
//!
//! # Invariant
//!
//! A member takes a grant before it gets physical memory, and the grants of a device add up to at most the
//! group's limit. No member ever waits for another in order to read or write the ledger, so one that is
//! stopped holds up nobody. The kernel says who is alive.

#![deny(unsafe_code)]

mod calls;
mod connection;
pub(crate) mod export;
mod folder;
mod grants;
mod ledger;
mod listener;
mod member;
mod message;
#[cfg(feature = "cli")]
pub(crate) mod outside;
mod presence;
mod record;
pub(crate) mod requests;
mod seat;
pub(crate) mod shared;
mod standing;
#[allow(unsafe_code, reason = "two system calls that no safe wrapper offers")]
mod system;
#[cfg(test)]
mod tests;
mod whereabouts;
mod wire;

pub(crate) use self::calls::{Answers, Place};
pub(crate) use self::connection::Connection;
pub(crate) use self::grants::{Grants, Want};
pub(crate) use self::member::{command, follow_name, join, settings, timeout};
pub(crate) use self::message::{Kind, Message, malformed};
pub(crate) use self::record::{Figures, MemberId, Record};
pub(crate) use self::seat::over_group_limit;
pub(crate) use self::standing::Standing;

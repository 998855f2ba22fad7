//! The allocators that need no pool.

#![forbid(unsafe_code)]

pub(crate) mod direct;
pub(crate) mod local;
pub(crate) mod order;
pub(crate) mod user;

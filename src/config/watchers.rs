//! The sockets on which `aclalloc run` listens for a use of the pool.

use std::env;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;

/// Abstract names with colons between them, one for each `aclalloc run` that this process is under.
pub const WATCHERS_VARIABLE: &str = "ACLALLOC_RUN_WATCHERS";

pub(crate) fn watchers() -> Vec<SocketAddr> {
    let names = env::var(WATCHERS_VARIABLE).unwrap_or_default();
    names.split(':').filter(|name| !name.is_empty()).flat_map(SocketAddr::from_abstract_name).collect()
}

//! The scopes that C programs hold, by number, so that a stale handle is an error.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::books::scope::Scope;
use crate::error::{Error, Result};
use crate::process::Inherited;

/// With the last number that was given out.
static HANDLES: Inherited<(u64, BTreeMap<u64, Scope>)> = Inherited::new((0, BTreeMap::new()));

pub(super) fn insert(scope: Scope) -> u64 {
    HANDLES.with(|(last, scopes)| {
        *last += 1;
        scopes.insert(*last, scope);
        *last
    })
}

/// For a scope that may be opened.
pub(super) fn get(handle: u64) -> Result<Scope> {
    let scope = peek(handle)?;
    let has_begun = scope.await_turn(Duration::ZERO)?;
    has_begun
        .then_some(scope)
        .ok_or_else(|| Error::invalid("it is not this caller's turn yet; call aclallocAwaitModel"))
}

pub(super) fn peek(handle: u64) -> Result<Scope> {
    HANDLES.with(|(_, scopes)| scopes.get(&handle).cloned()).ok_or_else(|| stale(handle))
}

pub(super) fn remove(handle: u64) -> Result<()> {
    HANDLES.with(|(_, scopes)| scopes.remove(&handle)).map(drop).ok_or_else(|| stale(handle))
}

fn stale(handle: u64) -> Error {
    Error::invalid(format!("the scope handle {handle} was released, or was never given out"))
}

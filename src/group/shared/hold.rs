//! The copies that this member holds, and hands on.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::messages::{AskForCopy, Holding};
use crate::error::Result;
use crate::group::connection::Connection;
use crate::group::grants::Grants;
use crate::group::message::Message;
use crate::process::{PerProcess, Unforked};
use crate::sync::Mutex;

const SEND_PATIENCE: Duration = Duration::from_secs(5);

/// A forked child must not keep a GPU's memory alive with a descriptor that it cannot use.
pub(crate) type File = Arc<Unforked<OwnedFd>>;

/// By the device's stable id and the entry.
type Shown = HashMap<(String, u64), (Holding, Option<File>)>;

static SHOWN: PerProcess<Mutex<Shown>> = PerProcess::new(Mutex::default);

/// This member's record of a copy, by which that counts against the group. Dropping it ends both.
pub(crate) struct Hold {
    grants: &'static Grants,
    name: (String, u64),
    holding: Holding,
}

impl Hold {
    /// Only the first of a copy can be refused for lack of room.
    pub(super) fn new(
        grants: &'static Grants,
        name: (String, u64),
        holding: Holding,
        bytes: usize,
    ) -> Result<Self> {
        grants.hold_shared(name.1, bytes).map(|()| Self { grants, name, holding })
    }

    /// Tells those who ask that the copy is being filled.
    pub(super) fn show(&self) {
        SHOWN.get().lock().insert(self.name.clone(), (self.holding.clone(), None));
    }

    /// From now on, those who ask get the memory.
    pub(crate) fn publish(&self, file: File) {
        let holding = Holding { is_published: true, ..self.holding.clone() };
        SHOWN.get().lock().insert(self.name.clone(), (holding, Some(file)));
    }

    /// The copy still counts, but is handed on no more.
    pub(crate) fn hide(&self) {
        let shown = SHOWN.get().lock().remove(&self.name);
        drop(shown);
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.hide();
        self.grants.release_shared(self.name.1);
    }
}

/// For an [`AskForCopy`]. It needs no device, and no lock that is held for long.
pub(crate) fn answer(request: &Message, caller: &Connection) -> Result<()> {
    let AskForCopy { device, entry, wants_file } = request.read()?;
    let (holding, file) = SHOWN.get().lock().get(&(device, entry)).cloned().unwrap_or_default();
    let files = Vec::from_iter(file.iter().filter(|_| wants_file).map(|file| file.as_fd()));
    caller.send_with(&holding, &files, Instant::now() + SEND_PATIENCE)
}

//! The copies that this member holds, and hands on.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::messages::{AskForCopy, Holding};
use crate::error::Result;
use crate::group::calls::Place;
use crate::group::connection::Connection;
use crate::group::grants::Grants;
use crate::group::member::settings;
use crate::group::message::Message;
use crate::process::{PerProcess, Unforked};
use crate::sync::Mutex;

const SEND_PATIENCE: Duration = Duration::from_secs(5);

/// A forked child must not keep a GPU's memory alive with a descriptor that it cannot use.
pub(crate) type File = Arc<Unforked<OwnedFd>>;

/// A process that has changed its group may still hold copies of the former one.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Name {
    group: String,
    device: String,
    entry: u64,
}

type Shown = HashMap<Name, (Holding, Option<File>)>;

static SHOWN: PerProcess<Mutex<Shown>> = PerProcess::new(Mutex::default);

/// This member's record of a copy, by which that counts against the group. Dropping it ends both.
pub(crate) struct Hold {
    grants: &'static Grants,
    name: Name,
    holding: Holding,
}

impl Hold {
    /// Only the first of a copy can be refused for lack of room.
    pub(super) fn new(
        grants: &'static Grants,
        place: &Place,
        entry: u64,
        holding: Holding,
        bytes: usize,
    ) -> Result<Self> {
        let name = Name { group: place.folder.name().to_owned(), device: place.device.clone(), entry };
        grants.hold_shared(&name.group, entry, bytes).map(|()| Self { grants, name, holding })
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
        self.grants.release_shared(&self.name.group, self.name.entry);
    }
}

/// For an [`AskForCopy`]. It needs no device, and no lock that is held for long.
pub(crate) fn answer(request: &Message, caller: &Connection) -> Result<()> {
    let AskForCopy { device, entry, wants_file } = request.read()?;
    let name = Name { group: settings().name.unwrap_or_default().to_owned(), device, entry };
    let (holding, file) = SHOWN.get().lock().get(&name).cloned().unwrap_or_default();
    let files = Vec::from_iter(file.iter().filter(|_| wants_file).map(|file| file.as_fd()));
    caller.send_with(&holding, &files, Instant::now() + SEND_PATIENCE)
}

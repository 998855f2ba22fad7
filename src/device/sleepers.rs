//! What is asleep, kept where a fault can be blamed on it: by the signal handler, or by a GPU's next error.

use std::ops::Range;
use std::sync::Arc;

use super::faults::{Hazard, Watch};
use super::{Address, Device};
use crate::process::{self, Inherited};

const CURE: &str = "use a model's memory only while it is active, and a tag's only while it is awake";

static ALL: Inherited<Vec<Arc<Sleeper>>> = Inherited::new(Vec::new());

struct Sleeper {
    /// Such as `tag "weights"`.
    name: String,
    /// The number of the model that it is a part of.
    model: Option<u32>,
    epoch: u32,
    is_on_host: bool,
}

/// Lists some addresses as asleep for as long as it lives.
pub(crate) struct Notice {
    sleeper: Arc<Sleeper>,
    _watch: Option<Watch>,
}

impl Notice {
    pub(crate) fn new(
        device: Device,
        name: String,
        model: Option<u32>,
        runs: Vec<Range<Address>>,
    ) -> Option<Self> {
        if runs.is_empty() {
            return None;
        }
        let line = |verb| format!("aclalloc: the program {verb} memory of {name}, which is asleep; {CURE}\n");
        let _watch = device.is_host().then(|| {
            Watch::new(Hazard {
                runs,
                when_touched: line("has touched"),
                when_in_doubt: Some(line("may have touched")),
            })
        });
        let sleeper =
            Arc::new(Sleeper { name, model, epoch: process::epoch(), is_on_host: device.is_host() });
        ALL.with(|all| all.push(Arc::clone(&sleeper)));
        Some(Self { sleeper, _watch })
    }
}

impl Drop for Notice {
    fn drop(&mut self) {
        ALL.with(|all| all.retain(|sleeper| !Arc::ptr_eq(sleeper, &self.sleeper)));
    }
}

/// Whether some of the model was asleep when this process was forked, and so is not there to be woken.
pub(crate) fn was_asleep_at_fork(model: u32) -> bool {
    let is_inherited =
        |sleeper: &Arc<Sleeper>| sleeper.model == Some(model) && sleeper.epoch != process::epoch();
    process::epoch() > 0 && ALL.with(|all| all.iter().any(is_inherited))
}

/// What to add to the error of a fault on a GPU.
pub(super) fn as_suspects() -> String {
    let mut names: Vec<_> =
        ALL.with(|all| all.iter().filter(|each| !each.is_on_host).map(|each| each.name.clone()).collect());
    names.sort_unstable();
    names.dedup();
    if names.is_empty() {
        String::new()
    } else {
        format!("; asleep at the time: {}; {CURE}", names.join(", "))
    }
}

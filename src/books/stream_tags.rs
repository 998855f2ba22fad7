//! The tags that attachments get by themselves. Each keeps its slot, and its kind of memory. So where streams
//! come and go, one that has ended and is empty is handed on.

use super::tag::{Held, TagId, with_names};
use super::{Books, naming};
use crate::config::TagSettings;
use crate::device::RawStream;
use crate::error::Result;
use crate::process::{Inherited, PerProcess};
use crate::sync::Mutex;

/// So many streams get a tag that bears their handle for good.
const LASTING: usize = 256;

static STATE: Inherited<State> = Inherited::new(State { made: 0, ended: Vec::new() });

/// Until a tag that is being handed on has its new alias, a stream with the old one's handle would find it too.
static TAKING: PerProcess<Mutex<()>> = PerProcess::new(Mutex::default);

struct State {
    made: usize,
    ended: Vec<TagId>,
}

/// The tag that goes by the stream's handle, and whether it was another stream's until now.
pub(crate) fn take(stream: RawStream, settings: TagSettings) -> Result<(TagId, bool)> {
    let _taking = TAKING.get().lock();
    let name = format!("stream {:#x}", stream.0);
    let is_empty = |tag| {
        Books::all().all(|books| books.accounts.of(tag).is_none_or(|account| account.usage().live == 0))
    };
    if let Ok(tag) = naming::find(&name).map(Held::keep) {
        STATE.with(|state| state.ended.retain(|&ended| ended != tag));
        return Ok((tag, false));
    }
    let mut ended = STATE.with(|state| state.ended.clone());
    ended.retain(|&tag| tag.settings().vmm == settings.vmm && is_empty(tag));
    let (spare, number) = STATE.with(|state| {
        let spare = state.ended.iter().position(|tag| ended.contains(tag)).map(|at| state.ended.remove(at));
        state.made += usize::from(spare.is_none());
        (spare, state.made)
    });
    let named = |name: &str| naming::hold_for(name, settings).map(Held::keep);
    let tag = match spare {
        None if number <= LASTING => return named(&name).map(|tag| (tag, false)),
        None => named(&format!("stream #{}", number - LASTING))?,
        Some(tag) => tag,
    };
    Books::all()
        .filter_map(|books| books.accounts.of(tag))
        .for_each(|account| account.resume(Default::default()));
    with_names(|names| *names.alias_of(tag) = Some(name));
    Ok((tag, spare.is_some()))
}

/// For a tag whose attachment has ended, or was never made.
pub(crate) fn end(tag: TagId) {
    super::edit_tag(tag, |settings| TagSettings { budget: None, reserve: None, ..settings });
    if with_names(|names| names.alias_of(tag).is_some()) {
        STATE.with(|state| state.ended.extend((!state.ended.contains(&tag)).then_some(tag)));
    }
}

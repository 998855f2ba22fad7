//! Finds a tag by its name, and gives a new name the slot of one that is spent.

use std::ffi::CStr;
use std::sync::Arc;

use super::Books;
use super::account::Account;
use super::tag::names::{MAX_TAGS, Past};
use super::tag::{self, Held, TagId, with_names};
use crate::common::text::quoted;
use crate::config::{MAX_TAG_NAME_BYTES, TagSettings};
use crate::error::{Error, Result};
use crate::process::PerProcess;
use crate::sync::Mutex;

/// So many names keep their slots however spent they are, and with them their caches and their metrics.
const UNSHARED_SLOTS: usize = 32;

/// Held while a name gets a slot.
static SETTLING: PerProcess<Mutex<()>> = PerProcess::new(Mutex::default);

/// The tag of this name, which is made if it is new.
pub(crate) fn hold(name: &str) -> Result<Held> {
    hold_for(name, TagSettings::default())
}

/// Likewise for a tag that is about to get these settings.
pub(crate) fn hold_for(name: &str, settings: TagSettings) -> Result<Held> {
    let present = || tag::hold_found(|names| names.slot_of(name));
    if let Some(held) = present() {
        return Ok(held);
    }
    if name.is_empty() || name.len() > MAX_TAG_NAME_BYTES || name.contains('\0') {
        return Err(Error::invalid(format!(
            "a tag's name has 1 to {MAX_TAG_NAME_BYTES} bytes, none of them NUL"
        )));
    }
    let _settling = SETTLING.get().lock();
    let settle = || {
        let slots = with_names(|names| names.slot_count());
        // A spent slot's cache may be of the wrong kind.
        let may_share = slots >= MAX_TAGS || (slots >= UNSHARED_SLOTS && settings.vmm.is_none());
        let spent = may_share.then(vacate_spent_slot).flatten();
        let slot = spent.or_else(|| (slots < MAX_TAGS).then(|| tag::new_slot(None))?)?;
        let past = with_names(|names| names.past_of(name)).unwrap_or_default();
        Books::all().for_each(|books| resume(books, slot, &past));
        tag::hold_found(|names| Some(names.settle(name, slot)))
    };
    present().or_else(|| tag::hold_found(|names| names.slot_by_alias(name))).or_else(settle).ok_or_else(|| {
        Error::invalid(format!(
            "{MAX_TAGS} tags have blocks, settings or open scopes already; free some, or use their names again"
        ))
    })
}

/// The latest to be used is the likeliest to have a cache that suits the next.
fn vacate_spent_slot() -> Option<TagId> {
    let vacate = |&unused: &(u64, TagId)| {
        let accounts = || Books::all().filter_map(|books| Some((books, books.accounts.get(unused.1)?)));
        accounts().all(|(_, account)| account.is_spent()) && {
            let past = accounts().map(|(books, account)| (books.device.ordinal(), account.past())).collect();
            with_names(|names| names.vacate(unused, past))
        }
    };
    with_names(|names| names.unused()).into_iter().find(vacate).map(|(_, slot)| slot)
}

fn resume(books: &Books, slot: TagId, past: &[Past]) {
    match past.iter().find(|(device, _)| *device == books.device.ordinal()) {
        Some(&(_, figures)) => books.accounts.of(slot).inspect(|account| account.resume(figures)),
        None => books.accounts.get(slot).inspect(|account| account.resume(Default::default())),
    };
}

/// A tag that was named before.
pub(crate) fn find(name: &str) -> Result<Held> {
    let present = tag::hold_found(|names| names.slot_of(name).or_else(|| names.slot_by_alias(name)));
    present.map_or_else(|| past_of(name).and_then(|_| hold(name)), Ok)
}

/// Reads a tag's account. One that has lost its slot does not get another for that.
pub(crate) fn read_account<T>(name: &str, books: &Books, read: impl FnOnce(&Account) -> T) -> Result<T> {
    let Ok(past) = past_of(name) else {
        return Ok(read(books.accounts.of(find(name)?.id()).expect("it is a tag")));
    };
    let (account, here) = (Account::default(), past.iter().find(|past| past.0 == books.device.ordinal()));
    account.resume(here.map(|past| past.1).unwrap_or_default());
    Ok(read(&account))
}

fn past_of(name: &str) -> Result<Vec<Past>> {
    with_names(|names| names.past_of(name)).ok_or_else(|| {
        let name = quoted(name, MAX_TAG_NAME_BYTES);
        Error::invalid(format!("there is no tag {name}; pass NULL for all blocks"))
    })
}

/// Lowers the peaks of all tags on a device to the present values.
pub(crate) fn reset_peaks(books: &Books) {
    books.accounts.all().iter().for_each(|(_, account)| account.reset_peaks());
    let device = books.device.ordinal();
    with_names(|names| {
        names.all_pasts().filter(|past| past.0 == device).for_each(|past| Account::clear_peaks(&mut past.1));
    });
}

/// The names of all tags, in alphabetical order. Of the spent ones, the latest 4,096 are remembered.
pub fn tags() -> Vec<String> {
    with_names(|names| names.sorted())
}

/// The name of the tag that was made after `index` others.
pub(crate) fn name_at(index: usize) -> Option<Arc<str>> {
    with_names(|names| names.made_at(index))
}

/// The same string for as long as the name is remembered.
pub(crate) fn c_name(name: &str) -> Option<Arc<CStr>> {
    with_names(|names| names.c_name(name))
}

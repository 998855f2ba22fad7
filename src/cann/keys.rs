//! Buffers from `aclrtMalloc` that processes share by a key.

use std::collections::HashMap;
use std::ops::Range;

use super::lifetime::Lifetime;
use super::memory::{self, Space};
use super::peers;
use super::pending::{PendingWork, wait_for_work_around};
use crate::common::text::quoted;
use crate::device::{self, Address, Device, Residence};
use crate::error::{Error, Result};
use crate::group::export::{self, Admission, Offer, Parcel, Purpose};
use crate::process::PerProcess;
use crate::router::windows::Window;
use crate::sync::Mutex;

/// With the NUL at its end.
pub(crate) const KEY_ROOM: usize = 65;
const KEY_START: &str = "aclalloc_";
const TOKEN_DIGITS: usize = 16;

enum Side {
    /// The offer ends when the allocation, which starts at `base`, is freed.
    Exported {
        base: Address,
        offer: Option<Offer>,
    },
    Imported(Window),
}

/// Where a key's bytes are in this process.
#[derive(Clone)]
struct Reach {
    address: Address,
    /// Of the device that has allocated or mapped them here.
    lifetime: Lifetime,
    /// The stable id of the exporter's device.
    home: String,
}

/// It stays until each export and import of the key has been closed.
struct Open {
    side: Side,
    reach: Reach,
    count: usize,
}

/// By token.
static KEYS: PerProcess<Mutex<HashMap<u64, Open>>> = PerProcess::new(Mutex::default);

fn token_of(key: &str) -> Result<u64> {
    let digits = key.strip_prefix(KEY_START).filter(|digits| digits.len() == TOKEN_DIGITS);
    let token = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
    token.ok_or_else(|| {
        Error::refused(format!("{} is no key from aclrtIpcMemGetExportKey", quoted(key, KEY_ROOM)))
    })
}

/// The host moves memory as it is first exported, and a host function that wrote it meanwhile would lose bytes.
pub(super) fn wait_before_export(device: Device) -> Result<()> {
    if device.is_host() { PendingWork::around(device)?.wait(None) } else { Ok(()) }
}

/// Returns the key.
pub(crate) fn export(bytes: Range<Address>, admission: Admission) -> Result<String> {
    let (address, size) = (bytes.start, bytes.len());
    let (whole, device) = match memory::holding(address) {
        Some((whole, Residence::Device(device))) if bytes.end <= whole.end => (whole, device),
        _ => {
            return Err(Error::refused(format!(
                "{size} bytes at {address:#x} do not lie in one allocation that this process has from aclrtMalloc"
            )));
        }
    };
    wait_before_export(device)?;
    let parcel = Parcel::of_allocation(device, address, size)?;
    let reach = Reach { address, lifetime: Lifetime::begin(device), home: parcel.contents.device.clone() };
    let offer = Offer::new(Purpose::Buffer, admission, move |_| parcel.try_clone())?;
    let (token, side) = (offer.token, Side::Exported { base: whole.start, offer: Some(offer) });
    KEYS.get().lock().insert(token, Open { side, reach, count: 1 });
    Ok(format!("{KEY_START}{token:0TOKEN_DIGITS$x}"))
}

pub(crate) fn admit(key: &str, pids: &[i32]) -> Result<()> {
    export::admit(token_of(key)?, Purpose::Buffer, pids)
}

/// A key that this process has open already gives the same address.
pub(crate) fn import(device: Device, key: &str, enables_peer_access: bool) -> Result<Address> {
    let reach = open(device, token_of(key)?)?;
    if enables_peer_access {
        enable_peer_access(device, &reach).inspect_err(|_| drop(close(key)))?;
    }
    Ok(reach.address)
}

fn open(device: Device, token: u64) -> Result<Reach> {
    if let Some(reach) = KEYS.get().lock().get_mut(&token).and_then(Open::again) {
        return Ok(reach);
    }
    let (window, home) = Window::receive(device, token, Purpose::Buffer)?;
    let reach = Reach { address: window.bytes().start, lifetime: Lifetime::begin(device), home };
    let mut keys = KEYS.get().lock();
    // Another thread may have been quicker.
    if let Some(reach) = keys.get_mut(&token).and_then(Open::again) {
        return Ok(reach);
    }
    // The imports that a reset has ended can still be closed.
    let count = 1 + keys.get(&token).map_or(0, |ended| ended.count);
    keys.insert(token, Open { side: Side::Imported(window), reach: reach.clone(), count });
    Ok(reach)
}

fn enable_peer_access(user: Device, reach: &Reach) -> Result<()> {
    for ordinal in (0..device::count()? as i32).filter(|&other| other != user.ordinal()) {
        let owner = device::get(ordinal)?;
        if device::same(owner, reach.lifetime.device) || owner.stable_id()? == reach.home {
            peers::set_access(user, owner, true)?;
        }
    }
    Ok(())
}

impl Open {
    /// Counts another import, unless the memory is gone.
    fn again(&mut self) -> Option<Reach> {
        if matches!(self.side, Side::Exported { offer: None, .. }) || self.reach.lifetime.is_over() {
            return None;
        }
        self.count += 1;
        Some(self.reach.clone())
    }
}

/// An importer waits for the work that could be using the memory.
pub(crate) fn close(key: &str) -> Result<()> {
    let token = token_of(key)?;
    let importer = match KEYS.get().lock().get(&token) {
        Some(Open { side: Side::Imported(_), reach, count: 1 }) => Some(reach.lifetime.device),
        _ => None,
    };
    importer.map_or(Ok(()), |device| wait_for_work_around(device, &[]))?;
    let mut keys = KEYS.get().lock();
    let open =
        keys.get_mut(&token).ok_or_else(|| Error::refused(format!("{key:?} is not open in this process")))?;
    open.count -= 1;
    let closed = if open.count == 0 { keys.remove(&token) } else { None };
    drop(keys);
    if let Some(Open { side: Side::Imported(window), .. }) = closed {
        window.close();
    }
    Ok(())
}

/// Frees an allocation by `free`, and ends its offers if that succeeds. Their keys can still be closed.
pub(crate) fn free_with(freed: Address, free: fn(Address, Space) -> Result<()>) -> Result<()> {
    // Found first, since another thread may get the address and export it as soon as it is free.
    let is_of_it =
        |open: &Open| matches!(open.side, Side::Exported { base, offer: Some(_) } if base == freed);
    let tokens: Vec<_> =
        KEYS.get().lock().iter().filter_map(|(&token, open)| is_of_it(open).then_some(token)).collect();
    free(freed, Space::Device)?;
    for token in tokens {
        if let Some(Open { side: Side::Exported { offer, .. }, .. }) = KEYS.get().lock().get_mut(&token) {
            *offer = None;
        }
    }
    Ok(())
}

//! Buffers from `aclrtMalloc` that processes share by a key.

use std::collections::HashMap;
use std::ops::Range;

use super::pending::{PendingWork, wait_for_work_around};
use super::{memory, peers};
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
        address: Address,
        offer: Option<Offer>,
    },
    Imported {
        device: Device,
        window: Window,
    },
}

/// The side stays until each export and import of the key has been closed.
struct Open {
    side: Side,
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
    let offer = Offer::new(Purpose::Buffer, admission, move |_| parcel.try_clone())?;
    let (token, side) = (offer.token, Side::Exported { base: whole.start, address, offer: Some(offer) });
    KEYS.get().lock().insert(token, Open { side, count: 1 });
    Ok(format!("{KEY_START}{token:0TOKEN_DIGITS$x}"))
}

pub(crate) fn admit(key: &str, pids: &[i32]) -> Result<()> {
    export::admit(token_of(key)?, Purpose::Buffer, pids)
}

/// A key that this process has open already gives the same address.
pub(crate) fn import(device: Device, key: &str, enables_peer_access: bool) -> Result<Address> {
    let token = token_of(key)?;
    if let Some(address) = KEYS.get().lock().get_mut(&token).and_then(Open::again) {
        return Ok(address);
    }
    let (window, home) = Window::receive(device, token, Purpose::Buffer)?;
    for ordinal in
        (0..device::count()? as i32).filter(|&other| enables_peer_access && other != device.ordinal())
    {
        let owner = device::get(ordinal)?;
        if owner.stable_id()? == home {
            peers::set_access(device, owner, true)?;
        }
    }
    let (address, mut keys) = (window.bytes().start, KEYS.get().lock());
    // Another thread may have been quicker.
    Ok(keys.get_mut(&token).and_then(Open::again).unwrap_or_else(|| {
        keys.insert(token, Open { side: Side::Imported { device, window }, count: 1 });
        address
    }))
}

impl Open {
    fn again(&mut self) -> Option<Address> {
        let address = match &self.side {
            Side::Exported { address, offer, .. } => offer.as_ref().map(|_| *address)?,
            Side::Imported { window, .. } => window.bytes().start,
        };
        self.count += 1;
        Some(address)
    }
}

/// An importer waits for the work that could be using the memory.
pub(crate) fn close(key: &str) -> Result<()> {
    let token = token_of(key)?;
    let importer = match KEYS.get().lock().get(&token) {
        Some(&Open { side: Side::Imported { device, .. }, count: 1 }) => Some(device),
        _ => None,
    };
    importer.map_or(Ok(()), |device| wait_for_work_around(device, &[]))?;
    let mut keys = KEYS.get().lock();
    let open =
        keys.get_mut(&token).ok_or_else(|| Error::refused(format!("{key:?} is not open in this process")))?;
    open.count -= 1;
    let closed = if open.count == 0 { keys.remove(&token) } else { None };
    drop(keys);
    if let Some(Open { side: Side::Imported { window, .. }, .. }) = closed {
        window.close();
    }
    Ok(())
}

/// Ends the offers of an allocation that is about to be freed. Their keys can still be closed.
pub(crate) fn withdraw(freed: Address) {
    for open in KEYS.get().lock().values_mut() {
        if let Side::Exported { base, offer, .. } = &mut open.side
            && *base == freed
        {
            *offer = None;
        }
    }
}

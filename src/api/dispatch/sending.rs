//! PyTorch's blocks that other processes may map, and theirs that this process has mapped.

use std::collections::HashMap;

use crate::device::{self, Address};
use crate::error::{Error, Result};
use crate::group::export::{Admission, Offer, Parcel, Purpose};
use crate::placement::Range;
use crate::pool::Pool;
use crate::process::{self, PerProcess};
use crate::router::{self, windows::Window};
use crate::sync::Mutex;

/// By address, each with its size.
static SENT: PerProcess<Mutex<HashMap<Address, (usize, Offer)>>> = PerProcess::new(Mutex::default);
/// A legacy handle that is opened twice gives the same address.
static RECEIVED: PerProcess<Mutex<HashMap<Address, Vec<Window>>>> = PerProcess::new(Mutex::default);

/// Returns a token for `receive`, which is the same until the block is withdrawn.
pub(crate) fn send(block: Range, device: i32) -> Result<u64> {
    let (device, start, size) = (device::get_gpu(device)?, block.start, block.len());
    if let Some((_, offer)) = SENT.get().lock().get(&start).filter(|(known, _)| *known == size) {
        return Ok(offer.token);
    }
    let source = move |skipped| match Pool::of(device).export(&block, skipped)? {
        Some(parcel) => Ok(parcel),
        None => Parcel::of_allocation(device, start, size),
    };
    // What would fail for the receiver fails now, where the program can do something about it.
    source(usize::MAX)
        .map_err(|error| Error::new(error.code(), format!("the tensor cannot be sent: {error}")))?;
    let offer = Offer::new(Purpose::Tensor, Admission::Any, source)?;
    let mut sent = SENT.get().lock();
    let known = sent.remove(&start).filter(|(known, _)| *known == size);
    Ok(sent.entry(start).or_insert(known.unwrap_or((size, offer))).1.token)
}

pub(crate) fn withdraw(address: Address) {
    SENT.get().lock().remove(&address);
}

pub(crate) fn receive(token: u64, device: i32) -> Result<Address> {
    let device = device::get_gpu(device)?;
    router::note_use(device)?;
    let (window, _) = Window::receive(device, token, Purpose::Tensor)
        .map_err(|error| Error::new(error.code(), format!("the tensor cannot be received: {error}")))?;
    let address = window.bytes().start;
    RECEIVED.get().lock().entry(address).or_default().push(window);
    Ok(address)
}

pub(crate) fn close_received(address: Address) -> Result<()> {
    let mut received = RECEIVED.get().lock();
    let mut windows = received.remove(&address).unwrap_or_default();
    let window = windows.pop();
    received.extend((!windows.is_empty()).then_some((address, windows)));
    drop(received);
    match window {
        Some(window) => window.close(),
        // It is an ancestor's.
        None if process::epoch() > 0 => {}
        None => return Err(Error::invalid(format!("{address:#x} was not received from another process"))),
    }
    Ok(())
}

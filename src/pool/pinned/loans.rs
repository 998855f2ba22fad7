//! Pinned memory for a runtime, which names no stream when it allocates or frees. It records each stream
//! that uses a block instead.

use super::piece::Piece;
use super::shelf::Purpose;
use crate::device::{Address, Device};
use crate::error::{Error, Result};
use crate::order::{Runtime, Stream, uses};
use crate::placement::Ranges;
use crate::process::{self, PerProcess};
use crate::sync::Mutex;

static LENT: PerProcess<Mutex<Ranges<Piece>>> = PerProcess::new(Mutex::default);

/// `device` pins a new range, if one is needed. No lock may be held.
pub(crate) fn lend(device: Device, size: usize) -> Result<Address> {
    let piece = Piece::obtain(device, size, Purpose::Program)?;
    let address = piece.address();
    LENT.get().lock().insert(piece.range(), piece);
    Ok(address)
}

/// Makes the free of the block that holds `address` wait for a stream. False if no block holds it.
pub(crate) fn record_stream(
    address: Address,
    stream: impl FnOnce() -> Result<Stream>,
    by: Runtime,
) -> Result<bool> {
    let start = LENT.get().lock().holding(address).map(|(range, _)| range.start);
    start.map_or(Ok(false), |start| uses::add(start, stream()?, by, None).map(|()| true))
}

/// Returns at once. The block is used again when the recorded streams have got this far.
pub(crate) fn end_loan(address: Address) -> Result<()> {
    let Some((_, piece)) = LENT.get().lock().remove(address) else {
        // A forked child may still hold its parent's blocks.
        return match process::epoch() {
            0 => {
                Err(Error::invalid(format!("{address:#x} was already freed, or is not from the pinned pool")))
            }
            _ => Ok(()),
        };
    };
    // The runtime learns of no failure, and so would never free the block again.
    piece.drop_after(uses::consume(address, None, |_| false, Ok).unwrap_or_else(|_| uses::give_up(address)));
    Ok(())
}

//! Fills device memory with one byte, and finds where it was changed.
//!
//! The caller vouches that a range is mapped and that no work on it is pending, other than on the
//! stream that it names.

use std::ops::Range;

use super::unfreed::keep_until_copied;
use super::{Address, Device, RawStream, Residence, Transfer};
use crate::error::Result;

/// How much is brought to the host at a time.
const CHUNK: usize = 1 << 20;

/// Whether the device can fill an address that somebody else's allocator gave.
pub(crate) fn can_fill(device: Device, range: &Range<Address>) -> bool {
    match device.locate(range.start, range.len()) {
        Ok(Residence::Device(_) | Residence::Pinned) => true,
        Ok(Residence::Pageable) => device.is_host(),
        Ok(Residence::Nowhere) | Err(_) => false,
    }
}

/// Queues the fill on `stream` or, without one, makes it now.
pub(crate) fn fill(device: Device, range: Range<Address>, byte: u8, stream: Option<RawStream>) -> Result<()> {
    // SAFETY: the caller vouches for the range.
    let fill = || unsafe { device.fill(range.start, range.len(), byte, stream) };
    // If only the wait has failed, the fill is still running, and the next one waits for both.
    fill().or_else(|_| fill())
}

/// The addresses from the first byte that is not `byte` to the last.
pub(crate) fn find_change(device: Device, range: Range<Address>, byte: u8) -> Result<Option<Range<Address>>> {
    let expected = vec![byte; range.len().min(CHUNK)];
    let (mut buffer, mut changed) = (expected.clone(), None::<Range<Address>>);
    for start in range.clone().step_by(CHUNK) {
        let found = &mut buffer[..CHUNK.min(range.end - start)];
        let transfer = Transfer::linear(found.as_mut_ptr().expose_provenance(), start, found.len());
        // SAFETY: the caller vouches for the range, and the copy into the buffer is waited for.
        let copy = || unsafe { device.copy(transfer, None) };
        if let Err(error) = copy().or_else(|_| copy()) {
            keep_until_copied(device, buffer);
            return Err(error);
        }
        if *found != expected[..found.len()] {
            let differs = |&other: &u8| other != byte;
            let first = changed.map_or(start + found.iter().position(differs).unwrap_or(0), |run| run.start);
            changed = Some(first..start + found.iter().rposition(differs).unwrap_or(0) + 1);
        }
    }
    Ok(changed)
}

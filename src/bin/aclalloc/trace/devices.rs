//! Which of a file's devices becomes the trace.

use anyhow::{Context, Result};

const CPU: i32 = -1;

/// The CPU comes after the last GPU, as in the pickle that the Python package writes.
pub(super) fn number_of(device: i32, highest: i32) -> u64 {
    if device == CPU { (i64::from(highest) + 1) as u64 } else { device as u64 }
}

/// Takes devices by number, each with the bytes that it has used, and gives the one that is wanted or else
/// the busiest. Also says whether that leaves out others unasked.
pub(super) fn choose<T>(mut devices: Vec<(u64, u128, T)>, wanted: Option<u64>) -> Option<Result<(T, bool)>> {
    devices.retain(|(_, bytes, _)| *bytes > 0);
    let (busiest, ..) = *devices.iter().rev().max_by_key(|(_, bytes, _)| *bytes)?;
    let (number, leaves_out) = (wanted.unwrap_or(busiest), wanted.is_none() && devices.len() > 1);
    let found =
        devices.into_iter().find(|device| device.0 == number).map(|(.., device)| (device, leaves_out));
    Some(found.with_context(|| format!("the file has nothing on device {number}; the busiest is {busiest}")))
}

//! Holds JSON to the limits as the parser reads it, also in the parts that the parser skips.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Result, ensure};

use super::Limits;
use super::source::Bytes;

/// More than this library writes for an event, whatever its tag. So a history is bounded by its entries alone.
const EVENT_BYTES: u32 = 2048;
/// The levels at which our own snapshot has its list of devices, a device's lists, and their items.
const DEVICES_DEPTH: u8 = 2;
const LISTS_DEPTH: u8 = 4;
const DEVICES: u64 = u64::from_be_bytes(*b"\0devices");
const HISTORY: u64 = u64::from_be_bytes(*b"\0history");

pub(super) struct Meter<'a> {
    text: BufReader<Bytes<'a>>,
    limits: Limits,
    bytes: u64,
    /// Since an object or a list began.
    stretch: u64,
    /// What the present event may still take without counting among `bytes`.
    allowance: u32,
    depth: u8,
    is_in_text: bool,
    is_escaped: bool,
    /// The last bytes of the latest text, which before a list is its key.
    key: u64,
    is_in_devices: bool,
    is_in_history: bool,
    devices: usize,
    entries: u32,
}

impl<'a> Meter<'a> {
    pub(super) fn new(text: Bytes<'a>, limits: Limits) -> Self {
        Self {
            text: BufReader::with_capacity(64 << 10, text),
            limits,
            bytes: 0,
            stretch: 0,
            allowance: 0,
            depth: 0,
            is_in_text: false,
            is_escaped: false,
            key: 0,
            is_in_devices: false,
            is_in_history: false,
            devices: 0,
            entries: 0,
        }
    }

    #[inline]
    fn count(&mut self, byte: u8) -> Result<()> {
        let Limits { filler_bytes, unpacked_bytes, .. } = self.limits;
        self.stretch += 1;
        self.bytes += u64::from(self.allowance == 0);
        self.allowance = self.allowance.saturating_sub(1);
        ensure!(self.stretch <= filler_bytes, "more than {filler_bytes} bytes with no entry in them");
        ensure!(self.bytes <= unpacked_bytes, "more than {unpacked_bytes} bytes; record fewer entries");
        if self.is_in_text {
            self.is_in_text = self.is_escaped || byte != b'"';
            self.is_escaped = !self.is_escaped && byte == b'\\';
            self.key = if self.is_in_text { self.key << 8 | u64::from(byte) } else { self.key };
            return Ok(());
        }
        match byte {
            b'"' => (self.is_in_text, self.key) = (true, 0),
            b'{' | b'[' => return self.open(),
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        Ok(())
    }

    fn open(&mut self) -> Result<()> {
        let Limits { nesting, lines, .. } = self.limits;
        ensure!(self.depth <= nesting, "the JSON is nested more than {nesting} levels deep");
        (self.depth, self.stretch) = (self.depth + 1, 0);
        if self.depth == DEVICES_DEPTH {
            self.is_in_devices = self.key == DEVICES;
        } else if self.is_in_devices && self.depth == DEVICES_DEPTH + 1 {
            self.devices += 1;
            self.limits.check_devices(self.devices)?;
        } else if self.is_in_devices && self.depth == LISTS_DEPTH {
            self.is_in_history = self.key == HISTORY;
        } else if self.is_in_devices && self.depth == LISTS_DEPTH + 1 {
            self.entries += 1;
            ensure!(self.entries <= lines, "more than {lines} entries");
            self.allowance = if self.is_in_history { EVENT_BYTES } else { 0 };
        }
        Ok(())
    }
}

impl Read for Meter<'_> {
    /// One byte at a time, which is how the parser asks.
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (Some(&byte), Some(first)) = (self.text.fill_buf()?.first(), buffer.first_mut()) else {
            return Ok(0);
        };
        self.text.consume(1);
        *first = byte;
        self.count(byte).map(|()| 1).map_err(io::Error::other)
    }
}

//! A cheap hash for addresses and handles.

use std::hash::{BuildHasherDefault, Hasher};

/// Hashes an address or a handle, whose low bits are mostly zero.
#[inline]
pub(crate) fn spread(value: usize) -> usize {
    let product = value as u128 * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as usize ^ product as usize
}

/// For hash maps whose keys are addresses or handles.
pub(crate) type Spreading = BuildHasherDefault<Spread>;

#[derive(Default)]
pub(crate) struct Spread(usize);

impl Hasher for Spread {
    fn write(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks();
        words.iter().for_each(|&word| self.write_usize(usize::from_ne_bytes(word)));
        rest.iter().for_each(|&byte| self.write_usize(byte.into()));
    }

    fn write_u32(&mut self, value: u32) {
        self.write_usize(value as usize);
    }

    fn write_usize(&mut self, value: usize) {
        self.0 = spread(self.0 ^ value);
    }

    fn finish(&self) -> u64 {
        self.0 as u64
    }
}

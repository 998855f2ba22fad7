//! The bounds that turn an endless or hostile file into a quick refusal.

use anyhow::{Result, ensure};

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) line_bytes: usize,
    /// Or entries of a snapshot.
    pub(super) lines: u32,
    pub(super) unpacked_bytes: u64,
    /// In a row, with no data among them. Such bytes pack best, so a small file can hold gigabytes.
    pub(super) filler_bytes: u64,
    /// A program can go through any number of these two, so more are merged and not refused.
    pub(super) streams: u16,
    pub(super) tags: u16,
    pub(super) devices: usize,
    pub(super) nesting: u8,
    pub(super) snapshot_memory: usize,
}

pub(super) const LIMITS: Limits = Limits {
    line_bytes: 64 << 10,
    lines: 50_000_000,
    unpacked_bytes: 4 << 30,
    filler_bytes: 16 << 20,
    streams: 4096,
    tags: 4096,
    devices: 4096,
    nesting: 32,
    snapshot_memory: 1 << 30,
};

impl Limits {
    pub(super) fn check_devices(self, count: usize) -> Result<()> {
        ensure!(count <= self.devices, "more than {} devices", self.devices);
        Ok(())
    }
}

//! Host memory that is pinned by the quick route: mapped by us, in huge pages, and then registered.
//!
//! The pages are ours and not the driver's, so a reset of the device only ends their registration.

use std::ffi::{c_int, c_void};
use std::ops::Range;

use super::{Address, Device, Life, Pinning, host, host_room};
use crate::error::{Error, Result};

/// From this release on, Linux gives a forked child its own copy of a pinned page. Before it the parent got
/// the copy at its next write, and the device went on using the page that the child had.
const FORKS_PINNED_PAGES: [u32; 2] = [5, 12];

/// Dropping one leaks it: it goes back through [`PinnedRange::release`].
pub(crate) struct PinnedRange {
    /// The one that has registered it. Every device of that back end can use it.
    pub(crate) device: Device,
    life: Life,
    range: Range<Address>,
}

impl PinnedRange {
    /// With `is_filled_next`, the pages are taken from the system at once, so that the next range's check
    /// of the host's memory counts them on every back end.
    pub(crate) fn new(device: Device, len: usize, is_filled_next: bool) -> Result<Self> {
        if let Some(available) = host_room::available().filter(|&available| len > available) {
            return Err(Error::out_of_memory(format!("the host has only {available} bytes of memory left")));
        }
        let start = host().allocate_pinned(len)?;
        let mut pinned = Self { device, life: Life::default(), range: start..start + len };
        let mut prepare = || {
            if !device.is_host() && kernel_release() < FORKS_PINNED_PAGES {
                pinned.share_with_children()?;
            }
            advise(&pinned.range, libc::MADV_HUGEPAGE);
            if is_filled_next {
                advise(&pinned.range, libc::MADV_POPULATE_WRITE);
            }
            pinned.register(device)
        };
        prepare().inspect_err(|_| drop(host().free_pinned(start))).map(|()| pinned)
    }

    pub(crate) fn range(&self) -> Range<Address> {
        self.range.clone()
    }

    /// Registers it through `device` if a reset has ended its registration, and says whether it did.
    pub(crate) fn renew(&mut self, device: Device) -> Result<bool> {
        if self.is_registered() { Ok(false) } else { self.register(device).map(|()| true) }
    }

    /// No work may be pending on it. May wait for all work on every device, so no lock may be held. After a
    /// failure it is as it was.
    pub(crate) fn release(&self) -> Result<()> {
        if self.is_registered() {
            self.device.unpin(self.range.start)?;
        }
        // If the system declines, only pageable memory is lost.
        let _ = host().free_pinned(self.range.start);
        Ok(())
    }

    /// Leaves all but the `wanted` parts, which are in address order, out of the children that are forked
    /// from now on. A fork copies each pinned page that the child gets.
    pub(crate) fn bequeath_only(&self, wanted: impl Iterator<Item = Range<Address>>) {
        let page = host::page_size();
        advise(&self.range, libc::MADV_DOFORK);
        let mut unwanted_from = self.range.start;
        for part in wanted.chain(std::iter::once(self.range.end..self.range.end)) {
            advise(&(unwanted_from..part.start / page * page), libc::MADV_DONTFORK);
            unwanted_from = part.end.next_multiple_of(page);
        }
    }

    fn is_registered(&self) -> bool {
        self.device.life() == self.life
    }

    fn register(&mut self, device: Device) -> Result<()> {
        device.pin(self.range.start, self.range.len(), Pinning::default())?;
        (self.device, self.life) = (device, device.life());
        Ok(())
    }

    fn share_with_children(&self) -> Result<()> {
        let (start, flags) = (self.range.start, libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_FIXED);
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the range is ours, and nothing uses it yet.
        let mapped = unsafe { libc::mmap(start as *mut c_void, self.range.len(), access, flags, -1, 0) };
        if mapped == libc::MAP_FAILED {
            return Err(Error::out_of_memory(format!("mmap failed: {}", std::io::Error::last_os_error())));
        }
        Ok(())
    }
}

/// A system that declines only costs time or memory.
fn advise(pages: &Range<Address>, advice: c_int) {
    if !pages.is_empty() {
        // SAFETY: the pages are ours, and none of the advice in this file changes their contents.
        unsafe { libc::madvise(pages.start as *mut c_void, pages.len(), advice) };
    }
}

/// Zeros if the system does not say.
fn kernel_release() -> [u32; 2] {
    let text = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    [(); 2].map(|()| numbers.next().unwrap_or(0))
}

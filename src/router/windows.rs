//! Memory that this process maps and other processes have too.
//!
//! # Invariant
//!
//! A window is in the table from the moment that it can be used, and is unmapped only once the work of all the
//! devices that could use it has ended.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::device::{self, Access, Address, Device, Life, PhysicalHandle};
use crate::error::{Error, Result, unless_shutdown};
use crate::group::export::lease::Lease;
use crate::group::export::{self, Contents, Parcel, Purpose};
use crate::group::malformed;
use crate::order::release::{self, Kind};
use crate::order::{Stamp, Urgency, device_fence, whole_device};
use crate::placement::{Range, Ranges};
use crate::pool;
use crate::process::PerProcess;
use crate::sync::Mutex;

/// By the whole of each window. A legacy handle that is opened twice gives the same one.
static OPEN: PerProcess<Mutex<Ranges<Rights>>> = PerProcess::new(Mutex::default);

#[derive(Clone)]
struct Rights {
    device: Device,
    access: Access,
    /// All that the program was given.
    bytes: Range,
    memory: Memory,
    peers: Vec<i32>,
    windows: usize,
}

impl Rights {
    fn users(&self) -> impl Iterator<Item = Result<Device>> {
        [Ok(self.device)].into_iter().chain(self.peers.iter().map(|&peer| device::get(peer)))
    }

    /// An allocation's access is the driver's business.
    fn apply(&self, whole: &Range) -> Result<()> {
        let Memory::Pages(_) = self.memory else { return Ok(()) };
        self.users().try_for_each(|user| user?.set_access(whole.start, whole.len(), self.access))
    }

    fn was_reset(&self) -> bool {
        matches!(self.memory, Memory::Legacy(life) if life != self.device.life())
    }
}

#[derive(Clone, Copy)]
enum Memory {
    /// With the bytes that are mapped so far.
    Pages(usize),
    Legacy(Life),
}

/// Dropping it unmaps at once, so one that the program has had must be closed instead.
pub(crate) struct Window {
    device: Device,
    whole: Range,
    memory: Memory,
    /// Empty until it is opened.
    bytes: Range,
    _lease: Option<Lease>,
}

impl Window {
    /// Addresses for handles of `extent` bytes in all.
    pub(crate) fn reserve(device: Device, extent: usize) -> Result<Self> {
        device.paging().ok_or_else(device::cannot_export)?;
        Ok(Self::new(device, device.reserve(extent)?, extent, Memory::Pages(0)))
    }

    fn new(device: Device, start: Address, extent: usize, memory: Memory) -> Self {
        Self { device, whole: start..start.saturating_add(extent), memory, bytes: 0..0, _lease: None }
    }

    /// Maps what another process has offered, for `device` to read and write. Also returns the stable id of the
    /// device that has the memory. No lock may be held.
    pub(crate) fn receive(device: Device, token: u64, purpose: Purpose) -> Result<(Self, String)> {
        let mut parcel = export::fetch(token, purpose, 0)?;
        check_back_end(device, &parcel.contents)?;
        let Contents { device: home, extent, offset, size, legacy, .. } = parcel.contents.clone();
        let mut window = match legacy {
            Some(handle) => {
                Self::new(device, device.open_legacy(&handle)?, extent, Memory::Legacy(device.life()))
            }
            None => Self::reserve(device, extent)?,
        };
        let lease = parcel.files.get(parcel.contents.pieces.len());
        window._lease = lease.map(|file| Lease::keep(file.as_fd())).transpose()?;
        let mut received = 0;
        while window.unmapped() > 0 {
            if received > 0 {
                parcel = export::fetch(token, purpose, received)?;
            }
            received += window.append_all(&parcel)?;
        }
        window.open(offset..offset + size, Access::ReadWrite).map(|()| (window, home))
    }

    fn unmapped(&self) -> usize {
        if let Memory::Pages(mapped) = self.memory { self.whole.len() - mapped } else { 0 }
    }

    fn append_all(&mut self, Parcel { contents, files }: &Parcel) -> Result<usize> {
        let total = contents.pieces.iter().try_fold(0usize, |sum, &piece| sum.checked_add(piece));
        if !total.is_some_and(|total| (1..=self.unmapped()).contains(&total)) {
            return Err(malformed("its pieces do not add up to its size"));
        }
        for (&size, file) in contents.pieces.iter().zip(files) {
            self.append(self.device.import_handle(file.as_fd(), size)?, size)?;
        }
        Ok(contents.pieces.len())
    }

    /// Maps a handle behind the earlier ones, and releases it whatever happens: a mapping keeps its memory.
    pub(crate) fn append(&mut self, handle: PhysicalHandle, size: usize) -> Result<()> {
        let at = self.whole.end - self.unmapped();
        let mapped = self.device.map(at, size, handle);
        if mapped.is_ok() {
            self.memory = Memory::Pages(at + size - self.whole.start);
        }
        let device = self.device;
        undo(device, move || device.release_handle(handle));
        mapped
    }

    /// Makes a window that is all mapped usable. `bytes` are the offsets of those that are the program's.
    pub(crate) fn open(&mut self, bytes: Range, access: Access) -> Result<()> {
        let (device, mut open) = (self.device, OPEN.get().lock());
        let own = self.whole.start + bytes.start..self.whole.start + bytes.end;
        let known = open.starting_at(self.whole.start).map(|(_, known)| known);
        let earlier = known.filter(|known| !known.was_reset()).map_or(&own, |known| &known.bytes);
        let rights = Rights {
            device,
            access,
            bytes: own.start.min(earlier.start)..own.end.max(earlier.end),
            memory: self.memory,
            peers: pool::peers_of(device, &[])?,
            windows: known.map_or(0, |known| known.windows) + 1,
        };
        rights.apply(&self.whole)?;
        open.insert(self.whole.clone(), rights);
        self.bytes = own;
        Ok(())
    }

    pub(crate) fn bytes(&self) -> Range {
        self.bytes.clone()
    }

    /// Waits for the work that could be writing. No lock but the caller's own may be held.
    pub(crate) fn make_read_only(&self) -> Result<()> {
        for user in self.users() {
            if !whole_device::wait(user)? {
                return Err(Error::not_supported(
                    "a graph is being captured, so the data cannot be waited for; publish it after the capture",
                ));
            }
        }
        let mut open = OPEN.get().lock();
        let Some((whole, before)) = open.starting_at(self.whole.start) else { return Ok(()) };
        let after = Rights { access: Access::Read, ..before.clone() };
        after.apply(&whole).or_else(|error| before.apply(&whole).and(Err(error)))?;
        open.insert(whole, after);
        Ok(())
    }

    fn users(&self) -> Vec<Device> {
        let rights = OPEN.get().lock().starting_at(self.whole.start).map(|(_, rights)| rights.clone());
        rights.iter().flat_map(Rights::users).flatten().collect()
    }

    /// Waits for the work that could be using it. If a capture is in the way, it is unmapped later. No lock may be
    /// held.
    pub(crate) fn close(self) {
        let busy = self.users().into_iter().filter(|&user| whole_device::wait(user) != Ok(true));
        let fences: Vec<_> = busy.map(|user| device_fence(user, Stamp::now(), Urgency::Soon)).collect();
        if !fences.is_empty() {
            release::release_after(self.device, fences, Kind::Careful, Box::new(move || drop(self)));
        }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        let mut open = OPEN.get().lock();
        if !self.bytes.is_empty()
            && let Some((whole, rights)) = open.remove(self.whole.start)
            && rights.windows > 1
        {
            open.insert(whole, Rights { windows: rights.windows - 1, ..rights });
        }
        drop(open);
        let (device, Range { start, end }) = (self.device, self.whole.clone());
        match self.memory {
            Memory::Legacy(life) => {
                undo(device, move || if life == device.life() { device.close_legacy(start) } else { Ok(()) });
            }
            Memory::Pages(mapped) => {
                let is_mapped = AtomicBool::new(mapped > 0);
                undo(device, move || {
                    if is_mapped.load(Relaxed) {
                        device.unmap(start, mapped).map(|()| is_mapped.store(false, Relaxed))?;
                    }
                    device.unreserve(start, end - start)
                });
            }
        }
    }
}

/// What the driver refuses now is left to the next trim.
fn undo(device: Device, step: impl Fn() -> Result<()> + Send + 'static) {
    if unless_shutdown(step()).is_err() {
        device::keep_release(device, Box::new(move || step().map(|()| Some(0))));
    }
}

pub(crate) fn check_back_end(device: Device, contents: &Contents) -> Result<()> {
    if (contents.device == device::host().stable_id()?) == device.is_host() {
        return Ok(());
    }
    Err(Error::not_supported("the process that exports the memory runs on another back end than this one"))
}

/// The program's bytes of the window that holds `address`, with its device and what may be done with them.
pub(crate) fn window_around(address: Address) -> Option<(Range, Device, Access)> {
    let open = OPEN.get().lock();
    let (_, rights) = open.holding(address)?;
    (rights.bytes.contains(&address) && !rights.was_reset())
        .then(|| (rights.bytes.clone(), rights.device, rights.access))
}

/// Opens all windows to the devices that have become peers.
pub(super) fn open_to_peers() -> Result<()> {
    let mut open = OPEN.get().lock();
    let all: Vec<_> = open.starting_in(..).map(|(whole, rights)| (whole, rights.clone())).collect();
    for (whole, before) in all {
        let after = Rights { peers: pool::peers_of(before.device, &before.peers)?, ..before.clone() };
        if after.peers != before.peers {
            after.apply(&whole)?;
            open.insert(whole, after);
        }
    }
    Ok(())
}

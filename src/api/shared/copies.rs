//! The shared data that this process has open.
//!
//! # Invariant
//!
//! One thread at a time looks for a key, and the process has at most one copy of it. A copy is handed to other
//! threads and processes only once it is read-only.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::Duration;

use crate::common::text::quoted;
use crate::device::callback::check_outside;
use crate::device::{self, Access, Address, Device};
use crate::error::{Error, Result};
use crate::group;
use crate::group::shared::{File, Hold, Search, other_size};
use crate::placement::Range;
use crate::process::{self, PerProcess, Unforked};
use crate::router::{self, windows::Window};
use crate::sync::Mutex;

const MAX_KEY_BYTES: usize = 4096;
/// Between two looks at a key that another thread is busy with.
const PAUSE: Duration = Duration::from_millis(2);

static KEYS: PerProcess<Mutex<Vec<Key>>> = PerProcess::new(Mutex::default);

/// A key means other data in each group, and on each device.
#[derive(Clone)]
struct Identity {
    group: Option<&'static str>,
    device: Device,
    name: String,
}

struct Key {
    identity: Identity,
    state: State,
}

enum State {
    /// This thread is opening, publishing or closing it.
    Busy(ThreadId),
    Filling(ThreadId, OpenCopy),
    /// With the number of times that it is open.
    Published(usize, OpenCopy),
}

/// Its memory goes before it stops counting.
struct OpenCopy {
    window: Window,
    file: File,
    hold: Hold,
}

pub(crate) struct Opened {
    pub(crate) bytes: Range,
    pub(crate) is_first: bool,
}

/// A key that is [`State::Busy`]. Dropping this forgets the key, unless it has been given another state.
struct BusyKey(Identity);

impl BusyKey {
    fn is_for(&self, key: &Key) -> bool {
        key.is(&self.0) && matches!(key.state, State::Busy(by) if by == thread::current().id())
    }

    fn end_with(self, state: State) {
        if let Some(key) = KEYS.get().lock().iter_mut().find(|key| self.is_for(key)) {
            key.state = state;
        }
    }
}

impl Drop for BusyKey {
    fn drop(&mut self) {
        KEYS.get().lock().retain(|key| !self.is_for(key));
    }
}

impl Key {
    fn is(&self, other: &Identity) -> bool {
        let own = &self.identity;
        own.group == other.group && device::same(own.device, other.device) && own.name == other.name
    }

    fn address(&self) -> Option<Address> {
        match &self.state {
            State::Busy(_) => None,
            State::Filling(_, copy) | State::Published(_, copy) => Some(copy.window.bytes().start),
        }
    }

    fn take(&mut self) -> (BusyKey, State) {
        let busy = BusyKey(self.identity.clone());
        (busy, std::mem::replace(&mut self.state, State::Busy(thread::current().id())))
    }
}

/// With no size it only finds, and gives `None` where this process would be the first.
pub(crate) fn open(name: &str, size: Option<usize>, device: i32) -> Result<Option<Opened>> {
    check_outside()?;
    if name.is_empty() || name.len() > MAX_KEY_BYTES {
        return Err(Error::invalid(format!(
            "a key has 1 to {MAX_KEY_BYTES} bytes, unlike {}",
            quoted(name, 40)
        )));
    }
    if size == Some(0) {
        return Err(Error::invalid("size is 0"));
    }
    let device = device::get(device)?;
    let busy = match open_here(device, name, size)? {
        Ok(bytes) => return Ok(Some(Opened { bytes, is_first: false })),
        Err(busy) => busy,
    };
    let mut search = Search::new(router::join_group(device)?, name)?;
    loop {
        if let Some(published) = search.find(size)? {
            let extent = extent_of(device, published.size)?;
            // If its last holder has just died, its room may have gone to another member's cache.
            let hold = router::with_room_for_shared(device, extent, || search.join(&published, extent))?;
            let mut window = Window::reserve(device, extent)?;
            window.append(device.import_handle(published.file.as_fd(), extent)?, extent)?;
            window.open(0..published.size, Access::Read)?;
            let bytes = window.bytes();
            OpenCopy { window, file: kept(published.file)?, hold }.hand_on(busy);
            return Ok(Some(Opened { bytes, is_first: false }));
        }
        let Some(size) = size else { return Ok(None) };
        if let Some(copy) = OpenCopy::create(device, &mut search, size)? {
            let bytes = copy.window.bytes();
            busy.end_with(State::Filling(thread::current().id(), copy));
            return Ok(Some(Opened { bytes, is_first: true }));
        }
    }
}

/// Opens the copy that this process has, or else makes the key busy, for this thread to look for one.
fn open_here(device: Device, name: &str, size: Option<usize>) -> Result<Result<Range, BusyKey>> {
    let this_thread = thread::current().id();
    let identity = Identity { group: group::settings().name, device, name: name.to_owned() };
    loop {
        let mut keys = KEYS.get().lock();
        let Some(Key { state, .. }) = keys.iter_mut().find(|key| key.is(&identity)) else {
            keys.push(Key { identity: identity.clone(), state: State::Busy(this_thread) });
            return Ok(Err(BusyKey(identity)));
        };
        if let (State::Filling(_, copy) | State::Published(_, copy), Some(size)) = (&*state, size)
            && size != copy.window.bytes().len()
        {
            return Err(other_size(name, size, "this process", copy.window.bytes().len()));
        }
        match state {
            State::Published(count, copy) => {
                *count += 1;
                return Ok(Ok(copy.window.bytes()));
            }
            State::Busy(by) | State::Filling(by, _) if *by == this_thread => {
                return Err(Error::invalid(format!(
                    "this thread has yet to publish the key {name:?}, and so would wait for itself"
                )));
            }
            _ => drop(keys),
        }
        thread::sleep(PAUSE);
    }
}

fn extent_of(device: Device, size: usize) -> Result<usize> {
    let paging = device.paging().filter(|_| device.can_export()).ok_or_else(device::cannot_export)?;
    let extent =
        size.checked_next_multiple_of(paging.granule).filter(|&extent| extent <= device.total_memory());
    extent.ok_or_else(|| Error::out_of_memory(format!("{size} bytes are more than the device's memory")))
}

fn kept(file: OwnedFd) -> Result<File> {
    Unforked::open(|| Ok(file)).map(Arc::new).map_err(|error| Error::out_of_memory(error.to_string()))
}

impl OpenCopy {
    /// `None` if another process has come first.
    fn create(device: Device, search: &mut Search, size: usize) -> Result<Option<Self>> {
        let (extent, search) = (extent_of(device, size)?, Mutex::new(search));
        let attempt = || {
            let Some(hold) = search.lock().claim(size, extent)? else { return Ok(None) };
            let (mut window, handle) =
                (Window::reserve(device, extent)?, device.create_lasting_handle(extent, None)?);
            let file = device.export_handle(handle);
            window.append(handle, extent)?;
            window.open(0..size, Access::ReadWrite)?;
            Ok(Some(Self { window, file: kept(file?)?, hold }))
        };
        let copy = router::with_room_for_shared(device, extent, attempt)?;
        // The host's pages start as zeros, and cost nothing until they are written.
        if let Some(copy) = copy.as_ref().filter(|_| !device.is_host()) {
            // SAFETY: the window is that long, and nobody else knows of it.
            let zeroed = unsafe { device.fill(copy.window.bytes().start, extent, 0, None) };
            zeroed.inspect_err(|_| drop(device.finish_copies()))?;
        }
        Ok(copy)
    }

    /// It is read-only.
    fn hand_on(self, busy: BusyKey) {
        busy.0.device.seal(self.window.bytes(), &busy.0.name);
        self.hold.publish(Arc::clone(&self.file));
        busy.end_with(State::Published(1, self));
    }
}

fn not_open(address: Address) -> Error {
    Error::invalid(format!("{address:#x} is not shared data that this process has open"))
}

pub(crate) fn publish(address: Address) -> Result<()> {
    check_outside()?;
    let mut keys = KEYS.get().lock();
    let key = keys.iter_mut().find(|key| key.address() == Some(address)).ok_or_else(|| not_open(address))?;
    if matches!(key.state, State::Published(..)) {
        return Err(Error::invalid(format!(
            "the key {:?} is published already; only its first does that",
            key.identity.name
        )));
    }
    let (busy, state) = key.take();
    drop(keys);
    let State::Filling(by, copy) = state else { unreachable!("it has an address, and is not published") };
    let outcome = copy.window.make_read_only();
    if outcome.is_ok() {
        copy.hand_on(busy)
    } else {
        busy.end_with(State::Filling(by, copy))
    }
    outcome
}

pub(crate) fn close(address: Address) -> Result<()> {
    let mut keys = KEYS.get().lock();
    let Some(key) = keys.iter_mut().find(|key| key.address() == Some(address)) else {
        // It is an ancestor's.
        return if process::epoch() > 0 { Ok(()) } else { Err(not_open(address)) };
    };
    if let State::Published(count @ 2.., _) = &mut key.state {
        *count -= 1;
        return Ok(());
    }
    let (busy, state) = key.take();
    drop(keys);
    if let State::Filling(_, copy) | State::Published(_, copy) = state {
        let OpenCopy { window, file, hold } = copy;
        hold.hide();
        drop(file);
        busy.0.device.unseal(address);
        window.close();
    }
    Ok(())
}

//! Graph capture: which pool of memory a capture uses, and when that memory is free again.
//!
//! # Invariant
//!
//! A captured graph replays on the same addresses, on any stream, at any time. So its *graph pool*
//! lasts until each announcement of it was released, and the driver has said of each graph in it
//! that all copies are destroyed and all launches have ended.

mod waits;

use std::collections::HashMap;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Condvar, PoisonError, Weak};

use self::waits::Wait;
use super::detours::Announcement;
use super::memory::DeviceMemory;
use super::stream::{Stream, this_thread};
use crate::device::{Capture, Device};
use crate::error::{Error, Result};
use crate::sync::Mutex;

/// The name by which a program lets several graphs share memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct GraphPoolId(pub(crate) u64, pub(crate) u64);

pub(super) struct GraphPool {
    pub(super) serial: u64,
    is_announced: bool,
    /// Once this is 0, it stays so.
    holders: AtomicUsize,
}

/// Keeps a graph pool in being.
struct Holder(Arc<GraphPool>);

/// What is between `begin_capture` and `end_capture`.
struct Scope {
    id: GraphPoolId,
    pool: Arc<GraphPool>,
    thread: u64,
    has_capture: bool,
    /// Whether its own thread was seen to capture, so that the driver knows of the capture too.
    has_started: bool,
    _announcement: Announcement,
}

#[derive(Default)]
struct State {
    /// One holder for each announcement that was not released.
    announced: HashMap<GraphPoolId, Vec<Holder>>,
    /// Released pools whose graphs may be on their way out.
    released: Vec<Arc<GraphPool>>,
    scopes: Vec<Scope>,
    /// By the driver's id. The graph owns the holder.
    captures: HashMap<u64, Weak<Holder>>,
    waits: Vec<Wait>,
    pools_made: u64,
    /// The threads that are waiting for the whole device.
    synchronizing: usize,
}

/// A device's captures.
#[derive(Default)]
pub(super) struct Graphs {
    state: Mutex<State>,
    has_waits: AtomicBool,
    has_synchronized: Condvar,
}

impl GraphPool {
    pub(super) fn is_gone(&self) -> bool {
        self.holders.load(Acquire) == 0
    }
}

impl Holder {
    /// The pool must be new, or have another holder.
    fn new(pool: &Arc<GraphPool>) -> Self {
        pool.holders.fetch_add(1, Relaxed);
        Self(Arc::clone(pool))
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        self.0.holders.fetch_sub(1, AcqRel);
    }
}

/// Announces that this thread is about to capture a graph, whose memory comes from the pool `id`.
pub(crate) fn begin_capture(device: Device, id: GraphPoolId) -> Result<()> {
    let memory = DeviceMemory::of(device);
    // A capturing stream cannot be fenced, so this is the last chance to free its cache for the
    // graph. If it fails, the graph just gets other memory.
    let _ = memory.finish_due().and_then(|_| memory.pool.fence_heaps(memory));
    let Graphs { state, has_synchronized, .. } = &memory.graphs;
    let state = has_synchronized.wait_while(state.lock(), |state| state.synchronizing > 0);
    let state = &mut *state.unwrap_or_else(PoisonError::into_inner);
    let known = state.announced.get(&id).map(|holders| Arc::clone(&holders[0].0));
    let pool = known.unwrap_or_else(|| state.new_pool(true));
    state.announced.entry(id).or_default().push(Holder::new(&pool));
    let (thread, _announcement) = (this_thread(), Announcement::new());
    state.scopes.push(Scope { id, pool, thread, has_capture: false, has_started: false, _announcement });
    Ok(())
}

pub(crate) fn end_capture(device: Device, id: GraphPoolId) -> Result<()> {
    let memory = DeviceMemory::of(device);
    let mut state = memory.graphs.state.lock();
    let own_first = |&at: &usize| (state.scopes[at].thread == this_thread(), at);
    let at = (0..state.scopes.len()).filter(|&at| state.scopes[at].id == id).max_by_key(own_first);
    let at = at.ok_or_else(|| Error::invalid(format!("no capture into graph pool {id} has begun")))?;
    state.scopes.remove(at);
    drop(state);
    // What cannot be finished now is finished at the next miss.
    let _ = memory.finish_due();
    Ok(())
}

/// Takes back one announcement. The last also ends captures that failed and never said so.
pub(crate) fn release_graph_pool(device: Device, id: GraphPoolId) -> Result<()> {
    let state = &mut *DeviceMemory::of(device).graphs.state.lock();
    let holders = state.announced.get_mut(&id).ok_or_else(|| {
        Error::invalid(format!("graph pool {id} was released as often as a capture into it has begun"))
    })?;
    let last = holders.pop().filter(|_| holders.is_empty());
    if let Some(last) = last {
        state.announced.remove(&id);
        state.scopes.retain(|scope| scope.id != id);
        state.released.retain(|pool| !pool.is_gone());
        state.released.push(Arc::clone(&last.0));
    }
    Ok(())
}

/// Runs `touch` unless an announced capture may be just starting, and lets none be announced meanwhile.
/// It is for calls that would spoil a capture: queries of a stream, and any use of the legacy stream.
pub(crate) fn unless_capture_is_starting<T>(device: Device, touch: impl FnOnce() -> T) -> Option<T> {
    let state = DeviceMemory::of(device).graphs.state.lock();
    state.scopes.iter().all(|scope| scope.has_started).then(touch)
}

impl Graphs {
    /// The pool of the capture that `stream` is in, if any. Fails if the stream cannot be used.
    pub(super) fn pool_on(&self, stream: Stream) -> Result<Option<Arc<GraphPool>>> {
        match self.look_at(stream)? {
            Activity::Running => Ok(None),
            Activity::Capturing(pool) => Ok(Some(pool)),
            Activity::Barred => Err(Error::not_supported(format!(
                "the capture on stream {:#x} has failed; end it before using the stream again",
                stream.raw.0
            ))),
        }
    }

    fn look_at(&self, stream: Stream) -> Result<Activity> {
        if !stream.can_capture() || !stream.device.is_capturing(stream.raw)? {
            return Ok(Activity::Running);
        }
        // Asked under the lock, so that an announced capture keeps its graph until we are done.
        let mut state = self.state.lock();
        Ok(match stream.device.capture(stream.raw)? {
            Capture::None => Activity::Running,
            Capture::Barred => Activity::Barred,
            Capture::Active { id, graph } => Activity::Capturing(state.pool_of(stream.device, id, graph)?),
        })
    }

    /// Waits for the whole device, which would spoil a capture. So none is announced meanwhile, and
    /// false means that one already is. No lock may be held.
    pub(super) fn synchronize(&self, device: Device) -> Result<bool> {
        let mut state = self.state.lock();
        if !state.scopes.is_empty() {
            return Ok(false);
        }
        state.synchronizing += 1;
        drop(state);
        let outcome = device.synchronize();
        self.state.lock().synchronizing -= 1;
        self.has_synchronized.notify_all();
        outcome.map(|()| true)
    }

    pub(super) fn is_capture_open(&self) -> bool {
        !self.state.lock().scopes.is_empty()
    }

    /// Whether a graph that uses our memory may exist.
    pub(super) fn has_graphs(&self) -> bool {
        self.state.lock().has_graphs()
    }
}

enum Activity {
    Running,
    Capturing(Arc<GraphPool>),
    Barred,
}

impl State {
    fn new_pool(&mut self, is_announced: bool) -> Arc<GraphPool> {
        self.pools_made += 1;
        Arc::new(GraphPool { serial: self.pools_made, is_announced, holders: AtomicUsize::new(0) })
    }

    fn has_graphs(&self) -> bool {
        self.captures.values().any(|holder| holder.strong_count() > 0)
    }

    /// A capture that is seen for the first time belongs to this thread's scope, or else to one that
    /// still has none, since other threads may work for it. Otherwise it gets a pool of its own.
    fn pool_of(&mut self, device: Device, capture: u64, graph: usize) -> Result<Arc<GraphPool>> {
        let thread = this_thread();
        let own = self.scopes.iter().rposition(|scope| scope.thread == thread);
        let holder = match self.captures.get(&capture).and_then(Weak::upgrade) {
            Some(holder) => holder,
            None => {
                let scope = own.or_else(|| self.scopes.iter().rposition(|scope| !scope.has_capture));
                let announced = scope.map(|at| Arc::clone(&self.scopes[at].pool));
                let holder = Arc::new(Holder::new(&announced.unwrap_or_else(|| self.new_pool(false))));
                device.tie_to_graph(graph, Box::new(Arc::clone(&holder)))?;
                scope.inspect(|&at| self.scopes[at].has_capture = true);
                self.captures.retain(|_, holder| holder.strong_count() > 0);
                self.captures.insert(capture, Arc::downgrade(&holder));
                holder
            }
        };
        own.inspect(|&at| self.scopes[at].has_started |= Arc::ptr_eq(&self.scopes[at].pool, &holder.0));
        Ok(Arc::clone(&holder.0))
    }
}

impl std::fmt::Display for GraphPoolId {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self(0, number) => write!(formatter, "{number}"),
            Self(high, low) => write!(formatter, "({high}, {low})"),
        }
    }
}

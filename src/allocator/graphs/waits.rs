//! Stand-ins for the fences that a capture keeps from being recorded.
//!
//! A stand-in is done when the graph no longer needs the block, and the work that the stream was
//! given before its capture has ended too. The second takes a real fence later on, which only a
//! stream can have that is promised to live, or that a later request names again. For any other the
//! whole device has to be waited for, and only a trim does that.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use super::{Activity, GraphPool, Graphs, State};
use crate::allocator::attachment;
use crate::allocator::fence::Fence;
use crate::allocator::stream::{Stream, StreamId};
use crate::device::Device;
use crate::error::Result;

/// The driver reports the end of a graph from a thread of its own, a little late.
const REPORT_PATIENCE: Duration = Duration::from_millis(50);
const REPORT_POLL: Duration = Duration::from_micros(200);

#[derive(Clone)]
pub(super) struct Wait {
    stand_in: Arc<Fence>,
    /// The object of the stream's attachment when the wait began.
    attachment: Option<usize>,
    pool: Option<Arc<GraphPool>>,
    /// Whether the block is that pool's own, and so can serve its next capture.
    is_at_home: bool,
    /// The stream that had the handle before the capture. If it still has it afterwards, it was this one.
    known_as: Option<StreamId>,
    /// Recorded on that stream when it was seen again.
    later_fence: Option<Arc<Fence>>,
}

impl Graphs {
    /// What keeps a block from being used again, if `stream` has used it and is capturing. `home` is
    /// the graph pool that the block came from.
    pub(in crate::allocator) fn hold(
        &self,
        stream: Stream,
        home: Option<&Arc<GraphPool>>,
    ) -> Result<Option<Arc<Fence>>> {
        self.hold_as(stream, None, home)
    }

    /// Like `hold`, for a handle that is not promised and was the stream `known_as` before the capture.
    pub(in crate::allocator) fn hold_as(
        &self,
        stream: Stream,
        known_as: Option<StreamId>,
        home: Option<&Arc<GraphPool>>,
    ) -> Result<Option<Arc<Fence>>> {
        let pool = match self.look_at(stream)? {
            Activity::Running => return Ok(None),
            Activity::Capturing(pool) => Some(pool),
            Activity::Barred => None,
        };
        let is_at_home = pool.as_ref().zip(home).is_some_and(|(pool, home)| Arc::ptr_eq(pool, home));
        Ok(Some(self.wait(stream, known_as, pool, is_at_home)))
    }

    /// For a stream that could not be fenced just now, although it is not capturing.
    pub(in crate::allocator) fn postpone(&self, stream: Stream) -> Arc<Fence> {
        self.wait(stream, None, None, false)
    }

    /// Fences a stream that a request has just named, if a stand-in waits for that.
    #[inline]
    pub(in crate::allocator) fn revisit(&self, stream: Stream, id: StreamId) -> Result<()> {
        if !self.has_waits.load(Relaxed) {
            return Ok(());
        }
        for wait in &mut self.state.lock().waits {
            if wait.known_as == Some(id) && wait.later_fence.is_none() {
                wait.later_fence = Fence::try_record(stream)?;
            }
        }
        Ok(())
    }

    fn wait(
        &self,
        stream: Stream,
        known_as: Option<StreamId>,
        pool: Option<Arc<GraphPool>>,
        is_at_home: bool,
    ) -> Arc<Fence> {
        let attachment = attachment::object_on(stream.raw);
        let serial = |pool: &Option<Arc<GraphPool>>| pool.as_ref().map(|pool| pool.serial);
        let mut state = self.state.lock();
        let alike = state.waits.iter().find(|wait| {
            (wait.stand_in.stream(), wait.attachment, serial(&wait.pool), wait.is_at_home)
                == (stream, attachment, serial(&pool), is_at_home)
                && wait.known_as == known_as
                && wait.later_fence.is_none()
        });
        if let Some(alike) = alike {
            return Arc::clone(&alike.stand_in);
        }
        let stand_in = Fence::stand_in(stream);
        state.waits.push(Wait {
            stand_in: Arc::clone(&stand_in),
            attachment,
            pool,
            is_at_home,
            known_as,
            later_fence: None,
        });
        self.has_waits.store(true, Relaxed);
        stand_in
    }

    /// Gives their real fences to the stand-ins that can have one by now. No lock may be held.
    pub(in crate::allocator) fn advance(&self) -> Result<()> {
        if !self.has_waits.load(Relaxed) {
            return Ok(());
        }
        let mut outcome = Ok(());
        let mut left = self.take_ripe();
        left.retain(|wait| {
            !wait.resolve().inspect_err(|error| outcome = Err(error.clone())).unwrap_or(false)
        });
        self.put_back(left);
        outcome
    }

    /// Like `advance`, but waits for what can be waited for. No lock may be held.
    pub(in crate::allocator) fn settle(&self, device: Device) -> Result<()> {
        let (released, start) = (std::mem::take(&mut self.state.lock().released), Instant::now());
        while !released.iter().all(|pool| pool.is_gone()) && start.elapsed() < REPORT_PATIENCE {
            thread::sleep(REPORT_POLL);
        }
        self.advance()?;
        // Waiting for the device would spoil a capture, and the end of a detected one is never seen.
        if !self.has_waits.load(Relaxed) || self.has_graphs() {
            return Ok(());
        }
        let (unreachable, others): (Vec<_>, _) =
            self.take_ripe().into_iter().partition(Wait::needs_the_device);
        self.put_back(others);
        let waited = if unreachable.is_empty() { Ok(true) } else { self.synchronize(device) };
        if waited == Ok(true) {
            unreachable.iter().for_each(|wait| wait.stand_in.follow(None));
        } else {
            self.put_back(unreachable);
        }
        waited.map(drop)
    }

    /// Out of the list, so that no later use of the stream shares a fence from before it.
    fn take_ripe(&self) -> Vec<Wait> {
        let State { waits, scopes, .. } = &mut *self.state.lock();
        let is_ripe = |wait: &mut Wait| {
            wait.pool.as_ref().is_none_or(|pool| {
                let is_open = || scopes.iter().any(|scope| Arc::ptr_eq(&scope.pool, pool));
                pool.is_gone() || (wait.is_at_home && pool.is_announced && !is_open())
            })
        };
        waits.extract_if(.., is_ripe).collect()
    }

    fn put_back(&self, waits: Vec<Wait>) {
        let mut state = self.state.lock();
        state.waits.extend(waits);
        self.has_waits.store(!state.waits.is_empty(), Relaxed);
    }
}

impl Wait {
    /// Says whether the stand-in has its fence now.
    fn resolve(&self) -> Result<bool> {
        let stream = self.stand_in.stream();
        let recorded = match self.attachment {
            _ if self.later_fence.is_some() => Some(Ok(self.later_fence.clone())),
            _ if stream.is_everlasting() => Some(Fence::try_record(stream)),
            Some(object) => {
                attachment::while_attached(stream.raw, Some(object), || Fence::try_record(stream))
            }
            None => None,
        };
        let fence = match recorded.transpose()? {
            Some(None) => return Ok(false),
            // The stream has used the block only within the graph.
            None if self.is_at_home => None,
            None => return Ok(false),
            Some(fence) => fence,
        };
        self.stand_in.follow(fence);
        Ok(true)
    }

    fn needs_the_device(&self) -> bool {
        let stream = self.stand_in.stream();
        !stream.is_everlasting()
            && self.later_fence.is_none()
            && (self.attachment.is_none() || attachment::object_on(stream.raw) != self.attachment)
    }
}

//! Runs a trace as a CANN runtime would: through the callbacks that are registered on its streams.

use std::ffi::CString;
use std::fmt;
use std::hint::black_box;
use std::ops::Range;
use std::time::{Duration, Instant};

use aclalloc::ffi;
use aclalloc::internal::{SplitSettings, call_catching};
use anyhow::{Context, Result, anyhow};

use crate::pulse::{Activity, Pulse};
use crate::recording;
use crate::runtime::{Handle, Runtime, Stream};
use crate::trace::{Event, Trace};

/// The events between two signs of life, which are left out of the time.
const BATCH: usize = 1024;
const MAX_TAG_BYTES: usize = 255;

/// The allocator had no block to give.
#[derive(Debug)]
pub struct Refusal(String);

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl std::error::Error for Refusal {}

/// One stream's allocator.
pub trait Allocator {
    type Block: Copy + Default;

    fn stream(&self) -> Handle;

    /// The block and its address.
    fn allocate(&self, size: usize) -> Option<(Self::Block, usize)>;

    /// # Safety
    /// The block must be a live one of this allocator.
    unsafe fn free(&self, block: Self::Block);
}

impl Allocator for Stream {
    type Block = Handle;

    fn stream(&self) -> Handle {
        self.handle
    }

    fn allocate(&self, size: usize) -> Option<(Handle, usize)> {
        // SAFETY: the callback gets the object that it was registered with.
        let block = unsafe { (self.alloc)(self.object, size) };
        // SAFETY: the block is live.
        (!block.is_null()).then(|| (block, unsafe { (self.address)(block) } as usize))
    }

    unsafe fn free(&self, block: Handle) {
        // SAFETY: the caller's promise.
        unsafe { (self.free)(self.object, block) }
    }
}

pub struct Player<'a, A: Allocator = Stream> {
    trace: &'a Trace,
    runtime: &'a Runtime,
    pulse: &'a Pulse,
    streams: Vec<A>,
    /// The live block of each slot.
    blocks: Vec<A::Block>,
    /// Whether allocations get their tags, which only the built-in allocators know.
    follows_tags: bool,
    /// The tag whose scope is open, or 0.
    tag: u16,
}

impl<'a> Player<'a> {
    /// Starts this program's own copy of the library, with a built-in allocator on each stream.
    pub fn built_in(
        trace: &'a Trace,
        settings: &SplitSettings,
        device: i32,
        pulse: &'a Pulse,
    ) -> Result<Self> {
        recording::ensure_new_file(settings)?;
        let runtime = &Runtime::LINKED;
        runtime.start(&settings.process, device)?;
        let player = Self::new(trace, runtime, pulse, || runtime.attached_stream(&settings.attachment))?;
        Ok(Self { follows_tags: true, ..player })
    }

    /// Sends each stream's calls through what `wrap` makes of it. No block may be live.
    pub fn wrapped<A: Allocator>(self, wrap: impl FnMut(Stream) -> A) -> Player<'a, A> {
        let Self { trace, runtime, pulse, follows_tags, tag, .. } = self;
        let (streams, blocks) =
            (self.streams.into_iter().map(wrap).collect(), vec![A::Block::default(); trace.slots]);
        Player { trace, runtime, pulse, streams, blocks, follows_tags, tag }
    }
}

impl<'a, A: Allocator> Player<'a, A> {
    pub fn new(
        trace: &'a Trace,
        runtime: &'a Runtime,
        pulse: &'a Pulse,
        new_stream: impl Fn() -> Result<A>,
    ) -> Result<Self> {
        let streams = trace.streams.iter().map(|_| new_stream()).collect::<Result<_>>()?;
        Ok(Self {
            trace,
            runtime,
            pulse,
            streams,
            blocks: vec![A::Block::default(); trace.slots],
            follows_tags: false,
            tag: 0,
        })
    }

    pub fn timed_pass(&mut self) -> Result<Duration> {
        let nothing = |_, _, address| {
            black_box(address);
            Ok(())
        };
        self.pass(nothing)
    }

    /// As `pass`, but returns the most memory that was in use by the driver's count.
    pub fn metered_pass(
        &mut self,
        mut observe: impl FnMut(usize, Event, usize) -> Result<()>,
    ) -> Result<u64> {
        let (runtime, pulse, mut most_used) = (self.runtime, self.pulse, 0);
        self.pass(|index, event, address| {
            pulse.advance(0);
            if event.size.is_some() {
                most_used = most_used.max(runtime.used_bytes()?);
            }
            observe(index, event, address)
        })?;
        Ok(most_used)
    }

    /// Calls `observe` after each event with its index, the event and an allocation's address.
    pub fn pass(&mut self, mut observe: impl FnMut(usize, Event, usize) -> Result<()>) -> Result<Duration> {
        self.pulse.enter(Activity::Replay, 0);
        let (events, mut time) = (self.trace.events.len(), Duration::ZERO);
        for first in (0..events).step_by(BATCH) {
            let (batch, start) = (first..events.min(first + BATCH), Instant::now());
            call_catching(|| self.play(batch.clone(), &mut observe))
                .map_err(|thrown| anyhow!("a callback threw: {thrown}"))??;
            time += start.elapsed();
            self.pulse.advance(batch.len());
        }
        Ok(time)
    }

    pub fn synchronize(&self) -> Result<()> {
        self.streams.iter().try_for_each(|stream| self.runtime.synchronize(stream.stream()))
    }

    #[cold]
    fn enter_tag(&mut self, tag: u16) -> Result<()> {
        if std::mem::replace(&mut self.tag, tag) != 0 {
            self.runtime.check(ffi::aclallocPopTag())?;
        }
        if tag != 0 {
            // A recording spells out control characters, which may make a name too long for the library.
            let own = CString::new(&*self.trace.tags[usize::from(tag)]).ok();
            let name = own.filter(|name| name.count_bytes() <= MAX_TAG_BYTES);
            let name = name.map_or_else(|| CString::new(format!("tag {tag} of the trace")), Ok)?;
            // SAFETY: the name is a C string.
            self.runtime.check(unsafe { ffi::aclallocPushTag(name.as_ptr()) })?;
        }
        Ok(())
    }

    fn play(
        &mut self,
        batch: Range<usize>,
        observe: &mut impl FnMut(usize, Event, usize) -> Result<()>,
    ) -> Result<()> {
        for (index, &event) in batch.clone().zip(&self.trace.events[batch]) {
            if event.tag != self.tag && event.size.is_some() && self.follows_tags {
                self.enter_tag(event.tag).with_context(|| self.trace.place(index))?;
            }
            let stream = &self.streams[usize::from(event.stream)];
            let block = &mut self.blocks[event.slot as usize];
            let Some(size) = event.size else {
                // SAFETY: by the trace's invariant, the slot holds a live block of this stream.
                unsafe { stream.free(*block) };
                observe(index, event, 0)?;
                continue;
            };
            let Some((allocated, address)) = stream.allocate(size.get()) else {
                let (place, reason) = (self.trace.place(index), self.runtime.recent_error());
                return Err(Refusal(format!("{place}: cannot allocate {size} bytes: {reason}")).into());
            };
            *block = allocated;
            observe(index, event, address)?;
        }
        Ok(())
    }
}

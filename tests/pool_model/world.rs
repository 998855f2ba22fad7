//! A running program: its state, its steps, and its end. Each step tells standard error what it does.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ffi::CString;
use std::ptr::null_mut;

use aclalloc::ffi::*;

use crate::blocks::Block;
use crate::bytes::Bytes;
use crate::doors::Exit;
use crate::fake::{self, Handle};
use crate::figures::{ALL_TAGS, Figures, stat};
use crate::graphs::{Graph, GraphId};
use crate::program::{Door, MODEL, Op, Pace, Program, Runtime, STREAMS, StreamKind, TAGS, Tag};
use crate::streams::{Stream, StreamId};
use crate::work::{STAGING_LEN, Work, made, ok};

pub struct World {
    pub program: Program,
    pub has_only_pool: bool,
    pub has_pages: bool,
    pub work: Work,
    pub figures: Figures,
    pub streams: Vec<Stream>,
    /// The streams that are alive.
    pub slots: Vec<StreamId>,
    pub bytes: Vec<Bytes>,
    /// Oldest first.
    pub blocks: Vec<Block>,
    pub graphs: Vec<Graph>,
    /// The graph that is being captured.
    pub capture: Option<GraphId>,
    /// Whether a graph lives, or the driver may not have reported the end of one yet.
    pub has_graph_memory: bool,
    pub scope: Tag,
    /// The handle that keeps the model active between swaps.
    pub stay: u64,
    pub asleep: BTreeSet<Tag>,
    pub last_freed: Handle,
    pub last_mark: u8,
    pub failure: Option<(u64, i32)>,
    /// No driver call fails before the library has had a chance to notice a reset.
    pub is_freshly_reset: bool,
    /// Whether the library's own thread may be giving a segment's memory to the driver.
    pub is_helper_at_work: bool,
}

fn start_context() {
    if fake::is_loaded() {
        ok(fake::cuCtxSetCurrent(made(|context| fake::cuDevicePrimaryCtxRetain(context, 0))));
    } else {
        ok(aclrtSetDevice(0));
    }
}

impl World {
    pub fn new(program: Program, has_only_pool: bool) -> Self {
        let limit = program.limit.map_or("none".into(), |bytes| bytes.to_string());
        let backend = if fake::is_loaded() { ",backend=cuda" } else { "" };
        aclalloc::configure(&format!("limit={limit}{backend}")).unwrap();
        ok(aclallocSetLogLevel(ACLALLOC_LOG_OFF));
        start_context();
        TAGS.iter().for_each(|tag| aclalloc::configure_tag(tag, "").unwrap());
        if program.has_hooks {
            aclallocTorchInit(1);
        }
        let mut world = Self {
            program,
            has_only_pool,
            has_pages: aclalloc::backend_info().unwrap().devices[0].granule.is_some(),
            work: Work::new(),
            figures: Figures::default(),
            streams: Vec::new(),
            slots: Vec::new(),
            bytes: Vec::new(),
            blocks: Vec::new(),
            graphs: Vec::new(),
            capture: None,
            has_graph_memory: false,
            scope: None,
            stay: 0,
            asleep: BTreeSet::new(),
            last_freed: null_mut(),
            last_mark: 0,
            failure: None,
            is_freshly_reset: false,
            is_helper_at_work: false,
        };
        world.make_streams();
        if world.program.has_model {
            world.enter_model();
            world.enter_scope(Some(MODEL));
        }
        world
    }

    /// During a capture, slots are counted from that of its first stream.
    pub fn stream_in(&self, slot: usize) -> StreamId {
        let first = self.capture.map_or(0, |graph| self.streams[self.graphs[graph].members[0]].slot);
        self.slots[(first + slot) % STREAMS]
    }

    pub fn step(&mut self, op: &Op) {
        match *op {
            Op::Allocate { stream, size, door, is_input } => {
                self.allocate(self.stream_in(stream), size, self.program.doors[door], is_input);
            }
            Op::Use { block, stream, access, is_recorded } => {
                if let Some(at) = self.pick_block(block) {
                    self.use_block(at, self.stream_in(stream), access, is_recorded);
                }
            }
            Op::Free(block, release) => {
                self.pick_block(block).into_iter().for_each(|at| self.free(at, release))
            }
            Op::Unload(kept) => self.unload(kept),
            Op::Age(stream) => self.age(self.stream_in(stream)),
            Op::Attach(stream, attachment) => self.attach(self.stream_in(stream), attachment),
            Op::Replace { stream, reuses_handle } => self.replace(self.stream_in(stream), reuses_handle),
            Op::Synchronize(stream) => self.synchronize(self.stream_in(stream)),
            Op::Progress(slot) => {
                let stream = slot.map(|slot| self.stream_in(slot));
                tell!("the work of stream {stream:?} ends");
                self.progress(stream);
            }
            Op::Trim(keep) => self.trim(keep),
            Op::EmptyCache => self.empty_cache(),
            Op::ResetPeaks => {
                tell!("reset the peaks");
                ok(aclallocResetPeaks(0));
                self.figures.reset_peaks();
            }
            Op::Scope(tag) => self.enter_scope(tag),
            Op::Sleep(_) if self.program.has_model => self.swap(),
            Op::Sleep(nap) => self.sleep(nap),
            Op::Wake(tag) => self.wake(tag),
            Op::Capture { stream, announcer, shares_pool, ref body } => {
                self.capture(stream, announcer, shares_pool, body)
            }
            Op::Fork(stream) => self.fork(self.stream_in(stream)),
            Op::Replay { graph, stream } => {
                if let Some(graph) = self.pick_graph(graph) {
                    self.replay(graph, self.stream_in(stream));
                }
            }
            Op::DestroyGraph(graph) => {
                self.pick_graph(graph).into_iter().for_each(|graph| self.destroy_graph(graph))
            }
            Op::ResetDevice => self.reset_device(),
            Op::FailNext(nth, code) => {
                self.failure = Some((nth, code)).filter(|_| !self.is_freshly_reset);
                tell!("in the next call, (driver call, code) {:?} fails", self.failure);
            }
        }
        if fake::is_loaded() && self.program.machine.pace == Pace::Prompt {
            self.progress(None);
        }
        self.check_figures();
    }

    /// A call that fails because the driver did must work when it is made again.
    pub fn until_done(&mut self, call: impl Fn() -> aclError) {
        let (code, was_hit) = fake::failing(self.failure.take(), &call);
        ok(if code != 0 && was_hit { call() } else { code });
    }

    fn progress(&mut self, stream: Option<StreamId>) {
        if let Some(stream) = stream {
            return fake::fakeCudaFinishStream(self.streams[stream].raw);
        }
        fake::fakeCudaFinishAll();
        self.has_graph_memory = self.capture.is_some() || self.graphs.iter().any(Graph::is_alive);
    }

    fn trim(&mut self, keep: usize) {
        if !self.is_any_capture_seen() {
            return;
        }
        tell!("trim to {keep}");
        let (before, is_disturbed) = (stat(None, "reserved_bytes"), self.failure.is_some());
        let released = Cell::new(0);
        self.until_done(|| unsafe { aclallocTrim(0, keep, released.as_ptr()) });
        let is_counted = before - stat(None, "reserved_bytes") == released.get();
        assert!(is_counted || is_disturbed || self.is_helper_at_work, "the trim miscounts");
        self.is_helper_at_work = false;
        self.empty_caches_of(Runtime::Cupy);
    }

    fn empty_cache(&mut self) {
        if self.program.has_hooks {
            tell!("empty PyTorch's cache");
            fake::failing(self.failure.take(), || aclallocTorchEmptyCache());
            self.empty_caches_of(Runtime::Torch);
        }
    }

    /// No thread can be safe from a reset or a capture that begins between two of its driver calls.
    pub fn let_helper_finish(&mut self) {
        if self.is_helper_at_work {
            self.trim(usize::MAX);
        }
    }

    pub fn enter_scope(&mut self, tag: Tag) {
        self.scope.inspect(|_| ok(aclallocPopScope()));
        match tag {
            Some(MODEL) if self.program.has_model => ok(aclallocPushScope(self.stay)),
            Some(tag) => ok(unsafe { aclallocPushTag(CString::new(tag).unwrap().as_ptr()) }),
            None => {}
        }
        self.scope = tag;
    }

    /// The program's objects die only afterwards, as in Python, and it then starts again.
    fn reset_device(&mut self) {
        self.let_helper_finish();
        self.failure = None;
        for stream in self.slots.clone() {
            if self.streams[stream].is_default() && self.streams[stream].attachment.is_some() {
                self.attach(stream, None);
            }
        }
        if self.streams.iter().any(|stream| stream.kind == StreamKind::Acl) {
            tell!("end the ACL context");
            ok(aclrtResetDeviceForce(0));
        }
        self.progress(None);
        self.work.check_readings();
        tell!("reset the device");
        ok(fake::cuDevicePrimaryCtxReset_v2(0));
        start_context();
        while let Some(graph) = self.pick_graph(0) {
            self.destroy_graph(graph);
        }
        while let Some(at) = self.pick_block(0) {
            let Block { bytes, receipt } = self.blocks[at];
            tell!("free block {bytes}");
            // Like `cudaFree`, it may refuse a block that the reset has destroyed.
            let code = receipt.free(Exit::OnOwnStream);
            assert!(code == 0 || !self.has_only_pages(), "the free gave {code}");
            self.is_helper_at_work |= receipt.door == Door::Segment;
            self.forget(at);
        }
        (self.streams, self.slots, self.bytes, self.graphs) = Default::default();
        (self.work, self.is_freshly_reset) = (Work::new(), true);
        self.make_streams();
    }

    /// Replays what may be replayed, frees everything, and expects every mark and all memory back.
    pub fn finish(mut self) {
        self.failure = None;
        while let Some(graph) = self.pick_graph(0) {
            self.replay(graph, self.stream_in(graph % STREAMS));
            self.destroy_graph(graph);
        }
        self.unload(0);
        if fake::is_loaded() {
            self.progress(None);
            ok(fake::cuCtxSynchronize());
        } else {
            ok(aclrtSynchronizeDevice());
        }
        self.work.check_readings();
        self.wake(None);
        self.trim(0);
        self.check_figures();
        assert_eq!(self.asleep.len(), 0, "there was no room to wake tags that have no block");
        assert_eq!(ALL_TAGS.map(|tag| stat(tag, "reserved_bytes")), [0; 3], "memory is lost");
        assert_eq!(stat(None, "pending_bytes"), 0, "memory is lost");
        assert!(!fake::is_loaded() || fake::physical_bytes() == STAGING_LEN, "the driver's memory is lost");
    }
}

//! A program's streams and blocks, and what a correct allocator must do with them.
//!
//! Each block is marked in stream order when it is allocated, and the marks are read back, in stream
//! order too, wherever it is used or freed. A block that was handed out too early or twice has
//! another block's marks.

#![allow(clippy::undocumented_unsafe_blocks, reason = "each call passes live handles and blocks")]

use std::collections::BTreeSet;
use std::ffi::{CString, c_void};
use std::ptr::null_mut;
use std::time::Duration;

use aclalloc::ffi::*;
use proptest::sample::Index;

use crate::fake;

pub const MIB: usize = 1 << 20;
pub const STREAMS: usize = 4;
pub const TAGS: [&str; 2] = ["first", "second"];
const PAGE: usize = 2 * MIB;
const READINGS: usize = 1 << 17;
/// Under a lower limit every handle is one page.
const LEAST_LIMIT_OF_LONG_HANDLES: usize = 256 * PAGE;
/// Enough allocations to earn a regrouping of the heaps.
const AN_AGE: usize = 4000;
const NOT_SUPPORTED: i32 = 207_000;
const OUT_OF_MEMORY: i32 = 207_001;

#[derive(Clone, Copy)]
struct Callbacks {
    object: aclrtAllocator,
    alloc: aclrtAllocatorAllocFunc,
    free: aclrtAllocatorFreeFunc,
    advise: aclrtAllocatorAllocAdviseFunc,
    get_addr: aclrtAllocatorGetAddrFromBlockFunc,
}

struct Block {
    address: usize,
    size: usize,
    mark: u8,
    tag: Option<&'static str>,
    stream: usize,
    marked: aclrtEvent,
    handle: Option<(Callbacks, aclrtAllocatorBlock)>,
}

struct Graph {
    pool: u64,
    executable: fake::Graph,
    /// Behind its last launch, which the next must not overtake.
    launched: aclrtEvent,
}

pub struct World {
    limit: Option<usize>,
    only_pool: bool,
    streams: [aclrtStream; STREAMS],
    blocks: Vec<Block>,
    graphs: Vec<Graph>,
    graphs_made: u64,
    last_freed: usize,
    scope: Option<&'static str>,
    /// Pinned bytes that the streams copy marks into, and what each must turn out to be.
    readings: *mut u8,
    expected: Vec<u8>,
    marks_made: usize,
    failure: Option<(u64, i32)>,
}

pub fn stat(name: &str) -> u64 {
    aclalloc::stat(0, name).unwrap()
}

pub fn has_pages() -> bool {
    aclalloc::backend_info().unwrap().devices[0].granule.is_some()
}

#[track_caller]
fn ok(code: aclError) {
    assert_eq!(code, 0);
}

fn made(create: impl FnOnce(*mut *mut c_void) -> aclError) -> *mut c_void {
    let mut handle = null_mut();
    ok(create(&mut handle));
    handle
}

/// Keeps a host stream behind the program.
extern "C-unwind" fn dawdle(_: *mut c_void) {
    std::thread::sleep(Duration::from_micros(200));
}

/// Both ends of a block, and each address that is a multiple of 256 KiB, so that blocks which share a
/// page also share a marked byte.
fn marked_bytes(address: usize, size: usize) -> impl Iterator<Item = *mut c_void> {
    let end = address + size;
    let grid = (address.next_multiple_of(MIB / 4)..end).step_by(MIB / 4);
    grid.chain([address, end - 1]).map(|address| address as *mut c_void)
}

impl Graph {
    fn destroy(self) {
        ok(aclallocReleaseGraphPool(0, self.pool));
        self.executable.destroy();
        ok(aclrtDestroyEvent(self.launched));
    }
}

impl World {
    pub fn new(limit: Option<usize>, only_pool: bool) -> Self {
        aclalloc::configure(&format!("limit={}", limit.map_or("none".into(), |bytes| bytes.to_string())))
            .unwrap();
        ok(aclallocSetLogLevel(ACLALLOC_LOG_OFF));
        ok(aclrtSetDevice(0));
        TAGS.iter().for_each(|tag| aclalloc::configure_tag(tag, "").unwrap());
        let mut world = Self {
            limit,
            only_pool,
            streams: std::array::from_fn(|_| made(|stream| unsafe { aclrtCreateStream(stream) })),
            blocks: Vec::new(),
            graphs: Vec::new(),
            graphs_made: 0,
            last_freed: 0,
            scope: None,
            readings: made(|bytes| unsafe { aclrtMallocHost(bytes, READINGS) }).cast(),
            expected: Vec::new(),
            marks_made: 0,
            failure: None,
        };
        (0..STREAMS - 1).for_each(|stream| world.attach(stream, Some("allocator=pool")));
        world
    }

    pub fn fail_next(&mut self, nth: u64, code: i32) {
        self.failure = Some((nth, code));
    }

    /// A call that fails because the driver did must work when it is made again.
    fn until_done(&mut self, call: impl Fn() -> aclError) {
        let (code, was_hit) = fake::failing(self.failure.take(), &call);
        ok(if code != 0 && was_hit { call() } else { code });
    }

    fn callbacks(&self, stream: usize) -> Option<Callbacks> {
        let mut found =
            Callbacks { object: null_mut(), alloc: None, free: None, advise: None, get_addr: None };
        let Callbacks { object, alloc, free, advise, get_addr } = &mut found;
        let stream = self.streams[stream];
        (unsafe { aclrtAllocatorGetByStream(stream, &mut null_mut(), object, alloc, free, advise, get_addr) }
            == 0)
            .then_some(found)
    }

    pub fn allocate(&mut self, stream: usize, size: usize, by_callback: bool, advised: bool) {
        let (callbacks, raw) = (self.callbacks(stream).filter(|_| by_callback), self.streams[stream]);
        let hint = self.last_freed as *mut c_void;
        let (outcome, was_hit) = fake::failing(self.failure.take(), || unsafe {
            let Some(with) = callbacks else {
                let mut address = null_mut();
                let code = aclallocMalloc(&mut address, size, raw);
                return if code == 0 { Ok((address, None)) } else { Err(code) };
            };
            let block = if advised {
                with.advise.unwrap()(with.object, size, hint)
            } else {
                with.alloc.unwrap()(with.object, size)
            };
            if block.is_null() {
                Err(aclrtGetLastError(0))
            } else {
                Ok((with.get_addr.unwrap()(block), Some((with, block))))
            }
        });
        let (address, handle) = match outcome {
            Ok((address, handle)) => (address as usize, handle),
            Err(_) if was_hit => return,
            Err(code) => return self.judge_refusal(code, size),
        };
        assert_eq!(address % 512, 0);
        let overlaps = |other: &Block| address < other.address + other.size && other.address < address + size;
        assert!(!self.blocks.iter().any(overlaps), "handed out twice");

        self.marks_made += 1;
        let (mark, marked) =
            ((self.marks_made % 199 + 1) as u8, made(|event| unsafe { aclrtCreateEvent(event) }));
        let block = Block { address, size, mark, tag: self.scope, stream, marked, handle };
        marked_bytes(block.address, block.size)
            .for_each(|byte| ok(unsafe { aclrtMemsetAsync(byte, 1, mark.into(), 1, raw) }));
        ok(aclrtRecordEvent(marked, raw));
        self.blocks.push(block);
    }

    /// Where a handle is one page, only the pages that hold a live byte are lost.
    fn judge_refusal(&self, code: i32, size: usize) {
        assert_eq!(code, OUT_OF_MEMORY);
        let limit = self.limit.expect("there is no limit");
        let pages = self
            .blocks
            .iter()
            .flat_map(|block| block.address / PAGE..=(block.address + block.size - 1) / PAGE);
        let pinned = pages.collect::<BTreeSet<_>>().len() * PAGE;
        let is_exact =
            self.only_pool && has_pages() && self.graphs.is_empty() && limit < LEAST_LIMIT_OF_LONG_HANDLES;
        assert!(!is_exact || pinned + size > limit, "refused with room to spare");
    }

    fn read_marks(&mut self, block: usize, stream: usize) {
        let (block, raw) = (&self.blocks[block], self.streams[stream]);
        ok(aclrtStreamWaitEvent(raw, block.marked));
        if aclalloc::backend_info().unwrap().name == "host" {
            ok(unsafe { aclrtLaunchHostFunc(raw, Some(dawdle), null_mut()) });
        }
        for byte in marked_bytes(block.address, block.size) {
            assert!(self.expected.len() < READINGS);
            let reading = self.readings.wrapping_add(self.expected.len()).cast();
            ok(unsafe { aclrtMemcpyAsync(reading, 1, byte, 1, ACL_MEMCPY_DEVICE_TO_HOST, raw) });
            self.expected.push(block.mark);
        }
    }

    pub fn use_on(&mut self, block: Index, stream: usize) {
        if !self.blocks.is_empty() {
            let block = block.index(self.blocks.len());
            self.read_marks(block, stream);
            let (address, raw) = (self.blocks[block].address, self.streams[stream]);
            self.until_done(|| unsafe { aclallocRecordStream(address as *mut c_void, raw) });
        }
    }

    pub fn free(&mut self, block: Index, on: Option<usize>) {
        if !self.blocks.is_empty() {
            self.free_number(block.index(self.blocks.len()), on);
        }
    }

    pub fn unload(&mut self, kept: usize) {
        while self.blocks.len() > kept {
            self.free_number(self.blocks.len() - 1, None);
        }
    }

    pub fn age(&mut self, stream: usize) {
        let (raw, mut block) = (self.streams[stream], null_mut());
        for _ in 0..AN_AGE {
            match unsafe { aclallocMalloc(&mut block, 1, raw) } {
                0 => ok(unsafe { aclallocFree(block, raw) }),
                code => return self.judge_refusal(code, 1),
            }
        }
    }

    fn free_number(&mut self, number: usize, on: Option<usize>) {
        let Block { stream, handle, .. } = self.blocks[number];
        let stream = on.filter(|_| handle.is_none()).unwrap_or(stream);
        self.read_marks(number, stream);
        self.free_unread(number, stream);
    }

    fn free_unread(&mut self, number: usize, stream: usize) {
        let Block { address, handle, .. } = self.blocks[number];
        let raw = self.streams[stream];
        match handle {
            None => self.until_done(|| unsafe { aclallocFree(address as *mut c_void, raw) }),
            Some((with, handle)) => {
                if self.callbacks(stream).is_none_or(|now| now.object != with.object) {
                    // An ended attachment knows nothing of later work.
                    self.synchronize(stream);
                }
                let is_live = || unsafe {
                    aclallocGetBlockInfo(handle, null_mut(), null_mut(), null_mut(), null_mut()) == 0
                };
                self.until_done(|| {
                    unsafe { with.free.unwrap()(with.object, handle) };
                    is_live().into()
                });
            }
        }
        ok(aclrtDestroyEvent(self.blocks.swap_remove(number).marked));
        self.last_freed = address;
    }

    pub fn attach(&mut self, stream: usize, settings: Option<&str>) {
        let raw = self.streams[stream];
        match settings.map(|settings| CString::new(settings).unwrap()) {
            Some(settings) => self.until_done(|| unsafe { aclallocAttach(raw, settings.as_ptr()) }),
            None => self.until_done(|| aclallocDetach(raw)),
        }
    }

    pub fn replace(&mut self, stream: usize) {
        ok(aclrtDestroyStreamForce(self.streams[stream]));
        self.streams[stream] = made(|stream| unsafe { aclrtCreateStream(stream) });
    }

    pub fn synchronize(&mut self, stream: usize) {
        ok(aclrtSynchronizeStream(self.streams[stream]));
    }

    pub fn trim(&mut self, keep: usize) {
        let (before, is_disturbed) = (stat("reserved_bytes"), self.failure.is_some());
        let released = std::cell::Cell::new(0);
        self.until_done(|| unsafe { aclallocTrim(0, keep, released.as_ptr()) });
        assert!(is_disturbed || before - stat("reserved_bytes") == released.get() as u64);
    }

    /// Entering the present scope leaves it.
    pub fn enter_scope(&mut self, tag: &'static str) {
        let left = self.scope.take().inspect(|_| ok(aclallocPopTag()));
        if left != Some(tag) {
            ok(unsafe { aclallocPushTag(CString::new(tag).unwrap().as_ptr()) });
            self.scope = Some(tag);
        }
    }

    pub fn nap(&mut self, tag: Option<&str>, frees: usize) {
        let name = tag.map(|tag| CString::new(tag).unwrap());
        let name = name.as_ref().map_or(std::ptr::null(), |name| name.as_ptr());
        let (code, was_hit) = fake::failing(self.failure.take(), || unsafe { aclallocSleep(0, name, 0) });
        if code == 0 && self.only_pool {
            let reserved = tag
                .map_or(stat("reserved_bytes"), |tag| aclalloc::tag_stat(0, tag, "reserved_bytes").unwrap());
            assert_eq!(reserved, 0);
        }
        assert!(
            code == 0 || was_hit || (code == NOT_SUPPORTED && !(self.only_pool && has_pages())),
            "{code}"
        );
        for number in (0..self.blocks.len()).rev().take(frees) {
            self.free_unread(number, self.blocks[number].stream);
        }
        ok(unsafe { aclallocWake(0, name) });
    }

    /// A replay that reaches another block is a race to the fake, or wipes that block's marks.
    pub fn capture(&mut self, stream: usize, size: usize) {
        if fake::physical_bytes().is_none() {
            return;
        }
        self.graphs_made += 1;
        let (raw, pool) = (self.streams[stream], self.graphs_made);
        ok(aclallocBeginCapture(0, pool));
        let executable = fake::Graph::capture(raw, || unsafe {
            let mut scratch = null_mut();
            match aclallocMalloc(&mut scratch, size, raw) {
                OUT_OF_MEMORY if self.limit.is_some() => return,
                code => ok(code),
            }
            marked_bytes(scratch as usize, size).for_each(|byte| ok(aclrtMemsetAsync(byte, 1, 0, 1, raw)));
            ok(aclallocFree(scratch, raw));
        });
        ok(aclallocEndCapture(0, pool));
        let launched = made(|event| unsafe { aclrtCreateEvent(event) });
        ok(aclrtRecordEvent(launched, raw));
        self.graphs.push(Graph { pool, executable, launched });
    }

    pub fn replay(&mut self, graph: Index, stream: usize) {
        if !self.graphs.is_empty() {
            let (graph, raw) = (graph.get(&self.graphs), self.streams[stream]);
            ok(aclrtStreamWaitEvent(raw, graph.launched));
            graph.executable.launch(raw);
            ok(aclrtRecordEvent(graph.launched, raw));
        }
    }

    pub fn destroy_graph(&mut self, graph: Index) {
        if !self.graphs.is_empty() {
            self.graphs.swap_remove(graph.index(self.graphs.len())).destroy();
        }
    }

    pub fn check_accounts(&self) {
        for tag in TAGS {
            let tagged = self.blocks.iter().filter(|block| block.tag == Some(tag));
            assert_eq!(
                aclalloc::tag_stat(0, tag, "live_bytes"),
                Ok(tagged.map(|block| block.size as u64).sum())
            );
        }
        let (live, reserved) = (stat("live_bytes"), stat("reserved_bytes"));
        assert_eq!(live, self.blocks.iter().map(|block| block.size as u64).sum());
        assert!(live <= reserved && self.limit.is_none_or(|limit| reserved <= limit as u64));
        // The driver rounds its own allocations, but not handles.
        if self.only_pool && has_pages() {
            assert!(fake::physical_bytes().is_none_or(|physical| physical == reserved));
        }
    }

    pub fn finish(mut self) {
        self.failure = None;
        self.graphs.drain(..).for_each(Graph::destroy);
        self.unload(0);
        ok(aclrtSynchronizeDevice());
        let readings = unsafe { std::slice::from_raw_parts(self.readings, self.expected.len()) };
        assert!(readings == self.expected, "a block lost its marks");
        self.trim(0);
        assert_eq!(
            [stat("reserved_bytes"), stat("pending_bytes"), fake::physical_bytes().unwrap_or(0)],
            [0; 3]
        );
    }
}

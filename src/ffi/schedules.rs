//! Runs the library's real locking code under many schedules, which [`turns`](crate::sync::turns) arranges.
//!
//! The scenarios queue no work, so the back end starts no thread of its own.

#![allow(clippy::undocumented_unsafe_blocks, reason = "each call passes live handles and blocks")]

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use super::*;
use crate::sync::Mutex;
use crate::sync::turns::{explore, give_way, spawn};

const MIB: usize = 1 << 20;
const ALLOCATORS: [&CStr; 3] = [c"allocator=pool", c"allocator=direct", c"allocator=thread_local"];

fn stream_with(settings: Option<&CStr>) -> usize {
    let mut stream = null_mut();
    assert_eq!(unsafe { aclrtCreateStream(&mut stream) }, 0);
    settings.inspect(|settings| attach(stream as usize, settings));
    stream as usize
}

fn attach(stream: usize, settings: &CStr) {
    assert_eq!(unsafe { aclallocAttach(stream as aclrtStream, settings.as_ptr()) }, 0);
}

fn destroy(stream: usize) {
    assert_eq!(aclrtDestroyStream(stream as aclrtStream), 0);
}

fn allocate(size: usize, stream: usize) -> usize {
    let mut address = null_mut();
    assert_eq!(unsafe { aclallocMalloc(&mut address, size, stream as aclrtStream) }, 0);
    address as usize
}

fn free(address: usize, stream: usize) -> aclError {
    unsafe { aclallocFree(address as *mut c_void, stream as aclrtStream) }
}

/// Returns the first bytes that stay allocated, after another block has come and gone.
fn churn(stream: usize) -> usize {
    assert_eq!(free(allocate(4 * MIB, stream), stream), 0);
    allocate(2 * MIB, stream)
}

fn check_apart_and_free(mut blocks: Vec<usize>, stream: usize) {
    blocks.sort_unstable();
    assert!(blocks.is_sorted_by(|low, high| low + 2 * MIB <= *high), "handed out twice");
    blocks.into_iter().for_each(|block| assert_eq!(free(block, stream), 0));
}

fn borrowing_under_a_trim() {
    let streams = [stream_with(Some(c"")), stream_with(Some(c"tag=scheduled")), stream_with(None)];
    let tasks = streams.map(|stream| spawn(move || churn(stream)));
    crate::trim(0, 0).unwrap();
    check_apart_and_free(tasks.map(|task| task.join().unwrap()).into(), streams[0]);
    streams.into_iter().for_each(destroy);
}

fn allocating_while_the_allocator_changes() {
    let stream = stream_with(Some(ALLOCATORS[0]));
    let tasks = [(); 2].map(|()| spawn(move || churn(stream)));
    attach(stream, ALLOCATORS[1]);
    assert_eq!(aclallocDetach(stream as aclrtStream), 0);
    attach(stream, ALLOCATORS[0]);
    assert_eq!(aclrtAllocatorUnregister(stream as aclrtStream), 0);
    check_apart_and_free(tasks.map(|task| task.join().unwrap()).into(), stream);
    destroy(stream);
}

fn freeing_one_block_twice() {
    for settings in ALLOCATORS {
        let streams = [stream_with(Some(settings)), stream_with(None)];
        let block = allocate(MIB, streams[0]);
        let tasks = streams.map(|stream| spawn(move || free(block, stream)));
        let mut codes = tasks.map(|task| task.join().unwrap());
        codes.sort_unstable();
        assert_eq!(codes, [0, 100_000]);
        streams.into_iter().for_each(destroy);
    }
}

fn freeing_while_the_blocks_streams_are_destroyed() {
    for settings in ALLOCATORS {
        let [own, reader, last] = [Some(settings), None, None].map(stream_with);
        let block = allocate(MIB, own);
        assert_eq!(unsafe { aclallocRecordStream(block as *mut c_void, reader as aclrtStream) }, 0);
        let tasks = [own, reader].map(|stream| spawn(move || destroy(stream)));
        assert_eq!(free(block, last), 0);
        tasks.into_iter().for_each(|task| task.join().unwrap());
        destroy(last);
    }
}

fn freeing_the_blocks_of_threads_that_end() {
    let stream = stream_with(Some(ALLOCATORS[2]));
    let handed_over = Arc::new(AtomicUsize::new(0));
    let tasks = [(); 2].map(|()| {
        let handed_over = Arc::clone(&handed_over);
        spawn(move || assert_eq!(free(handed_over.swap(allocate(512, stream), SeqCst), stream), 0))
    });
    crate::trim(0, 0).unwrap();
    assert_eq!(free(handed_over.swap(0, SeqCst), stream), 0);
    tasks.into_iter().for_each(|task| task.join().unwrap());
    assert_eq!(free(handed_over.load(SeqCst), stream), 0);
    destroy(stream);
}

/// What a runtime finds on a stream.
#[derive(Default)]
struct Registered {
    object: aclrtAllocator,
    alloc: aclrtAllocatorAllocFunc,
    free: aclrtAllocatorFreeFunc,
    get_addr: aclrtAllocatorGetAddrFromBlockFunc,
}

fn look_up(stream: usize) -> Option<Registered> {
    let (mut found, stream) = (Registered::default(), stream as aclrtStream);
    let Registered { object, alloc, free, get_addr } = &mut found;
    let code = unsafe {
        aclrtAllocatorGetByStream(stream, &mut null_mut(), object, alloc, free, &mut None, get_addr)
    };
    (code == 0).then_some(found)
}

type Take = extern "C-unwind" fn(aclrtAllocator, usize) -> aclrtAllocatorBlock;
type GiveBack = extern "C-unwind" fn(aclrtAllocator, aclrtAllocatorBlock);

fn register(stream: usize, object: usize, take: Take, give_back: GiveBack) {
    extern "C-unwind" fn address_of(block: aclrtAllocatorBlock) -> *mut c_void {
        block
    }
    let descriptor = aclrtAllocatorCreateDesc();
    let codes = [
        aclrtAllocatorSetObjToDesc(descriptor, object as aclrtAllocator),
        aclrtAllocatorSetAllocFuncToDesc(descriptor, Some(take)),
        aclrtAllocatorSetFreeFuncToDesc(descriptor, Some(give_back)),
        aclrtAllocatorSetGetAddrFromBlockFuncToDesc(descriptor, Some(address_of)),
        unsafe { aclrtAllocatorRegister(stream as aclrtStream, descriptor) },
        aclrtAllocatorDestroyDesc(descriptor),
    ];
    assert_eq!(codes, [0; 6]);
}

/// Takes the locks of the registry, the attachments, the pool, its heaps, and both lists of pending
/// frees, so it never returns to a caller that holds one.
fn call_back(stream: usize) {
    extern "C-unwind" fn take(_: aclrtAllocator, size: usize) -> aclrtAllocatorBlock {
        unsafe { libc::malloc(size) }
    }
    extern "C-unwind" fn give_back(_: aclrtAllocator, block: aclrtAllocatorBlock) {
        unsafe { libc::free(block) }
    }
    assert_eq!(aclrtSetDevice(0), 0);
    let inner = stream_with(None);
    register(inner, 1, take, give_back);
    assert_eq!(free(allocate(1, inner), stream), 0);
    assert_eq!(aclrtAllocatorUnregister(inner as aclrtStream), 0);
    destroy(inner);
    attach(stream, ALLOCATORS[0]);
    assert!(look_up(stream).is_some());
    crate::trim(0, 0).unwrap();
}

static USERS_BLOCKS: AtomicUsize = AtomicUsize::new(0);

/// A user's allocator whose object is another stream, from which it takes its blocks.
fn register_users(stream: usize, source: usize) {
    extern "C-unwind" fn take(source: aclrtAllocator, size: usize) -> aclrtAllocatorBlock {
        call_back(source as usize);
        USERS_BLOCKS.fetch_add(1, SeqCst);
        allocate(size, source as usize) as aclrtAllocatorBlock
    }
    extern "C-unwind" fn give_back(source: aclrtAllocator, block: aclrtAllocatorBlock) {
        assert_eq!(free(block as usize, source as usize), 0);
        USERS_BLOCKS.fetch_sub(1, SeqCst);
        call_back(source as usize);
    }
    register(stream, source, take, give_back);
}

fn replacing_an_allocator_that_calls_back() {
    let [stream, source, reader] = [None; 3].map(stream_with);
    register_users(stream, source);
    // A free on another stream is delayed, and whichever thread comes next calls back.
    let tasks = [stream, reader].map(|last| spawn(move || assert_eq!(free(allocate(MIB, stream), last), 0)));
    attach(stream, ALLOCATORS[0]);
    register_users(stream, source);
    assert_eq!(aclrtAllocatorUnregister(stream as aclrtStream), 0);
    tasks.into_iter().for_each(|task| task.join().unwrap());
    crate::trim(0, 0).unwrap();
    assert_eq!(USERS_BLOCKS.load(SeqCst), 0);
    [stream, source, reader].into_iter().for_each(destroy);
}

fn looking_up_while_the_registry_changes() {
    let stream = stream_with(None);
    let object_on = move || look_up(stream).map(|found| found.object as usize);
    // The objects count up, and this is the last whose registration has returned.
    let registered = Arc::new(AtomicUsize::new(0));
    let tasks = [(); 2].map(|()| {
        let registered = Arc::clone(&registered);
        spawn(move || {
            for _ in 0..6 {
                give_way();
                let least = registered.load(SeqCst);
                assert!(object_on().unwrap_or(0) >= least, "a replaced allocator was found");
            }
        })
    });
    for object in 1..=3 {
        register_users(stream, object);
        registered.store(object, SeqCst);
    }
    tasks.into_iter().for_each(|task| task.join().unwrap());
    assert_eq!(aclrtAllocatorUnregister(stream as aclrtStream), 0);
    assert_eq!(object_on(), None);
    destroy(stream);
}

fn using_the_callbacks_during_a_detach_and_a_trim() {
    for settings in ALLOCATORS {
        let stream = stream_with(Some(settings));
        let is_detaching = Arc::new(AtomicBool::new(false));
        let may_be_detached = Arc::clone(&is_detaching);
        let runtime = spawn(move || unsafe {
            let used = look_up(stream).and_then(|with| {
                let block = Some(with.alloc.unwrap()(with.object, MIB)).filter(|block| !block.is_null())?;
                with.get_addr.unwrap()(block).cast::<u8>().write_volatile(1);
                with.free.unwrap()(with.object, block);
                Some(())
            });
            assert!(used.is_some() || may_be_detached.load(SeqCst), "refused while it was attached");
        });
        crate::trim(0, 0).unwrap();
        is_detaching.store(true, SeqCst);
        destroy(stream);
        runtime.join().unwrap();
    }
}

fn making_room_in_a_callback() {
    let [stream, other] = [Some(c"tag=pressed,budget=4MiB"), None].map(stream_with);
    let cache = Mutex::new(vec![allocate(2 * MIB, stream), allocate(2 * MIB, stream)]);
    let callback = crate::add_pressure_callback(move |shortage| {
        if shortage.tag != Some("pressed") {
            return false;
        }
        call_back(other);
        // Under the lock, so that a thread that finds no block finds the room.
        cache.lock().pop().inspect(|&block| assert_eq!(free(block, stream), 0)).is_some()
    });
    let tasks = [(); 2].map(|()| spawn(move || allocate(2 * MIB, stream)));
    crate::trim(0, 0).unwrap();
    check_apart_and_free(tasks.map(|task| task.join().unwrap()).into(), stream);
    assert!(crate::remove_pressure_callback(callback));
    [stream, other].into_iter().for_each(destroy);
}

/// One test, since the pool and its statistics belong to the process.
#[test]
fn no_schedule_deadlocks_fails_a_call_or_loses_a_block() {
    aclallocSetLogLevel(ACLALLOC_LOG_OFF);
    assert_eq!(aclrtSetDevice(0), 0);
    // What is set up once waits on locks that shuttle does not see.
    for stream in ALLOCATORS.map(Some).map(stream_with) {
        assert_eq!(free(allocate(1, stream), stream), 0);
        destroy(stream);
    }
    let scenarios = [
        borrowing_under_a_trim,
        allocating_while_the_allocator_changes,
        freeing_one_block_twice,
        freeing_while_the_blocks_streams_are_destroyed,
        freeing_the_blocks_of_threads_that_end,
        replacing_an_allocator_that_calls_back,
        looking_up_while_the_registry_changes,
        using_the_callbacks_during_a_detach_and_a_trim,
        making_room_in_a_callback,
    ];
    for scenario in scenarios {
        explore(move || {
            assert_eq!(aclrtSetDevice(0), 0);
            scenario();
        });
        crate::trim(0, 0).unwrap();
        assert_eq!(["live_bytes", "reserved_bytes"].map(|name| crate::stat(0, name)), [Ok(0), Ok(0)]);
    }
}

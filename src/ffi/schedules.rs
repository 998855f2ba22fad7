//! Runs the library's real locking code under many schedules, which shuttle chooses.
//!
//! Each attempt to take a lock lets another task run first. A deadlock shows as a schedule that never
//! ends. The tasks share one thread's thread-local state, so they use no tag scopes, and they queue no
//! work, so the back end starts no thread.

#![allow(clippy::undocumented_unsafe_blocks, reason = "each call passes live handles and blocks")]

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, Runner, thread};

use super::*;
use crate::sync::taking_turns;

const MIB: usize = 1 << 20;
const SCHEDULES: usize = 150;
const ALLOCATORS: [&CStr; 2] = [c"allocator=pool", c"allocator=direct"];

fn explore(scenario: impl Fn() + Copy + Send + Sync + 'static) {
    assert_eq!(aclrtSetDevice(0), 0);
    // What is set up once waits on locks that shuttle does not see.
    ALLOCATORS.into_iter().map(|settings| stream_with(Some(settings))).for_each(|stream| {
        assert_eq!(free(allocate(1, stream), stream), 0);
        destroy(stream);
    });
    let scenario = move || taking_turns(scenario);
    let mut config = Config::new();
    config.stack_size = MIB;
    Runner::new(RandomScheduler::new_from_seed(1, SCHEDULES), config.clone()).run(scenario);
    Runner::new(PctScheduler::new_from_seed(1, 3, SCHEDULES), config).run(scenario);
}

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
    let tasks = streams.map(|stream| thread::spawn(move || churn(stream)));
    crate::trim(0, 0).unwrap();
    check_apart_and_free(tasks.map(|task| task.join().unwrap()).into(), streams[0]);
    streams.into_iter().for_each(destroy);
}

fn allocating_while_the_allocator_changes() {
    let stream = stream_with(Some(ALLOCATORS[0]));
    let tasks = [(); 2].map(|()| thread::spawn(move || churn(stream)));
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
        let tasks = streams.map(|stream| thread::spawn(move || free(block, stream)));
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
        let tasks = [own, reader].map(|stream| thread::spawn(move || destroy(stream)));
        assert_eq!(free(block, last), 0);
        tasks.into_iter().for_each(|task| task.join().unwrap());
        destroy(last);
    }
}

/// One test, since the pool and its statistics belong to the process.
#[test]
fn no_schedule_deadlocks_fails_a_call_or_loses_a_block() {
    aclallocSetLogLevel(ACLALLOC_LOG_OFF);
    let scenarios = [
        borrowing_under_a_trim,
        allocating_while_the_allocator_changes,
        freeing_one_block_twice,
        freeing_while_the_blocks_streams_are_destroyed,
    ];
    for scenario in scenarios {
        explore(scenario);
        crate::trim(0, 0).unwrap();
        assert_eq!(["live_bytes", "reserved_bytes"].map(|name| crate::stat(0, name)), [Ok(0), Ok(0)]);
    }
}

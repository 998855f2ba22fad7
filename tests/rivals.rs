//! Whether a stream lends its idle pages while another thread allocates on it.
//!
//! The pool watches such a stream for two microseconds, in which no test can count on another thread.
//! So this program has a clock of its own, which lets the lender's thread allocate when it is read.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use aclalloc::ffi::*;

const SMALL: usize = 256;
const SCRATCH: usize = 256 << 20;

thread_local! {
    static AT_NEXT_READING: Cell<Option<Box<dyn FnOnce()>>> = const { Cell::new(None) };
}

/// # Safety
/// As for the C library's function, which this replaces.
#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, now: *mut libc::timespec) -> c_int {
    if let Ok(Some(action)) = AT_NEXT_READING.try_with(Cell::take) {
        action();
    }
    // SAFETY: the caller's promise.
    unsafe { libc::syscall(libc::SYS_clock_gettime, clock, now) as c_int }
}

/// Allocates and frees a block of each size on a new stream.
fn use_new_stream(sizes: impl IntoIterator<Item = usize>, after_each: impl Fn()) {
    let (mut stream, mut block) = (null_mut(), null_mut());
    // SAFETY: the outputs are writable, the stream is never destroyed, and each block is freed once.
    unsafe {
        assert_eq!(aclrtSetDevice(0), ACL_SUCCESS);
        assert_eq!(aclrtCreateStream(&mut stream), ACL_SUCCESS);
        assert_eq!(aclallocAttach(stream, c"".as_ptr()), ACL_SUCCESS);
        for size in sizes {
            assert_eq!(aclallocMalloc(&mut block, size, stream), ACL_SUCCESS);
            assert_eq!(aclallocFree(block, stream), ACL_SUCCESS);
            after_each();
        }
    }
}

/// One thread uses scratch space and then `small_blocks`. Does another's scratch space share its pages?
fn lends(small_blocks: usize, goes_on: bool) -> bool {
    aclalloc::trim(0, 0).unwrap();
    let (ask, asked) = mpsc::channel();
    let (report, reported) = mpsc::channel();
    thread::spawn(move || use_new_stream(asked, || _ = report.send(())));
    let step = move |size| {
        ask.send(size).unwrap();
        reported.recv_timeout(Duration::from_secs(60)).unwrap();
    };
    step(SCRATCH);
    (0..small_blocks).for_each(|_| step(SMALL));
    if goes_on {
        AT_NEXT_READING.set(Some(Box::new(move || step(SMALL))));
    }
    use_new_stream([SCRATCH], || AT_NEXT_READING.set(None));
    aclalloc::stat(0, "reserved_bytes").unwrap() < 2 * SCRATCH as u64
}

/// The pool is the process's, so this is one test.
#[test]
fn only_a_stream_that_is_at_work_and_has_just_needed_its_pages_keeps_them() {
    aclalloc::configure("backend=host").unwrap();
    assert!(!lends(1, true), "a rival was made to lend");
    assert!(lends(1, false), "a thread whose turn is over kept its pages");
    assert!(lends(5000, true), "small blocks shielded idle large pages");
}

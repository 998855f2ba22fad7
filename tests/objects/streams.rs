use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;

use aclalloc::ffi::aclrtMemsetAsync;
use aclalloc::{ErrorCode, Event, Stream};

use crate::*;

#[test]
fn a_stream_depends_on_an_event() {
    let (device, _turn) = device();
    let (first, second) = (Stream::new(device).unwrap(), Stream::new(device).unwrap());
    let event = Event::new(device).unwrap();
    assert!(event.is_done().unwrap());
    let gate = hold(&first);
    event.record(&first).unwrap();
    second.wait_event(&event).unwrap();
    assert!(!event.is_done().unwrap() && !second.is_done().unwrap());
    drop(gate);
    event.synchronize().unwrap();
    second.synchronize().unwrap();
    assert!(event.is_done().unwrap() && second.is_done().unwrap());
}

#[test]
fn a_wrapper_is_the_same_stream_or_event_and_leaves_it_alive() {
    let (device, _turn) = device();
    let (stream, event) = (Stream::new(device).unwrap(), Event::new(device).unwrap());
    let gate = hold(&stream);
    // SAFETY: both outlive their wrappers.
    unsafe {
        let wrapper = Stream::from_native(device, stream.native()).unwrap();
        Event::from_native(device, event.native()).unwrap().record(&wrapper).unwrap();
    }
    assert!(!event.is_done().unwrap());
    drop(gate);
    stream.synchronize().unwrap();
    assert!(event.is_done().unwrap());
}

#[test]
fn a_tasks_work_is_ordered_even_if_it_panics() {
    let (device, _turn) = device();
    let (worker, reader) = (Stream::new(device).unwrap(), Stream::new(device).unwrap());
    let (buffer, copy) = (filled(&reader, 1), filled(&reader, 0));
    assert_eq!(worker.submit(&[], |native| native), Ok(worker.native()));
    let gate = hold(&worker);
    let task = |native| {
        // SAFETY: the range is the buffer's, which the task has declared.
        let code = unsafe { aclrtMemsetAsync(buffer.address(), SIZE, 2, SIZE, native) };
        panic!("the task has queued its work, with code {code}");
    };
    assert!(catch_unwind(AssertUnwindSafe(|| worker.submit(&[&buffer], task))).is_err());
    reader.copy(&copy, 0, &buffer, 0, SIZE).unwrap();
    assert!(!reader.is_done().unwrap());
    drop(gate);
    assert!(is_all(&contents(&copy, &reader), 2));
}

#[test]
fn a_host_function_may_drop_objects_but_not_call_the_device() {
    let (device, _turn) = device();
    let (stream, inner) = (Stream::new(device).unwrap(), Stream::new(device).unwrap());
    let (buffer, event) = (filled(&inner, 1), Event::new(device).unwrap());
    let upload = inner.upload(&buffer, 0, aclalloc::PinnedBytes::zeroed(device, 1).unwrap()).unwrap();
    let (report, reported) = mpsc::channel();
    let function = move || {
        let (made, shared) =
            (Stream::new(device).map(drop), aclalloc::Shared::open("key", 1, device).map(drop));
        report.send([inner.fill(&buffer, 2), event.synchronize(), made, shared]).unwrap();
        drop(upload);
    };
    stream.launch_host_function(&[], function).unwrap();
    stream.synchronize().unwrap();
    for outcome in reported.recv().unwrap() {
        assert_fails(outcome, ErrorCode::NOT_SUPPORTED, "host function");
    }
    eventually(|| live_bytes() == 0);
}

#[test]
fn a_host_function_cannot_change_what_the_pool_holds() {
    let (device, _turn) = device();
    let (stream, (report, reported)) = (Stream::new(device).unwrap(), mpsc::channel());
    let function = move || {
        let outcomes = [
            aclalloc::configure("limit=none"),
            aclalloc::configure_tag("a", "budget=none"),
            aclalloc::trim(0, 0).map(drop),
            // SAFETY: the test has no block to touch.
            unsafe { aclalloc::sleep(0, None, aclalloc::Contents::Keep) },
            aclalloc::wake(0, None),
        ];
        report.send(outcomes).unwrap();
    };
    stream.launch_host_function(&[], function).unwrap();
    stream.synchronize().unwrap();
    for outcome in reported.recv().unwrap() {
        assert_fails(outcome, ErrorCode::NOT_SUPPORTED, "host function");
    }
}

#[test]
fn a_host_functions_panic_is_the_next_waits_error() {
    let (device, _turn) = device();
    let stream = Stream::new(device).unwrap();
    stream.launch_host_function(&[], || panic!("on purpose")).unwrap();
    assert!(stream.synchronize().unwrap_err().to_string().contains("panicked"));
    assert_eq!(stream.synchronize(), Ok(()));
}

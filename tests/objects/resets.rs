use std::sync::Arc;

use aclalloc::{Allocator, PinnedBytes};

use crate::*;

/// The host back end has no reset.
fn reset_cuda_device() {
    if fake::is_in_use() {
        assert_eq!(fake::cuDevicePrimaryCtxReset_v2(0), 0);
    }
}

#[test]
fn pinned_bytes_outlast_a_reset() {
    let (device, _turn) = device();
    let mut bytes = PinnedBytes::zeroed(device, SIZE).unwrap();
    bytes.fill(7);
    reset_cuda_device();
    let later = PinnedBytes::zeroed(device, SIZE).unwrap();
    assert!(is_all(&bytes, 7));
    let stream = device.default_stream().unwrap();
    let buffer = filled(&stream, 0);
    drop(stream.upload(&buffer, 0, bytes).unwrap().wait().unwrap());
    assert!(is_all(&stream.download(later, &buffer, 0).unwrap().wait().unwrap(), 7));
}

#[test]
fn a_buffer_of_the_pinned_pool_goes_back_after_a_reset() {
    let (device, _turn) = device();
    let buffer = Buffer::new(SIZE, &Allocator::built_in(device, "memory=pinned_host").unwrap(), 1).unwrap();
    reset_cuda_device();
    drop(buffer);
    aclalloc::trim(0, 0).unwrap();
    assert_eq!(device.stats().unwrap().pinned_live_bytes, 0);
}

#[test]
fn a_host_function_that_a_reset_has_dropped_keeps_nothing() {
    let (device, _turn) = device();
    let (stream, alive) = (Stream::new(device).unwrap(), Arc::new(()));
    let (gate, held) = (hold(&stream), Arc::clone(&alive));
    stream.launch_host_function(&[], move || drop(held)).unwrap();
    // A reset may wait for a host function that has begun.
    std::thread::spawn(move || {
        std::thread::sleep(Duration::from_millis(100));
        drop(gate);
    });
    reset_cuda_device();
    drop(stream);
    eventually(|| Arc::strong_count(&alive) == 1);
}

#[test]
fn a_block_from_before_a_reset_frees_no_later_one() {
    let (device, _turn) = device();
    for settings in ["allocator=pool", "allocator=direct"] {
        let allocate = || {
            let stream = Stream::new(device).unwrap();
            stream.attach(settings).unwrap();
            stream.allocate(SIZE).unwrap()
        };
        let earlier = allocate();
        reset_cuda_device();
        let later = allocate();
        drop(earlier);
        assert_eq!(live_bytes(), SIZE as u64, "{settings}");
        blocks::fill(&later, 3, later.stream());
        later.stream().synchronize().unwrap();
    }
    assert_eq!(live_bytes(), 0);
}

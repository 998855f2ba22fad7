//! Metrics, recordings, snapshots and debug checks from Rust. The settings are the process's, so
//! this is one test.

use std::fs;

use aclalloc::{Buffer, Device};

#[test]
fn a_buffer_shows_in_each_of_them() {
    let [trace, snapshot] =
        ["csv", "json"].map(|kind| format!("{}/insight.{kind}", env!("CARGO_TARGET_TMPDIR")));
    aclalloc::configure(&format!("backend=host,debug=on,history=on,trace={trace}")).unwrap();
    let allocator = Device::new(0).unwrap().default_allocator().unwrap();
    let buffer = aclalloc::with_tag("weights", || Buffer::new(1000, &allocator, 1)).unwrap().unwrap();
    let address = buffer.address() as usize;

    assert!(aclalloc::metrics().contains("\naclalloc_tag_live_bytes{device=\"0\",tag=\"weights\"} 1000\n"));
    aclalloc::write_snapshot(&snapshot).unwrap();
    for text in [aclalloc::snapshot(), fs::read_to_string(snapshot).unwrap()] {
        assert_eq!(text.matches(&format!(r#""address": "{address:#x}", "size": 1000,"#)).count(), 2);
    }

    assert_eq!(aclalloc::check_blocks(), 0);
    // SAFETY: on the host this is a byte of the guard, which is mapped and which nothing is using.
    unsafe { ((address + 1000) as *mut u8).write(0) };
    assert_eq!(aclalloc::check_blocks(), 1);

    drop(buffer);
    aclalloc::trim(0, 0).unwrap();
    aclalloc::configure("trace=off").unwrap();
    let rows = fs::read_to_string(trace).unwrap();
    for action in ["allocate", "free"] {
        assert!(rows.contains(&format!(",{action},{address:#x},1000,")), "{rows}");
    }

    aclalloc::configure("stacks=on,limit=8MiB").unwrap();
    let (line, _kept) = (line!(), aclalloc::with_tag("weights", || Buffer::new(1000, &allocator, 1)));
    let error = Buffer::new(16 << 20, &allocator, 1).unwrap_err().to_string();
    assert!(error.contains(&format!("{}:{line} in ", file!())), "{error}");
    let innermost = aclalloc::snapshot().lines().nth(1).unwrap().to_owned();
    assert!(innermost.contains(file!()), "{innermost}");
}

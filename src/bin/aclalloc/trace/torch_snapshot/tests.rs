//! The pickle format and JSON byte by byte. `tests/cli/snapshots.rs` has files that Python wrote.

use std::io::{self, Read};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::trace::tests::{damaged, failure, gzip, read, run};
use crate::trace::{LIMITS, Limits, Options, Trace};

fn text(word: &str) -> Vec<u8> {
    [&[0x8c, word.len() as u8], word.as_bytes()].concat()
}

/// One allocation, whose size the given instructions make.
fn snapshot(size: &[u8]) -> Vec<u8> {
    let entry = [
        &text("action")[..],
        &text("alloc"),
        &text("addr"),
        b"K\x08",
        &text("stream"),
        b"K\0",
        &text("size"),
    ];
    [
        b"\x80\x04}\x94(",
        &text("segments")[..],
        b"]",
        &text("device_traces"),
        b"]]\x94}(",
        &entry.concat(),
        size,
        b"uaau.",
    ]
    .concat()
}

fn limited(file: impl Read, limits: Limits) -> String {
    failure(Trace::read(file, Options::default(), limits))
}

#[test]
fn numbers_are_exact_or_refused() {
    for (size, expected) in [
        (&b"K\xff"[..], Some(255)),
        (b"M\x00\xff", Some(0xff00)),
        (b"J\xff\xff\xff\x7f", Some(0x7fff_ffff)),
        (b"\x8a\x05\x00\x00\x00\x80\x00", Some(1 << 31)),
        (b"\x8a\x09\xff\xff\xff\xff\xff\xff\xff\xff\x00", Some(u64::MAX)),
        (b"J\xff\xff\xff\xff", None),
        (b"\x8a\x05\x00\x00\x00\x00\x80", None),
        (b"\x8a\x09\x01\x00\x00\x00\x00\x00\x00\x00\x01", None),
        (b"G\x40\x00\x00\x00\x00\x00\x00\x00", None),
        (b"N", None),
    ] {
        match (read(snapshot(size)), expected) {
            (outcome, Some(bytes)) => assert_eq!(outcome.unwrap().peak_live_bytes, bytes),
            (outcome, None) => {
                assert!(failure(outcome).starts_with("entry 1: \"size\" is missing, or is not a whole"))
            }
        }
    }
}

#[test]
fn a_cut_anywhere_is_reported_as_one() {
    let whole = snapshot(b"K\x01");
    for bytes in [gzip(&whole), whole] {
        read(&bytes).unwrap();
        for length in 2..bytes.len() {
            let message = failure(read(&bytes[..length]));
            assert!(message.contains("cut short"), "{length}: {message}");
        }
    }
}

#[test]
fn a_damaged_pickle_is_named_by_byte_and_cause() {
    for (bytes, cause) in [
        (&b"\x80\x09N."[..], "byte 0: pickle protocol 9"),
        (b"\x80\x04\xff", "byte 2: the pickle is damaged, or is no snapshot: instruction 0xff"),
        (b"\x80\x04h\x00.", "refers to no value"),
        (b"\x80\x04Nr\xff\xff\xff\xff.", "out of turn"),
        (b"\x80\x04]a.", "lacks its values"),
        (b"\x80\x04](Na.", "lacks its values"),
        (b"\x80\x04]Ne.", "has not opened"),
        (b"\x80\x04}(Nu.", "a key has no value"),
        (b"\x80\x04}Na.", "no list"),
        (b"\x80\x04]NNs.", "no dictionary"),
        (b"\x80\x04NN.", "stops early"),
        (b"\x80\x04N.\x80\x04N.", "byte 4: more data follows"),
        (b"\x80\x04N.", "no PyTorch memory snapshot: \"segments\" is missing"),
        (b"\x80\x04]\x94h\x00a.", "segment 1: \"device\" is missing"),
    ] {
        let message = failure(read(bytes));
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn each_limit_refuses_an_endless_file() {
    let endless = |byte| b"\x80\x04N".chain(io::repeat(byte));
    assert_eq!(limited(endless(b'('), LIMITS), "byte 35: the pickle is nested more than 32 levels deep");
    assert_eq!(limited(endless(0x85), LIMITS), "byte 35: the pickle is nested more than 32 levels deep");
    for byte in *b"N]}\x94" {
        assert!(
            limited(endless(byte), Limits { snapshot_memory: 9999, ..LIMITS })
                .contains("9999 bytes of memory")
        );
    }
    assert!(
        limited(endless(0x95), Limits { unpacked_bytes: 9999, ..LIMITS }).contains("more than 9999 bytes")
    );
    assert!(
        limited(endless(0x95), Limits { filler_bytes: 9999, ..LIMITS }).contains("9999 bytes with no entry")
    );
    let long_text = b"\x80\x04X\xff\xff\xff\xff".chain(io::repeat(b'x'));
    assert!(limited(long_text, LIMITS).starts_with("byte 2: more than 4294967296 bytes"));
    assert_eq!(limited(&snapshot(b"K\x01")[..], Limits { lines: 0, ..LIMITS }), "more than 0 entries");
}

#[test]
fn lists_may_be_nested_up_to_the_limit() {
    let nested =
        |depth| failure(read([&b"\x80\x04"[..], &vec![b']'; depth + 1], &vec![b'a'; depth], b"."].concat()));
    assert!(nested(32).contains("no PyTorch memory snapshot") && nested(33).contains("nested more than 32"));
}

const JSON: &str = r#"{"segments": [], "device_traces": [[
{"action": "alloc", "addr": 8, "size": 4096, "stream": 0, "frames": [{"line": 15}]},
{"action": "free_requested", "addr": 8, "size": 4096, "stream": 0}]]}"#;

#[test]
fn numbers_in_json_are_exact_or_refused() {
    let with_size = |size| read(JSON.replace("4096", size));
    for (size, bytes) in [("4096.0", 4096), ("4.096e3", 4096), ("9007199254740993", (1 << 53) + 1)] {
        assert_eq!(with_size(size).unwrap().peak_live_bytes, bytes);
    }
    for size in ["4096.5", "-1", "9007199254740993.0", "18446744073709551616", "\"4096\"", "null"] {
        assert!(failure(with_size(size)).starts_with("entry 1: \"size\" is missing, or is not"), "{size}");
    }
}

#[test]
fn json_that_is_cut_or_followed_by_more_is_refused() {
    for length in 2..JSON.len() {
        assert!(failure(read(&JSON[..length])).contains("cut short"), "{length}");
    }
    assert!(failure(read(JSON.repeat(2))).contains("trailing characters"));
}

#[test]
fn each_limit_refuses_endless_json() {
    let small = Limits { filler_bytes: 99_999, snapshot_memory: 88_888, ..LIMITS };
    for (start, byte, limits, cause) in [
        (r#"{"segments": "#, b'[', small, "nested more than 32 levels"),
        (r#"{"segments": "#, b' ', small, "99999 bytes with no entry"),
        (r#"{"segments": ""#, b'x', small, "99999 bytes with no entry"),
        (r#"[{"frames": "#, b'[', small, "nested more than 32 levels"),
        (r#"{"devices": "#, b' ', small, "99999 bytes with no entry"),
        (r#"{"devices": [{"history": [{"tag": ""#, b'x', small, "99999 bytes with no entry"),
        (r#"{"devices": [{"history": [{"later": "#, b'[', small, "nested more than 32 levels"),
        (r#"{"later": "#, b'[', small, "nested more than 32 levels"),
        (r#"{"segments": "#, b' ', Limits { unpacked_bytes: 9999, ..LIMITS }, "9999 bytes; record fewer"),
    ] {
        let message = limited(start.as_bytes().chain(io::repeat(byte)), limits);
        assert!(message.contains(cause), "{message}");
    }
    let many = format!("[{}", "{},".repeat(99_999));
    assert!(limited(many.as_bytes(), small).contains("88888 bytes of memory"));
}

#[test]
fn our_own_history_is_bounded_by_its_entries_and_not_its_bytes() {
    let event = format!(
        r#"{{"action": "allocate", "address": "0x0", "size": 1, "stream": "0x0", "tag": "{}"}}"#,
        "\\u001b".repeat(255)
    );
    let block = r#"{"address": "0x8", "size": 1, "stream": "0x0"}"#;
    let device =
        format!(r#"{{"device": 0, "blocks": [{block}], "history": [{}]}}"#, [&*event; 100].join(","));
    let text = format!(r#"{{"devices": [{device}, {device}], "format": "aclalloc-snapshot", "version": 1}}"#);
    let exact = Limits { unpacked_bytes: 999, lines: 202, devices: 2, ..LIMITS };
    Trace::read(text.as_bytes(), Options::default(), exact).unwrap();
    assert_eq!(limited(text.as_bytes(), Limits { lines: 201, ..exact }), "more than 201 entries");
    assert_eq!(limited(text.as_bytes(), Limits { devices: 1, ..exact }), "more than 1 devices");
    assert!(limited(text.replace("history", "later").as_bytes(), exact).starts_with("more than 999 bytes"));
}

#[test]
fn a_stack_that_many_entries_repeat_is_kept_once() {
    let frame = r#"{"filename": "a.py", "line": 3, "name": "size"}"#;
    let frames = [frame; 100].join(",") + ", null, {}";
    let entry = |action| {
        format!(r#"{{"action": "{action}", "addr": 8, "size": 1, "stream": 0, "frames": [{frames}]}}"#)
    };
    let entries = (entry("snapshot") + ",").repeat(200) + &entry("alloc");
    let many = format!(r#"{{"segments": [], "device_traces": [[{entries}]]}}"#);
    let options = Options { with_story: true, ..Options::default() };
    let trace = Trace::read(many.as_bytes(), options, Limits { snapshot_memory: 20_000, ..LIMITS }).unwrap();
    let stack = Vec::from_iter(trace.stacks.frames(trace.event_stacks[0]).map(ToString::to_string));
    assert_eq!(stack, ["a.py:3 in size"; 100]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_pickle_is_refused_or_safe_to_replay(bytes in damaged(snapshot(b"M\x00\x10"))) {
        if let Ok(trace) = read(bytes) {
            prop_assert_eq!(run(&trace), trace.peak_live_bytes);
        }
    }

    #[test]
    fn damaged_json_is_refused_or_safe_to_replay(bytes in damaged(JSON.into())) {
        if let Ok(trace) = Trace::with_story(&bytes) {
            prop_assert_eq!(run(&trace), trace.peak_live_bytes);
        }
    }

    /// Instructions that build, share and nest containers, in any order.
    #[test]
    fn any_program_is_refused_or_safe_to_replay(
        program in vec(select(&b"(]})NKKh\x94\x94aesutq02\x85\x86\x87\x00\x01\x02"[..]), 0..24)
    ) {
        if let Ok(trace) = read(snapshot(&program)) {
            prop_assert_eq!(run(&trace), trace.peak_live_bytes);
        }
    }
}

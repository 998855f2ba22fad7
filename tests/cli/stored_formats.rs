//! The files that the library writes. The samples in `tests/formats` must open in every later release.

use std::fs;

use serde_json::{Value, json};

use crate::snapshots::snapshot;
use crate::support::*;

const TRACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/trace-1.csv");
const SNAPSHOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/snapshot-1.json");

fn replay(path: &str) -> Outcome {
    run(&["replay", "--json", "--passes", "1", path])
}

/// Events, streams, the live peak and the failed requests.
fn figures(path: &str) -> Value {
    let result = &replay(path).json()["results"][0];
    let failures = &result["notes"]["failed_allocations"]["rows"];
    json!([result["events"], result["streams"], result["peak_live_bytes"], failures])
}

#[test]
fn the_samples_replay_and_their_tags_reach_the_report() {
    assert_eq!(figures(TRACE), json!([4, 2, 4 * MIB + 1000, 1]));
    assert_eq!(figures(SNAPSHOT), json!([5, 3, 4 * MIB + 1300, 1]));
    for sample in [TRACE, SNAPSHOT] {
        let page = scratch_path("stored.html");
        assert_eq!(run(&["report", sample, "-o", &page]).status, 0);
        assert!(fs::read_to_string(page).unwrap().contains("kv cache, "));
    }
}

#[test]
fn a_snapshot_may_gain_fields_and_be_saved_again() {
    let text = fs::read_to_string(SNAPSHOT).unwrap().replace(r#""size""#, r#""later": [{}], "size""#);
    let saved = format!("\u{feff}{:#}", text.parse::<Value>().unwrap()).replace('\n', "\r\n");
    assert_eq!(figures(&scratch_file("saved.json", saved.as_bytes())), figures(SNAPSHOT));
}

#[test]
fn every_text_format_reads_the_same_in_every_encoding() {
    for sample in [TRACE, SNAPSHOT, &snapshot("torch.json", "json", "for e in history: e['frames'] = []")] {
        let text = fs::read_to_string(sample).unwrap();
        let marked = format!("\u{feff}\r\n    \r\n{text}");
        let utf_16 = |bytes: fn(u16) -> [u8; 2]| Vec::from_iter(marked.encode_utf16().flat_map(bytes));
        let latin_1 = text.chars().map(|character| u8::try_from(character).unwrap()).collect();
        for bytes in [utf_16(u16::to_le_bytes), utf_16(u16::to_be_bytes), marked.clone().into(), latin_1] {
            assert_eq!(figures(&scratch_file("encoded", &bytes)), figures(sample), "{sample}");
        }
    }
}

#[test]
fn whole_numbers_may_have_a_point() {
    let with_size = |size| {
        let text = fs::read_to_string(SNAPSHOT).unwrap().replace("4194304", size);
        scratch_file("point.json", text.as_bytes())
    };
    assert_eq!(figures(&with_size("4194304.0")), figures(SNAPSHOT));
    replay(&with_size("4194304.5")).assert_failed(1, &["4194304.5 is rounded, out of range or not whole"]);
}

fn own_snapshot(name: &str, devices: &[Value]) -> String {
    let snapshot = json!({"format": "aclalloc-snapshot", "version": 1, "devices": devices});
    scratch_file(name, snapshot.to_string().as_bytes())
}

fn block(address: u64, size: u64, allocator: &str) -> Value {
    json!({"address": format!("{address:#x}"), "size": size, "stream": "0x1", "allocator": allocator})
}

#[test]
fn the_device_with_the_memory_is_taken() {
    let device =
        |number, size| json!({"device": number, "blocks": [block(MIB, size, "pool")], "history": []});
    let file = own_snapshot("devices.json", &[device(-1, 512), device(0, 512), device(1, 8 * MIB)]);
    let result = &replay(&file).json()["results"][0];
    assert_eq!((&result["snapshot_device"], &result["peak_live_bytes"]), (&json!(1), &json!(8 * MIB)));
}

#[test]
fn a_block_within_a_block_counts_once() {
    let blocks = [block(MIB, 4096, "pool"), block(MIB + 512, 1024, "user"), block(2 * MIB, 8, "pool")];
    let file = own_snapshot("nested.json", &[json!({"device": 0, "blocks": blocks, "history": []})]);
    assert_eq!(replay(&file).json()["results"][0]["peak_live_bytes"], 1032);
}

#[test]
fn an_action_of_a_later_release_is_skipped_with_a_note() {
    let text = fs::read_to_string(SNAPSHOT).unwrap().replace("allocate failure", "later");
    let outcome = replay(&scratch_file("later.json", text.as_bytes()));
    let result = &outcome.json()["results"][0];
    assert_eq!(result["events"], 5);
    assert_eq!(result["notes"], json!({"unknown_actions": {"rows": 1, "first_line": 3}}));
}

#[test]
fn a_snapshot_that_is_cut_or_newer_or_none_is_refused() {
    let text = fs::read_to_string(SNAPSHOT).unwrap();
    for (bad, cause) in [
        (&text[..text.len() / 2], "cut short"),
        (&text.replace(r#""version": 1"#, r#""version": 3"#), "version 3; upgrade"),
        (&text.replace("0x55910000", "main"), "line 5"),
        (r#"{"traceEvents": []}"#, "no snapshot"),
    ] {
        let outcome = replay(&scratch_file("bad.json", bad.as_bytes()));
        assert!(outcome.status != 0 && outcome.stderr.contains(cause), "{}", outcome.stderr);
    }
}

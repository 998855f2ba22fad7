//! The files that the library writes. The samples in `tests/formats` must open in every later release.

use std::fs;

use serde_json::{Value, json};

use crate::snapshots::snapshot;
use crate::support::*;

const TRACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/trace-1.csv");
const SNAPSHOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/snapshot-1.json");
const TRACE_2: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/trace-2.csv");
const SNAPSHOT_2: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/snapshot-2.json");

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

fn why(path: &str) -> Value {
    run(&["why", "--json", "--no-replay", path]).json()
}

#[test]
fn the_samples_of_version_2_open_with_their_stacks_and_failures() {
    assert_eq!(
        (figures(TRACE_2), figures(SNAPSHOT_2)),
        (json!([5, 2, 4 * MIB + 1000, 1]), figures(SNAPSHOT))
    );
    for sample in [TRACE_2, SNAPSHOT_2] {
        let (moment, site) = (&why(sample)["moment"], "/home/me/my \"job\", é/train.py:12 in step");
        assert_eq!((&moment["sites"][0]["site"], &moment["failure"]["site"]), (&json!(site), &json!(site)));
        assert_eq!(moment["failure"]["capacity_bytes"], 8 * MIB);
        assert_eq!(moment["sites"][0]["stack"].as_array().unwrap().len(), 3);
    }
}

#[test]
fn a_missing_frame_or_stack_gives_a_shorter_stack_and_a_note() {
    for (sample, whole, broken, frames) in [
        (TRACE_2, "[0,1,2]", "[9,1,2]", 2),
        (TRACE_2, ",,stack,,,,,,0,", ",,stack,,,,,,7,", 1),
        (SNAPSHOT_2, "[2,3,4]", "[2,3,4000000000]", 2),
        (SNAPSHOT_2, r#""stack": 1"#, r#""stack": 2"#, 1),
    ] {
        let text = fs::read_to_string(sample).unwrap().replace(whole, broken);
        let answer = why(&scratch_file("missing", text.as_bytes()));
        assert_eq!(answer["peak"]["sites"][0]["stack"].as_array().unwrap().len(), frames, "{broken}");
        assert!(answer["notes"].to_string().contains("shortened stacks"), "{broken}");
    }
    let text = fs::read_to_string(TRACE_2).unwrap().replace("[0,1,2]", "[0,-1");
    replay(&scratch_file("missing", text.as_bytes())).assert_failed(1, &["line 6: Detail \"[0,-1\" is not"]);
}

#[test]
fn stacks_may_begin_in_the_middle_of_a_recording() {
    let text = fs::read_to_string(TRACE_2).unwrap();
    let (header, rows) = text.split_once('\n').unwrap();
    let (_, rows) = rows.split_once('\n').unwrap();
    let start = fs::read_to_string(TRACE).unwrap().lines().take(2).collect::<Vec<_>>().join("\n");
    let late = scratch_file("late.csv", format!("{start}\n{header}\n{rows}").as_bytes());
    assert_eq!((figures(&late), &why(&late)["moment"]), (figures(TRACE_2), &why(TRACE_2)["moment"]));
}

#[test]
fn a_recording_of_several_devices_gives_one() {
    let text = fs::read_to_string(TRACE_2).unwrap() + "1,00:00:01,allocate,0x100,512,0x1,,1,,\n";
    let file = scratch_file("devices.csv", text.as_bytes());
    assert_eq!(figures(&file), figures(TRACE_2));
    assert!(replay(&file).stderr.contains("the busiest of several devices"));
    assert_eq!(run(&["why", "--json", &file, "--snapshot-device", "1"]).json()["peak"]["live_bytes"], 512);
}

#[test]
fn any_name_that_the_library_takes_for_a_tag_is_read_back() {
    let names =
        ["\x1b".repeat(255), "\"".repeat(255), " ".into(), "'".into(), "é".repeat(127), "a,\r\n#b".into()];
    let blocks = names.iter().zip(1..).map(|(name, number)| {
        json!({"address": format!("{:#x}", number * MIB), "size": 8, "stream": "0x1", "tag": name})
    });
    let snapshot =
        own_snapshot("tags.json", &[json!({"device": 0, "blocks": Vec::from_iter(blocks), "history": []})]);
    // The replay gives the library those names, and the library writes the recording.
    let recording = scratch_folder("tags") + "/trace.csv";
    assert_eq!(
        run(&["replay", &snapshot, "--passes", "1", "--config", &format!("trace={recording}")]).status,
        0
    );
    assert!(fs::read_to_string(&recording).unwrap().contains(&r"\u{1b}".repeat(255)));
    assert_eq!(figures(&recording), json!([24, 1, 48, null]));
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

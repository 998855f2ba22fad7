//! The files that the library writes. The samples in `tests/formats` must open in every later release.

use std::fs;

use serde_json::{Value, json};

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
        (&text.replace(r#""version": 1"#, r#""version": 2"#), "version 2; upgrade"),
        (&text.replace("0x55910000", "main"), "line 5"),
        (r#"{"traceEvents": []}"#, "no snapshot"),
    ] {
        let outcome = replay(&scratch_file("bad.json", bad.as_bytes()));
        assert!(outcome.status != 0 && outcome.stderr.contains(cause), "{}", outcome.stderr);
    }
}

//! `aclalloc replay` on snapshots that Python's own pickle and json modules wrote.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

/// `make_snapshot.py` describes the contents.
pub fn snapshot(name: &str, protocol: impl ToString, change: &str) -> String {
    made_by("make_snapshot.py", name, &protocol.to_string(), change)
}

/// `make_leak.py` describes the contents.
pub fn leak(name: &str, format: &str, change: &str) -> String {
    made_by("make_leak.py", name, format, change)
}

fn made_by(script: &str, name: &str, format: &str, change: &str) -> String {
    let (script, path) = (format!("{ROOT}/tests/cli/{script}"), scratch_path(name));
    let made = Outcome::of(Command::new("python3").args([&script, &path, format, change]));
    assert_eq!(made.status, 0, "{}", made.stderr);
    path
}

fn replay(arguments: &[&str]) -> Value {
    run(&[&["replay", "--json", "--passes", "1"], arguments].concat()).json()["results"][0].take()
}

/// Events, streams, and the live and the recorded reserved peak in MiB.
fn figures(result: &Value) -> [f64; 4] {
    let mib = |field| number(&result[field]) / MIB as f64;
    [
        number(&result["events"]),
        number(&result["streams"]),
        mib("peak_live_bytes"),
        mib("recorded_peak_reserved_bytes"),
    ]
}

#[test]
fn every_protocol_and_json_give_the_blocks_and_the_recorded_peak() {
    for protocol in ["2", "3", "4", "5", "json"] {
        let result = replay(&[&snapshot("protocol.pickle", protocol, "")]);
        assert_eq!(figures(&result), [6.0, 2.0, 44.0, 84.0]);
        let once = |line| json!({"rows": 1, "first_line": line});
        assert_eq!(result["notes"], json!({"failed_allocations": once(8), "unknown_actions": once(11)}));
        assert!((number(&result["recorded_waste_percent"]) - 100.0 * 40.0 / 44.0).abs() < 1e-9);
    }
}

#[test]
fn the_table_has_the_recorded_bytes_beside_ours() {
    let (file, log) = (snapshot("table.pickle", 4, ""), trace("beside.csv", &[("allocate", 1, 4, 0)]));
    let outcome = run(&["replay", &file, &log]);
    let lines: Vec<&str> = outcome.stdout.lines().collect();
    let heading_end = lines[0].find("recorded reserved").unwrap() + "recorded reserved".len();
    assert!(lines[1][..heading_end].ends_with(" 84.00 MiB") && lines[2][..heading_end].ends_with("   "));
    assert!(outcome.stderr.contains("failed when they were recorded (on entry 8)"), "{}", outcome.stderr);
    assert!(!run(&["replay", &log]).stdout.contains("recorded"));
}

#[test]
fn older_and_odder_snapshots_are_read() {
    let older =
        "for s in snapshot['segments']:\n for b in s['blocks']: del b['address'], b['requested_size']";
    for (change, expected) in [
        (older, [6.0, 2.0, 45.0, 84.0]),
        ("for e in history: e.pop('time_us', 0)", [6.0, 2.0, 44.0, 84.0]),
        ("history[5]['size'] += 512", [6.0, 2.0, 44.0, 84.0]),
        (
            "history.extend(entry(9, a, 12, 1) for _ in range(1500) for a in ('alloc', 'free_completed'))",
            [3006.0, 2.0, 44.0, 84.0],
        ),
        ("del history[:4]", [4.0, 2.0, 40.0, 84.0]),
    ] {
        assert_eq!(figures(&replay(&[&snapshot("odd.pickle", 4, change)])), expected, "{change}");
    }
}

#[test]
fn without_a_history_only_the_last_moment_is_replayed_with_a_note() {
    for change in ["history.clear()", "del history[:-1]", "snapshot = snapshot['segments']"] {
        for protocol in ["4", "json"] {
            let outcome = run(&["replay", "--json", &snapshot("bare.pickle", protocol, change)]);
            let result = &outcome.json()["results"][0];
            assert_eq!(figures(result), [2.0, 2.0, 10.0, 22.0]);
            assert!(result["recorded_waste_percent"].is_null(), "{change}");
            assert!(outcome.stderr.contains("_record_memory_history"), "{}", outcome.stderr);
        }
    }
}

#[test]
fn next_to_no_history_gets_a_note_and_no_recorded_waste() {
    for change in [
        "history[:] = [history[9]]",
        "del history[:4]",
        "history[:] = [entry(9, 'free_completed', 12, 1)]",
        // Many events, which explain little of what lay idle.
        "repeat_a_step(); snapshot['segments'].append(segment(1000, 0, (4096, 0, 'inactive')))",
    ] {
        let file = snapshot("short.pickle", 4, change);
        let result = replay(&[&file]);
        assert!(result["notes"]["short_history"].is_object(), "{change}");
        assert!(result["recorded_waste_percent"].is_null(), "{change}");
        assert!(!run(&["replay", &file]).stdout.contains("recorded waste"));
        let page = run(&["report", &file, "-o", "-"]).stdout;
        assert!(page.contains("next to no history") && page.contains(r#""recorded_waste_percent":null"#));
    }
}

#[test]
fn either_kind_of_free_is_enough() {
    for (change, peak) in [
        ("skip('free_requested')", 44.0),
        // The 4 MiB now end before the 32 begin.
        ("skip('free_completed')", 40.0),
        ("del history[12 + 2:12 + 9:3]", 44.0),
    ] {
        let result = replay(&[&snapshot("frees.pickle", 4, &format!("repeat_a_step(); {change}"))]);
        assert_eq!(figures(&result), [18.0, 2.0, peak, 84.0], "{change}");
        assert_eq!(result["notes"]["uncompleted_frees"].is_object(), !change.contains("requested"));
    }
}

#[test]
fn a_block_that_still_waits_for_its_free_stays_live() {
    let change = "history[:] = [entry(0, 'alloc', 0, 8), entry(1, 'free_requested', 0, 8), history[9]]\n\
                  snapshot['segments'][0]['blocks'][0]['state'] = 'active_pending_free'";
    assert_eq!(figures(&replay(&[&snapshot("pending.pickle", 4, change)])), [2.0, 2.0, 10.0, 22.0]);
}

#[test]
fn a_needed_kind_of_entry_that_was_left_out_is_named() {
    let no_frees = "neither free_requested nor free_completed";
    for (change, cause) in [
        ("skip('free_requested', 'free_completed')", no_frees),
        ("repeat_a_step(); skip('free_requested', 'free_completed')", no_frees),
        ("skip('alloc')", "no alloc entries"),
        ("history.clear(); repeat_a_step(); skip('alloc')", "no alloc entries"),
        ("history.clear(); repeat_a_step(); skip('alloc', 'free_completed')", "no alloc entries"),
        ("history[:] = [history[5]]", "no alloc entries"),
        ("skip('alloc', 'free_requested', 'free_completed')", "no alloc, free_requested or free_completed"),
    ] {
        run(&["replay", &snapshot("kinds.pickle", 4, change)]).assert_failed(1, &[cause, "skip_actions"]);
    }
    let loading = "history[:] = [entry(0, 'segment_alloc', 0, 20), entry(1, 'alloc', 0, 8), *history[8:10]]";
    let result = replay(&[&snapshot("kinds.pickle", 4, loading)]);
    assert_eq!((figures(&result), &result["notes"]), ([2.0, 2.0, 10.0, 22.0], &json!({})));
    let one_lost = replay(&[&snapshot("kinds.pickle", 4, "del history[4:6]")]);
    assert_eq!(one_lost["notes"]["history_gaps"]["first_line"], 3);
}

#[test]
fn without_its_segment_entries_a_history_has_no_recorded_bytes() {
    for change in [
        "skip('segment_free')",
        "skip('segment_alloc', 'segment_map')",
        "skip('segment_alloc', 'segment_map', 'segment_free')",
    ] {
        let result = replay(&[&snapshot("segments.pickle", 4, change)]);
        assert_eq!(result["peak_live_bytes"], 44 * MIB);
        assert!(result["notes"]["segment_gaps"].is_object(), "{change}");
        assert!(
            result["recorded_peak_reserved_bytes"].is_null() && result["recorded_waste_percent"].is_null()
        );
    }
}

#[test]
fn marks_and_stray_blocks_do_not_hide_the_device_that_has_the_memory() {
    let stray = "[{**entry(0, a, 0, 0), 'size': 512} for a in ('alloc', 'free_completed') * 99]";
    for first in ["[]", "[entry(0, 'snapshot', 0, 0)] * 9", stray] {
        let change = format!(
            "for s in snapshot['segments']: s['device'] = 1\nsnapshot['device_traces'] = [{first}, history[-1:]]"
        );
        let result = replay(&[&snapshot("second.pickle", 4, &change)]);
        assert_eq!((figures(&result), &result["snapshot_device"]), ([2.0, 2.0, 10.0, 22.0], &json!(1)));
        assert_eq!(result["notes"]["other_devices"].is_object(), first == stray);
    }
}

#[test]
fn the_busiest_device_is_taken_unless_another_is_named() {
    let change = "for s in snapshot['segments']: s['device'] = 1\nsnapshot['device_traces'].reverse()\n\
                  snapshot['segments'].append(segment(0, 0, (6, 5, 'active_pending_free')))";
    let file = snapshot("devices.pickle", 4, change);
    let busiest = replay(&[&file]);
    assert_eq!((figures(&busiest), &busiest["snapshot_device"]), ([6.0, 2.0, 44.0, 84.0], &json!(1)));
    assert!(busiest["notes"]["other_devices"].is_object());
    assert_eq!(figures(&replay(&[&file, "--snapshot-device", "0"])), [1.0, 1.0, 5.0, 6.0]);
    run(&["replay", &file, "--snapshot-device", "2"])
        .assert_failed(1, &["nothing on device 2; the busiest is 1"]);
}

#[test]
fn code_in_a_pickle_is_refused_and_never_run() {
    let witness = scratch_folder("witness") + "/made";
    let change = format!(
        "import os\nclass Call: __reduce__ = lambda _: (os.mkdir, ({witness:?},))\nhistory[2]['frames'] = [Call()]"
    );
    for protocol in 2..=5 {
        run(&["replay", &snapshot("code.pickle", protocol, &change)])
            .assert_failed(1, &["byte ", "nothing was run"]);
        assert!(!Path::new(&witness).exists());
    }
}

#[test]
fn a_faulty_snapshot_is_named_by_place_and_cause() {
    let repeated =
        "s = segment(0, 0, (1, 1, 'inactive')); s['blocks'] *= 99999; snapshot['segments'] = [s] * 99999";
    for (change, cause) in [
        ("snapshot = {'weights': [1.5]}", "no PyTorch memory snapshot"),
        ("snapshot['device_traces'] = history", "not a list of lists"),
        ("snapshot['segments'].clear(); history.clear()", "no allocations"),
        ("del history[2]['addr']", "entry 3: \"addr\" is missing"),
        ("snapshot['segments'][0]['blocks'][0]['requested_size'] = '8'", "\"requested_size\" is missing, or"),
        ("snapshot['segments'][0]['blocks'][1]['state'] = 'Inactive'", "\"state\" that this release"),
        ("del snapshot['segments'][1]['blocks']", "segment 2: \"blocks\" is missing"),
        (
            "history.insert(3, dict(history[2]))",
            "entry 4: 0x7f0006400000 is allocated again, but has been live since entry 3",
        ),
        ("history.insert(4, dict(history[3]))", "entry 5: 0x7f0000900000 is freed twice: entry 4"),
        ("for _ in range(40): snapshot = [snapshot]", "nested more than 32 levels"),
        (repeated, "listed more than once"),
    ] {
        run(&["replay", &snapshot("faulty.pickle", 4, change)]).assert_failed(1, &["faulty.pickle: ", cause]);
    }
    let whole = snapshot("whole.pickle", 4, "");
    run(&["replay", &whole, "--config", "limit=16M"]).assert_failed(1, &["entry 3: cannot allocate"]);
    let cut = scratch_file("cut.pickle", &fs::read(whole).unwrap()[..5000]);
    run(&["replay", &cut]).assert_failed(1, &["cut.pickle: byte ", "cut short"]);
}

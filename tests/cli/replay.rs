//! `aclalloc replay` on RMM logs.

use std::fs::{self, File};

use serde_json::json;

use crate::support::*;

#[test]
fn the_sample_replays_with_consistent_figures() {
    let outcome = run(&["replay", SAMPLE, "--json", "--passes", "2"]);
    assert_eq!((outcome.status, &*outcome.stderr), (0, ""));
    let result = &outcome.json()["results"][0];
    for (field, expected) in
        [("events", 17_553), ("streams", 1), ("peak_live_bytes", 622_942_890), ("warm_passes", 2)]
    {
        assert_eq!(result[field], expected, "{field}");
    }
    assert_eq!(result["backend"], "host");
    let ratio = number(&result["peak_reserved_bytes"]) / number(&result["peak_live_bytes"]);
    assert!((1.0..1.5).contains(&ratio), "{result}");
    assert!((number(&result["waste_percent"]) - 100.0 * (ratio - 1.0)).abs() < 1e-6);
    assert!(number(&result["warm_memory_calls"]) < number(&result["cold_memory_calls"]));
    assert!(number(&result["cold_memory_calls"]) <= number(&result["cold_driver_calls"]));
    assert!(number(&result["warm_ns_per_op"]) > 0.0);
}

#[test]
fn the_table_has_a_row_for_each_configuration() {
    let file = trace("table.csv", &[("allocate", 1, 64, 0), ("allocate", 2, 32, 7), ("free", 1, 64, 0)]);
    let outcome = run(&["replay", &file, "--config", "allocator=pool", "--config", "Limit = 1 GB, quiet=on"]);
    let lines: Vec<&str> = outcome.stdout.lines().collect();
    assert!(lines[0].starts_with("trace") && lines[0].ends_with("warm ns/op"), "{}", outcome.stdout);
    for (line, config) in lines[1..3].iter().zip(["allocator=pool", "Limit = 1 GB, quiet=on"]) {
        assert!(
            line.contains(config) && line.contains("96.00 MiB") && line.len() == lines[0].len(),
            "{line}"
        );
    }
    assert!(outcome.stdout.contains("not GPU figures"));
}

#[test]
fn a_40_gib_trace_replays_and_leaves_no_mark_on_the_next() {
    let rows: Vec<_> = (1..=40).map(|pointer| ("allocate", pointer, 1024, 0)).collect();
    let (huge, small) = (trace("huge.csv", &rows), trace("small.csv", &[("allocate", 1, 8, 0)]));
    let results = &run(&["replay", &small, &huge, &small, "--json"]).json()["results"];
    assert!(number(&results[1]["peak_reserved_bytes"]) >= (40 * 1024 * MIB) as f64);
    for field in ["peak_reserved_bytes", "cold_driver_calls"] {
        assert_eq!(results[0][field], results[2][field], "{field}");
    }
}

#[test]
fn out_of_memory_names_the_line_and_spares_the_other_runs() {
    let file = trace("full.csv", &[("allocate", 1, 32, 0), ("allocate", 2, 128, 0)]);
    let outcome = run(&["replay", &file, "--json", "--config", "limit=96MiB", "--config", "limit=none"]);
    outcome
        .assert_failed(1, &["full.csv with limit=96MiB: line 3: cannot allocate 134217728 bytes", "207001"]);
    assert_eq!(outcome.stderr.lines().count(), 1);
    let summary = outcome.json();
    assert_eq!(summary["failures"][0]["config"], "limit=96MiB");
    assert_eq!(summary["results"][0]["config"], "limit=none");
}

#[test]
fn skipped_rows_are_reported_and_standard_input_is_read() {
    let file = trace("odd.csv", &[("free", 9, 1, 0), ("allocate", 1, 4, 0), ("allocate failure", 0, 999, 0)]);
    let outcome = Outcome::of(aclalloc(&["replay", "-", "--json"]).stdin(File::open(file).unwrap()));
    assert_eq!(outcome.status, 0);
    assert!(outcome.stderr.contains("before the recording (on line 2)"), "{}", outcome.stderr);
    let result = &outcome.json()["results"][0];
    assert_eq!(result["peak_live_bytes"], 4 * MIB);
    assert_eq!(result["notes"]["failed_allocations"], json!({"rows": 1, "first_line": 4}));
}

#[test]
fn a_bad_file_is_named_with_its_cause_and_the_others_still_run() {
    let good = trace("good.csv", &[("allocate", 1, 4, 0)]);
    let cut = scratch_file("cut.csv.gz", &fs::read(SAMPLE).unwrap()[..20_000]);
    let malformed = trace("malformed.csv", &[("allocate", 1, 4, 0), ("grow", 1, 8, 0)]);
    for (file, causes) in [
        (&*cut, ["cut.csv.gz: line ", "cut short"]),
        (&*malformed, ["malformed.csv: line 3: ", "\"grow\""]),
        ("missing\x1b.csv", ["missing\\u{1b}.csv: ", "No such file"]),
        (".", [".: ", "Is a directory"]),
    ] {
        let outcome = run(&["replay", file, &good]);
        outcome.assert_failed(1, &causes);
        assert!(outcome.stdout.contains("good.csv"));
    }
}

#[test]
fn bad_arguments_are_refused() {
    run(&["replay"]).assert_failed(2, &["<TRACE>"]);
    run(&["replay", SAMPLE, "--passes", "0"]).assert_failed(2, &["--passes"]);
    run(&["replay", SAMPLE, "--config", "limt=1GiB"]).assert_failed(2, &["did you mean limit?"]);
    run(&["replay", SAMPLE, "--config", "allocator=thread_local,memory=pinned_host"])
        .assert_failed(2, &["allocator=direct"]);
    run(&["replay", SAMPLE, "--device", "5"]).assert_failed(1, &["no device 5"]);
}

#[test]
fn the_trace_runs_under_the_fit_and_under_nothing_smaller() {
    let log = "Action,Pointer,Size,Stream\nallocate,1,100,1\nallocate,2,100,2\nallocate,3,70000000,1\n";
    for file in [&*scratch_file("fit.csv", log.as_bytes()), SAMPLE] {
        let replay =
            |options: &[&str]| run(&[&["replay", file, "--json", "--passes", "1"], options].concat());
        let result = &replay(&["--fit"]).json()["results"][0];
        let fit = result["fit_bytes"].as_u64().unwrap();
        assert!(fit as f64 > number(&result["peak_live_bytes"]) && fit.is_multiple_of(2 * MIB), "{result}");
        // The fit promises the first pass.
        let fitting = replay(&["--config", &format!("limit={fit}")]);
        assert!(fitting.status == 0 || fitting.stderr.contains("warm pass"), "{}", fitting.stderr);
        let smaller = format!("limit={}", fit - 2 * MIB);
        replay(&["--config", &smaller]).assert_failed(1, &[&format!("{smaller}: line"), "cannot allocate"]);
    }
}

#[test]
fn fit_adds_a_column_where_a_limit_applies() {
    let file = trace("fit-column.csv", &[("allocate", 1, 64, 0), ("free", 1, 64, 0), ("allocate", 2, 32, 0)]);
    assert!(!run(&["replay", &file]).stdout.contains("fits in"));
    assert!(run(&["replay", &file, "--fit"]).stdout.contains("fits in"));
    let pinned = "allocator=direct,memory=pinned_host";
    let results = &run(&["replay", &file, "--fit", "--json", "--config", "limit=1G", "--config", pinned])
        .json()["results"];
    assert_eq!((&results[0]["fit_bytes"], &results[1]["fit_bytes"]), (&json!(64 * MIB), &json!(null)));
}

#[test]
fn allocations_are_replayed_under_their_tags() {
    let log = |name: &str, tag: &str| {
        let rows = format!(
            "Action,Pointer,Size,Stream,Tag\nallocate,1,9,0,{tag}\nallocate,2,9,0,\nallocate,3,9,0,c\n"
        );
        scratch_file(name, rows.as_bytes())
    };
    // No page serves two tags.
    let results = &run(&["replay", &log("tags.csv", "a"), &log("tag.csv", "c"), "--json"]).json()["results"];
    assert_eq!([0, 1].map(|row| results[row]["peak_reserved_bytes"].as_u64().unwrap() / MIB), [6, 4]);
    // A name that the library would refuse is replayed under another.
    let results = &run(&["replay", &log("long-tag.csv", &"a".repeat(256)), "--json"]).json()["results"];
    assert_eq!(results[0]["peak_reserved_bytes"], 6 * MIB);
}

#[test]
fn a_pluggable_allocator_gets_a_row_and_its_failures_spare_the_others() {
    let library = compile("pluggable.so", &format!("{ROOT}/tests/cli/pluggable_allocator.c"), &[]);
    let file = trace("peers.csv", &[("allocate", 1, 4, 1), ("allocate", 2, 8, 2), ("free", 1, 4, 1)]);
    let plugins = [
        "failing_alloc:checked_free",
        "checked_alloc:crashing_free",
        "checked_alloc:absent",
        "checked_alloc:checked_free",
    ]
    .map(|functions| format!("{library}:{functions}"));
    let mut command = aclalloc(&["replay", &file, "--json", "--cuda-async", "--plugin", "libabsent.so:a:b"]);
    let outcome = Outcome::of(command.args(plugins.iter().flat_map(|plugin| ["--plugin", plugin])));
    let causes = [
        "cannot load libabsent.so",
        "checked_free: line 3: cannot allocate",
        "crashing_free: crashed during the replay",
        "does not export absent",
        "skipped cuMemAllocAsync, which needs a GPU",
    ];
    outcome.assert_failed(1, &causes);
    let summary = outcome.json();
    let [pool, peer] = &summary["results"].as_array().unwrap()[..] else { panic!("{summary}") };
    assert!(pool["cold_driver_calls"].is_u64() && peer["config"] == *plugins[3]);
    assert!(number(&peer["warm_ns_per_op"]) > 0.0 && peer["peak_reserved_bytes"].is_null());
    run(&["replay", &file, "--plugin", "lib.so:alloc"]).assert_failed(2, &["two of its functions"]);
}

//! The files of `aclalloc export`. `tests/runtimes/test_exports.py` gives them to their real readers.

use std::fs;

use serde_json::Value;

use crate::snapshots::leak;
use crate::support::*;

#[test]
fn the_pickle_keeps_the_sites_the_failure_and_the_growth() {
    let (log, pickle) = (leak("export.csv", "log", ""), scratch_folder("pickle") + "/run.pickle");
    assert_eq!(run(&["export", &log, "-o", &pickle]).status, 0);
    let answer = |file| -> [Value; 4] {
        let answer = run(&["why", "--json", "--no-replay", file]).json();
        ["/peak", "/moment/sites", "/moment/failure/stack", "/growing"]
            .map(|part| answer.pointer(part).unwrap().clone())
    };
    assert_eq!(answer(&pickle), answer(&log));
}

#[test]
fn an_export_replaces_an_earlier_one_and_never_a_trace() {
    let (folder, log) = (scratch_folder("exports"), leak("kept.csv", "log", ""));
    for (ending, format) in [("json", "snapshot"), ("pickle", "pickle"), ("pb.gz", "log")] {
        let (export, other) =
            (format!("{folder}/run.{ending}"), leak(&format!("other.{ending}"), format, ""));
        assert_eq!([(); 2].map(|()| run(&["export", &log, "-o", &export]).status), [0, 0]);
        let before = fs::read(&other).unwrap();
        run(&["export", &log, "-o", &other]).assert_failed(1, &["looks like another"]);
        assert_eq!(fs::read(&other).unwrap(), before);
    }
    let pickle = format!("{folder}/run.pickle");
    run(&["export", &pickle, "-o", &pickle, "--at", "1"]).assert_failed(1, &["it is the trace"]);
    run(&["export", &log, "-o", "-"]).assert_failed(1, &["give --format"]);
    run(&["export", &log, "-o", "/dev/full", "--format", "pprof"]).assert_failed(1, &["No space left"]);
}

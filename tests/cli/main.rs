//! The `aclalloc` command as a user runs it, on the host back end and the simulated device.

mod check;
mod export;
mod inputs;
mod lag;
mod policy;
mod progress;
mod replay;
mod report;
mod run;
mod snapshots;
mod stored_formats;
mod support;
mod why;
mod workloads;

use std::fs::File;
use std::io;

use serde_json::json;
use support::*;

#[test]
fn a_malformed_environment_is_never_ignored() {
    for part in ["limit", "limit=", "limt=1GiB", "verbose:on"] {
        for arguments in [&["info"][..], &["replay", SAMPLE, "--config", "limit=none"]] {
            let outcome =
                Outcome::of(aclalloc(arguments).env("ACLALLOC_CONFIG", format!("backend=host,{part}")));
            outcome.assert_failed(1, &["ACLALLOC_CONFIG", &format!("\"{part}\"")]);
            assert_eq!(outcome.stdout, "");
        }
    }
}

#[test]
fn info_says_which_back_end_runs_and_why() {
    let with_settings = |arguments| {
        let variables = [("ACLALLOC_CONFIG", "backend=host,limit=1.5G"), ("ACLALLOC_LOG", "warn")];
        Outcome::of(aclalloc(arguments).envs(variables))
    };
    let info = with_settings(&["info", "--json"]).json();
    assert_eq!(info["settings"], json!({"backend": "host", "limit_bytes": 1536 * MIB}));
    assert_eq!((&info["backend"], &info["log_level"]), (&json!("host"), &json!("warn")));
    assert!(number(&info["devices"][0]["total_bytes"]) > 0.0);

    let text = with_settings(&["info"]).stdout;
    for expected in ["because the backend setting", "device 0", "limit=1.50 GiB"] {
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
fn a_closed_pipe_is_quiet_and_a_full_disk_is_an_error() {
    let (_, writer) = io::pipe().unwrap();
    let closed = Outcome::of(aclalloc(&["info"]).stdout(writer));
    assert_eq!((closed.status, &*closed.stderr), (0, ""));
    let full = File::options().write(true).open("/dev/full").unwrap();
    Outcome::of(aclalloc(&["info"]).stdout(full)).assert_failed(1, &["cannot write the result"]);
}

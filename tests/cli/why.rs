//! `aclalloc why`, on a job that leaks and on runs that fail for other reasons.

use std::fs;

use serde_json::{Value, json};

use crate::snapshots::{leak, snapshot};
use crate::support::*;

const LEAK: &str = "/home/me/train.py:12 in main";

fn why(arguments: &[&str]) -> Value {
    run(&[&["why", "--json"], arguments].concat()).json()
}

fn mib(bytes: &Value) -> f64 {
    number(bytes) / MIB as f64
}

fn lines_and_mib(state: &Value) -> Vec<(f64, f64)> {
    state["sites"]
        .as_array()
        .unwrap()
        .iter()
        .map(|site| (number(&site["line"]), mib(&site["bytes"])))
        .collect()
}

#[test]
fn every_format_gives_the_answer_that_the_manual_shows() {
    let manual = fs::read_to_string(format!("{ROOT}/docs/cli.md")).unwrap();
    for format in ["log", "snapshot", "pickle", "torch-json"] {
        let outcome = run(&["why", &leak("story", format, "")]);
        assert_eq!((outcome.status, &*outcome.stderr), (0, ""));
        assert!(outcome.stdout.contains(&format!("576.00 MiB    90%     144  {LEAK}  <- kept growing")));
        assert!(manual.contains(&format!("```text\n{}```", outcome.stdout)), "{format}: {}", outcome.stdout);
    }
}

#[test]
fn the_device_that_is_named_is_just_enough() {
    let answer = why(&[&leak("enough.csv", "log", "")]);
    let remedies = &answer["remedies"];
    assert_eq!((&answer["cause"], mib(&remedies["live_bytes"])), (&json!("live_bytes"), 656.0));
    assert!((80.0..100.0).contains(&mib(&remedies["enough_without_growth_bytes"])));
    // One more step makes the request that failed.
    let longer = leak("longer.csv", "log", "steps = 145; fails = False");
    let enough = remedies["enough_bytes"].as_u64().unwrap();
    let statuses = [enough, enough - 2 * MIB].map(|limit| {
        run(&["replay", &longer, "--lag", "0", "--passes", "1", "--config", &format!("limit={limit}")]).status
    });
    assert_eq!(statuses, [0, 1]);
}

#[test]
fn a_leak_shows_with_no_failure_no_mark_and_no_stacks() {
    let quiet = "fails = is_marked = False";
    for (format, site) in [("log", LEAK), ("pickle", LEAK), ("plain-log", "blocks of 2 MiB to 4 MiB")] {
        let file = leak("quiet", format, quiet);
        let answer = why(&[&file]);
        let growing = answer["growing"].as_array().unwrap();
        assert_eq!(
            (growing.len(), &growing[0]["site"], mib(&growing[0]["to_bytes"])),
            (1, &json!(site), 576.0)
        );
        assert_eq!((mib(&answer["end"]["live_bytes"]), &answer["teardown_events"]), (640.0, &json!(152)));
        assert_eq!(run(&["why", &file]).stdout.contains("--stacks"), format == "plain-log");
    }
    let healthy = run(&["why", &leak("healthy.csv", "log", "leaks = fails = False")]).stdout;
    assert!(
        healthy.starts_with("Nothing ran out of memory") && healthy.contains("No site kept growing"),
        "{healthy}"
    );
}

#[test]
fn the_layers_of_one_forward_pass_are_no_leak_and_kept_passes_are() {
    let growing = |passes: usize, layers: usize| {
        let mut log = String::from("Action,Pointer,Size,Stream,Device,Stack,Detail\n");
        // The first line embeds the input, and the second is the loop over the layers.
        for line in 0..2 {
            let frame = format!(r#"{{""function"":""forward"",""file"":""/m.py"",""line"":{}}}"#, line + 1);
            log += &format!("frame,,,,,{line},\"{frame}\"\nstack,,,,,{line},[{line}]\n");
        }
        let stacks = [vec![0], vec![1; layers]].concat().repeat(passes);
        log.extend(stacks.iter().zip(1..).map(|(stack, at)| format!("allocate,{at:x},{MIB},0,0,{stack},\n")));
        log += &format!("allocate failure,0,{MIB},0,0,1,\n");
        why(&[&scratch_file("passes.csv", log.as_bytes()), "--no-replay"])["growing"]
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!([growing(1, 24), growing(6, 4)], [0, 2]);
}

#[test]
fn a_moment_is_chosen_by_name_event_or_time() {
    let file = leak("moments.csv", "log", "");
    for (at, expected) in [
        ("peak", vec![(12.0, 572.0), (7.0, 64.0), (30.0, 16.0)]),
        ("end", vec![(12.0, 576.0), (7.0, 64.0)]),
        ("39", vec![(7.0, 64.0), (12.0, 40.0), (30.0, 16.0)]),
        ("395ms", vec![(7.0, 64.0), (12.0, 40.0)]),
        ("0", vec![]),
    ] {
        assert_eq!(lines_and_mib(&why(&[&file, "--no-replay", "--at", at])["moment"]), expected, "{at}");
    }
    run(&["why", &file, "--at", "failure:2"]).assert_failed(1, &["moments.csv: it has no failure 2"]);
    run(&["why", &file, "--at", "noon"]).assert_failed(2, &["expected peak, end"]);
}

#[test]
fn a_snapshot_with_no_history_is_explained_by_what_the_library_saw() {
    let file = leak("bare.json", "snapshot", "tears_down = False");
    let mut snapshot: Value = fs::read_to_string(&file).unwrap().parse().unwrap();
    let device = &mut snapshot["devices"][0];
    (device["history"], device["growing_stacks"]) = (json!([]), json!([2]));
    let answer = why(&[&scratch_file("bare.json", snapshot.to_string().as_bytes())]);
    assert_eq!((&answer["growing"][0]["site"], &answer["cause"]), (&json!(LEAK), &json!("live_bytes")));
    assert!(mib(&answer["remedies"]["enough_without_growth_bytes"]) < 100.0);

    // The blocks of a later moment say nothing of what the failure needed.
    snapshot["devices"][0]["blocks"].as_array_mut().unwrap().truncate(8);
    let outcome = run(&["why", &scratch_file("bare.json", snapshot.to_string().as_bytes())]);
    assert!(
        outcome.stdout.contains("640.00 MiB were live. The file does not reach back"),
        "{}",
        outcome.stdout
    );
    assert!(outcome.stdout.contains("Cause: live bytes") && !outcome.stdout.contains("is enough"));
}

#[test]
fn pytorchs_idle_memory_is_blamed_on_the_right_streams() {
    // At the failure, 8 MiB of stream 0's 20 are live.
    for (request, cause) in [
        ("size=13 * MIB", "live_bytes"),
        ("size=6 * MIB", "fragmentation"),
        ("size=6 * MIB, stream=SIDE_STREAM", "other_streams"),
        ("size=6 * MIB, device_free=1 << 30", "outside"),
    ] {
        let file = snapshot("cause.pickle", 4, &format!("history[7].update({request})"));
        assert_eq!(why(&[&file])["cause"], cause, "{request}");
    }
}

#[test]
fn replay_tells_the_pools_fragmentation_from_other_causes() {
    // Each page keeps one small block, so no page can go to the large request.
    let mut log = String::from("Action,Pointer,Size,Stream,Device,Stack,Detail\n");
    log.extend((1..=128).map(|block| format!("allocate,{block:x},{},0,0,,\n", MIB / 2)));
    log.extend((1..=128).filter(|block| block % 2 > 0).map(|block| format!("free,{block:x},,0,0,,\n")));
    let with_room = |capacity: u64, budget: &str| {
        let room = format!(
            r#""live_bytes":{},"reserved_bytes":{},"capacity_bytes":{}{budget}"#,
            32 * MIB,
            64 * MIB,
            capacity * MIB
        );
        let room =
            if capacity > 0 { format!("\"{{{}}}\"", room.replace('"', "\"\"")) } else { String::new() };
        why(&[&scratch_file(
            "pinned.csv",
            format!("{log}allocate failure,0,{},0,0,,{room}\n", 16 * MIB).as_bytes(),
        )])
    };
    let answer = with_room(64, "");
    assert_eq!(
        (&answer["cause"], mib(&answer["remedies"]["fragmentation_bytes"])),
        (&json!("fragmentation"), 16.0)
    );
    assert_eq!(with_room(0, "")["cause"], "fragmentation");
    assert_eq!(with_room(1000, "")["cause"], "outside");
    assert_eq!(with_room(1000, r#","budget_bytes":1"#)["cause"], "budget");
}

#[test]
fn replay_finds_what_other_streams_cost() {
    // Each stream starts a page of its own, and on one stream the blocks would lie side by side.
    let mut log = String::from("Action,Pointer,Size,Stream\n");
    log.extend((1..=16).map(|stream| format!("allocate,{stream:x},1200000,{stream:x}\n")));
    log += &format!("allocate failure,0,{},0\n", 8 * MIB);
    let answer = why(&[&scratch_file("streams.csv", log.as_bytes())]);
    let remedies = &answer["remedies"];
    let parts =
        ["live_bytes", "fragmentation_bytes", "other_streams_bytes"].map(|part| number(&remedies[part]));
    assert_eq!(parts.iter().sum::<f64>(), number(&remedies["enough_bytes"]));
    assert_eq!(answer["cause"], "other_streams", "{remedies}");
}

#[test]
fn an_impossible_request_needs_no_replay() {
    let answer = why(&[concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/trace-1.csv")]);
    assert_eq!((&answer["cause"], &answer["remedies"]), (&json!("live_bytes"), &json!(null)));
}

#[test]
fn the_settings_of_the_recorded_program_may_stay_in_the_environment() {
    let file = leak("environment.json", "snapshot", "");
    let (before, plain) = (fs::read(&file).unwrap(), run(&["why", &file]).stdout);
    let settings =
        format!("backend=host,limit=100MiB,budget=1MiB,stacks=on,debug=on,failure_snapshot={file}");
    assert_eq!(Outcome::of(aclalloc(&["why", &file]).env("ACLALLOC_CONFIG", settings)).stdout, plain);
    assert_eq!(fs::read(&file).unwrap(), before);
}

#[test]
fn two_files_show_what_changed_by_site() {
    let quiet = "fails = tears_down = False";
    let before = leak("before.json", "snapshot", &format!("{quiet}; steps = 20"));
    let after =
        leak("after.pickle", "pickle", &format!("{quiet}; WEIGHTS[1] = ('load', '/home/me/train.py', 5)"));
    let changes = why(&[&before, &after])["changes"].take();
    let changes =
        changes.as_array().unwrap().iter().map(|each| (number(&each["line"]), mib(&each["change_bytes"])));
    assert_eq!(Vec::from_iter(changes), [(12.0, 496.0), (5.0, 64.0), (7.0, -64.0)]);
    let text = run(&["why", &before, &after]).stdout;
    assert!(text.contains(&format!("+496.00 MiB  80.00 MiB  576.00 MiB  20 -> 144  {LEAK}\n")), "{text}");
    assert!(run(&["why", &before, &before]).stdout.ends_with("No site has changed.\n"));
}

#[test]
fn names_cannot_steer_the_terminal() {
    for format in ["log", "pickle"] {
        let file = leak("names", format, r"SCRATCH = LEAK = [('\x1b[2J\x9b', '/a\n\r.py', 1)] + LEAK");
        for text in [run(&["why", &file]).stdout, run(&["why", &file, &leak("plain", "log", "")]).stdout] {
            assert!(text.contains(r"/a\n\r.py:1 in \u{1b}[2J\u{9b}"), "{text}");
            assert!(!text.contains(|character: char| character.is_control() && character != '\n'));
        }
    }
}

//! The data in `aclalloc report`'s page, and the file that holds it. `test_page.py` draws it in a browser.

use std::fmt::Write;
use std::fs::{self, File};
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::snapshots::{leak, snapshot};
use crate::support::*;

fn data_of(page: &str) -> Value {
    let (_, data) = page.split_once(r#"type="application/json">"#).expect(page);
    serde_json::from_str(data.split_once("</script>").unwrap().0).unwrap()
}

fn report(file: &str) -> Value {
    let outcome = run(&["report", file, "-o", "-"]);
    assert_eq!(outcome.status, 0, "{}", outcome.stderr);
    data_of(&outcome.stdout)
}

fn numbers(list: &Value) -> Vec<u64> {
    list.as_array().unwrap().iter().map(|value| value.as_u64().unwrap()).collect()
}

fn mib(list: &Value) -> Vec<u64> {
    numbers(list).into_iter().map(|bytes| bytes / MIB).collect()
}

fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

#[test]
fn each_part_follows_the_trace() {
    let rows = [
        ("allocate", 1, 8, 5),
        ("allocate", 2, 30, 6),
        ("free", 2, 30, 6),
        ("allocate", 3, 8, 5),
        ("allocate", 4, 3, 6),
    ];
    let data = report(&trace("report.csv", &rows));
    let by_stream = &data["by_event"]["bands"][0];
    assert_eq!((mib(&by_stream[0]), mib(&by_stream[1])), (vec![0, 30, 0, 0, 3], vec![8, 8, 8, 16, 16]));
    let reserved = numbers(&data["by_event"]["reserved"]);
    assert!(reserved[0] < 38 * MIB && reserved[1] >= 38 * MIB && data["peak_reserved"] == reserved[4]);
    assert_eq!((&data["by_time"], &data["peak_event"]), (&json!(null), &json!(1)));

    let streams = &data["groups"][0];
    assert_eq!(column(streams, "name"), json!(["0x5", "0x6"]));
    assert_eq!(
        ["peak", "at_peak", "live"].map(|field| mib(&column(streams, field))),
        [[16, 30], [8, 30], [16, 3]]
    );
    let mut at_peak = mib(&column(&data["address_map"]["pieces"], "bytes"));
    at_peak.sort();
    assert_eq!(at_peak, [8, 30]);
    assert_eq!(column(&data["sizes"], "bits"), json!([22, 23, 24, 25]));
    assert_eq!(column(&data["sizes"], "allocations"), json!([1, 2, 0, 1]));
    let kept = json!({"size": 8 * MIB, "blocks": 2, "groups": [0, 0], "first_line": 2, "last_line": 5});
    assert_eq!((&data["never_freed"]["rows"][0], &data["never_freed"]["bytes"]), (&kept, &json!(19 * MIB)));
}

#[test]
fn a_snapshot_adds_its_own_reserved_bytes_and_its_times() {
    let data = report(&snapshot("report.pickle", 4, ""));
    assert_eq!(mib(&data["by_event"]["recorded"]), [20, 20, 84, 84, 84, 22]);
    let (step, live) = (data["by_time"]["step"].as_u64().unwrap(), mib(&data["by_time"]["bands"][0][0]));
    assert_eq!(
        [1, 5, 7, 12].map(|half_seconds| live[(half_seconds * 500_000 / step) as usize]),
        [12, 44, 40, 8]
    );
}

#[test]
fn a_crowded_trace_gives_a_small_page_that_keeps_its_totals() {
    const BLOCKS: u64 = 40_000;
    let mut log = String::from("Time,Action,Pointer,Size,Stream,Tag\n");
    for block in 1..=BLOCKS {
        let (time, tag) = (format!("1:00:00.{block:06}"), format!("{}{}", "<".repeat(70), block % 20));
        writeln!(log, "{time},allocate,{block:x},{block},{:x},{tag}", block % 10).unwrap();
        if block == BLOCKS / 2 {
            writeln!(log, "{time},allocate,fffff,{0},0,\n{time},free,fffff,{0},0,", 1 << 30).unwrap();
        }
    }
    let page = run(&["report", &scratch_file("crowded.csv", log.as_bytes()), "-o", "-"]).stdout;
    assert!(page.len() < 5_000_000, "{}", page.len());
    let data = data_of(&page);
    let peak = (1 << 30) + (1..=BLOCKS / 2).sum::<u64>();
    for (axis, grouping) in [("by_event", 0), ("by_event", 1), ("by_time", 0)] {
        let bands: Vec<_> = data[axis]["bands"][grouping].as_array().unwrap().iter().map(numbers).collect();
        let highest = (0..bands[0].len()).map(|at| bands.iter().map(|band| band[at]).sum::<u64>()).max();
        assert!(bands.len() == 8 && bands[0].len() <= 4096 && highest == Some(peak), "{axis} {grouping}");
    }
    let total = |field| numbers(&column(&data["address_map"]["pieces"], field)).iter().sum::<u64>();
    assert_eq!((total("bytes"), total("blocks")), (peak, BLOCKS / 2 + 1));
    assert!(data["address_map"]["pieces"].as_array().unwrap().len() <= 8192);
    assert_eq!(
        numbers(&column(&data["never_freed"]["rows"], "size")),
        Vec::from_iter((BLOCKS - 499..=BLOCKS).rev())
    );
    assert_eq!(data["never_freed"]["bytes"], (1..=BLOCKS).sum::<u64>());
}

/// The bytes of all rows at each moment that the page has, by its number of events.
fn totals(by_site: &Value) -> Vec<(u64, u64)> {
    let mut held = vec![0; by_site["rows"].as_array().unwrap().len()];
    let total = |moment: &Value| {
        numbers(&moment["rows"]).chunks(3).for_each(|change| held[change[0] as usize] = change[1]);
        (moment["events"].as_u64().unwrap(), held.iter().sum())
    };
    by_site["moments"].as_array().unwrap().iter().map(total).collect()
}

#[test]
fn teardown_does_not_hide_what_was_never_freed() {
    for change in ["", "is_marked = fails = False", "tears_down = False"] {
        let data = report(&leak("teardown.csv", "plain-log", change));
        assert_eq!(
            (&data["never_freed"]["bytes"], &data["groups"][0][0]["live"]),
            (&json!(640 * MIB), &json!(640 * MIB))
        );
        assert_eq!(data["by_site"]["growing"][0]["to"], 576 * MIB, "{change}");
    }
}

#[test]
fn many_stacks_and_failures_give_a_small_page_whose_moments_are_exact() {
    const STACKS: u64 = 3000;
    let mut log = String::from("Action,Pointer,Size,Stream,Device,Stack,Detail\n");
    let mut live = vec![0];
    for stack in 0..STACKS {
        let frame =
            json!({"function": "<".repeat(200), "file": format!("/{stack}.py"), "line": 1}).to_string();
        writeln!(log, "frame,,,,,{stack},\"{}\"", frame.replace('"', "\"\"")).unwrap();
        writeln!(log, "stack,,,,,{stack},\"{:?}\"", [stack, stack / 2, stack / 4, 0]).unwrap();
    }
    for round in 0..9 {
        for stack in 0..STACKS {
            let (action, size) = (["allocate", "free"][round % 2], 1000 + stack);
            writeln!(log, "{action},{:x},{size},0,0,{stack},", stack + 1).unwrap();
            live.push(if round % 2 == 0 { live.last().unwrap() + size } else { live.last().unwrap() - size });
            log += if stack % 10 == 0 { "allocate failure,0,8,0,0,0,\n" } else { "" };
        }
    }
    let page =
        run(&["report", &scratch_file("stacks.csv", log.as_bytes()), "-o", "-", "--at", "12345"]).stdout;
    assert!(page.len() < 5_000_000, "{}", page.len());
    let by_site = &data_of(&page)["by_site"];
    let totals = totals(by_site);
    assert!(totals.len() > 1000 && totals.iter().all(|&(events, bytes)| bytes == live[events as usize]));
    let names = column(&by_site["named"], "name");
    for name in ["peak", "end", "12345", "failure:1", "failure:2700"] {
        assert!(names.as_array().unwrap().contains(&json!(name)), "{name}");
    }
}

#[test]
fn a_failure_leaves_the_trace_and_an_earlier_page_alone() {
    let (folder, good) = (scratch_folder("pages"), trace("page-source.csv", &[("allocate", 1, 8, 0)]));
    let in_folder = |arguments: &[&str]| Outcome::of(aclalloc(arguments).current_dir(&folder));
    assert_eq!(in_folder(&["report", &good]).status, 0);
    symlink(&good, format!("{folder}/link")).unwrap();
    let contents =
        || [format!("{folder}/report.html"), good.clone()].map(|path| fs::read_to_string(path).unwrap());
    let before = contents();
    assert_eq!(data_of(&before[0])["peak_live"], 8 * MIB);

    let bad = trace("page-bad.csv", &[("grow", 1, 8, 0)]);
    for (arguments, cause) in [
        (&["report", &bad][..], "page-bad.csv: line 2"),
        (&["report", &good, "--config", "limit=2M"], "line 2: cannot allocate"),
        (&["report", &good, "-o", "link"], "cannot write link: it is the trace"),
        (&["report", &good, "-o", "."], "it is a folder"),
        (&["report", &good, "-o", "missing/page.html"], "cannot write missing/page.html: No such file"),
        (&["report", &good, "-o", "/dev/full"], "No space left"),
    ] {
        in_folder(arguments).assert_failed(1, &[cause]);
    }
    let mut from_input = aclalloc(&["report", "-", "-o", &good]);
    Outcome::of(from_input.stdin(File::open(&good).unwrap())).assert_failed(1, &["it is the trace"]);
    assert_eq!((contents(), fs::read_dir(&folder).unwrap().count()), (before, 2));
}

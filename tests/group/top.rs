//! `aclalloc top` and `aclalloc run --group`.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::FromRawFd;
use std::os::unix::process::CommandExt;
use std::ptr::{null, null_mut};

use serde_json::{Value, json};

use crate::member::Member;
use crate::puppet::MIB;
use crate::scene::*;

#[test]
fn json_has_each_members_exact_bytes_and_the_last_of_one_that_is_stopped() {
    let scene = Scene::of(100);
    let member =
        scene.member_after("guarantee=8M", "take 10 weights; take 4 kv; take 6 old; sleep old; cache 20");
    let pick = |device: Value| {
        let fields = ["pid", "answers", "guarantee_bytes", "live_bytes", "idle_bytes", "sleeping_bytes"];
        json!([device["limit_bytes"], device["held_bytes"], fields.map(|field| &device["members"][0][field])])
    };
    let expected = |answers| {
        json!([100 * MIB, 34 * MIB, [member.process.id(), answers, 8 * MIB, 14 * MIB, 20 * MIB, 6 * MIB]])
    };
    eventually(|| scene.device()["members"][0]["answers"] == true);
    assert_eq!(pick(scene.device()), expected(true));
    let tags = scene.device()["members"][0]["tags"].take();
    assert_eq!([0, 1, 2].map(|at| tags[at]["name"].as_str().unwrap()), ["weights", "old", "kv"]);
    let text = printed(scene.top(&[]));
    assert_mentions(
        &text,
        &[&member.pid(), "34.00 MiB of 100.00 MiB", "act_as_member", "old 6.00 MiB asleep"],
    );
    member.stop();
    assert_eq!(pick(scene.device()), expected(false));
    assert_mentions(&printed(scene.top(&["--once"])), &["does not answer"]);
}

#[test]
fn commands_and_tags_stay_text() {
    let scene = Scene::of(100);
    let mut member = Member::start(scene.command("").arg0("a\"b\\c\nd\x1b[2J"));
    member.run("take 2 x\"}\x1b");
    let (text, metrics) = (printed(scene.top(&[])), printed(scene.top(&["--prometheus"])));
    assert!(!text.contains('\x1b') && !metrics.contains('\x1b'));
    assert_mentions(&text, &[r#"a"b\c\nd\u{1b}[2J"#]);
    assert_mentions(&metrics, &[r#"command="a\"b\\c\nd\\u{1b}[2J "#, r#"tag="x\"}\\u{1b}"} 2097152"#]);
    assert!(metrics.lines().all(|line| line.starts_with("# ") || line.starts_with("aclalloc_group_")));
}

#[test]
fn a_member_is_trimmed_limited_and_looked_into_from_outside() {
    let scene = Scene::of(100);
    let mut member = scene.member_after("guarantee=50M", "take 10 weights; cache 30");
    let (pid, file) = (member.pid(), scene.root.join("snapshot.json"));
    assert_mentions(&printed(scene.top(&["trim", &pid])), &["released 31457280 bytes"]);
    member.run("cache 30");
    printed(scene.top(&["limit", scene.device()["members"][0]["id"].as_str().unwrap(), "20MiB"]));
    member.is_refused("take 12", &["the limit is 20971520 bytes"]);
    assert_fails(scene.top(&["limit", &pid, "lots"]), &["bad setting"]);
    assert_fails(scene.top(&["limit", &pid, "1G,debug=on"]), &["one amount"]);
    printed(scene.top(&["limit", &pid, "none"]));
    member.run("take 12; check");
    printed(scene.top(&["snapshot", &pid, "-o", file.to_str().unwrap()]));
    for snapshot in [fs::read_to_string(&file).unwrap(), printed(scene.top(&["snapshot", &pid]))] {
        assert!(serde_json::from_str::<Value>(&snapshot).is_ok() && snapshot.contains("weights"));
    }
    assert_fails(scene.top(&["trim", "1"]), &["no member \"1\"", &pid]);
}

#[test]
fn the_group_comes_from_the_environment_and_looking_creates_nothing() {
    let scene = Scene::of(100);
    assert_fails(aclalloc(&["top"]).output().unwrap(), &["--group", "ACLALLOC_CONFIG"]);
    let config = format!("group={}", scene.folder.display());
    assert_mentions(
        &printed(aclalloc(&["top"]).env("ACLALLOC_CONFIG", config).output().unwrap()),
        &["no members"],
    );
    assert!(!scene.folder.exists());
}

#[test]
fn a_simulated_replay_stays_out_of_the_environments_group() {
    let (scene, trace) =
        (Scene::of(100), concat!(env!("CARGO_MANIFEST_DIR"), "/traces/bert-base-inference.csv.gz"));
    let config = format!("group={},group_limit=2M", scene.folder.display());
    printed(
        aclalloc(&["replay", "--lag", "0", "--passes", "1", trace])
            .env("ACLALLOC_CONFIG", config)
            .output()
            .unwrap(),
    );
    assert!(!scene.folder.exists());
}

#[test]
fn run_passes_the_group_on_as_a_path_that_holds_anywhere() {
    let scene = Scene::of(100);
    let mut run =
        aclalloc(&["run", "--group", "./group", "--config", "guarantee=1G", "printenv", "ACLALLOC_CONFIG"]);
    let config = printed(run.current_dir(&scene.root).env("XDG_CACHE_HOME", &scene.root).output().unwrap());
    assert_eq!(
        config.trim(),
        format!("guarantee=1G,group={}/group", scene.root.canonicalize().unwrap().display())
    );
}

#[test]
fn the_live_view_takes_keys_and_leaves_the_terminal_as_it_was() {
    let scene = Scene::of(100);
    let mut member = scene.member_after("", "take 10; cache 30");
    let (mut ours, mut theirs) = (0, 0);
    // SAFETY: the outputs are writable, and the two descriptors are new.
    let (mut terminal, theirs) = unsafe {
        assert_eq!(libc::openpty(&mut ours, &mut theirs, null_mut(), null(), null()), 0);
        (File::from_raw_fd(ours), File::from_raw_fd(theirs))
    };
    let mut top = aclalloc(&["top", "--group", scene.folder.to_str().unwrap()]);
    let mut top = top.env("TERM", "xterm").stdin(theirs.try_clone().unwrap()).stdout(theirs).spawn().unwrap();
    let mut after_keys = |keys: &str, expected: &str| {
        terminal.write_all(keys.as_bytes()).unwrap();
        let (mut shown, mut piece) = (String::new(), [0; 4096]);
        eventually(|| {
            let len = terminal.read(&mut piece).unwrap();
            shown += &String::from_utf8_lossy(&piece[..len]);
            shown.contains(expected)
        });
    };
    after_keys("", "30.00 MiB");
    after_keys("t", "has released 31457280 bytes");
    after_keys("l16M\r", "is now 16M");
    member.is_refused("take 8", &["the limit is 16777216 bytes"]);
    after_keys("q", "\x1b[?25h\x1b[?7h\x1b[?1049l");
    assert!(top.wait().unwrap().success());
}

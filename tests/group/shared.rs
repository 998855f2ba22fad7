//! One copy of some data, through the Rust interface.

use std::time::Instant;

use libc::{SIGCONT, SIGKILL, c_int};

use crate::member::Member;
use crate::scene::*;
use crate::sweep::{Act, LONGEST_REQUEST, perform, sweep, take_all};

const LIMIT: usize = 12;
/// Answers whether the member is the first.
const SHARE: &str = "share 4";

#[test]
fn top_counts_a_copy_once_and_a_deleted_folder_does_not_lose_it() {
    let scene = Scene::of(LIMIT);
    let mut holders = [1, 0].map(|is_first| {
        let mut holder = scene.member("");
        assert_eq!(holder.run(SHARE), is_first);
        holder
    });
    assert_eq!(scene.device()["shared_bytes"], 4 << 20);
    // The members put their files back, so one pass may not empty it.
    let _ = std::fs::remove_dir_all(&scene.folder);
    eventually(|| scene.files("socket").len() == 2 && scene.files("ledger").len() == 1);
    eventually(|| scene.device()["members"].as_array().is_some_and(|members| members.len() == 2));
    let mut newcomer = scene.member("");
    assert_eq!(newcomer.run(SHARE), 0);
    assert_eq!(take_all(&mut newcomer), LIMIT - 4);
    holders.iter_mut().for_each(|holder| _ = holder.run("unshare"));
    newcomer.run("check; unshare");
    assert_eq!(take_all(&mut newcomer), LIMIT);
}

#[test]
fn a_second_copy_beside_a_stopped_holders_counts_too() {
    let scene = Scene::of(LIMIT);
    let stopped = scene.member_after("", SHARE);
    stopped.stop();
    let mut next = scene.member("group_timeout=100ms");
    assert_eq!(next.run(SHARE), 1);
    assert_eq!(take_all(&mut next), LIMIT - 8);
}

#[test]
fn a_copy_belongs_to_its_group_and_counts_again_when_its_holder_comes_back() {
    let scene = Scene::of(LIMIT);
    let mut holder = scene.member_after("", SHARE);
    let [away, back] = [&scene.root.join("other"), &scene.folder]
        .map(|folder| format!("configure group={}", folder.display()));
    assert_eq!(holder.run(&format!("{away}; {SHARE}")), 1, "it got the former group's data");
    holder.run(&back);
    assert_eq!(scene.device()["shared_bytes"], 4 << 20);
    assert_eq!(scene.member("").run(SHARE), 0);
    holder.run("unshare");
    assert_eq!(take_all(&mut holder), LIMIT);
}

#[test]
fn the_hosts_pages_do_not_take_the_place_of_a_closed_standard_error() {
    if lacks(!is_on_fake(), "the host back end") {
        return;
    }
    let scene = Scene::of(LIMIT);
    let holder = scene.member_after("", &format!("available; close-errors; {SHARE}"));
    assert_eq!(std::fs::read_link(format!("/proc/{}/fd/2", holder.pid())).ok(), None);
}

const ACTS: [Act; 4] = [
    Act { name: "publishing", before: ["available", "available"], during: [SHARE, ""] },
    Act { name: "opening", before: ["available", SHARE], during: [SHARE, ""] },
    Act { name: "handing on", before: [SHARE, "configure group_timeout=100ms"], during: ["", SHARE] },
    Act { name: "closing", before: [SHARE, "available"], during: ["unshare", ""] },
];

fn share_in_time(member: &mut Member) {
    let start = Instant::now();
    member.run(SHARE);
    assert!(start.elapsed() < LONGEST_REQUEST);
}

fn play(act: &Act, step: usize, signal: c_int) -> bool {
    let scene = Scene::of(LIMIT);
    let [mut victim, mut witness] = act.before.map(|orders| scene.member_after("", orders));
    let (is_struck, has_answered) = perform(act, [&mut victim, &mut witness], step, signal);
    if is_struck && signal != SIGKILL {
        victim.stop();
        witness.run("configure group_timeout=100ms");
        share_in_time(&mut witness);
        let held = take_all(&mut witness);
        victim.signal(SIGCONT);
        if !has_answered && !act.during[0].is_empty() {
            // It may find no room left.
            let _ = victim.receive();
        }
        victim.run("check");
        assert!(held + 4 <= LIMIT, "{held} MiB are held beside the copy");
    }
    drop(victim);
    witness.run("configure group_timeout=30s");
    share_in_time(&mut witness);
    assert_eq!(take_all(&mut witness), LIMIT - 4, "the copy does not count exactly once");
    witness.run("check");
    is_struck
}

#[test]
#[ignore = "make test-sweep runs it"]
fn the_sweep_of_a_holder_that_is_killed_or_stopped_at_any_step() {
    sweep(&ACTS, play);
}

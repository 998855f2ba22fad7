//! Members that die, stop, fork or crowd in, and a folder that goes missing.

use std::fs;
use std::time::{Duration, Instant};

use crate::member::Member;
use crate::scene::*;

#[test]
fn a_killed_member_leaves_nothing_behind() {
    let scene = Scene::of(100);
    let mut survivor = scene.member_after("", "take 10");
    drop(scene.member_after("guarantee=60M", "take 80"));
    survivor.run("take 90; check; free");
    let _next = scene.member_after("guarantee=90M", "take 90");
    assert_eq!(scene.files("socket").len(), 2);
}

#[test]
fn a_member_that_exits_removes_its_socket() {
    let scene = Scene::of(100);
    let mut member = scene.member_after("", "take 10");
    member.line.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    assert!(member.process.wait().unwrap().success());
    assert_eq!(scene.files("socket").len(), 0);
}

#[test]
fn a_stopped_member_costs_one_timeout_and_then_gives_up_nothing_in_vain() {
    let scene = Scene::of(100);
    let mut stopped = scene.member_after("", "cache 50");
    let _running = scene.member_after("", "cache 40");
    stopped.stop();
    let mut asker = scene.member_after("", "take 50; configure group_timeout=300ms");
    let start = Instant::now();
    asker.is_refused("take 50", &[&stopped.pid(), "does not answer"]);
    assert!(start.elapsed() >= Duration::from_millis(300));
    assert_eq!(asker.run("available"), 0);
    stopped.signal(libc::SIGCONT);
    assert_eq!(stopped.held(), 50);
    asker.run("configure group_timeout=30s; take 50");
}

#[test]
fn a_request_that_waits_for_a_stopped_member_is_served_when_that_dies() {
    let scene = Scene::of(100);
    let stopped = scene.member_after("", "cache 70");
    stopped.stop();
    let mut asker = scene.member_after("", "take 2");
    asker.send("take 70");
    std::thread::sleep(Duration::from_millis(30));
    drop(stopped);
    assert_eq!(asker.receive(), Ok(0));
}

#[test]
fn a_forked_child_does_not_keep_its_dead_parents_share() {
    if lacks(!is_on_fake(), "the host back end, since the fake's own files outlive a fork") {
        return;
    }
    let scene = Scene::of(100);
    let mut parent = scene.member_after("guarantee=60M", "take 70; fork 0");
    let mut other = scene.member_after("", "take 30");
    parent.process.kill().and_then(|()| parent.process.wait()).unwrap();
    other.run("take 70");
}

#[test]
fn a_forked_child_that_allocates_is_a_member_without_its_parents_guarantee() {
    if lacks(!is_on_fake(), "the host back end, since CUDA does not survive a fork") {
        return;
    }
    let scene = Scene::of(100);
    let mut parent = scene.member_after("guarantee=60M", "take 10; cache 90");
    let child = parent.run("fork 40");
    parent.run("take 50");
    parent.is_refused("take 2", &[&format!("process {child} "), "holds 41943040 bytes"]);
    parent.run("check");
}

#[test]
fn a_member_without_a_standard_error_does_not_log_into_the_ledger() {
    let scene = Scene::of(100);
    let mut command = scene.command("group=none");
    let mut member = Member::start(command.env("ACLALLOC_LOG", "error"));
    member.run(&format!("cache 2; close-errors; configure group={}; cache 70", scene.folder.display()));
    assert!(member.attempt("outside 100000000").is_err());
    scene.member_after("", "take 70");
}

/// Gives all the same order at the same time, and returns the answers.
fn all_at_once(members: &mut [Member], order: &str) -> Vec<Result<usize, String>> {
    members.iter_mut().for_each(|member| member.send(order));
    members.iter_mut().map(Member::receive).collect()
}

#[test]
fn sixty_four_that_start_at_once_fill_the_limit_exactly() {
    let scene = Scene::of(96);
    let mut members = Vec::from_iter((0..64).map(|_| scene.member("")));
    let answers = all_at_once(&mut members, "take 2");
    assert!(
        answers.iter().flat_map(|answer| answer.as_ref().err()).all(|error| error.contains("out of memory"))
    );
    assert_eq!((answers.iter().flatten().count(), members.iter_mut().map(Member::held).sum()), (48, 96));
}

#[test]
fn guarantees_that_are_claimed_at_once_never_add_up_to_too_much() {
    let scene = Scene::of(100);
    let mut members = Vec::from_iter((0..12).map(|_| scene.member("")));
    assert_eq!(all_at_once(&mut members, "configure guarantee=30M").iter().flatten().count(), 3);
}

#[test]
fn of_two_that_ask_each_other_at_once_one_is_served() {
    let scene = Scene::of(100);
    let mut pair = [(); 2].map(|()| scene.member(""));
    for _ in 0..10 {
        all_at_once(&mut pair, "free-all");
        assert_eq!(all_at_once(&mut pair, "cache 50"), [Ok(0), Ok(0)]);
        assert_eq!(all_at_once(&mut pair, "take 70").iter().flatten().count(), 1);
        assert!(pair[0].held() + pair[1].held() <= 100);
    }
    all_at_once(&mut pair, "free-all");
    let served = all_at_once(&mut pair, "churn 70 50");
    assert!(served.iter().map(|count| count.as_ref().unwrap()).sum::<usize>() >= 50, "{served:?}");
}

#[test]
fn the_limit_and_lending_outlast_the_folder() {
    let scene = Scene::of(100);
    let mut first = scene.member_after("", "take 20; cache 50");
    let mut second = scene.member_after("", "take 10");
    let stopped = scene.member_after("", "take 10");
    stopped.stop();
    // The members put back what is missing, also while it is being deleted.
    eventually(|| fs::remove_dir_all(&scene.folder).is_ok());
    second.run("take 60; free; configure group_timeout=100ms");
    second.is_refused("take 62", &[&first.pid(), &stopped.pid()]);
    stopped.signal(libc::SIGCONT);
    eventually(|| scene.device()["members"].as_array().is_some_and(|members| members.len() == 3));
    let mut newcomer = scene.member_after("", "take 60");
    newcomer.is_refused("take 2", &[]);
    first.run("check");
}

#[test]
fn a_newcomer_waits_for_the_members_that_have_yet_to_notice_the_folders_loss() {
    let scene = Scene::of(100);
    let slow = scene.member_after("", "take 70");
    slow.stop();
    fs::remove_dir_all(&scene.folder).unwrap();
    scene.member_after("group_timeout=20ms", "take 2");
    let mut newcomer = scene.member_after("", "check");
    newcomer.send("available");
    std::thread::sleep(Duration::from_millis(100));
    slow.signal(libc::SIGCONT);
    assert_eq!(newcomer.receive(), Ok(30 << 20));
    newcomer.is_refused("take 32", &[&slow.pid()]);
}

#[test]
fn the_limit_holds_although_the_folder_cannot_be_made_again() {
    let mut scene = Scene::of(100);
    scene.folder = scene.root.join("above/group");
    let _first = scene.member_after("", "take 60");
    let mut second = scene.member_after("", "take 10");
    eventually(|| fs::remove_dir_all(scene.root.join("above")).is_ok());
    second.run("take 30; configure group_timeout=50ms");
    second.is_refused("take 2", &["out of memory"]);
}

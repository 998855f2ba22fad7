//! Limits, guarantees, and what is lent and what is not.

use std::thread;
use std::time::Duration;

use crate::member::Member;
use crate::puppet::MIB;
use crate::scene::*;

#[test]
fn peaks_that_take_turns_both_fit_whatever_the_allocator() {
    for (settings, attachment) in [
        ("", None),
        ("", Some("")),
        ("vmm=off", Some("")),
        ("debug=on", Some("")),
        ("", Some("allocator=direct")),
    ] {
        let scene = Scene::of(100);
        let mut pair = [(); 2].map(|()| scene.member(settings));
        for member in &mut pair {
            attachment.inspect(|attachment| _ = member.run(&format!("attach {attachment}")));
            member.run("take 1");
        }
        for turn in [0, 1, 0, 1] {
            pair[turn].run("take 70; check; free");
            assert!(pair[0].held() + pair[1].held() <= 100, "{settings} {attachment:?}");
        }
    }
}

#[test]
fn a_thread_local_cache_is_lent() {
    let scene = Scene::of(20);
    let _lender = scene.member_after("", "attach allocator=thread_local; take 2; take 2; take 2; free-all");
    scene.member_after("", "take 20");
}

#[test]
fn several_lend_to_one_request_and_none_gives_up_its_cache_in_vain() {
    let scene = Scene::of(100);
    let mut lenders = [(); 3].map(|()| scene.member_after("", "take 2; cache 28"));
    let mut asker = scene.member("");
    asker.is_refused("take 96", &["out of memory"]);
    assert_eq!(lenders.each_mut().map(Member::held), [30; 3]);
    asker.run("take 20");
    assert_eq!(
        lenders.iter_mut().map(Member::held).filter(|&held| held == 30).count(),
        2,
        "one would have done"
    );
    asker.run("take 74; check");
    lenders.iter_mut().for_each(|lender| assert_eq!((lender.run("check"), lender.held()), (0, 2)));
}

#[test]
fn nobody_is_asked_if_the_own_limit_or_a_budget_is_in_the_way() {
    let scene = Scene::of(100);
    let mut lender = scene.member_after("", "cache 90");
    scene.member("limit=20M").is_refused("take 30", &["the limit is 20971520 bytes"]);
    scene.member("budget=20M").is_refused("take 30", &["the budget is 20971520 bytes"]);
    assert_eq!(lender.held(), 90);
}

#[test]
fn a_guarantee_is_there_although_the_others_take_all_they_can_and_stop() {
    let scene = Scene::of(100);
    let mut owner = scene.member_after("", "configure guarantee=40M");
    let mut greedy = scene.member_after("", "take 60");
    greedy.is_refused("take 2", &[&owner.pid(), "guarantee of 41943040 bytes"]);
    greedy.stop();
    owner.run("take 40; free");
    greedy.signal(libc::SIGCONT);
    greedy.is_refused("take 2", &[]);
    assert_eq!(owner.held(), 40, "its cache within the guarantee is of no use to others");
    owner.run("configure guarantee=none");
    greedy.run("take 40; check");
}

#[test]
fn a_guarantee_holds_on_a_card_that_strangers_have_partly_filled() {
    if lacks(is_on_fake(), "the fake CUDA driver") {
        return;
    }
    let scene = Scene::of(100);
    let _stranger = scene.member_after("group=none", "take 30");
    let mut owner = scene.member_after("", "configure guarantee=40M");
    let mut other = scene.member_after("", "take 30");
    other.is_refused("take 2", &["41943040 bytes [40.0 MiB] must stay free"]);
    other.run("free");
    assert_eq!((owner.run("available"), other.run("available")), (70 * MIB, 0));
    owner.run("take 70; free");
    other.run("outside 28");
}

#[test]
fn a_latecomer_takes_its_guarantee_out_of_the_caches_at_once() {
    let scene = Scene::of(100);
    let mut first = scene.member_after("", "cache 100");
    let mut late = scene.member_after("guarantee=40M", "take 2");
    first.is_refused("take 100", &[]);
    first.run("take 60");
    late.run("take 38");
}

#[test]
fn a_latecomer_gets_its_guarantee_as_others_free_live_memory() {
    let scene = Scene::of(100);
    let mut first = scene.member_after("", "take 50; take 40");
    let mut late = scene.member_after("guarantee=40M", "take 2");
    first.is_refused("take 2", &[]);
    late.run("take 8");
    late.is_refused("take 30", &[&first.pid()]);
    first.run("free");
    late.run("take 30");
}

#[test]
fn a_floor_is_got_from_the_neighbours_and_is_not_lent() {
    let scene = Scene::of(100);
    let mut other = scene.member_after("", "cache 100");
    let mut owner = scene.member_after("", "configure reserve=40M");
    other.is_refused("take 62", &[]);
    assert_eq!(owner.held(), 40);
}

#[test]
fn what_a_live_graph_may_use_is_neither_lent_nor_called_free() {
    if lacks(is_on_fake(), "the fake CUDA driver") {
        return;
    }
    let scene = Scene::of(100);
    let mut lender = scene.member_after("", "attach; capture 40; cache 40");
    let mut asker = scene.member("");
    assert_eq!(asker.run("available"), 60 * MIB);
    asker.is_refused("take 62", &[&lender.pid()]);
    asker.run("take 60");
    assert_eq!(lender.held(), 40);
}

#[test]
fn memory_under_work_is_lent_only_once_the_work_has_ended() {
    let scene = Scene::of(100);
    let mut lender = scene.member_after("", "attach; hold-stream; take 70; free");
    let mut asker = scene.member("group_timeout=100ms");
    asker.is_refused("take 70", &[&lender.pid()]);
    assert_eq!(lender.held(), 70);
    asker.run("configure group_timeout=30s");
    asker.send("take 70");
    thread::sleep(Duration::from_millis(30));
    lender.run("release-stream");
    assert_eq!(asker.receive(), Ok(0));
}

#[test]
fn waking_gets_its_memory_from_the_neighbours() {
    let scene = Scene::of(100);
    let mut sleeper = scene.member_after("", "take 60 weights; sleep weights");
    let _other = scene.member_after("", "cache 100");
    sleeper.run("wake weights; check");
}

#[test]
fn inactive_models_are_lent_after_idle_memory_and_only_as_many_as_it_takes() {
    let scene = Scene::of(100);
    let mut lender = scene.member_after("", "load 30 older; load 30 newer; cache 30");
    let mut asker = scene.member_after("", "take 40");
    assert_eq!(lender.run("stat asleep_bytes"), 0);
    asker.is_refused("take 62", &[&lender.pid()]);
    assert_eq!(lender.run("stat asleep_bytes"), 0);
    asker.run("take 30");
    assert_eq!(lender.run("enter newer; stat asleep_bytes"), 30 * MIB);
    asker.is_refused("take 2", &[&lender.pid()]);
    asker.run("free-all");
    lender.run("leave newer; enter older; check");
}

#[test]
fn models_in_two_processes_take_turns() {
    let scene = Scene::of(20);
    let mut pair = [(); 2].map(|()| scene.member_after("", "load 14 model"));
    for turn in [0, 1, 0, 1] {
        pair[turn].run("enter model; check; leave model");
        assert_eq!(pair[1 - turn].held(), 0);
    }
}

#[test]
fn a_neighbours_models_and_ones_own_make_room_together() {
    let scene = Scene::of(20);
    let _lender = scene.member_after("", "load 8 theirs");
    scene.member_after("", "load 8 ours; take 18; free; enter ours; check");
}

#[test]
fn free_memory_counts_what_the_neighbours_would_lend() {
    let scene = Scene::of(100);
    let _lender = scene.member_after("", "take 10; cache 50");
    let _guaranteed = scene.member_after("guarantee=20M", "cache 30");
    let mut asker = scene.member("");
    eventually(|| asker.run("available") == 70 * MIB);
    assert_eq!(asker.run("total"), 100 * MIB);
    assert_eq!(asker.run("take 70; available"), 0);
}

#[test]
fn running_out_names_each_neighbour_and_what_it_holds() {
    let scene = Scene::of(100);
    let neighbours = [30, 50].map(|size| scene.member_after("", &format!("take {size}")));
    let held = |at: usize| format!("process {} (\"group-", neighbours[at].pid());
    let parts = [&held(0), "holds 31457280 bytes", &held(1), "holds 52428800 bytes", "In group \""];
    scene.member("").is_refused("take 30", &parts);
}

#[test]
fn a_process_joins_and_leaves_with_the_memory_that_it_has() {
    let scene = Scene::of(100);
    let mut visitor = scene.member_after("group=none", "take 20; cache 50");
    assert!(!scene.folder.exists() && !visitor.threads("Name:").contains(&"aclalloc-group".into()));
    visitor.run(&format!("configure group={}", scene.folder.display()));
    let mut other = scene.member_after("", "take 80");
    other.is_refused("take 2", &[&visitor.pid()]);
    visitor.run("configure group=none; check");
    other.is_refused("take 22", &["there is no other member"]);
    eventually(|| {
        scene.files("socket").len() == 1 && !visitor.threads("Name:").contains(&"aclalloc-group".into())
    });
}

#[test]
fn each_card_has_one_ledger_whatever_its_number() {
    if lacks(is_on_fake(), "the fake CUDA driver") {
        return;
    }
    let scene = Scene::of(100);
    let _first = scene.member_after("", "take 70");
    let mut second = Member::start(scene.command("").env("FAKE_CUDA_FIRST_CARD", "1"));
    second.run("take 70");
    assert_eq!(scene.files("ledger").len(), 2);
}

#[test]
fn an_idle_member_is_never_woken_and_has_only_unix_sockets() {
    let scene = Scene::of(100);
    let member = scene.member_after("", "take 2; cache 70");
    let _asker = scene.member_after("", "take 70");
    eventually(|| {
        let before = member.threads("voluntary_ctxt_switches:");
        thread::sleep(Duration::from_millis(600));
        member.threads("voluntary_ctxt_switches:") == before
    });
    let unix = std::fs::read_to_string("/proc/net/unix").unwrap();
    let files = std::fs::read_dir(format!("/proc/{}/fd", member.pid())).unwrap().flatten();
    let links = files.flat_map(|file| file.path().read_link()).map(|link| link.display().to_string());
    let sockets =
        Vec::from_iter(links.filter_map(|link| Some(link.strip_prefix("socket:[")?.replace(']', ""))));
    assert!(
        sockets.len() > 1 && sockets.iter().all(|inode| unix.split_whitespace().any(|word| word == inode))
    );
}

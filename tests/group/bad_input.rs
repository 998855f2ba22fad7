//! Settings, folders, ledgers and messages that are wrong.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::os::unix::net::UnixStream;
use std::path::Path;

use crate::member::PATIENCE;
use crate::puppet::MIB;
use crate::scene::*;

const NOBODY: u32 = 65534;

fn is_root() -> bool {
    // SAFETY: the call has no precondition.
    unsafe { libc::geteuid() == 0 }
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

/// Through the open folder, since the path may be too long for an address.
fn connect(scene: &Scene) -> impl Fn() -> UnixStream {
    let (folder, socket) = (fs::File::open(&scene.folder).unwrap(), scene.files("socket").remove(0));
    move || {
        let path =
            Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(socket.file_name().unwrap());
        let stream = UnixStream::connect(path).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }
}

fn head(version: u16, kind: u16, len: u64) -> Vec<u8> {
    [&b"aclg"[..], &version.to_le_bytes(), &kind.to_le_bytes(), &len.to_le_bytes()].concat()
}

fn exchange(mut stream: UnixStream, request: &[u8]) -> String {
    let mut answer = Vec::new();
    // The member may close the connection before it has read everything.
    let _ = stream.write_all(request).and_then(|()| stream.read_to_end(&mut answer));
    String::from_utf8_lossy(&answer).into_owned()
}

#[test]
fn guarantees_above_the_limit_are_refused_and_change_nothing() {
    let scene = Scene::of(100);
    let first = scene.member_after("guarantee=60M", "take 2");
    let causes = ["guarantees would add up to 115343360 bytes", "limit of 104857600 bytes", &first.pid()];
    scene.member("guarantee=50M").is_refused("take 2", &causes);
    let mut second = scene.member_after("guarantee=30M", "take 2");
    second.is_refused("configure guarantee=50M", &causes);
    assert_eq!(scene.device()["members"].as_array().unwrap().len(), 2);
    scene.member("").is_refused("take 12", &["guarantee of 31457280 bytes"]);
}

#[test]
fn members_must_agree_on_the_limit_and_one_that_names_none_keeps_the_groups() {
    let scene = Scene::of(100);
    let first = scene.member_after("group_limit=60M", "take 2");
    let causes = ["disagree on group_limit", "83886080 bytes", "62914560 bytes", &first.pid()];
    scene.member("group_limit=80M").is_refused("take 2", &causes);
    let mut follower = scene.member_after("group_limit=none", "take 2");
    drop(first);
    follower.is_refused("take 60", &["the limit of group", "is 62914560 bytes"]);
    drop(follower);
    assert_eq!(scene.member("group_limit=80M").run("take 80; total"), 80 * MIB);
}

#[test]
fn the_folder_and_its_files_are_private_however_long_their_path() {
    let mut scene = Scene::of(100);
    scene.folder = scene.root.join("long ".repeat(40)).join("group");
    let _lender = scene.member_after("", "cache 70");
    let _asker = scene.member_after("", "take 70");
    assert_eq!(
        [&scene.folder, &scene.files("ledger")[0], &scene.files("socket")[0]].map(|path| mode(path)),
        [0o700, 0o600, 0o600]
    );
}

#[test]
fn a_folder_that_others_can_write_or_that_is_a_link_is_refused() {
    let scene = Scene::of(100);
    let (link, file) = (scene.root.join("link"), scene.root.join("file"));
    fs::create_dir(&scene.folder).unwrap();
    symlink(&scene.folder, &link).and_then(|()| fs::write(&file, "")).unwrap();
    for mode in [0o777, 0o770, 0o1702] {
        fs::set_permissions(&scene.folder, Permissions::from_mode(mode)).unwrap();
        scene.member("").is_refused("take 2", &["others can write", scene.folder.to_str().unwrap()]);
        assert_fails(scene.top(&[]), &["others can write"]);
    }
    fs::set_permissions(&scene.folder, Permissions::from_mode(0o755)).unwrap();
    let mut member = scene.member("group=none");
    for (path, cause) in
        [(link.join(""), "link"), (link.join("."), "link"), (link, "link"), (file, "not a folder")]
    {
        member.is_refused(&format!("configure group={}", path.display()), &[cause]);
        assert_fails(
            aclalloc(&["run", "--group", path.to_str().unwrap(), "true"]).output().unwrap(),
            &[cause],
        );
    }
    member.run("take 2");
    assert_eq!(fs::read_dir(&scene.folder).unwrap().count(), 0);
}

#[test]
fn a_ledger_that_is_a_link_is_not_followed() {
    let scene = Scene::of(100);
    drop(scene.member_after("", "take 2"));
    let (ledger, target) = (scene.files("ledger").remove(0), scene.root.join("target"));
    fs::remove_file(&ledger).and_then(|()| symlink(&target, &ledger)).unwrap();
    scene.member("").is_refused("take 2", &["symbolic link"]);
    assert!(!target.exists());
}

#[test]
fn another_users_folder_and_connection_are_refused() {
    if lacks(is_root(), "root, to act as another user") {
        return;
    }
    let scene = Scene::of(100);
    let _member = scene.member_after("", "take 2");
    let (connect, snapshot) = (connect(&scene), head(1, 7, 0));
    assert_mentions(&exchange(connect(), &snapshot), &["live_bytes"]);
    for path in [&scene.folder, &scene.files("socket")[0]] {
        fs::set_permissions(path, Permissions::from_mode(if path.is_dir() { 0o755 } else { 0o666 })).unwrap();
    }
    let as_nobody = || {
        // SAFETY: the bare system call changes the user of this thread alone, which ends here.
        assert_eq!(unsafe { libc::syscall(libc::SYS_setresuid, -1, NOBODY, -1) }, 0);
        exchange(connect(), &snapshot)
    };
    assert_eq!(std::thread::scope(|scope| scope.spawn(as_nobody).join().unwrap()), "");
    chown(&scene.folder, Some(NOBODY), None).unwrap();
    scene.member("").is_refused("take 2", &["belongs to user 65534"]);
}

#[test]
fn a_corrupt_ledger_stops_growth_alone_until_it_is_deleted() {
    let spoilers: [fn(&mut Vec<u8>); 4] =
        [Vec::clear, |bytes| bytes.truncate(300), |bytes| bytes[290] ^= 1, |bytes| bytes.fill(0xA5)];
    let scene = Scene::of(100);
    let mut member = scene.member_after("", "take 10; cache 10");
    for spoil in spoilers {
        let ledger = scene.files("ledger").remove(0);
        let mut bytes = fs::read(&ledger).unwrap();
        spoil(&mut bytes);
        fs::write(&ledger, bytes).unwrap();
        let causes = ["corrupt", ledger.to_str().unwrap()];
        member.is_refused("take 30", &causes);
        scene.member("").is_refused("take 2", &causes);
        assert_fails(scene.top(&["--json"]), &causes);
        member.run("cache 10; check");
        fs::remove_file(&ledger).unwrap();
        eventually(|| scene.device()["held_bytes"] == 20 * MIB);
    }
    member.run("take 90");
}

#[test]
fn a_bad_message_is_told_what_is_wrong_and_a_silent_caller_holds_up_nobody() {
    let scene = Scene::of(100);
    let mut member = scene.member_after("", "take 2; cache 70");
    let connect = connect(&scene);
    let mut silent = connect();
    silent.write_all(b"acl").unwrap();
    for (request, cause) in [
        (b"GET / HTTP/1.1\r\n".to_vec(), "not one of aclalloc's"),
        (head(2, 1, 0), "another release of aclalloc, with version 2"),
        (head(1, 999, 0), "no kind has the number 999"),
        (head(1, 1, u64::MAX), "claims to have"),
        (head(1, 2, 0), "is not a request"),
        ([head(1, 3, 8), vec![0xFF; 8]].concat(), "bytes are no Lend"),
        ([head(1, 1, 9), vec![1, 0, 0, 0, 0, 0, 0, 0, b'x']].concat(), "does not share that device"),
    ] {
        assert_mentions(&exchange(connect(), &request), &[cause]);
    }
    scene.member_after("", "take 70");
    member.run("check");
}

#[test]
fn a_name_is_never_a_path() {
    let scene = Scene::of(100);
    for name in ["..", "\x1b[2J \"é\" $(x) %2F\t*"] {
        let name = format!("{name}{}", std::process::id());
        let member = scene.member_after(&format!("group={name}"), "take 2");
        let top = |format| printed(aclalloc(&["top", "--group", &name, format]).output().unwrap());
        let (text, json) =
            (top("--once"), serde_json::from_str::<serde_json::Value>(&top("--json")).unwrap());
        let folder = Path::new(json["folder"].as_str().unwrap());
        let is_plain = |text: &str| !text.contains(|c: char| c.is_control() && c != '\n');
        let holds = text.contains(&member.pid()) && is_plain(&text) && is_plain(folder.to_str().unwrap());
        drop(member);
        assert!(["/dev/shm", "/tmp"].map(Path::new).contains(&folder.parent().unwrap()));
        fs::remove_dir_all(folder).unwrap();
        assert!(holds && json["group"] == name.as_str(), "{text}");
    }
    scene.member("").is_refused(&format!("configure group={}", "n".repeat(300)), &["at most 200 bytes"]);
    assert_fails(aclalloc(&["run", "--group", "a,limit=0", "true"]).output().unwrap(), &["comma"]);
}

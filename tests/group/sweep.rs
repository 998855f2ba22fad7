//! Kills, and separately stops, a member at each system call with which it joins, asks, lends or leaves. It has no
//! other way to reach the group. `make test-sweep` runs this.

use std::collections::BTreeSet;
use std::io::BufRead;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, mem, thread};

use libc::*;

use crate::member::Member;
use crate::scene::*;

const LIMIT: usize = 12;
const GUARANTEE: &str = "guarantee=2M";
const STEPS: [c_long; 9] = [
    SYS_openat,
    SYS_pwrite64,
    SYS_fcntl,
    SYS_bind,
    SYS_listen,
    SYS_connect,
    SYS_accept4,
    SYS_sendmsg,
    SYS_recvmsg,
];
/// The timeout, and what a busy machine adds. Without a deadline the wait for a stopped member would never end.
pub const LONGEST_REQUEST: Duration = Duration::from_secs(10);

/// The orders that prepare the victim and the witness, and then each one's order under the fault.
pub struct Act {
    pub name: &'static str,
    pub before: [&'static str; 2],
    pub during: [&'static str; 2],
}

const ACTS: [Act; 6] = [
    Act { name: "founding", before: ["check", "check"], during: ["take 2", ""] },
    Act { name: "joining", before: ["check", "take 2; cache 10"], during: ["take 2", ""] },
    Act { name: "asking", before: ["take 2", "take 2; cache 8"], during: ["take 4", ""] },
    Act {
        name: "lending",
        before: ["take 2; cache 8", "take 2; configure group_timeout=200ms"],
        during: ["", "take 4"],
    },
    Act {
        name: "lending a model",
        before: ["take 2; load 8 model", "take 2; configure group_timeout=200ms"],
        during: ["", "take 4"],
    },
    Act { name: "leaving", before: ["take 2; cache 4", "take 2"], during: ["configure group=none", ""] },
];

/// Traces all the threads of `pid`, and sends it `signal` at step number `step`. False if `is_over` came first.
fn strike(pid: pid_t, step: usize, signal: c_int, ready: mpsc::Sender<()>, is_over: &AtomicBool) -> bool {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let mut unseen = BTreeSet::from_iter(
        threads.map(|thread| thread.file_name().to_str().unwrap().parse::<pid_t>().unwrap()),
    );
    let (mut taken, mut status) = (0, 0);
    // SAFETY: the process is this test's own child, and each output is writable. Tracing ends with this thread.
    unsafe {
        unseen.retain(|&thread| {
            ptrace(PTRACE_SEIZE, thread, 0, PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE) == 0
                && ptrace(PTRACE_INTERRUPT, thread, 0, 0) == 0
        });
        assert!(!unseen.is_empty(), "the sweep needs ptrace");
        loop {
            let thread = waitpid(-1, &mut status, __WALL | __WNOTHREAD);
            if is_over.load(SeqCst) || thread < 0 {
                return false;
            }
            let mut call: ptrace_syscall_info = mem::zeroed();
            ptrace(PTRACE_GET_SYSCALL_INFO, thread, size_of_val(&call), &mut call);
            if call.op == PTRACE_SYSCALL_INFO_ENTRY && STEPS.contains(&(call.u.entry.nr as c_long)) {
                if taken == step {
                    return kill(pid, signal) == 0;
                }
                taken += 1;
            }
            ptrace(PTRACE_SYSCALL, thread, 0, 0);
            if unseen.remove(&thread) && unseen.is_empty() {
                ready.send(()).unwrap();
            }
        }
    }
}

/// Returns what it holds once it is refused.
pub fn take_all(member: &mut Member) -> usize {
    loop {
        let start = Instant::now();
        let outcome = member.attempt("take 2");
        assert!(start.elapsed() < LONGEST_REQUEST);
        if let Err(error) = outcome {
            assert_mentions(&error, &["out of memory"]);
            return member.held();
        }
    }
}

/// Says whether the act had that many steps, and whether the victim has answered its order.
pub fn perform(act: &Act, [victim, witness]: [&mut Member; 2], step: usize, signal: c_int) -> (bool, bool) {
    let (pid, is_over, (ready, is_ready)) =
        (victim.process.id() as pid_t, AtomicBool::new(false), mpsc::channel());
    let mut answer = String::new();
    let is_struck = thread::scope(|scope| {
        let tracer = scope.spawn(|| strike(pid, step, signal, ready, &is_over));
        let _ = is_ready.recv();
        if act.during[0].is_empty() {
            let _ = witness.attempt(act.during[1]);
        } else if !tracer.is_finished() {
            victim.send(act.during[0]);
            victim.line.get_ref().set_read_timeout(Some(Duration::from_millis(1))).unwrap();
            while !tracer.is_finished() && victim.line.read_line(&mut answer).is_err() {}
            victim.line.get_ref().set_read_timeout(Some(crate::member::PATIENCE)).unwrap();
        }
        is_over.store(true, SeqCst);
        // One that is ignored, and only wakes the tracer.
        victim.signal(SIGWINCH);
        tracer.join().unwrap()
    });
    (is_struck, !answer.is_empty())
}

/// False if the act has fewer steps.
fn play(act: &Act, step: usize, signal: c_int) -> bool {
    let scene = Scene::of(LIMIT);
    let [mut victim, mut witness] = act.before.map(|orders| scene.member_after(GUARANTEE, orders));
    let (is_struck, has_answered) = perform(act, [&mut victim, &mut witness], step, signal);
    if is_struck && signal == SIGSTOP {
        victim.stop();
        let mut newcomer = scene.member_after("group_timeout=20ms", "available");
        // It has its guarantee, unless it has not joined yet and others came first.
        witness.run("configure group_timeout=20ms; free-all; take 2");
        let others = take_all(&mut witness) + take_all(&mut newcomer);
        victim.signal(SIGCONT);
        if !has_answered && !act.during[0].is_empty() {
            let _ = victim.receive();
        }
        // Asked last, since the victim may have borrowed since.
        let held = victim.held() + witness.held() + newcomer.held();
        assert!(others <= LIMIT && (held <= LIMIT || act.name == "leaving"), "{held} MiB are held");
        if act.name == "lending a model" {
            drop(newcomer);
            witness.run("check; free-all");
            victim.run("enter model");
        }
        victim.run("check");
    }
    drop(victim);
    witness.run("configure group_timeout=30s");
    assert_eq!(take_all(&mut witness), LIMIT, "the dead one's share has not come back");
    witness.run("check");
    is_struck
}

#[test]
#[ignore = "make test-sweep runs it"]
fn no_member_suffers_from_one_that_is_killed_or_stopped_at_any_step() {
    sweep(&ACTS, play);
}

pub fn sweep(acts: &'static [Act], play: fn(&Act, usize, c_int) -> bool) {
    for act in acts {
        for (signal, fate) in [(SIGKILL, "killed"), (SIGSTOP, "stopped")] {
            let named = |step| thread::Builder::new().name(format!("{fate} at step {step} of {}", act.name));
            let is_struck =
                |&step: &usize| named(step).spawn(move || play(act, step, signal)).unwrap().join().unwrap();
            let steps = (0..).take_while(is_struck).count();
            println!("{fate} at each of {steps} steps of {}", act.name);
            assert!(steps > 0);
        }
    }
}

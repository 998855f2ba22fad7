//! Groups of processes on the host back end, each figure beside the one that it is measured against.
//! `cargo bench --bench group -- TRACE...` takes four traces, and uses them again if there are fewer.
//! `--traces-only` leaves out the other measurements.

#[path = "../../tests/group/member.rs"]
mod member;
#[path = "../../tests/group/puppet.rs"]
mod puppet;
mod traces;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use member::Member;
use puppet::MIB;

const AS_MEMBER: &str = "--as-member";
const LOAN_ROUNDS: usize = 11;
const MOST_LOAN_RATIO: f64 = 1.5;
const MOST_PERCENT_ABOVE_PEAK: usize = 5;

fn folder() -> PathBuf {
    env::temp_dir().join(format!("aclalloc-bench-{}", std::process::id()))
}

fn alone(limit: usize) -> Member {
    start(&format!("limit={limit}"))
}

fn in_group(limit: usize) -> Member {
    start(&format!("group={},group_limit={limit}", folder().display()))
}

fn start(settings: &str) -> Member {
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .arg(AS_MEMBER)
        .env("ACLALLOC_CONFIG", format!("backend=host,{settings}"))
        .env("ACLALLOC_LOG", "off");
    let mut member = Member::start(&mut command);
    member.run("attach");
    member
}

fn verdict(holds: bool) -> bool {
    println!("  {}\n", if holds { "holds" } else { "MISSES" });
    holds
}

fn peaks_in_turn() -> bool {
    const DEVICE: usize = 1000 * MIB;
    let completing = |mut pair: [Member; 2]| {
        let mut completes = [true; 2];
        for turn in [0, 1, 0, 1] {
            completes[turn] &= (0..70).all(|_| pair[turn].attempt("take 10").is_ok());
            pair[turn].run("check; free-all");
        }
        completes.into_iter().filter(|&completes| completes).count()
    };
    let counts = [completing([DEVICE / 2; 2].map(alone)), completing([DEVICE; 2].map(in_group))];
    println!("Two processes whose peaks are each 70% of the device, at different times");
    println!("  with fixed halves {} complete, and in a group {}", counts[0], counts[1]);
    verdict(counts == [0, 2])
}

fn a_loan_beside_a_trim() -> bool {
    let [mut lender, mut asker] = [1024 * MIB; 2].map(in_group);
    let turn = |_| {
        let times =
            [lender.run("touch 1024; time trim"), lender.run("touch 1024") + asker.run("time cache 1024")];
        asker.run("trim");
        times.map(|nanoseconds| nanoseconds as f64 / 1e6)
    };
    let mut turns = Vec::from_iter((0..LOAN_ROUNDS).map(turn));
    turns.sort_by(|left, right| (left[1] / left[0]).total_cmp(&(right[1] / right[0])));
    let [trim, loan] = turns[LOAN_ROUNDS / 2];
    println!("1 GiB of idle memory with its pages touched, in the turn with the median ratio");
    println!(
        "  trimming it takes {trim:.1} ms, and getting it from a neighbour {loan:.1} ms: {:.2} times",
        loan / trim
    );
    verdict(loan / trim <= MOST_LOAN_RATIO)
}

fn staggered_traces(files: &[PathBuf]) -> bool {
    let schedule = traces::Schedule::of(files);
    println!("Four processes that replay {} traces, staggered", files.len().min(traces::PROCESSES));
    let (own_peaks, peak) = (schedule.own_peaks / MIB, schedule.peak / MIB);
    println!("  their own peaks add up to {own_peaks} MiB, and their sum peaks at {peak} MiB");
    let fits = |percent: &usize| {
        let mut members = [schedule.peak + schedule.peak / 100 * percent; traces::PROCESSES].map(in_group);
        let refusal =
            schedule.turns.iter().find_map(|(process, order)| members[*process].attempt(order).err());
        println!("  with {percent}% more than that: {}", refusal.as_deref().unwrap_or("they fit"));
        refusal.is_none()
    };
    verdict((1..=MOST_PERCENT_ABOVE_PEAK).rev().take_while(fits).count() > 0)
}

fn main() -> ExitCode {
    if env::args().any(|argument| argument == AS_MEMBER) {
        puppet::obey();
    }
    let mut files =
        Vec::from_iter(env::args().skip(1).filter(|argument| !argument.starts_with('-')).map(PathBuf::from));
    if files.is_empty() {
        files.push(Path::new(env!("CARGO_MANIFEST_DIR")).join("traces/bert-base-inference.csv.gz"));
    }
    let mut verdicts = vec![staggered_traces(&files)];
    if env::args().all(|argument| argument != "--traces-only") {
        verdicts.extend([peaks_in_turn(), a_loan_beside_a_trim()]);
    }
    fs::remove_dir_all(folder()).unwrap();
    if verdicts.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

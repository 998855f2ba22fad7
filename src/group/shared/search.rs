//! One member's search for a key's copy.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::thread;
use std::time::{Duration, Instant};

use super::hold::Hold;
use super::messages::{AskForCopy, Holding};
use crate::error::{Error, ErrorCode, Result};
use crate::group::calls::{Answers, Place};
use crate::group::grants::Grants;
use crate::group::member::timeout;
use crate::group::record::{MemberId, Record, random_number};
use crate::group::wire::stable_hash;
use crate::process::PerProcess;
use crate::sync::Mutex;

/// An entry's lowest bits tell a key's copies apart. There is a second only if all holders of the first were
/// stopped when somebody needed it.
const COPY_BITS: u32 = 8;
/// Between two looks at a copy that is being filled. The pause doubles from the first to the second.
const PAUSES: (Duration, Duration) = (Duration::from_micros(500), Duration::from_millis(50));
/// For a member that has been passed over before, and for any other whatever `group_timeout` says.
const LEAST_PATIENCE: Duration = Duration::from_millis(100);

static PASSED_OVER: PerProcess<Mutex<BTreeSet<MemberId>>> = PerProcess::new(Mutex::default);

pub(crate) struct Published {
    entry: u64,
    pub(crate) size: usize,
    pub(crate) file: OwnedFd,
}

pub(crate) struct Search<'a> {
    grants: &'static Grants,
    place: Place,
    key: &'a str,
    /// When each holder is passed over, unless it is heard from.
    deadlines: BTreeMap<MemberId, Instant>,
    passed_over: BTreeSet<MemberId>,
    pause: Duration,
}

impl<'a> Search<'a> {
    pub(crate) fn new(grants: &'static Grants, key: &'a str) -> Result<Self> {
        let alone = "shared data belongs to a group; give all the processes the same setting group=NAME";
        let (place, (deadlines, passed_over)) =
            (grants.place().ok_or_else(|| Error::invalid(alone))?, Default::default());
        Ok(Self { grants, place, key, deadlines, passed_over, pause: PAUSES.0 })
    }

    /// Waits for as long as a member that answers is filling the key. A copy must have `size`, if that is given.
    pub(crate) fn find(&mut self, size: Option<usize>) -> Result<Option<Published>> {
        loop {
            let mut holders = self.holders()?;
            holders.retain(|holder| !self.passed_over.contains(&holder.member));
            // One that has stepped back gets its full time if it comes again.
            self.deadlines.retain(|&member, _| holders.iter().any(|holder| holder.member == member));
            if holders.is_empty() {
                return Ok(None);
            }
            let answers = self.ask(&holders);
            for holder in &holders {
                match answers
                    .get(&holder.member)
                    .map(|(_, holding)| holding)
                    .filter(|holding| holding.size > 0)
                {
                    Some(holding) => self.check(holder, holding, size)?,
                    None => continue,
                }
                match self.fetch(holder, &answers[&holder.member].1) {
                    Ok(Some(published)) => return Ok(Some(published)),
                    Ok(None) => self.note_answer(holder.member),
                    Err(error) => {
                        log::debug!("process {} did not hand on {:?}: {error}", holder.pid, self.key)
                    }
                }
            }
            holders.iter().for_each(|holder| self.pass_over_if_due(holder));
            self.rest();
        }
    }

    /// Makes this member the first, unless another is trying the same. `bytes` is what the copy takes up.
    pub(crate) fn claim(&mut self, size: usize, bytes: usize) -> Result<Option<Hold>> {
        let (holders, first) = (self.holders()?, self.hash() << COPY_BITS);
        let is_rival = |holder: &Record| !self.passed_over.contains(&holder.member);
        if holders.iter().any(is_rival) {
            return Ok(None);
        }
        let mut entries = (1..1 << COPY_BITS).map(|copy| first | copy);
        let entry =
            entries.find(|&entry| holders.iter().all(|holder| holder.entry != entry)).ok_or_else(|| {
                Error::new(
                    ErrorCode::FAILURE,
                    format!("too many stopped processes hold copies of {:?}", self.key),
                )
            })?;
        let hold = self.hold(entry, size, bytes)?;
        if self.holders()?.iter().any(is_rival) {
            drop(hold);
            self.rest();
            return Ok(None);
        }
        hold.show();
        Ok(Some(hold))
    }

    pub(crate) fn join(&self, published: &Published, bytes: usize) -> Result<Hold> {
        self.hold(published.entry, published.size, bytes)
    }

    fn hold(&self, entry: u64, size: usize, bytes: usize) -> Result<Hold> {
        let holding = Holding { key: self.key.to_owned(), size, is_published: false };
        Hold::new(self.grants, &self.place, entry, holding, bytes)
    }

    fn hash(&self) -> u64 {
        stable_hash(self.key.as_bytes()) & u64::MAX >> COPY_BITS
    }

    fn holders(&self) -> Result<Vec<Record>> {
        let (mut records, hash) = (self.grants.others_records()?, self.hash());
        records.retain(|record| record.entry != 0 && record.entry >> COPY_BITS == hash);
        Ok(records)
    }

    fn question(&self, holder: &Record, wants_file: bool) -> AskForCopy {
        AskForCopy { device: self.place.device.clone(), entry: holder.entry, wants_file }
    }

    fn ask(&mut self, holders: &[Record]) -> Answers<Holding> {
        let now = Instant::now();
        for holder in holders {
            let is_known = PASSED_OVER.get().lock().contains(&holder.member);
            self.deadlines
                .entry(holder.member)
                .or_insert(now + if is_known { LEAST_PATIENCE } else { patience() });
        }
        let questions = holders.iter().map(|holder| (holder.member, self.question(holder, false)));
        self.place.ask(questions, |answers: &Answers<Holding>, owing| {
            let is_served = answers.values().any(|(_, holding)| holding.is_published);
            owing.iter().map(|member| self.deadlines[member]).max().filter(|_| !is_served).unwrap_or(now)
        })
    }

    /// `None` while it is being filled.
    fn fetch(&self, holder: &Record, holding: &Holding) -> Result<Option<Published>> {
        if !holding.is_published {
            return Ok(None);
        }
        let deadline = self.deadlines[&holder.member].max(Instant::now() + LEAST_PATIENCE);
        let connection = self.place.connect(holder.member)?;
        connection.send(&self.question(holder, true), deadline)?;
        let mut answer = connection.receive(deadline)?;
        let is_unchanged = answer.read::<Holding>()? == *holding;
        let file = answer.descriptors.pop().filter(|_| is_unchanged);
        let file = file.ok_or_else(|| Error::new(ErrorCode::FAILURE, "it has closed its copy"))?;
        Ok(Some(Published { entry: holder.entry, size: holding.size, file }))
    }

    fn check(&self, holder: &Record, holding: &Holding, size: Option<usize>) -> Result<()> {
        let (key, pid) = (self.key, holder.pid);
        if holding.key != key {
            let other = &holding.key;
            return Err(Error::invalid(format!("the key {key:?} has the hash of {other:?}; choose another")));
        }
        size.filter(|&size| size != holding.size)
            .map_or(Ok(()), |size| Err(other_size(key, size, &format!("process {pid}"), holding.size)))
    }

    fn note_answer(&mut self, member: MemberId) {
        self.deadlines.remove(&member);
        PASSED_OVER.get().lock().remove(&member);
    }

    fn pass_over_if_due(&mut self, holder: &Record) {
        if self.deadlines.get(&holder.member).is_some_and(|&deadline| deadline <= Instant::now()) {
            self.passed_over.insert(holder.member);
            if PASSED_OVER.get().lock().insert(holder.member) {
                let (pid, key) = (holder.pid, self.key);
                log::warn!(
                    "process {pid} has the shared data {key:?}, but does not answer; going on without it"
                );
            }
        }
    }

    /// For a random time, so that two who have both stepped back do not meet again.
    fn rest(&mut self) {
        thread::sleep(self.pause / 2 + Duration::from_nanos(random_number() % self.pause.as_nanos() as u64));
        self.pause = PAUSES.1.min(self.pause * 2);
    }
}

fn patience() -> Duration {
    timeout().max(LEAST_PATIENCE)
}

pub(crate) fn other_size(key: &str, size: usize, holder: &str, theirs: usize) -> Error {
    Error::invalid(format!(
        "the key {key:?} is opened with a size of {size} bytes, but {holder} has it with {theirs} bytes; use \
         the same size, or another key"
    ))
}

//! A group as `aclalloc top` sees it. Looking takes no device, joins nothing and creates no file.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, Instant};

use super::calls::Place;
use super::connection::Connection;
use super::folder::{Folder, LEDGER_ENDING};
use super::ledger::Ledger;
use super::message::Body;
use super::record::{Figures, MemberId, Record};
use super::requests::{Released, Report, SetLimit, TakeSnapshot, Text, Trim};
use super::standing::{entries, set_limit, sum};
use crate::error::Result;

pub struct Group(Folder);

#[derive(Clone, Debug, serde::Serialize)]
pub struct DeviceView {
    /// The same in every process: `GPU-` and the UUID, or `host`.
    pub id: String,
    pub name: String,
    pub total_bytes: usize,
    pub limit_bytes: usize,
    /// With the shared bytes.
    pub held_bytes: usize,
    pub shared_bytes: usize,
    pub members: Vec<MemberView>,
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct MemberView {
    #[serde(skip)]
    member: MemberId,
    pub id: String,
    pub pid: u32,
    pub command: String,
    /// If not, the live, idle and sleeping bytes are those of its last answer.
    pub answers: bool,
    pub guarantee_bytes: usize,
    pub limit_bytes: Option<usize>,
    pub held_bytes: usize,
    pub live_bytes: usize,
    pub idle_bytes: usize,
    pub sleeping_bytes: usize,
    pub lendable_bytes: usize,
    pub inactive_model_bytes: usize,
    pub shared_bytes: usize,
    pub tags: Vec<TagView>,
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct TagView {
    pub name: String,
    pub live_bytes: usize,
    pub idle_bytes: usize,
    pub sleeping_bytes: usize,
}

impl Group {
    pub fn named(name: &str) -> Result<Self> {
        Folder::of(name).map(Self)
    }

    pub fn name(&self) -> &str {
        self.0.name()
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    /// Says whether the folder is there, and fails if members would refuse it.
    pub fn check(&self) -> Result<bool> {
        let is_missing =
            fs::symlink_metadata(self.folder()).is_err_and(|error| error.kind() == ErrorKind::NotFound);
        if is_missing { Ok(false) } else { self.0.check().map(|()| true) }
    }

    /// The devices that have members, in the order of their ids.
    pub fn devices(&self, patience: Duration) -> Result<Vec<DeviceView>> {
        if !self.check()? {
            return Ok(Vec::new());
        }
        let files = fs::read_dir(self.folder()).map_err(|error| self.0.failure("list the files", &error))?;
        let id_of =
            |file: fs::DirEntry| Some(file.file_name().to_str()?.strip_suffix(LEDGER_ENDING)?.to_owned());
        let mut ids: Vec<_> = files.flatten().filter_map(id_of).collect();
        ids.sort();
        ids.into_iter().filter_map(|id| self.device(id, patience).transpose()).collect()
    }

    fn device(&self, id: String, patience: Duration) -> Result<Option<DeviceView>> {
        let ledger = Ledger::open_file(&self.0, &id, false)?;
        if ledger.is_unused()? {
            return Ok(None);
        }
        let members = Vec::from_iter(own_records(&ledger.read(None)?.living).map(|record| record.member));
        let place = Place { folder: self.0.clone(), device: id };
        let mut answers = place.survey(&members, (patience, false), |_| false);
        let contents = ledger.read(None)?;
        let view = |record: &Record| member_view(record, &contents.living, answers.remove(&record.member));
        let mut members: Vec<_> = own_records(&contents.living).map(view).collect();
        members.sort_by_key(|member| (member.pid, member.member));
        let shared_bytes = sum(entries(&contents.living).into_values());
        Ok((!members.is_empty()).then(|| DeviceView {
            id: place.device,
            name: contents.header.device_name,
            total_bytes: contents.header.device_bytes,
            limit_bytes: set_limit(own_records(&contents.living)).unwrap_or(contents.header.device_bytes),
            held_bytes: sum(members.iter().map(|member| member.held_bytes).chain([shared_bytes])),
            shared_bytes,
            members,
        }))
    }

    /// Returns the bytes released, and whether more wait for work that has not ended.
    pub fn trim(&self, member: &MemberView, patience: Duration) -> Result<(usize, bool)> {
        let released: Released = self.ask(member, &Trim { patience: patience / 2 }, patience)?;
        Ok((released.bytes, released.is_more_coming))
    }

    pub fn set_limit(&self, member: &MemberView, amount: &str, patience: Duration) -> Result<()> {
        self.ask(member, &SetLimit { amount: amount.to_owned() }, patience).map(|Text(_)| ())
    }

    pub fn snapshot(&self, member: &MemberView, patience: Duration) -> Result<String> {
        self.ask(member, &TakeSnapshot, patience).map(|Text(snapshot)| snapshot)
    }

    fn ask<A: Body>(&self, member: &MemberView, question: &impl Body, patience: Duration) -> Result<A> {
        let (connection, deadline) = (Connection::to(&self.0, member.member)?, Instant::now() + patience);
        connection.send(question, deadline)?;
        connection.receive(deadline)?.read()
    }
}

fn own_records(records: &[Record]) -> impl Iterator<Item = &Record> + Clone {
    records.iter().filter(|record| record.entry == 0)
}

fn member_view(record: &Record, all: &[Record], answer: Option<(u32, Report)>) -> MemberView {
    let last_answer =
        || Report { command: record.command.clone(), figures: record.figures, ..Report::default() };
    let (answers, (seen_pid, report)) = (answer.is_some(), answer.unwrap_or_else(|| (0, last_answer())));
    let tag_view = |(name, Figures { live, idle, asleep })| TagView {
        name,
        live_bytes: live,
        idle_bytes: idle,
        sleeping_bytes: asleep,
    };
    let holds = all.iter().filter(|other| other.member == record.member && other.entry != 0);
    MemberView {
        member: record.member,
        id: record.member.to_string(),
        // A member in a container knows itself by another number.
        pid: if seen_pid == 0 { record.pid } else { seen_pid },
        command: report.command,
        answers,
        guarantee_bytes: record.stake.guarantee,
        limit_bytes: report.limit,
        held_bytes: record.held,
        live_bytes: report.figures.live,
        idle_bytes: report.figures.idle,
        sleeping_bytes: report.figures.asleep,
        lendable_bytes: report.lendable.min(record.held.saturating_sub(record.stake.guarantee)),
        inactive_model_bytes: report.resting,
        shared_bytes: sum(holds.map(|hold| hold.stake.granted)),
        tags: report.tags.into_iter().map(tag_view).collect(),
    }
}

//! Asks several members at once, so that a stopped one delays none of the others' answers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};

use super::connection::{Connection, wait_for_any};
use super::folder::Folder;
use super::message::Body;
use super::record::MemberId;
use super::requests::{Report, Survey};
use crate::error::Result;
use crate::process::PerProcess;
use crate::sync::Mutex;

/// How long a survey waits for a member that has missed the one before.
const PATIENCE_WITH_THE_SILENT: Duration = Duration::from_millis(10);

static SILENT: PerProcess<Mutex<BTreeSet<MemberId>>> = PerProcess::new(Mutex::default);

/// One device of one group.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub(crate) folder: Folder,
    /// Its stable id.
    pub(crate) device: String,
}

/// Each with the process id that the kernel gives for the member, or 0.
pub(crate) type Answers<A> = BTreeMap<MemberId, (u32, A)>;

impl Place {
    /// For a conversation with one member.
    pub(crate) fn connect(&self, member: MemberId) -> Result<Connection> {
        Connection::to(&self.folder, member)
    }

    /// Returns when all have answered or failed, or at the time that `deadline` gives for the answers so far and
    /// those who owe one.
    pub(crate) fn ask<A: Body>(
        &self,
        questions: impl IntoIterator<Item = (MemberId, impl Body)>,
        deadline: impl Fn(&Answers<A>, &[MemberId]) -> Instant,
    ) -> Answers<A> {
        let call = |(member, question)| {
            let connection = self.connect(member).ok()?;
            connection.send(&question, Instant::now()).ok().map(|()| (member, connection))
        };
        let (mut open, mut answers): (Vec<_>, _) =
            (questions.into_iter().filter_map(call).collect(), Answers::new());
        while !open.is_empty() {
            let end = deadline(&answers, &Vec::from_iter(open.iter().map(|&(member, _)| member)));
            let mut watched =
                Vec::from_iter(open.iter().map(|(_, connection)| PollFd::new(connection, PollFlags::IN)));
            wait_for_any(&mut watched, Some(end));
            let Some(at) = watched.iter().position(|watched| !watched.revents().is_empty()) else { break };
            let (member, connection) = open.swap_remove(at);
            match connection.receive(end).and_then(|message| message.read()) {
                Ok(answer) => drop(answers.insert(member, (connection.pid, answer))),
                Err(error) => log::debug!("member {member} of {} gave no answer: {error}", self.folder),
            }
        }
        answers
    }

    /// Asks for these members' figures, until they are enough. Those that missed the last survey are hardly waited
    /// for, unless the caller insists.
    pub(crate) fn survey(
        &self,
        members: &[MemberId],
        (patience, insists): (Duration, bool),
        is_enough: impl Fn(&Answers<Report>) -> bool,
    ) -> Answers<Report> {
        let (start, silent) = (Instant::now(), SILENT.get().lock().clone());
        let deadline = |answers: &Answers<Report>, owing: &[MemberId]| match is_enough(answers) {
            true => start,
            false if insists || owing.iter().any(|member| !silent.contains(member)) => start + patience,
            false => start + patience.min(PATIENCE_WITH_THE_SILENT),
        };
        let questions = members.iter().map(|&member| (member, Survey { device: self.device.clone() }));
        let answers = self.ask(questions, deadline);
        let mut silent = SILENT.get().lock();
        if start.elapsed() >= patience && !is_enough(&answers) {
            silent.extend(members);
        }
        silent.retain(|member| !answers.contains_key(member));
        answers
    }
}

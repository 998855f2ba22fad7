//! Serves the requests of other members and of `aclalloc top`, on a helper thread.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use super::lend::{lend, lendable_bytes};
use crate::books::account::Account;
use crate::books::tag::TagId;
use crate::error::{Error, Result};
use crate::group::requests::{Lend, Released, Report, SetLimit, Survey, TakeSnapshot, Text, Trim};
use crate::group::{self, Connection, Figures, Kind, Message};
use crate::router::caches;
use crate::router::memory::DeviceMemory;
use crate::router::models;
use crate::{config, insight};

const TAGS_REPORTED: usize = 10;
/// For a caller that does not read its answer.
const SENDING_PATIENCE: Duration = Duration::from_secs(30);

pub(super) fn answer(request: &Message, caller: &Connection) -> Result<()> {
    let deadline = || Instant::now() + SENDING_PATIENCE;
    match request.kind {
        Kind::Survey => caller.send(&report(memory_of(&request.read::<Survey>()?.device)?), deadline()),
        Kind::Lend => {
            let request: Lend = request.read()?;
            let memory = memory_of(&request.device)?;
            let released =
                lend(memory, &request, memory.ledger.grants.guarantee(), || caller.is_abandoned())?;
            caller.send(&released, deadline())?;
            publish_figures(memory);
            Ok(())
        }
        Kind::Trim => caller.send(&trim_all(request.read()?, caller)?, deadline()),
        Kind::SetLimit => caller.send(&set_limit(request.read()?)?, deadline()),
        Kind::TakeSnapshot => {
            let TakeSnapshot = request.read()?;
            caller.send(&Text(insight::snapshot(Vec::new).into_json()), deadline())
        }
        Kind::AskForCopy => group::shared::answer(request, caller),
        kind => Err(group::malformed(&format!("its kind, {kind:?}, is not a request"))),
    }
}

fn in_group() -> impl Iterator<Item = (String, &'static DeviceMemory)> {
    DeviceMemory::all().filter_map(|memory| Some((memory.ledger.grants.place()?.device, memory)))
}

fn memory_of(device: &str) -> Result<&'static DeviceMemory> {
    let found = in_group().find_map(|(id, memory)| (id == device).then_some(memory));
    found.ok_or_else(|| Error::invalid("the process does not share that device with the group"))
}

fn publish_figures(memory: &DeviceMemory) -> Figures {
    let usage = memory.ledger.usage();
    let figures = Figures { live: usage.resident(), idle: memory.ledger.idle(), asleep: usage.asleep };
    memory.ledger.grants.publish(figures);
    figures
}

fn report(memory: &DeviceMemory) -> Report {
    let of_tag = |(tag, account): (TagId, &Account)| {
        let usage = account.usage();
        let (live, asleep) = (usage.resident(), usage.asleep);
        let figures = Figures { live, idle: account.reserved().saturating_sub(live), asleep };
        Some((tag.name().filter(|_| usage.live > 0)?.to_string(), figures))
    };
    let mut tags: Vec<_> = memory.accounts.all().into_iter().filter_map(of_tag).collect();
    tags.sort_by_key(|(_, figures)| Reverse(figures.live + figures.asleep));
    tags.truncate(TAGS_REPORTED);
    Report {
        command: group::command(),
        figures: publish_figures(memory),
        lendable: lendable_bytes(memory),
        resting: models::resting_bytes(memory),
        limit: memory.ledger.limit(),
        tags,
    }
}

fn trim_all(Trim { patience }: Trim, caller: &Connection) -> Result<Released> {
    let (start, mut all) = (Instant::now(), Released::default());
    for (device, memory) in in_group() {
        let patience = patience.saturating_sub(start.elapsed());
        let everything =
            Lend { device, needed: usize::MAX, welcome: usize::MAX, includes_models: false, patience };
        let released = lend(memory, &everything, 0, || caller.is_abandoned())?;
        all.bytes += released.bytes;
        all.is_more_coming |= released.is_more_coming;
    }
    Ok(all)
}

fn set_limit(SetLimit { amount }: SetLimit) -> Result<Text> {
    if amount.contains(',') {
        return Err(Error::invalid("a limit is one amount, such as 8GiB, 50% or none"));
    }
    config::configure(&format!("limit={amount}"))?;
    // The setting stands. What cannot be released now is released at the next miss.
    DeviceMemory::all().for_each(|memory| drop(caches::shrink_to_limit(memory)));
    Ok(Text(String::new()))
}

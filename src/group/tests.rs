//! The readers under arbitrary bytes, the sums, and seats that race for one ledger.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::calls::Place;
use super::export::{Contents, Fetch};
use super::folder::Folder;
use super::grants::Grants;
use super::ledger::Ledger;
use super::message::{self, Body, HEAD_BYTES, Kind, Message};
use super::record::{self, Fault, Figures, Header, MemberId, Record, Stake, Wanted};
use super::requests::*;
use super::seat::Seat;
use super::shared::{AskForCopy, Holding};
use super::standing::{Bids, Standing};
use super::wire::Writer;
use crate::config::{Amount, GroupSettings};
use crate::device;
use crate::error::{Error, Result};

fn header() -> Header {
    Header { device_name: "é".repeat(100), device_bytes: 1000 }
}

fn any_size() -> impl Strategy<Value = usize> {
    prop_oneof![Just(0), 0..1200usize, 0..1200usize, Just(usize::MAX - 1)]
}

fn any_stake() -> impl Strategy<Value = Stake> {
    (any_size(), any_size(), proptest::option::of(any_size())).prop_map(|(granted, guarantee, limit)| Stake {
        granted,
        guarantee,
        limit,
    })
}

fn any_record() -> impl Strategy<Value = Record> {
    let parts = (0..3u64, any_stake(), proptest::option::of(any_stake()), any_size(), any_size(), ".{0,200}");
    parts.prop_map(|(entry, stake, bid, held, level, command)| Record {
        held: held.min(stake.granted),
        stake,
        bid,
        wanted: Wanted { level, since: 1, until: 2 },
        figures: Figures { live: held, idle: level, asleep: 3 },
        ..Record::new(MemberId::random(), entry, &command)
    })
}

fn read_as_anything(bytes: &[u8]) -> Result<()> {
    let (&head, body) = bytes.split_first_chunk::<HEAD_BYTES>().ok_or_else(|| message::malformed("short"))?;
    let message = Message {
        kind: message::read_head(head, usize::MAX)?.0,
        body: body.to_vec(),
        descriptors: Vec::new(),
    };
    fn again<B: Body>(message: &Message) -> Result<()> {
        let body: B = message.read()?;
        assert_eq!(message::frame(&body)[HEAD_BYTES..], message.body, "only what a writer writes is read");
        Ok(())
    }
    let readers = [
        again::<Survey>,
        again::<Report>,
        again::<Lend>,
        again::<Released>,
        again::<Trim>,
        again::<SetLimit>,
        again::<Text>,
        again::<Fetch>,
        again::<Contents>,
        again::<AskForCopy>,
        again::<Holding>,
    ];
    readers.into_iter().map(|read| read(&message)).fold(again::<TakeSnapshot>(&message), Result::or)
}

proptest! {
    #[test]
    fn a_ledger_is_read_as_it_was_written_or_refused(records in vec(any_record(), 0..4), at: Index, flip in 1..=255u8) {
        let mut bytes = [header().to_bytes(), records.iter().flat_map(Record::to_bytes).collect()].concat();
        prop_assert_eq!(record::parse(&bytes).unwrap().1, records);
        let at = at.index(bytes.len());
        prop_assert!(at.is_multiple_of(record::SLOT_BYTES) || record::parse(&bytes[..at]).is_err());
        bytes[at] ^= flip;
        prop_assert_eq!(record::parse(&bytes), Err(Fault::Corrupt));
    }

    #[test]
    fn any_words_behind_a_good_checksum_are_a_record_or_corrupt(record in any_record(), changes in vec((0..31usize, any_size()), 1..4)) {
        let bytes = record.to_bytes();
        let mut words = Vec::from_iter(bytes.as_chunks().0.iter().map(|&word| usize::from_le_bytes(word)));
        changes.into_iter().for_each(|(at, word)| words[at] = word);
        let slot = record::seal(words.into_iter().fold(Writer::default(), Writer::size));
        let outcome = record::parse(&[header().to_bytes(), slot].concat()).map(|(_, records)| records.len());
        prop_assert!(matches!(outcome, Ok(1) | Err(Fault::Corrupt)));
    }

    #[test]
    fn a_changed_message_is_read_exactly_or_refused(kind in 0..16u8, changes in vec((any::<Index>(), any::<u8>()), 0..4), cut: Option<Index>) {
        let tags = vec![("é".to_owned(), Figures::default()); 2];
        let lend = Lend { device: "host".into(), needed: 1, welcome: 2, includes_models: true, patience: Default::default() };
        let contents = Contents { extent: 9, size: 1, pieces: vec![4, 5], legacy: Some([7; _]), ..Contents::default() };
        let samples = [
            message::frame(&Report { tags, ..Report::default() }),
            message::frame(&lend),
            message::frame(&Text("é".into())),
            message::frame(&contents),
            message::frame(&Holding::default()),
        ];
        for mut bytes in samples {
            prop_assert!(read_as_anything(&bytes).is_ok());
            changes.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
            bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len())));
            let _ = read_as_anything(&bytes);
            bytes.get_mut(6).into_iter().for_each(|byte| *byte = kind);
            let _ = read_as_anything(&bytes);
        }
    }

    #[test]
    fn the_figures_of_a_standing_agree_whatever_the_ledger_says(own in any_record(), others in vec(any_record(), 0..4), free in any_size()) {
        let standing = Standing::new(&Record { entry: 0, ..own }, &others, Bids::Counted, 1000, 0);
        let (ceiling, room) = (standing.ceiling(), standing.room(free, 0));
        let level = standing.own.held + room;
        prop_assert_eq!(standing.over_limit(ceiling), 0);
        prop_assert!(standing.over_limit(ceiling + 1) > 0);
        prop_assert!(room == 0 || standing.over_limit(level).max(standing.over_device(level, free)) == 0);
    }
}

#[test]
fn each_kind_has_its_number_and_a_failure_arrives_as_that_error() {
    assert!(Kind::ALL.iter().enumerate().all(|(number, &kind)| kind as usize == number));
    let error = Error::out_of_memory("é");
    assert_eq!(read_as_anything(&message::frame(&error)), Err(error));
}

/// Locks belong to open files, so one process can play many members.
struct Table(Folder);

impl Table {
    fn new(name: &str) -> Self {
        let path = std::env::temp_dir().join(format!("aclalloc-{name}-{}", std::process::id()));
        let folder = Folder::of(path.to_str().unwrap()).unwrap();
        folder.create(true).unwrap();
        Self(folder)
    }

    /// Under a limit of 100 bytes.
    fn member(&self, guarantee: usize) -> Result<Grants> {
        let (grants, place) = (Grants::default(), Place { folder: self.0.clone(), device: "host".into() });
        let [limit, guarantee] = [100, guarantee].map(|bytes| Some(Amount::Bytes(bytes)));
        let settings = GroupSettings { limit, guarantee, ..GroupSettings::default() };
        grants
            .sit(settings, |held| Seat::new(place, device::host(), MemberId::random(), "", held))
            .map(|_| grants)
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        fs::remove_dir_all(self.0.path()).unwrap();
    }
}

#[test]
fn racing_members_never_pass_the_limit_and_a_guarantee_is_never_refused() {
    let (table, held, served) = (Table::new("race"), AtomicUsize::new(0), AtomicUsize::new(0));
    let members = [(20, 20), (0, 50), (0, 50), (0, 30)]
        .map(|(guarantee, bytes)| (table.member(guarantee).unwrap(), bytes));
    members[0].0.secure_guarantee().unwrap();
    let race = |(grants, bytes): &(Grants, usize)| {
        for _ in 0..300 {
            if grants.take(*bytes).inspect_err(|_| assert_eq!(grants.guarantee(), 0)).is_ok() {
                assert!(held.fetch_add(*bytes, SeqCst) + bytes <= 100);
                served.fetch_add(1, SeqCst);
                thread::yield_now();
                held.fetch_sub(*bytes, SeqCst);
                grants.give_back(*bytes);
            }
        }
    };
    thread::scope(|scope| members.iter().for_each(|member| drop(scope.spawn(|| race(member)))));
    assert!(served.into_inner() > 300);
}

#[test]
fn shared_memory_counts_once_until_its_last_holder_is_gone() {
    let table = Table::new("shared");
    let group = table.0.name();
    let [first, second, third] = [0, 0, 10].map(|guarantee| table.member(guarantee).unwrap());
    assert!(third.hold_shared(group, 7, 91).is_err(), "it lies in nobody's guarantee");
    first.hold_shared(group, 7, 60).and_then(|()| second.hold_shared(group, 7, 60)).unwrap();
    assert!(second.hold_shared(group, 8, 31).is_err());
    drop(first);
    assert_eq!((second.room(), third.room()), (30, 40));
    second.release_shared(group, 7);
    assert_eq!(third.room(), 100);
}

#[test]
fn a_rivals_bid_or_smaller_copy_is_no_leave_to_pass_the_limit() {
    let table = Table::new("rivals");
    let (group, [other, first]) = (table.0.name(), [0, 0].map(|guarantee| table.member(guarantee).unwrap()));
    first.hold_shared(group, 7, 10).unwrap();
    assert!(other.hold_shared(group, 7, 101).is_err());
    other.hold_shared(group, 7, 5).unwrap();
    assert_eq!(other.room(), 90);

    let own = Record::new(MemberId::random(), 0, "");
    let bid = Some(Stake { granted: 60, ..Stake::default() });
    let rival = Record { bid, ..Record::new(MemberId::random(), 7, "") };
    assert!(!Standing::new(&own, &[rival], Bids::Counted, 100, 0).has_room_for(7, 60));
}

#[test]
fn a_want_goes_before_later_ones_until_it_runs_out() {
    let (table, long) = (Table::new("wants"), std::time::Duration::from_secs(60));
    let [early, late] = [0, 0].map(|guarantee| table.member(guarantee).unwrap());
    let mut first = early.want(long);
    thread::sleep(std::time::Duration::from_millis(1));
    let mut second = late.want(long);
    [&mut first, &mut second].into_iter().for_each(|want| want.set(70));
    assert_eq!((early.room(), late.room()), (100, 30));
    second.jump_the_queue();
    assert_eq!((early.room(), late.room()), (100, 100));
}

#[test]
fn a_want_that_has_been_served_is_waited_for_until_it_ends() {
    let table = Table::new("served");
    let [served, asker] = [0, 0].map(|guarantee| table.member(guarantee).unwrap());
    let seen =
        || asker.standing().unwrap().map(|standing| (standing.is_unsettled(), standing.lenders().count()));
    let mut want = served.want(std::time::Duration::from_secs(60));
    want.set(70);
    served.take(70).unwrap();
    assert_eq!(seen(), Some((true, 0)));
    drop(want);
    assert_eq!(seen(), Some((false, 1)));
}

#[test]
fn another_versions_ledger_is_refused_while_it_has_members_and_replaced_afterwards() {
    let table = Table::new("version");
    fs::write(table.0.ledger("host"), header().to_bytes_of(2)).unwrap();
    fs::set_permissions(table.0.ledger("host"), std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
    let other = Ledger::open_file(&table.0, "host", true).unwrap();
    other.enter(MemberId::random()).unwrap();
    let error = table.member(0).err().unwrap().to_string();
    assert!(error.contains("another release") && error.contains("version 2"), "{error}");
    drop(other);
    table.member(0).unwrap().take(100).unwrap();
}

//! The ledger's format: a header, and then slots of the same length, each with a checksum.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::time::SystemTime;

use super::wire::{Reader, VERSION, Writer};

pub(super) const SLOT_BYTES: usize = 256;
/// Whatever the version, a header has this length and checksum, and starts with this text, its version and its
/// release.
const MAGIC: &str = "aclalloc group";
const NAME_BYTES: usize = 88;
/// Each member locks the byte with its id. The bytes below belong to the slots.
const IDS: Range<u64> = 1 << 32..1 << 62;

/// Names a process for as long as it is a member. Process ids are used again, and differ among containers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct MemberId(pub(super) u64);

impl MemberId {
    pub(super) fn random() -> Self {
        Self(IDS.start + random_number() % (IDS.end - IDS.start))
    }
}

impl fmt::Display for MemberId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}

/// A forked child has its parent's keys, so the process and the time go in too.
pub(super) fn random_number() -> u64 {
    RandomState::new().hash_one((std::process::id(), SystemTime::now()))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Header {
    pub(super) device_name: String,
    pub(super) device_bytes: usize,
}

/// What a member can raise only if the ledger has room for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stake {
    /// What it holds, or as much of its guarantee as it has secured.
    pub(crate) granted: usize,
    pub(crate) guarantee: usize,
    /// The group's limit, if the member's own settings name one.
    pub(crate) limit: Option<usize>,
}

/// Keeps the memory that a member has asked for from going to those who come later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Wanted {
    /// What the member will hold once it is served, or 0.
    pub(crate) level: usize,
    /// In microseconds since 1970.
    pub(crate) since: u64,
    pub(crate) until: u64,
}

/// The warm path tells nobody, so these are known only when the member is asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Figures {
    /// Without what is asleep.
    pub(crate) live: usize,
    pub(crate) idle: usize,
    pub(crate) asleep: usize,
}

/// A member's own slot, or one in which it holds shared memory. Only that member writes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Record {
    pub(crate) member: MemberId,
    /// Names the shared memory, which counts once however many hold it. 0 in a member's own slot.
    pub(crate) entry: u64,
    pub(crate) pid: u32,
    pub(crate) held: usize,
    pub(crate) stake: Stake,
    /// The stake that the member will have, unless it finds that another has taken the room.
    pub(crate) bid: Option<Stake>,
    /// The limit that others had named when the member last looked. It outlasts them.
    pub(crate) adopted_limit: Option<usize>,
    pub(crate) wanted: Wanted,
    /// Its last answer.
    pub(crate) figures: Figures,
    /// The start of its command line.
    pub(crate) command: String,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Corrupt,
    OtherVersion { version: u64, release: String },
}

impl Header {
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        self.to_bytes_of(VERSION)
    }

    pub(super) fn to_bytes_of(&self, version: u16) -> Vec<u8> {
        let writer = Writer::default().text(MAGIC).number(version.into()).text(env!("CARGO_PKG_VERSION"));
        seal(writer.text(shortened(&self.device_name)).size(self.device_bytes))
    }

    fn read(slot: &[u8]) -> Result<Self, Fault> {
        let mut reader = unseal(slot).ok_or(Fault::Corrupt)?;
        let mut start =
            || Some((reader.text().filter(|text| text == MAGIC)?, reader.number()?, reader.text()?));
        let (_, version, release) = start().ok_or(Fault::Corrupt)?;
        if version != u64::from(VERSION) {
            return Err(Fault::OtherVersion { version, release });
        }
        let mut rest = || Some(Self { device_name: reader.text()?, device_bytes: reader.size()? });
        rest().ok_or(Fault::Corrupt)
    }
}

impl Stake {
    fn write(self, writer: Writer) -> Writer {
        writer.sizes([self.granted, self.guarantee]).optional(self.limit)
    }

    fn read(reader: &mut Reader) -> Option<Self> {
        let [granted, guarantee] = reader.sizes()?;
        Some(Self { granted, guarantee, limit: reader.optional()? })
    }
}

impl Figures {
    pub(super) fn write(self, writer: Writer) -> Writer {
        writer.sizes([self.live, self.idle, self.asleep])
    }

    pub(super) fn read(reader: &mut Reader) -> Option<Self> {
        reader.sizes().map(|[live, idle, asleep]| Self { live, idle, asleep })
    }
}

impl Record {
    /// One that holds nothing yet.
    pub(super) fn new(member: MemberId, entry: u64, command: &str) -> Self {
        let (held, stake, bid, adopted_limit, wanted, figures) = Default::default();
        let (pid, command) = (std::process::id(), shortened(command).to_owned());
        Self { member, entry, pid, held, stake, bid, adopted_limit, wanted, figures, command }
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let writer = Writer::default().number(self.member.0).number(self.entry).number(self.pid.into());
        let writer = self.stake.write(writer.size(self.held)).flag(self.bid.is_some());
        let writer = self.bid.unwrap_or_default().write(writer).optional(self.adopted_limit);
        let writer = writer.size(self.wanted.level).number(self.wanted.since).number(self.wanted.until);
        seal(self.figures.write(writer).text(shortened(&self.command)))
    }

    fn read(slot: &[u8]) -> Option<Self> {
        let reader = &mut unseal(slot)?;
        Some(Self {
            member: MemberId(reader.number().filter(|id| IDS.contains(id))?),
            entry: reader.number()?,
            pid: reader.number()?.try_into().ok()?,
            held: reader.size()?,
            stake: Stake::read(reader)?,
            bid: reader.flag()?.then_some(Stake::read(reader)?),
            adopted_limit: reader.optional()?,
            wanted: Wanted { level: reader.size()?, since: reader.number()?, until: reader.number()? },
            figures: Figures::read(reader)?,
            command: reader.text()?,
        })
    }
}

/// A whole ledger, with the records of the dead too. A slot of zeros is vacant.
pub(super) fn parse(bytes: &[u8]) -> Result<(Header, Vec<Record>), Fault> {
    let mut slots = bytes.chunks(SLOT_BYTES);
    let header = Header::read(slots.next().unwrap_or_default())?;
    let records = slots.filter(|&slot| slot != [0; SLOT_BYTES]).map(Record::read);
    Ok((header, records.collect::<Option<_>>().ok_or(Fault::Corrupt)?))
}

fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(NAME_BYTES)]
}

/// Tells a slot that is corrupt, or is being written, from a whole one.
fn checksum(bytes: &[u8]) -> [u8; 8] {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mix = |sum: u64, &word: &[u8; 8]| (sum ^ u64::from_le_bytes(word)).wrapping_mul(ODD).rotate_left(29);
    bytes.as_chunks().0.iter().fold(ODD, mix).to_le_bytes()
}

pub(super) fn seal(writer: Writer) -> Vec<u8> {
    let mut slot = writer.into_bytes();
    slot.resize(SLOT_BYTES - size_of::<u64>(), 0);
    slot.extend(checksum(&slot));
    slot
}

fn unseal(slot: &[u8]) -> Option<Reader<'_>> {
    let (fields, &sum) = slot.split_last_chunk()?;
    (slot.len() == SLOT_BYTES && checksum(fields) == sum).then(|| Reader::new(fields))
}

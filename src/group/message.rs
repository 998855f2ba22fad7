//! The frame of a message: a mark, the version, the kind and the length, and then the body.
//!
//! To add a request or an answer, give it a [`Kind`] and a [`Body`], and the router's `answer` an arm for it.

use std::os::fd::OwnedFd;

use super::wire::{Reader, VERSION, Writer};
use crate::error::{Error, ErrorCode, Result};

/// Whatever the version, a message starts with this and its version.
const MARK: [u8; 4] = *b"aclg";
pub(super) const HEAD_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Can stand for any answer.
    Failure,
    Survey,
    Report,
    Lend,
    Released,
    Trim,
    SetLimit,
    TakeSnapshot,
    Text,
    Fetch,
    Contents,
    AskForCopy,
    Holding,
}

impl Kind {
    /// In the order of their numbers.
    pub(super) const ALL: &[Self] = &[
        Self::Failure,
        Self::Survey,
        Self::Report,
        Self::Lend,
        Self::Released,
        Self::Trim,
        Self::SetLimit,
        Self::TakeSnapshot,
        Self::Text,
        Self::Fetch,
        Self::Contents,
        Self::AskForCopy,
        Self::Holding,
    ];
}

pub(crate) trait Body: Sized {
    const KIND: Kind;
    fn write(&self, writer: Writer) -> Writer;
    fn read(reader: &mut Reader) -> Option<Self>;
}

pub(crate) struct Message {
    pub(crate) kind: Kind,
    pub(super) body: Vec<u8>,
    pub(crate) descriptors: Vec<OwnedFd>,
}

impl Message {
    /// A message that tells of the sender's failure gives that error.
    pub(crate) fn read<B: Body>(&self) -> Result<B> {
        match self.kind {
            Kind::Failure => Err(self.read_body::<Error>()?),
            kind if kind == B::KIND => self.read_body(),
            kind => Err(malformed(&format!("its kind is {kind:?}, and not {:?}", B::KIND))),
        }
    }

    fn read_body<B: Body>(&self) -> Result<B> {
        let mut reader = Reader::new(&self.body);
        let body = B::read(&mut reader).filter(|_| reader.is_at_end());
        body.ok_or_else(|| malformed(&format!("its {} bytes are no {:?}", self.body.len(), B::KIND)))
    }
}

impl Body for Error {
    const KIND: Kind = Kind::Failure;

    fn write(&self, writer: Writer) -> Writer {
        writer.number(self.code().number() as u64).text(&self.to_string())
    }

    fn read(reader: &mut Reader) -> Option<Self> {
        let code = reader.number()?.try_into().ok().filter(|&code| code != 0)?;
        Some(Self::new(ErrorCode(code), reader.text()?))
    }
}

pub(super) fn frame<B: Body>(body: &B) -> Vec<u8> {
    let (body, kind) = (body.write(Writer::default()).into_bytes(), B::KIND as u16);
    [&MARK[..], &VERSION.to_le_bytes(), &kind.to_le_bytes(), &(body.len() as u64).to_le_bytes(), &body]
        .concat()
}

/// The kind and the length of the body that follows.
pub(super) fn read_head(head: [u8; HEAD_BYTES], most_bytes: usize) -> Result<(Kind, usize)> {
    let [m0, m1, m2, m3, v0, v1, k0, k1, len @ ..] = head;
    if [m0, m1, m2, m3] != MARK {
        return Err(malformed("it is not one of aclalloc's"));
    }
    let (version, kind, len) =
        (u16::from_le_bytes([v0, v1]), u16::from_le_bytes([k0, k1]), u64::from_le_bytes(len));
    if version != VERSION {
        return Err(Error::not_supported(format!(
            "a message comes from another release of aclalloc, with version {version} of the group's format; this \
             is {} with version {VERSION}. Run one release in a group",
            env!("CARGO_PKG_VERSION")
        )));
    }
    let kind = Kind::ALL
        .get(usize::from(kind))
        .ok_or_else(|| malformed(&format!("no kind has the number {kind}")))?;
    let within = usize::try_from(len).ok().filter(|&len| len <= most_bytes);
    Ok((*kind, within.ok_or_else(|| malformed(&format!("it claims to have {len} bytes")))?))
}

pub(crate) fn malformed(reason: &str) -> Error {
    Error::new(ErrorCode::FAILURE, format!("a message in the group is malformed: {reason}"))
}

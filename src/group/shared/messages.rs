//! Asking a member for its copy of some shared data.

use crate::group::message::{Body, Kind};
use crate::group::wire::{Reader, Writer};

/// Asks for a [`Holding`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct AskForCopy {
    pub(super) device: String,
    pub(super) entry: u64,
    /// Whether the descriptor of a published copy is to come with the answer.
    pub(super) wants_file: bool,
}

/// The size is 0 if the member is only about to hold the copy, or has just given it up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Holding {
    pub(super) key: String,
    pub(super) size: usize,
    pub(super) is_published: bool,
}

impl Body for AskForCopy {
    const KIND: Kind = Kind::AskForCopy;

    fn write(&self, writer: Writer) -> Writer {
        writer.text(&self.device).number(self.entry).flag(self.wants_file)
    }

    fn read(reader: &mut Reader) -> Option<Self> {
        Some(Self { device: reader.text()?, entry: reader.number()?, wants_file: reader.flag()? })
    }
}

impl Body for Holding {
    const KIND: Kind = Kind::Holding;

    fn write(&self, writer: Writer) -> Writer {
        writer.text(&self.key).size(self.size).flag(self.is_published)
    }

    fn read(reader: &mut Reader) -> Option<Self> {
        Some(Self { key: reader.text()?, size: reader.size()?, is_published: reader.flag()? })
    }
}

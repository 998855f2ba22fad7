//! What a member can be asked, and its answers. A device is named by its stable id.

use std::time::Duration;

use super::message::{Body, Kind};
use super::record::Figures;
use super::wire::{Reader, Writer};

/// Asks for a [`Report`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Survey {
    pub(crate) device: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Report {
    pub(crate) command: String,
    pub(crate) figures: Figures,
    /// The part of the idle bytes that a trim would release.
    pub(crate) lendable: usize,
    /// What the sleep of its inactive models would release.
    pub(crate) resting: usize,
    /// The member's own.
    pub(crate) limit: Option<usize>,
    /// The largest first.
    pub(crate) tags: Vec<(String, Figures)>,
}

/// Asks a member to give memory back to the driver, and is answered by [`Released`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Lend {
    pub(crate) device: String,
    pub(crate) needed: usize,
    /// At least `needed`. The rest is not worth a wait or a model.
    pub(crate) welcome: usize,
    pub(crate) includes_models: bool,
    /// How long to wait for the work on idle memory.
    pub(crate) patience: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Released {
    pub(crate) bytes: usize,
    /// Whether more idle memory waits for work that has not ended.
    pub(crate) is_more_coming: bool,
}

/// Asks a member to release its idle memory on all the group's devices, and is answered by [`Released`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Trim {
    pub(crate) patience: Duration,
}

/// Changes a member's `limit`, and is answered by an empty [`Text`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SetLimit {
    /// As in the setting.
    pub(crate) amount: String,
}

/// Is answered by [`Text`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TakeSnapshot;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Text(pub(crate) String);

impl Body for Survey {
    const KIND: Kind = Kind::Survey;

    fn write(&self, writer: Writer) -> Writer {
        writer.text(&self.device)
    }

    fn read(reader: &mut Reader) -> Option<Self> {
        Some(Self { device: reader.text()? })
    }
}

impl Body for Report {
    const KIND: Kind = Kind::Report;

    fn write(&self, writer: Writer) -> Writer {
        let writer = self.figures.write(writer.text(&self.command)).sizes([self.lendable, self.resting]);
        let writer = writer.optional(self.limit).size(self.tags.len());
        self.tags.iter().fold(writer, |writer, (name, figures)| figures.write(writer.text(name)))
    }

    fn read(reader: &mut Reader) -> Option<Self> {
        Some(Self {
            command: reader.text()?,
            figures: Figures::read(reader)?,
            lendable: reader.size()?,
            resting: reader.size()?,
            limit: reader.optional()?,
            tags: (0..reader.size()?)
                .map(|_| reader.text().zip(Figures::read(reader)))
                .collect::<Option<_>>()?,
        })
    }
}

impl Body for Lend {
    const KIND: Kind = Kind::Lend;

    fn write(&self, writer: Writer) -> Writer {
        let writer = writer.text(&self.device).sizes([self.needed, self.welcome]).flag(self.includes_models);
        writer.number(self.patience.as_micros() as u64)
    }

    fn read(reader: &mut Reader) -> Option<Self> {
        Some(Self {
            device: reader.text()?,
            needed: reader.size()?,
            welcome: reader.size()?,
            includes_models: reader.flag()?,
            patience: Duration::from_micros(reader.number()?),
        })
    }
}

impl Body for Released {
    const KIND: Kind = Kind::Released;

    fn write(&self, writer: Writer) -> Writer {
        writer.size(self.bytes).flag(self.is_more_coming)
    }

    fn read(reader: &mut Reader) -> Option<Self> {
        Some(Self { bytes: reader.size()?, is_more_coming: reader.flag()? })
    }
}

impl Body for Trim {
    const KIND: Kind = Kind::Trim;

    fn write(&self, writer: Writer) -> Writer {
        writer.number(self.patience.as_micros() as u64)
    }

    fn read(reader: &mut Reader) -> Option<Self> {
        Some(Self { patience: Duration::from_micros(reader.number()?) })
    }
}

impl Body for SetLimit {
    const KIND: Kind = Kind::SetLimit;

    fn write(&self, writer: Writer) -> Writer {
        writer.text(&self.amount)
    }

    fn read(reader: &mut Reader) -> Option<Self> {
        Some(Self { amount: reader.text()? })
    }
}

impl Body for TakeSnapshot {
    const KIND: Kind = Kind::TakeSnapshot;

    fn write(&self, writer: Writer) -> Writer {
        writer
    }

    fn read(_: &mut Reader) -> Option<Self> {
        Some(Self)
    }
}

impl Body for Text {
    const KIND: Kind = Kind::Text;

    fn write(&self, writer: Writer) -> Writer {
        writer.text(&self.0)
    }

    fn read(reader: &mut Reader) -> Option<Self> {
        reader.text().map(Self)
    }
}

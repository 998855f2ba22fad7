//! What travels between the process that offers memory and the one that fetches it.

use std::os::fd::OwnedFd;

use crate::device::{Address, Device, ExportedAllocation, LegacyHandle};
use crate::error::{Error, Result};
use crate::group::message::{Body, Kind};
use crate::group::wire::{Reader, Writer};

/// A process has few descriptors, so memory with more handles travels in several parcels.
pub(crate) const MOST_PIECES: usize = 32;

/// A number that was given out for one of these is unknown to the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Tensor,
    Buffer,
    Handle,
}

/// Asks for [`Contents`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fetch {
    pub(super) token: u64,
    pub(super) purpose: Purpose,
    /// How many pieces the caller has already.
    pub(super) skipped: usize,
    /// As the caller knows itself.
    pub(super) pid: u32,
}

/// Some bytes within a row of whole handles, or within one allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Contents {
    /// The stable id of the device that has the memory.
    pub(crate) device: String,
    /// The length of the whole row.
    pub(crate) extent: usize,
    pub(crate) offset: usize,
    pub(crate) size: usize,
    /// The sizes of the handles in this parcel.
    pub(crate) pieces: Vec<usize>,
    /// Stands in place of the handles.
    pub(crate) legacy: Option<LegacyHandle>,
    /// Only the two ends know what these mean.
    pub(crate) details: [usize; 3],
}

pub(crate) struct Parcel {
    pub(crate) contents: Contents,
    /// One for each piece, and then perhaps a lease.
    pub(crate) files: Vec<OwnedFd>,
}

impl Parcel {
    /// For bytes within what the device's `allocate` has given.
    pub(crate) fn of_allocation(device: Device, address: Address, size: usize) -> Result<Self> {
        let (whole, exported) = device.export_allocation(address)?;
        let (offset, extent) = (address - whole.start, whole.len());
        let contents = Contents { device: device.stable_id()?, extent, offset, size, ..Contents::default() };
        Ok(match exported {
            ExportedAllocation::Legacy(handle) => {
                Self { contents: Contents { legacy: Some(handle), ..contents }, files: Vec::new() }
            }
            ExportedAllocation::File(file, extent) => {
                Self { contents: Contents { extent, pieces: vec![extent], ..contents }, files: vec![file] }
            }
        })
    }

    pub(crate) fn try_clone(&self) -> Result<Self> {
        let files = self.files.iter().map(OwnedFd::try_clone).collect::<Result<_, _>>();
        let files = files.map_err(|error| Error::out_of_memory(format!("{error}; check ulimit -n")))?;
        Ok(Self { contents: self.contents.clone(), files })
    }
}

impl Body for Fetch {
    const KIND: Kind = Kind::Fetch;

    fn write(&self, writer: Writer) -> Writer {
        writer.number(self.token).sizes([self.purpose as usize, self.skipped]).number(self.pid.into())
    }

    fn read(reader: &mut Reader) -> Option<Self> {
        Some(Self {
            token: reader.number()?,
            purpose: *[Purpose::Tensor, Purpose::Buffer, Purpose::Handle].get(reader.size()?)?,
            skipped: reader.size()?,
            pid: reader.number()?.try_into().ok()?,
        })
    }
}

impl Body for Contents {
    const KIND: Kind = Kind::Contents;

    fn write(&self, writer: Writer) -> Writer {
        let writer =
            writer.text(&self.device).sizes([self.extent, self.offset, self.size, self.pieces.len()]);
        let writer = self.pieces.iter().copied().fold(writer, Writer::size).flag(self.legacy.is_some());
        let words = self.legacy.iter().flat_map(|handle| handle.as_chunks().0).copied();
        words.map(u64::from_le_bytes).fold(writer, Writer::number).sizes(self.details)
    }

    fn read(reader: &mut Reader) -> Option<Self> {
        let (device, [extent, offset, size, count]) = (reader.text()?, reader.sizes()?);
        let pieces = (0..count).map(|_| reader.size().filter(|&piece| piece > 0)).collect::<Option<_>>()?;
        let mut legacy: Option<LegacyHandle> = reader.flag()?.then_some([0; _]);
        for word in legacy.iter_mut().flat_map(|handle| handle.as_chunks_mut().0) {
            *word = reader.number()?.to_le_bytes();
        }
        let is_within = size > 0 && offset.checked_add(size)? <= extent;
        is_within.then_some(Self { device, extent, offset, size, pieces, legacy, details: reader.sizes()? })
    }
}

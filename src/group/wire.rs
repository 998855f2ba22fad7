//! How numbers and text are written in the ledger and in messages.

/// Of the ledger and the messages. Processes with different versions cannot be in one group.
pub(super) const VERSION: u16 = 1;

const NONE: usize = usize::MAX;

/// FNV-1a, which is the same in every build.
pub(super) fn stable_hash(bytes: &[u8]) -> u64 {
    let mix = |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, mix)
}

#[derive(Default)]
pub(crate) struct Writer(Vec<u8>);

impl Writer {
    pub(crate) fn number(mut self, number: u64) -> Self {
        self.0.extend(number.to_le_bytes());
        self
    }

    pub(crate) fn size(self, size: usize) -> Self {
        self.number(size as u64)
    }

    pub(crate) fn sizes<const COUNT: usize>(self, sizes: [usize; COUNT]) -> Self {
        sizes.into_iter().fold(self, Self::size)
    }

    pub(crate) fn optional(self, size: Option<usize>) -> Self {
        self.size(size.map_or(NONE, |size| size.min(NONE - 1)))
    }

    pub(crate) fn flag(self, flag: bool) -> Self {
        self.number(flag.into())
    }

    pub(crate) fn text(self, text: &str) -> Self {
        let mut writer = self.size(text.len());
        writer.0.extend(text.as_bytes());
        writer
    }

    pub(super) fn into_bytes(self) -> Vec<u8> {
        self.0
    }
}

/// Each method gives `None` for bytes that no [`Writer`] has written.
pub(crate) struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub(crate) fn number(&mut self) -> Option<u64> {
        self.0.split_off(..size_of::<u64>())?.try_into().ok().map(u64::from_le_bytes)
    }

    pub(crate) fn size(&mut self) -> Option<usize> {
        self.number()?.try_into().ok()
    }

    pub(crate) fn sizes<const COUNT: usize>(&mut self) -> Option<[usize; COUNT]> {
        let mut sizes = [0; COUNT];
        for size in &mut sizes {
            *size = self.size()?;
        }
        Some(sizes)
    }

    pub(crate) fn optional(&mut self) -> Option<Option<usize>> {
        self.size().map(|size| (size != NONE).then_some(size))
    }

    pub(crate) fn flag(&mut self) -> Option<bool> {
        self.number().filter(|&number| number <= 1).map(|number| number == 1)
    }

    pub(crate) fn text(&mut self) -> Option<String> {
        let len = self.size()?;
        str::from_utf8(self.0.split_off(..len)?).ok().map(str::to_owned)
    }

    pub(super) fn is_at_end(&self) -> bool {
        self.0.is_empty()
    }
}

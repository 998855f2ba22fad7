//! What is kept of a pickle or of JSON: whole numbers, text, lists, and the keys that a snapshot uses.
//!
//! A snapshot may have tens of millions of entries, so a dictionary takes 40 bytes and a reference 4. Each
//! entry repeats its stack, so frames and stacks are kept once. A container is therefore nothing until its
//! first contents show what it is, and filling it gives a new value.

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexSet;

use crate::trace::stacks::{FrameId, FrameKey, MOST_FRAMES, NO_STACK, StackId, Stacks, TextId};

macro_rules! words {
    ($($word:ident $text:literal),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(in crate::trace) enum Word { $($word),* }
        const WORDS: &[(Word, &str)] = &[$((Word::$word, $text)),*];
    };
}

words! {
    Action "action", Addr "addr", Address "address", Blocks "blocks", Device "device",
    DeviceTraces "device_traces", Frames "frames", RequestedSize "requested_size", Segments "segments",
    DeviceFree "device_free", Filename "filename", Line "line", Name "name",
    Size "size", State "state", Stream "stream", TimeUs "time_us", TotalSize "total_size",
    Alloc "alloc", Annotate "annotate", Free "free", FreeCompleted "free_completed",
    FreeRequested "free_requested", Oom "oom", SegmentAlloc "segment_alloc", SegmentFree "segment_free",
    SegmentMap "segment_map", SegmentUnmap "segment_unmap", Snapshot "snapshot",
    ActiveAllocated "active_allocated", ActiveAwaitingFree "active_awaiting_free",
    ActivePendingFree "active_pending_free", Inactive "inactive",
}

impl Word {
    pub(in crate::trace) fn of(bytes: &[u8]) -> Option<Self> {
        WORDS.iter().find(|(_, text)| text.as_bytes() == bytes).map(|&(word, _)| word)
    }

    fn text(self) -> &'static str {
        WORDS[self as usize].1
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::trace) enum Value {
    Number(u64),
    Word(Word),
    /// Text that is no `Word`.
    Text(TextId),
    EmptyList,
    List(u32),
    /// A list of frames.
    Stack(StackId),
    EmptyDict,
    Dict(u32),
    Frame(FrameId),
    /// A negative number, a fraction, a tuple: anything whose contents nobody reads.
    Unread,
}

impl Value {
    pub(in crate::trace) fn is_list(self) -> bool {
        matches!(self, Self::EmptyList | Self::List(_))
    }
}

/// A value in 32 bits: its kind in the lowest three, and an index above them.
#[derive(Clone, Copy)]
pub(super) struct Packed(u32);

/// The keys of a history entry whose numbers a dictionary holds in place.
const COMMON_KEYS: [Word; 3] = [Word::Addr, Word::Size, Word::TimeUs];
const FRAME_KEYS: [Word; 3] = [Word::Filename, Word::Line, Word::Name];

#[derive(Default)]
struct Dict {
    common: [u64; COMMON_KEYS.len()],
    /// A bit for each of `common` that is set.
    present: u8,
    action: Option<Option<Word>>,
    /// One more than its index in `Values::streams`, or 0.
    stream: u32,
    stack: StackId,
    /// One more than the index of its newest pair in `Values::pairs`, or 0.
    newest_pair: u32,
}

struct Pair {
    key: Word,
    value: Value,
    older_pair: u32,
}

#[derive(Default)]
pub(in crate::trace) struct Values {
    dicts: Vec<Dict>,
    pairs: Vec<Pair>,
    lists: Vec<Vec<Packed>>,
    list_items: usize,
    numbers: Vec<u64>,
    streams: IndexSet<u64>,
    stacks: Stacks,
    /// The frames of the stack that is being made.
    frames: Vec<FrameId>,
}

impl Values {
    /// The memory in use. While it is under 4 GiB, every index fits a `Packed`.
    pub(in crate::trace) fn bytes(&self) -> usize {
        let Self { dicts, pairs, lists, list_items, numbers, streams, stacks, .. } = self;
        let tables = size_of_val(&dicts[..]) + size_of_val(&pairs[..]) + size_of_val(&numbers[..]);
        // The smallest list that is not empty takes twice its header.
        let lists = 2 * size_of_val(&lists[..]) + list_items * size_of::<Packed>();
        tables + lists + streams.len() * 4 * size_of::<u64>() + stacks.bytes()
    }

    pub(super) fn dict_count(&self) -> usize {
        self.dicts.len()
    }

    pub(super) fn into_stacks(self) -> Stacks {
        self.stacks
    }

    pub(in crate::trace) fn text(&mut self, bytes: &[u8]) -> Value {
        match Word::of(bytes) {
            Some(word) => Value::Word(word),
            None => Value::Text(self.stacks.add_text(&String::from_utf8_lossy(bytes))),
        }
    }

    /// Returns the list as it is then.
    pub(in crate::trace) fn append(&mut self, list: Value, items: &[Value]) -> Result<Value> {
        Ok(match (list, items) {
            (Value::Unread, _) | (Value::EmptyList, []) => list,
            (Value::EmptyList, [Value::Frame(_), ..]) => Value::Stack(self.extended(NO_STACK, items)),
            (Value::Stack(stack), _) => Value::Stack(self.extended(stack, items)),
            (Value::EmptyList, _) => {
                self.lists.push(Vec::new());
                self.append(Value::List(self.lists.len() as u32 - 1), items)?
            }
            (Value::List(index), _) => {
                for &item in items {
                    let item = self.pack(item);
                    self.lists[index as usize].push(item);
                }
                self.list_items += items.len();
                list
            }
            _ => bail!("the pickle is damaged: it appends to what is no list"),
        })
    }

    /// Takes keys with their values, and returns the dictionary as it is then.
    pub(in crate::trace) fn set(&mut self, dict: Value, items: &[[Value; 2]]) -> Result<Value> {
        let known = items.iter().filter_map(|item| match *item {
            [Value::Word(key), value] => Some((key, value)),
            _ => None,
        });
        Ok(match dict {
            Value::Unread => dict,
            Value::EmptyDict if known.clone().next().is_none() => dict,
            Value::EmptyDict if known.clone().all(|(key, _)| FRAME_KEYS.contains(&key)) => {
                self.changed_frame(FrameKey::default(), known)
            }
            Value::Frame(frame) => self.changed_frame(self.stacks.key(frame), known),
            Value::EmptyDict => {
                self.dicts.push(Dict::default());
                self.set(Value::Dict(self.dicts.len() as u32 - 1), items)?
            }
            Value::Dict(index) => {
                known.for_each(|(key, value)| self.set_one(index as usize, key, value));
                dict
            }
            _ => bail!("the pickle is damaged: it sets a key of what is no dictionary"),
        })
    }

    /// What is no frame is left out.
    fn extended(&mut self, stack: StackId, items: &[Value]) -> StackId {
        let frame = |item: &Value| if let Value::Frame(frame) = *item { Some(frame) } else { None };
        self.frames.clear();
        self.frames
            .extend(self.stacks.frame_ids(stack).iter().copied().chain(items.iter().filter_map(frame)));
        self.stacks.add_stack(&self.frames)
    }

    fn changed_frame(&mut self, mut frame: FrameKey, items: impl Iterator<Item = (Word, Value)>) -> Value {
        for (key, value) in items {
            let value = match value {
                Value::Word(word) => Value::Text(self.stacks.add_text(word.text())),
                _ => value,
            };
            match (key, value) {
                (Word::Filename, Value::Text(text)) => frame.file = text,
                (Word::Name, Value::Text(text)) => frame.function = text,
                (Word::Line, Value::Number(line)) => frame.line = line.try_into().unwrap_or(0),
                _ => {}
            }
        }
        Value::Frame(self.stacks.add_key(frame))
    }

    fn set_one(&mut self, index: usize, key: Word, value: Value) {
        if key == Word::Frames {
            self.dicts[index].stack = match value {
                Value::Stack(stack) => stack,
                _ => self.extended(NO_STACK, &Vec::from_iter(self.items(value).take(MOST_FRAMES))),
            };
            return;
        }
        let dict = &mut self.dicts[index];
        match (COMMON_KEYS.iter().position(|&common| common == key), key, value) {
            (Some(place), _, Value::Number(number)) => {
                dict.common[place] = number;
                dict.present |= 1 << place;
            }
            (Some(place), ..) => dict.present &= !(1 << place),
            (_, Word::Stream, Value::Number(stream)) => {
                dict.stream = self.streams.insert_full(stream).0 as u32 + 1
            }
            (_, Word::Stream, _) => dict.stream = 0,
            (_, Word::Action, Value::Word(word)) => dict.action = Some(Some(word)),
            (_, Word::Action, Value::Text(_)) => dict.action = Some(None),
            _ => {
                // Each key once, so that a look-up takes a bounded time.
                let mut link = dict.newest_pair as usize;
                while link > 0 && self.pairs[link - 1].key != key {
                    link = self.pairs[link - 1].older_pair as usize;
                }
                if link > 0 {
                    self.pairs[link - 1].value = value;
                } else {
                    self.pairs.push(Pair { key, value, older_pair: dict.newest_pair });
                    dict.newest_pair = self.pairs.len() as u32;
                }
            }
        }
    }

    pub(in crate::trace) fn get(&self, dict: Value, key: Word) -> Option<Value> {
        let Value::Dict(index) = dict else { return None };
        let dict = &self.dicts[index as usize];
        if let Some(place) = COMMON_KEYS.iter().position(|&common| common == key) {
            return (dict.present & 1 << place != 0).then_some(Value::Number(dict.common[place]));
        }
        match key {
            Word::Action => dict.action.map(|word| word.map_or(Value::Unread, Value::Word)),
            Word::Stream => Some(Value::Number(self.streams[dict.stream.checked_sub(1)? as usize])),
            _ => {
                let pair = |link: u32| self.pairs.get(link.checked_sub(1)? as usize);
                let mut pairs = std::iter::successors(pair(dict.newest_pair), |newer| pair(newer.older_pair));
                pairs.find(|pair| pair.key == key).map(|pair| pair.value)
            }
        }
    }

    /// The one under the key `frames`.
    pub(super) fn stack(&self, dict: Value) -> StackId {
        if let Value::Dict(index) = dict { self.dicts[index as usize].stack } else { NO_STACK }
    }

    pub(super) fn field(&self, dict: Value, key: Word) -> Result<Value> {
        self.get(dict, key).with_context(|| format!("{:?} is missing", key.text()))
    }

    pub(super) fn number(&self, dict: Value, key: Word) -> Result<u64> {
        match self.get(dict, key) {
            Some(Value::Number(number)) => Ok(number),
            _ => bail!("{:?} is missing, or is not a whole number of up to 64 bits", key.text()),
        }
    }

    pub(super) fn list(&self, dict: Value, key: Word) -> Result<Value> {
        let list = self.field(dict, key)?;
        ensure!(list.is_list(), "{:?} is not a list", key.text());
        Ok(list)
    }

    /// What is no list has none.
    pub(super) fn items(
        &self,
        list: Value,
    ) -> impl DoubleEndedIterator<Item = Value> + ExactSizeIterator + Clone {
        let items = if let Value::List(index) = list { &self.lists[index as usize][..] } else { &[] };
        items.iter().map(|&item| self.unpack(item))
    }

    pub(super) fn pack(&mut self, value: Value) -> Packed {
        let (kind, index) = match value {
            Value::Number(number) => {
                self.numbers.push(number);
                (0, self.numbers.len() as u32 - 1)
            }
            Value::Word(word) => (1, word as u32),
            Value::List(index) => (2, index),
            Value::Dict(index) => (3, index),
            Value::Text(index) => (4, index),
            Value::Stack(index) => (5, index),
            Value::Frame(index) => (6, index),
            Value::EmptyList => (7, 0),
            Value::EmptyDict => (7, 1),
            Value::Unread => (7, 2),
        };
        Packed(index << 3 | kind)
    }

    pub(super) fn unpack(&self, Packed(bits): Packed) -> Value {
        let index = bits >> 3;
        match bits & 7 {
            0 => Value::Number(self.numbers[index as usize]),
            1 => Value::Word(WORDS[index as usize].0),
            2 => Value::List(index),
            3 => Value::Dict(index),
            4 => Value::Text(index),
            5 => Value::Stack(index),
            6 => Value::Frame(index),
            _ => [Value::EmptyList, Value::EmptyDict, Value::Unread][index as usize],
        }
    }
}

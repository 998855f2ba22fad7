//! Reads JSON in one pass, and tells by its keys whether the snapshot is ours or PyTorch's.

use std::fmt;

use aclalloc::internal::schema::{self, exact};
use anyhow::{Result, anyhow, bail, ensure};
use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeSeed, Error, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::Limits;
use super::meter::Meter;
use super::own_snapshot::Snapshot;
use super::source::{Bytes, explain};
use super::torch_snapshot::values::{Value, Values, Word};

/// How many items go into a container at once.
const BATCH: usize = 1000;

pub(super) enum Document {
    Own(Snapshot),
    /// With the outermost value.
    Torch(Box<Values>, Value),
}

pub(super) fn read(text: Bytes, limits: Limits) -> Result<Document> {
    let mut parser = serde_json::Deserializer::from_reader(Meter::new(text, limits));
    let mut values = Values::default();
    let found = parser.deserialize_any(Outermost(Node { values: &mut values, limits }));
    let (own, root) = found.and_then(|found| parser.end().map(|()| found)).map_err(|error| {
        match error.is_io() || error.is_eof() {
            true => explain(error.into()),
            false => anyhow!("the JSON is no snapshot that this release can read: {error}"),
        }
    })?;
    match own.filter(|own| own.format == schema::FORMAT) {
        Some(own) => {
            let version = own.version;
            ensure!(
                version <= schema::NEWEST_VERSION,
                "the snapshot has format version {version}; upgrade aclalloc"
            );
            Ok(Document::Own(own))
        }
        None if root.is_list() || values.get(root, Word::Segments).is_some() => {
            Ok(Document::Torch(values.into(), root))
        }
        None => {
            bail!("the JSON is no snapshot: it has neither aclalloc's \"format\" nor PyTorch's \"segments\"")
        }
    }
}

/// Gives our own snapshot, if the keys are those of one, and the value that holds PyTorch's keys.
struct Outermost<'a>(Node<'a>);

impl<'de> Visitor<'de> for Outermost<'_> {
    type Value = (Option<Snapshot>, Value);

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object or a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        Ok((None, self.0.visit_seq(items)?))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        let mut keys =
            OwnKeys { map, node: self.0, torch: Value::EmptyDict, has_format: false, has_ended: false };
        match Snapshot::deserialize(MapAccessDeserializer::new(&mut keys)) {
            Err(_) if keys.has_ended && !keys.has_format => Ok((None, keys.torch)),
            own => Ok((Some(own?), keys.torch)),
        }
    }
}

/// The outermost object without PyTorch's keys, which it reads into `torch` on the way.
struct OwnKeys<'a, A> {
    map: A,
    node: Node<'a>,
    torch: Value,
    has_format: bool,
    has_ended: bool,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for OwnKeys<'_, A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, A::Error> {
        while let Some(key) = self.map.next_key::<String>()? {
            let Some(word @ (Word::Segments | Word::DeviceTraces)) = Word::of(key.as_bytes()) else {
                self.has_format |= key == "format";
                return seed.deserialize(key.into_deserializer()).map(Some);
            };
            let item = [Value::Word(word), self.map.next_value_seed(self.node.child()?)?];
            self.torch = self.node.values.set(self.torch, &[item]).map_err(Error::custom)?;
        }
        self.has_ended = true;
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.map.next_value_seed(seed)
    }
}

/// Reads one value, with all that is in it, into `values`.
struct Node<'a> {
    values: &'a mut Values,
    limits: Limits,
}

impl Node<'_> {
    fn child<E: Error>(&mut self) -> Result<Node<'_>, E> {
        let most = self.limits.snapshot_memory;
        if self.values.bytes() > most {
            return Err(E::custom(format!("it needs more than {most} bytes of memory")));
        }
        Ok(Node { values: self.values, limits: self.limits })
    }

    /// Gives a container all the items that `next` has.
    fn fill<T, E: Error>(
        mut self,
        mut container: Value,
        mut next: impl FnMut(&mut Self) -> Result<Option<T>, E>,
        put: impl Fn(&mut Values, Value, &[T]) -> Result<Value>,
    ) -> Result<Value, E> {
        loop {
            let batch = std::iter::from_fn(|| next(&mut self).transpose()).take(BATCH);
            let batch: Vec<T> = batch.collect::<Result<_, E>>()?;
            container = put(self.values, container, &batch).map_err(E::custom)?;
            if batch.len() < BATCH {
                return Ok(container);
            }
        }
    }
}

impl<'de> DeserializeSeed<'de> for Node<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Node<'_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Unread)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Value, E> {
        Ok(Value::Unread)
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(Value::Number(number))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.try_into().map_or(Value::Unread, Value::Number))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(exact(number).and_then(|whole| whole.try_into().ok()).map_or(Value::Unread, Value::Number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(self.values.text(text.as_bytes()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        self.fill(Value::EmptyList, |node| items.next_element_seed(node.child()?), Values::append)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let next = |node: &mut Self| match map.next_key_seed(node.child()?)? {
            Some(key) => Ok(Some([key, map.next_value_seed(node.child()?)?])),
            None => Ok(None),
        };
        self.fill(Value::EmptyDict, next, Values::set)
    }
}

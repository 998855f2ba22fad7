//! Keeps each distinct value once, under a small number.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;

pub(super) struct Numbering<T: ?Sized, Hashing = RandomState> {
    values: Vec<Arc<T>>,
    numbers: HashMap<Arc<T>, u32, Hashing>,
}

impl<T: ?Sized, Hashing: Default> Default for Numbering<T, Hashing> {
    fn default() -> Self {
        Self { values: Vec::new(), numbers: HashMap::default() }
    }
}

impl<T: ?Sized + Eq + Hash, Hashing: BuildHasher> Numbering<T, Hashing> {
    pub(super) fn find(&self, value: &T) -> Option<u32> {
        self.numbers.get(value).copied()
    }

    pub(super) fn number(&mut self, value: Arc<T>) -> u32 {
        *self.numbers.entry(value).or_insert_with_key(|value| {
            self.values.push(Arc::clone(value));
            self.values.len() as u32 - 1
        })
    }

    pub(super) fn get(&self, number: u32) -> &Arc<T> {
        &self.values[number as usize]
    }
}

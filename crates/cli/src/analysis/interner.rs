//! Gives each distinct value a small number.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// Numbers values from zero, in the order in which they first come.
pub struct Interner<T>(FxHashMap<T, u32>);

impl<T: Hash + Eq> Interner<T> {
    pub fn new() -> Self {
        Self(FxHashMap::default())
    }

    pub fn intern(&mut self, item: T) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(item).or_insert(next)
    }

    /// Returns the values, each at the index of its number.
    pub fn into_items(self) -> Vec<T> {
        let mut numbered: Vec<_> = self.0.into_iter().collect();
        numbered.sort_unstable_by_key(|&(_, number)| number);
        numbered.into_iter().map(|(item, _)| item).collect()
    }
}

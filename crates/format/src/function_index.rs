//! Adding functions to a profile without repeating them.

use rustc_hash::FxHashMap;

use crate::{Function, FunctionId, Profile};

/// The id of each function of one profile.
#[derive(Default)]
pub struct FunctionIndex(FxHashMap<Function, FunctionId>);

impl FunctionIndex {
    pub fn of(profile: &Profile) -> Self {
        Self(profile.functions.iter().cloned().zip((0..).map(FunctionId)).collect())
    }

    /// Returns the id of `function`, and adds it to `profile` if it is new.
    pub fn intern(&mut self, profile: &mut Profile, function: Function) -> FunctionId {
        *self.0.entry(function).or_insert_with_key(|function| profile.add_function(function.clone()))
    }
}

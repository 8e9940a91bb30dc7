//! Comparing two snapshots of one table, whose profiles number their locations differently.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use heapprof_format::{Location, Profile, Sample};
use rustc_hash::FxHashMap;

/// Stands for the same thing in every snapshot of a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(u64);

impl Key {
    pub fn of(content: impl Hash) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::default().hash_one(content))
    }
}

/// One key for each location of a profile whose frames are still raw.
pub fn location_keys(profile: &Profile) -> Vec<Key> {
    let mappings: Vec<_> = profile.mappings.iter().map(Key::of).collect();
    let key = |location: &Location| {
        let interpreted = location.lines.first().map(|line| (&profile[line.function], line.number));
        Key::of((location.address, location.mapping.map(|id| mappings[id.index()]), interpreted))
    };
    profile.locations.iter().map(key).collect()
}

/// One key for each sample.
fn sample_keys(profile: &Profile) -> Vec<Key> {
    let locations = location_keys(profile);
    let key = |sample: &Sample| {
        Key::of((sample.stack.iter().map(|id| locations[id.index()]).collect::<Vec<_>>(), &sample.labels))
    };
    profile.samples.iter().map(key).collect()
}

/// What happened between two raw profiles. A table only grows, so the later one has all the stacks.
pub fn change(mut earlier: Profile, mut later: Profile) -> Profile {
    earlier.merge_equal_samples();
    later.merge_equal_samples();
    let before: FxHashMap<_, _> = sample_keys(&earlier).into_iter().zip(&earlier.samples).collect();
    for (key, sample) in sample_keys(&later).iter().zip(&mut later.samples) {
        for (value, old) in sample.values.iter_mut().zip(before.get(key).iter().flat_map(|old| &old.values)) {
            *value -= old;
        }
    }
    later.samples.retain(|sample| sample.values.iter().any(|&value| value != 0));
    // A profile's duration runs from its start to its time.
    later.origin.started = earlier.origin.time;
    later
}

//! Naming snapshot after snapshot of one process, without reading debug information again for an address seen before.

use heapprof_format::{Function, FunctionIndex, Line, Profile};
use rustc_hash::FxHashMap;

use super::change::{Key, location_keys};
use crate::profiles::symbolize::{Detail, Symbolizer, cut_inner_frames};

pub struct Names {
    pub symbolizer: Symbolizer,
    /// Each location's functions and line numbers, innermost first.
    known: FxHashMap<Key, Vec<(Function, u32)>>,
}

impl Names {
    pub fn new(pid: u32) -> Self {
        let mut symbolizer = Symbolizer::default();
        symbolizer.look_in_process(pid);
        Self { symbolizer, known: FxHashMap::default() }
    }

    /// Names a raw profile as [`Symbolizer::symbolize`] would, and gives the key of each location.
    pub fn apply(&mut self, profile: &mut Profile) -> Vec<Key> {
        let keys = location_keys(profile);
        self.learn(profile, &keys);
        let mut functions = FunctionIndex::of(profile);
        for (index, key) in keys.iter().enumerate() {
            let line = |(function, number): &(Function, u32)| Line {
                function: functions.intern(profile, function.clone()),
                number: *number,
            };
            profile.locations[index].lines = self.known.get(key).into_iter().flatten().map(line).collect();
        }
        cut_inner_frames(profile);
        profile.merge_equal_samples();
        keys
    }

    fn learn(&mut self, profile: &mut Profile, keys: &[Key]) {
        let mut is_new: Vec<_> = keys.iter().map(|key| !self.known.contains_key(key)).collect();
        let samples = std::mem::take(&mut profile.samples);
        let mut news = profile.clone();
        let mut learned = Vec::new();
        for sample in &samples {
            let before = learned.len();
            learned.extend(sample.stack.iter().copied().filter(|id| std::mem::take(&mut is_new[id.index()])));
            news.samples.extend((learned.len() > before).then(|| sample.clone()));
        }
        profile.samples = samples;
        self.symbolizer.symbolize(&mut news, Detail::Lines);
        for id in learned {
            let lines = news[id].lines.iter().map(|line| (news[line.function].clone(), line.number));
            self.known.insert(keys[id.index()], lines.collect());
        }
    }
}

//! Computes flat and cumulative values, by function or by any other property of a frame.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::{Figures, Name, Site, add, sum};

#[derive(Clone, Copy, Default)]
pub struct Share {
    /// The sum of the stacks whose innermost frame is here.
    pub flat: i64,
    /// The sum of the stacks that pass through here. A recursive stack counts once.
    pub cum: i64,
}

impl Share {
    pub fn is_zero(self) -> bool {
        self.flat == 0 && self.cum == 0
    }
}

/// Returns the share of each key that `key_of` gives to some frame, in no particular order.
pub fn shares<K: Copy + Hash + Eq>(figures: &Figures, key_of: impl Fn(&Site) -> Option<K>) -> Vec<(K, Share)> {
    let mut slots = FxHashMap::default();
    let mut slot_for = |key| {
        let next = slots.len();
        *slots.entry(key).or_insert(next)
    };
    let slot_of_site: Vec<_> = figures.stacks.sites().iter().map(|site| key_of(site).map(&mut slot_for)).collect();

    let mut shares = vec![Share::default(); slots.len()];
    // The last stack that was added to each slot, so that recursion does not add it twice.
    let mut last_stack = vec![usize::MAX; slots.len()];
    for (index, (stack, value)) in figures.rows().enumerate() {
        if let Some(slot) = slot_of_site[stack[0].0 as usize] {
            add(&mut shares[slot].flat, value);
        }
        for slot in stack.iter().filter_map(|site| slot_of_site[site.0 as usize]) {
            if std::mem::replace(&mut last_stack[slot], index) != index {
                add(&mut shares[slot].cum, value);
            }
        }
    }
    slots.into_iter().map(|(key, slot)| (key, shares[slot])).filter(|(_, share)| !share.is_zero()).collect()
}

/// Returns the file and the number of the largest line under each label that has a file. The number is zero if the label
/// has no lines.
pub fn largest_lines(figures: &Figures) -> FxHashMap<Name, (Name, u32)> {
    let key = |site: &Site| (!figures.stacks[site.file].is_empty()).then_some((site.label, site.file, site.line));
    let mut lines = shares(figures, key);
    lines.sort_by_key(|&((_, file, line), Share { flat, cum })| {
        (line != 0, flat.unsigned_abs(), cum.unsigned_abs(), file, line)
    });
    // The lines are in rising order, and in a map later entries replace earlier ones.
    lines.into_iter().map(|((label, file, line), _)| (label, (file, line))).collect()
}

/// The figure that percentages are of. It is the total, or with a base the sum of all growth and all shrinkage.
pub fn whole(figures: &Figures) -> i64 {
    whole_by(figures, |site| site.label)
}

/// Like [`whole`], for frames that are told apart by `key_of`. Changes cancel only between stacks that have the same
/// key in every frame, so no key's share can be more than this.
pub fn whole_by<K: Hash + Eq>(figures: &Figures, key_of: impl Fn(&Site) -> K) -> i64 {
    if figures.values.iter().all(|&value| value >= 0) {
        return figures.total();
    }
    let mut by_path = FxHashMap::<Vec<K>, i64>::default();
    for (stack, value) in figures.rows() {
        let path = stack.iter().map(|&site| key_of(&figures.stacks[site])).collect();
        add(by_path.entry(path).or_default(), value);
    }
    sum(by_path.into_values().map(i64::saturating_abs))
}

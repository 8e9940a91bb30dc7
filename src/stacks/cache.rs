//! The frame word and the rule of each code address seen so far. Readers and writers take no lock.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use heapprof_format::table::layout::{Frame, FrameContent};

use crate::arch::rule::Rule;
use crate::tables::probe_table::spread;

const SET_BITS: u32 = 14;
const ADDRESS_MASK: u64 = (1 << Frame::ADDRESS_BITS) - 1;

/// One entry of a set. The frame is stored XORed with the rule, so halves from two different writers match no address
/// of their set.
struct Way {
    mixed_frame: AtomicU64,
    rule: AtomicU64,
}

#[repr(align(32))]
struct Set([Way; 2]);

static SETS: [Set; 1 << SET_BITS] =
    [const { Set([const { Way { mixed_frame: AtomicU64::new(0), rule: AtomicU64::new(0) } }; 2]) }; 1 << SET_BITS];

impl Way {
    #[inline(always)]
    fn load(&self) -> (Frame, Rule) {
        let rule = self.rule.load(Relaxed);
        (Frame(self.mixed_frame.load(Relaxed) ^ rule), Rule(rule))
    }

    fn store(&self, (frame, rule): (Frame, Rule)) {
        self.mixed_frame.store(frame.0 ^ rule.0, Relaxed);
        self.rule.store(rule.0, Relaxed);
    }
}

#[inline(always)]
fn set(address: u64) -> &'static [Way; 2] {
    &SETS[(spread(address) >> (u64::BITS - SET_BITS)) as usize].0
}

#[inline(always)]
pub fn get(address: usize) -> Option<(Frame, Rule)> {
    set(address as u64).iter().map(Way::load).find(|(frame, _)| frame.0 & ADDRESS_MASK == address as u64)
}

pub fn put(frame: Frame, rule: Rule) {
    let [newer, older] = set(frame.0 & ADDRESS_MASK);
    older.store(newer.load());
    newer.store((frame, rule));
}

/// Forgets the addresses in the mappings that `is_gone` picks by number.
pub fn forget(is_gone: impl Fn(u16) -> bool) {
    for way in SETS.iter().flat_map(|set| &set.0) {
        if matches!(way.load().0.content(), FrameContent::Native { mapping, .. } if mapping != 0 && is_gone(mapping)) {
            way.store((Frame(0), Rule(0)));
        }
    }
}

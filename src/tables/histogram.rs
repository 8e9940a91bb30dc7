//! All the blocks that were allocated, by size in powers of two. They must be counted as they come, unlike those in
//! use, which can be read off the block table.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::ledger::STRIPES;
use crate::base::sampler::Weight;
use crate::base::thread;

/// Class n holds the sizes above 2^(n-1), up to 2^n. No block is larger than 2^48.
pub const CLASSES: usize = 49;
const SMALLEST_CLASS: u32 = 3;

/// Objects and bytes for each class.
#[repr(align(128))]
struct Stripe([[AtomicU64; 2]; CLASSES]);

pub struct Histogram(Box<[Stripe]>);

pub fn class_of(size: u64) -> usize {
    ((u64::BITS - size.saturating_sub(1).leading_zeros()).max(SMALLEST_CLASS) as usize).min(CLASSES - 1)
}

impl Histogram {
    pub fn new() -> Self {
        Self((0..STRIPES).map(|_| Stripe([const { [const { AtomicU64::new(0) }; 2] }; CLASSES])).collect())
    }

    #[cold]
    pub fn count(&self, size: u64, weight: Weight) {
        let [objects, bytes] = &self.0[usize::from(thread::current().workspace.get()) % STRIPES].0[class_of(size)];
        objects.fetch_add(weight.objects, Relaxed);
        bytes.fetch_add(weight.bytes, Relaxed);
    }

    pub fn total(&self, class: usize) -> Weight {
        let sum =
            |part: usize| self.0.iter().map(|stripe| stripe.0[class][part].load(Relaxed)).fold(0, u64::wrapping_add);
        Weight { objects: sum(0), bytes: sum(1) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_power_of_two_is_the_top_of_its_class() {
        assert_eq!([0, 1, 8, 9, 1024, 1025, u64::MAX].map(class_of), [3, 3, 3, 4, 10, 11, 48]);
    }
}

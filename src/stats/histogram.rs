//! Blocks by size, in powers of two. Those in use are read off the block table, which costs nothing until it is asked
//! for. All that were allocated must be counted as they come, and so only with `stats_print`.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use heapprof_format::table::layout::heap::OBJECT_FRACTION_BITS;
use heapprof_format::units::bytes;

use crate::sampler::{Rate, Weight};
use crate::tables::blocks;
use crate::tables::ledger::STRIPES;
use crate::thread::{self, Guard};

/// Class n holds the sizes above 2^(n-1), up to 2^n. No block is larger than 2^48.
const CLASSES: usize = 49;
const SMALLEST_CLASS: u32 = 3;

/// Objects and bytes for each class.
#[repr(align(128))]
struct Stripe([[AtomicU64; 2]; CLASSES]);

static IS_COUNTING: AtomicBool = AtomicBool::new(false);
static ALLOCATED: [Stripe; STRIPES] =
    [const { Stripe([const { [const { AtomicU64::new(0) }; 2] }; CLASSES]) }; STRIPES];

fn class_of(size: u64) -> usize {
    ((u64::BITS - size.saturating_sub(1).leading_zeros()).max(SMALLEST_CLASS) as usize).min(CLASSES - 1)
}

/// Starts from nothing, also in a fork child.
pub fn start(counts_allocations: bool) {
    if IS_COUNTING.swap(counts_allocations, Relaxed) {
        ALLOCATED.iter().flat_map(|stripe| stripe.0.as_flattened()).for_each(|count| count.store(0, Relaxed));
    }
}

#[inline(always)]
pub fn count(size: u64, rate: Rate) {
    if IS_COUNTING.load(Relaxed) {
        add(size, rate);
    }
}

#[cold]
fn add(size: u64, rate: Rate) {
    let [objects, bytes] = &ALLOCATED[usize::from(thread::current().workspace.get()) % STRIPES].0[class_of(size)];
    let weight = Weight::of(size, rate);
    objects.fetch_add(weight.objects, Relaxed);
    bytes.fetch_add(weight.bytes, Relaxed);
}

/// A table with a row for each class that has anything. `about` goes before each figure.
pub fn lines(about: &str) -> Vec<String> {
    let mut in_use = [[0u64; 2]; CLASSES];
    let visited = blocks::each(&Guard::enter(), |block| {
        let ([objects, bytes], weight) = (&mut in_use[class_of(block.size())], block.weight());
        (*objects, *bytes) = (objects.wrapping_add(weight.objects), bytes.wrapping_add(weight.bytes));
    });
    if visited.is_err() {
        return vec!["No histogram: the table of blocks is locked".into()];
    }
    let columns = if IS_COUNTING.load(Relaxed) { 4 } else { 2 };
    let row = |size: String, cells: [String; 4]| {
        cells.iter().take(columns).fold(format!("{size:>11}"), |row, cell| format!("{row} {cell:>17}"))
    };
    let heading = ["objects in use", "bytes in use", "objects allocated", "bytes allocated"].map(String::from);
    let rows = in_use.iter().enumerate().filter_map(|(class, &[objects, held])| {
        let all =
            |part: usize| ALLOCATED.iter().map(|stripe| stripe.0[class][part].load(Relaxed)).fold(0, u64::wrapping_add);
        let whole = |objects: u64| (objects >> (OBJECT_FRACTION_BITS - 1)).div_ceil(2);
        let figures = [whole(objects), held, whole(all(0)), all(1)];
        let size = bytes(1 << class).replace(".0", "");
        (figures != [0; 4]).then(|| row(size, figures.map(|figure| format!("{about}{figure}"))))
    });
    [row("Size up to".into(), heading)].into_iter().chain(rows).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_power_of_two_is_the_top_of_its_class() {
        assert_eq!([0, 1, 8, 9, 1024, 1025, u64::MAX].map(class_of), [3, 3, 3, 4, 10, 11, 48]);
    }
}

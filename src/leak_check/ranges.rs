//! Lists, tables and sets of addresses, in memory that is taken fallibly.

use std::ops::Range;

use bytemuck::Zeroable;

use super::obstacle::Obstacle;
use crate::sys::{self, PageVec, Pages};

/// Appends one item.
#[inline(always)]
pub fn push<T: Zeroable + Copy>(list: &mut PageVec<T>, item: T) -> Result<(), Obstacle> {
    list.append(&[item]).map(drop).ok_or(Obstacle::NoMemory)
}

/// Maps a table that is read at random, where huge pages save most of the misses in the TLB.
#[allow(unsafe_code)]
pub fn large_table<T: Zeroable>(length: usize) -> Result<Pages<T>, Obstacle> {
    let table = Pages::new(length).ok_or(Obstacle::NoMemory)?;
    let advice = [table.as_ptr() as usize, size_of_val(&*table), libc::MADV_HUGEPAGE as usize];
    // SAFETY: the pages are ours, and the advice leaves their contents alone.
    _ = unsafe { sys::call(libc::SYS_madvise, advice) };
    Ok(table)
}

/// A set of addresses, kept as ranges. Look-ups need them in order.
pub struct Ranges(PageVec<[usize; 2]>);

impl Ranges {
    pub const EMPTY: Self = Self(PageVec::EMPTY);

    /// Ranges that are added in rising order need no [`Self::sort`].
    pub fn add(&mut self, range: Range<usize>) -> Result<(), Obstacle> {
        match self.0.last_mut() {
            _ if range.is_empty() => {}
            Some([_, end]) if *end == range.start => *end = range.end,
            _ => push(&mut self.0, [range.start, range.end])?,
        }
        Ok(())
    }

    /// Puts the ranges in order, and merges those that overlap.
    pub fn sort(&mut self) {
        self.0.sort_unstable();
        let mut kept = 0;
        for index in 0..self.0.len() {
            let [start, end] = self.0[index];
            if kept > 0 && start <= self.0[kept - 1][1] {
                self.0[kept - 1][1] = end.max(self.0[kept - 1][1]);
            } else {
                self.0[kept] = [start, end];
                kept += 1;
            }
        }
        self.0.truncate(kept);
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<usize>> {
        self.0.iter().map(|&[start, end]| start..end)
    }

    /// The range that has `address`, or else the next one.
    #[inline]
    pub fn at_or_after(&self, address: usize) -> Option<Range<usize>> {
        self.0.get(self.0.partition_point(|&[_, end]| end <= address)).map(|&[start, end]| start..end)
    }

    pub fn contains(&self, address: usize) -> bool {
        self.at_or_after(address).is_some_and(|range| range.start <= address)
    }

    /// The parts of `range` that are not in the set.
    pub fn gaps_in(&self, mut range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let pieces = std::iter::from_fn(move || {
            let cut = (!range.is_empty()).then(|| self.at_or_after(range.start))?.unwrap_or(range.end..range.end);
            Some(std::mem::replace(&mut range.start, cut.end)..cut.start.min(range.end))
        });
        pieces.filter(|piece| !piece.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(heapprof_testkit::seeded(200))]

        #[test]
        fn gaps_are_the_addresses_in_no_range(
            added in prop::collection::vec((0..60usize, 0..12usize), 0..10), from in 0..70usize, to in 0..80usize,
        ) {
            let mut set = Ranges::EMPTY;
            added.iter().for_each(|&(start, length)| set.add(start..start + length).unwrap());
            set.sort();
            let is_free = |at: &usize| added.iter().all(|&(start, length)| !(start..start + length).contains(at));
            prop_assert!(set.gaps_in(from..to).flatten().eq((from..to).filter(is_free)));
            prop_assert!((0..80).all(|at| set.contains(at) != is_free(&at)));
        }
    }
}

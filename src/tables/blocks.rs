//! The block table: for each sampled block that is live, its size, its rate and the counters that it was charged to.

#![allow(unsafe_code)]

use super::ledger::CounterId;
use super::probe_table::{ProbeTable, Slot};
use super::{filter, spread};
use crate::lock::Lock;
use crate::sampler::{Rate, Weight};
use crate::sys::Zeroable;
use crate::thread::Guard;

pub(super) const SHARD_BITS: u32 = 7;
/// Blocks of one region share a shard. Allocators give each thread regions of its own, so threads rarely meet.
const REGION_BITS: u32 = 20;

pub(super) type Shard = ProbeTable<Block>;

pub(super) static SHARDS: [Lock<Shard>; 1 << SHARD_BITS] = [const { Lock::new(ProbeTable::EMPTY) }; 1 << SHARD_BITS];

/// From the low bits up: address (48), rate (6), counters (26), size (48).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, align(16))]
pub struct Block(u128);

// SAFETY: it is an integer.
unsafe impl Zeroable for Block {}

impl Block {
    const FIELD_LIMIT: u64 = 1 << 48;

    /// Nothing if the address or the size is beyond what mmap hands out unasked.
    #[inline(always)]
    pub fn new(address: usize, size: u64, rate: Rate, counters: CounterId) -> Option<Self> {
        let packed = address as u128 | u128::from(rate.0) << 48 | u128::from(counters.0) << 54 | u128::from(size) << 80;
        ((address as u64 | size) < Self::FIELD_LIMIT).then_some(Self(packed))
    }

    pub fn address(self) -> usize {
        (self.0 as u64 % Self::FIELD_LIMIT) as usize
    }

    pub fn size(self) -> u64 {
        (self.0 >> 80) as u64
    }

    pub fn counters(self) -> CounterId {
        CounterId((self.0 >> 54) as u32 % CounterId::LIMIT)
    }

    #[inline(always)]
    pub fn weight(self) -> Weight {
        Weight::of(self.size(), Rate((self.0 >> 48) as u8 % 64))
    }
}

impl Slot for Block {
    const VACANT: Self = Self(0);

    fn is_vacant(&self) -> bool {
        self.0 as u64 == 0
    }

    fn hash(&self) -> u64 {
        hash(self.address())
    }
}

#[inline(always)]
pub(super) fn hash(address: usize) -> u64 {
    spread(address as u64 >> 3)
}

#[inline(always)]
pub(super) fn shard_index(address: usize) -> usize {
    (spread(address as u64 >> REGION_BITS) >> (u64::BITS - SHARD_BITS)) as usize
}

#[inline(always)]
fn shard(address: usize) -> &'static Lock<Shard> {
    &SHARDS[shard_index(address)]
}

/// The table could not grow, or its lock was abandoned.
pub struct Unavailable;

/// Records a block. Returns the stale record of its address, if that was freed without our seeing it.
#[inline(always)]
pub fn insert(block: Block, guard: &Guard) -> Result<Option<Block>, Unavailable> {
    let address = block.address();
    let mut shard = shard(address).lock(guard).ok_or(Unavailable)?;
    let stale = shard.insert(block, |other| other.address() == address).map_err(|_| Unavailable)?;
    if stale.is_none() {
        filter::add(address);
    }
    Ok(stale)
}

#[inline(always)]
pub fn remove(address: usize, guard: &Guard) -> Result<Option<Block>, Unavailable> {
    let removed = shard(address).lock(guard).ok_or(Unavailable)?.remove(hash(address), |b| b.address() == address);
    if removed.is_some() {
        filter::remove(address);
    } else {
        super::inherited::remove(address, guard);
    }
    Ok(removed)
}

/// Visits every block, one shard at a time.
pub fn each(guard: &Guard, mut visit: impl FnMut(Block)) -> Result<(), Unavailable> {
    for shard in &SHARDS {
        shard.lock(guard).ok_or(Unavailable)?.iter().copied().for_each(&mut visit);
    }
    Ok(())
}

/// Forgets the inherited blocks, which are in the parent's profile. Their marks stay in the filter, harmlessly.
///
/// # Safety
/// This must be the only thread of a fork child, and hold no lock.
pub unsafe fn reset_in_child() {
    for shard in &SHARDS {
        // SAFETY: as the caller promises.
        *unsafe { shard.take_in_child(|| ProbeTable::EMPTY) }.0 = ProbeTable::EMPTY;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(heapprof_testkit::seeded(256))]

        #[test]
        fn a_block_keeps_its_fields(
            address in 1..1usize << 48, size in 0..1u64 << 48, rate in 0..=40u8, counters in 0..CounterId::LIMIT,
        ) {
            let block = Block::new(address, size, Rate(rate), CounterId(counters)).unwrap();
            prop_assert_eq!((block.address(), block.size(), block.counters().0), (address, size, counters));
            prop_assert_eq!(block.weight(), Weight::of(size, Rate(rate)));
        }
    }

    #[test]
    fn a_block_that_does_not_fit_is_refused() {
        assert_eq!(Block::new(1 << 48, 1, Rate::EXACT, CounterId(1)), None);
        assert_eq!(Block::new(16, 1 << 48, Rate::EXACT, CounterId(1)), None);
    }
}

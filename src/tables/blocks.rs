//! The block table: for each sampled block that is live, its size, its rate and the counters that it was charged to.

#![allow(unsafe_code)]

use bytemuck::Zeroable;

use super::block_shard::Shard;
use super::filter;
use super::ledger::CounterId;
use super::probe_table::{Slot, spread};
use crate::base::lock::{Held, Lock};
use crate::base::sampler::{Rate, Weight};
use crate::base::thread::Guard;

const SHARD_BITS: u32 = 7;
const SHARD_COUNT: usize = 1 << SHARD_BITS;
/// Blocks of one region share a shard. Allocators give each thread regions of its own, so threads rarely meet.
pub(super) const REGION_BITS: u32 = 20;

type Shards = Box<[Lock<Shard>; SHARD_COUNT]>;

/// The record of one live sampled block. From the low bits up: address (48), rate (6), counters (26), size (48).
/// A block that was recorded exactly may have a [`Mark`] in place of its rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
#[repr(C, align(16))]
pub struct Block(u128);

/// What a leak check notes about a block. It is stored as a rate that is wider than any real one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// The program has said that the block is no leak.
    Ignored,
    /// The block came from the allocator function with this number, which is below 15.
    AllocatedBy(u8),
}

impl Block {
    const IGNORED: u8 = 48;
    const FIRST_FUNCTION: u8 = 49;
    const FIELD_LIMIT: u64 = 1 << 48;

    /// Returns `None` if the address or the size is beyond what mmap hands out unasked.
    #[inline(always)]
    pub fn new(address: usize, size: u64, rate: Rate, counters: CounterId) -> Option<Self> {
        let packed = address as u128 | u128::from(rate.0) << 48 | u128::from(counters.0) << 54 | u128::from(size) << 80;
        ((address as u64 | size) < Self::FIELD_LIMIT).then_some(Self(packed))
    }

    /// The opposite of [`Self::details`], for details that fit in a word.
    #[inline(always)]
    pub(super) fn from_details(address: usize, details: u64) -> Self {
        Self(address as u128 | u128::from(details) << 48)
    }

    /// All but the address. The size is in the highest bits, so a small block has a small number.
    #[inline(always)]
    pub(super) fn details(self) -> u128 {
        self.0 >> 48
    }

    pub fn address(self) -> usize {
        (self.0 as u64 % Self::FIELD_LIMIT) as usize
    }

    pub fn size(self) -> u64 {
        (self.0 >> 80) as u64
    }

    /// An empty block counts as one byte long, since it can be pointed to as well.
    pub fn contains(self, address: usize) -> bool {
        address.wrapping_sub(self.address()) < (self.size() as usize).max(1)
    }

    pub fn counters(self) -> CounterId {
        CounterId((self.0 >> 54) as u32 % CounterId::LIMIT)
    }

    #[inline(always)]
    pub fn weight(self) -> Weight {
        Weight::of(self.size(), self.rate())
    }

    /// The rate that the block was sampled at.
    #[inline(always)]
    pub fn rate(self) -> Rate {
        match Rate(self.rate_field()) {
            rate if rate != Rate::EXACT && self.mark().is_none() => rate,
            _ => Rate::EXACT,
        }
    }

    #[inline(always)]
    pub fn mark(self) -> Option<Mark> {
        match self.rate_field() {
            Self::IGNORED => Some(Mark::Ignored),
            field => field.checked_sub(Self::FIRST_FUNCTION).map(Mark::AllocatedBy),
        }
    }

    /// The same block with a mark. It must have been recorded exactly. A block that is ignored stays so.
    pub fn marked(self, mark: Mark) -> Self {
        let field = match mark {
            Mark::AllocatedBy(function) if self.mark() != Some(Mark::Ignored) => Self::FIRST_FUNCTION + function,
            _ => Self::IGNORED,
        };
        Self(self.0 & !(63 << 48) | u128::from(field % 64) << 48)
    }

    /// The same block, charged to other counters.
    pub fn charged_to(self, counters: CounterId) -> Self {
        Self(self.0 & !(u128::from(CounterId::LIMIT - 1) << 54) | u128::from(counters.0) << 54)
    }

    #[inline(always)]
    fn rate_field(self) -> u8 {
        (self.0 >> 48) as u8 % 64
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

    /// The slot is vacant until its low word is written, so that comes last. The machine is little-endian.
    #[inline(always)]
    fn store(&mut self, item: Self) {
        let words = std::ptr::from_mut(self).cast::<u64>();
        // SAFETY: a block is two words. Being volatile, the writes stay in this order.
        unsafe {
            words.write_volatile(0);
            words.add(1).write_volatile((item.0 >> 64) as u64);
            words.write_volatile(item.0 as u64);
        }
    }
}

#[inline(always)]
pub(super) fn hash(address: usize) -> u64 {
    spread(address as u64 >> 3)
}

#[inline(always)]
fn shard_index(address: usize) -> usize {
    (spread(address as u64 >> REGION_BITS) >> (u64::BITS - SHARD_BITS)) as usize
}

#[inline(always)]
fn add(shard: &mut Shard, block: Block) -> Result<Option<Block>, Unavailable> {
    shard.insert(block).map_err(|_| Unavailable)
}

/// The table could not grow, or its lock was abandoned.
pub struct Unavailable;

pub struct BlockTable {
    own: Shards,
    inherited: Option<InheritedBlocks>,
}

/// The blocks that a fork child got from its ancestors. They are in their profiles, and are kept only for a leak check,
/// because they may point to the child's own.
pub struct InheritedBlocks(Shards);

impl BlockTable {
    pub fn new(inherited: Option<InheritedBlocks>) -> Self {
        Self { own: Lock::array(|_| Shard::EMPTY), inherited }
    }

    /// Records a block. Returns the stale record of its address, if that was freed without our seeing it.
    #[inline(always)]
    pub fn insert(&self, block: Block, guard: &Guard) -> Result<Option<Block>, Unavailable> {
        let mut shard = self.own[shard_index(block.address())].lock(guard).ok_or(Unavailable)?;
        let stale = add(&mut shard, block)?;
        if stale.is_none() {
            filter::add(block.address());
        }
        Ok(stale)
    }

    #[inline(always)]
    pub fn remove(&self, address: usize, guard: &Guard) -> Result<Option<Block>, Unavailable> {
        let removed = self.own[shard_index(address)].lock(guard).ok_or(Unavailable)?.remove(address);
        if removed.is_some() {
            filter::remove(address);
        } else {
            self.remove_inherited(address, guard);
        }
        Ok(removed)
    }

    pub fn has_inherited(&self) -> bool {
        self.inherited.is_some()
    }

    #[inline(always)]
    pub fn remove_inherited(&self, address: usize, guard: &Guard) -> Option<Block> {
        self.inherited.as_ref()?.remove(address, guard)
    }

    /// Undoes [`Self::remove_inherited`].
    pub fn restore_inherited(&self, block: Block, guard: &Guard) -> Result<(), Unavailable> {
        let shard = self.inherited.as_ref().and_then(|inherited| inherited.0[shard_index(block.address())].lock(guard));
        add(&mut *shard.ok_or(Unavailable)?, block).map(drop)
    }

    /// Marks the block, own or inherited, that begins at `address`. Returns the block if there is one, and changes it only
    /// if it reaches as far as `inside`.
    pub fn mark(&self, address: usize, inside: usize, mark: Mark, guard: &Guard) -> Option<Block> {
        let marked = |block: Block| if block.contains(inside) { block.marked(mark) } else { block };
        self.all_shards().find_map(|shards| shards[shard_index(address)].lock(guard)?.change(address, marked))
    }

    /// Searches all the blocks, own and inherited, for the one that has `address`.
    pub fn search(&self, address: usize, guard: &Guard) -> Option<Block> {
        let mut shards = self.all_shards().flat_map(|shards| shards.iter());
        shards.find_map(|shard| shard.lock(guard)?.iter().find(|block| block.contains(address)))
    }

    fn all_shards(&self) -> impl Iterator<Item = &Shards> {
        [&self.own].into_iter().chain(self.inherited.as_ref().map(|inherited| &inherited.0))
    }

    /// Visits this process's own blocks, one shard at a time.
    pub fn each(&self, guard: &Guard, mut visit: impl FnMut(Block)) -> Result<(), Unavailable> {
        for shard in self.own.iter() {
            shard.lock(guard).ok_or(Unavailable)?.iter().for_each(&mut visit);
        }
        Ok(())
    }

    /// Gives the memory of this process's own records back. Their blocks then count as live, even once they are freed.
    pub fn forget_all(&self, guard: &Guard) {
        self.own.iter().filter_map(|shard| shard.lock(guard)).for_each(|mut shard| *shard = Shard::EMPTY);
    }

    /// Takes every lock. No other is taken while a shard is held, so this cannot deadlock.
    pub fn freeze(&self, guard: &Guard) -> FrozenBlocks<'_> {
        let inherited = self.inherited.as_ref().map(|inherited| inherited.0.each_ref().map(|shard| shard.lock(guard)));
        FrozenBlocks { own: self.own.each_ref().map(|shard| shard.lock(guard)), inherited }
    }

    /// Releases the shards that this thread's section holds.
    ///
    /// # Safety
    /// That section must never go on.
    pub unsafe fn recover(&self) {
        for shard in self.own.iter().chain(self.inherited.iter().flat_map(|inherited| inherited.0.iter())) {
            // SAFETY: as the caller promises.
            unsafe { shard.recover(|shard| _ = shard.mend()) };
        }
    }

    /// Turns a parent's table into what its child inherits. The shards are taken over as they are, so a first fork
    /// copies nothing. Also returns whether no record was lost.
    ///
    /// # Safety
    /// This must be the only thread of a fork child, and hold no lock.
    pub unsafe fn bequeath(&mut self) -> (InheritedBlocks, bool) {
        let inherited = self.inherited.take().unwrap_or_else(|| InheritedBlocks(Lock::array(|_| Shard::EMPTY)));
        let mut is_whole = true;
        for (newer, older) in self.own.iter().zip(inherited.0.iter()) {
            let [mut newer, mut older] = [newer, older].map(|lock| {
                // SAFETY: as the caller promises.
                let (mut shard, is_intact) = unsafe { lock.seize_after_fork() };
                is_whole &= is_intact || shard.mend();
                shard
            });
            if older.iter().next().is_none() {
                std::mem::swap(&mut *older, &mut *newer);
            } else {
                is_whole &= newer.iter().all(|block| add(&mut older, block).is_ok());
            }
        }
        (inherited, is_whole)
    }
}

impl InheritedBlocks {
    #[inline(never)]
    fn remove(&self, address: usize, guard: &Guard) -> Option<Block> {
        self.0[shard_index(address)].lock(guard)?.remove(address)
    }
}

/// All the records, which nobody can change while this lives. A shard whose lock was abandoned is `None`.
pub struct FrozenBlocks<'a> {
    own: [Option<Held<'a, Shard>>; SHARD_COUNT],
    inherited: Option<[Option<Held<'a, Shard>>; SHARD_COUNT]>,
}

impl FrozenBlocks<'_> {
    /// Returns false if a shard was in the middle of a change that will not be finished.
    pub fn is_whole(&self) -> bool {
        self.own.iter().chain(self.inherited.iter().flatten()).all(Option::is_some)
    }

    pub fn own(&self) -> impl Iterator<Item = Block> {
        self.own.iter().flatten().flat_map(|shard| shard.iter())
    }

    pub fn inherited(&self) -> impl Iterator<Item = Block> {
        self.inherited.iter().flatten().flatten().flat_map(|shard| shard.iter())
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
            prop_assert_eq!(block.mark(), None);
            for mark in [Mark::Ignored, Mark::AllocatedBy(0), Mark::AllocatedBy(14)] {
                let marked = block.marked(mark).charged_to(CounterId(7));
                prop_assert_eq!((marked.address(), marked.counters().0, marked.mark()), (address, 7, Some(mark)));
                prop_assert_eq!(marked.weight(), Weight::of(size, Rate::EXACT));
            }
        }
    }

    #[test]
    fn a_block_that_does_not_fit_is_refused() {
        assert_eq!(Block::new(1 << 48, 1, Rate::EXACT, CounterId(1)), None);
        assert_eq!(Block::new(16, 1 << 48, Rate::EXACT, CounterId(1)), None);
    }
}

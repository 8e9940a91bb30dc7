//! The blocks that a fork child got from its parent, kept only for a leak check: they may point to the child's own.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::blocks::{self, Block, SHARDS, Shard};
use super::probe_table::ProbeTable;
use crate::lock::{Held, Lock};
use crate::thread::Guard;

pub const SHARD_COUNT: usize = 1 << blocks::SHARD_BITS;

static INHERITED: [Lock<Shard>; SHARD_COUNT] = [const { Lock::new(ProbeTable::EMPTY) }; SHARD_COUNT];
static HAS_ANY: AtomicBool = AtomicBool::new(false);

/// Takes over the parent's shards as they are, so a first fork copies nothing. Returns whether no record was lost.
///
/// # Safety
/// This must be the only thread of a fork child, and hold no lock.
pub unsafe fn take_over_in_child() -> bool {
    HAS_ANY.store(true, Relaxed);
    let mut is_whole = true;
    for (newer, older) in SHARDS.iter().zip(&INHERITED) {
        let [mut newer, mut older] = [newer, older].map(|lock| {
            // SAFETY: as the caller promises.
            let (mut shard, is_intact) = unsafe { lock.seize_in_child() };
            is_whole &= is_intact || shard.mend(|one, other| one.address() == other.address());
            shard
        });
        let newer = std::mem::replace(&mut *newer, ProbeTable::EMPTY);
        if older.iter().next().is_none() {
            *older = newer;
        } else {
            is_whole &= newer.iter().all(|&block| add(&mut older, block));
        }
    }
    is_whole
}

fn add(shard: &mut Shard, block: Block) -> bool {
    shard.insert(block, |other| other.address() == block.address()).is_ok()
}

#[inline(always)]
pub fn remove(address: usize, guard: &Guard) -> Option<Block> {
    if HAS_ANY.load(Relaxed) { look_up_and_remove(address, guard) } else { None }
}

#[inline(never)]
fn look_up_and_remove(address: usize, guard: &Guard) -> Option<Block> {
    let mut shard = INHERITED[blocks::shard_index(address)].lock(guard)?;
    shard.remove(blocks::hash(address), |block| block.address() == address)
}

/// Undoes [`remove`], and returns whether it could.
pub fn restore(block: Block, guard: &Guard) -> bool {
    INHERITED[blocks::shard_index(block.address())].lock(guard).is_some_and(|mut shard| add(&mut shard, block))
}

/// The records of this process and those that it inherited, which nobody can change while this lives.
pub struct AllBlocks {
    own: [Option<Held<'static, Shard>>; SHARD_COUNT],
    inherited: [Option<Held<'static, Shard>>; SHARD_COUNT],
}

impl AllBlocks {
    /// Shards are leaves in the lock order, so nobody who holds one waits for another.
    pub fn lock(guard: &Guard) -> Self {
        let [own, inherited] = [&SHARDS, &INHERITED].map(|locks| locks.each_ref().map(|lock| lock.lock(guard)));
        Self { own, inherited }
    }

    /// False if a shard was in the middle of a change that will not be finished.
    pub fn is_whole(&self) -> bool {
        self.own.iter().chain(&self.inherited).all(Option::is_some)
    }

    pub fn own(&self) -> impl Iterator<Item = Block> {
        self.own.iter().flatten().flat_map(|shard| shard.iter().copied())
    }

    pub fn inherited(&self) -> impl Iterator<Item = Block> {
        self.inherited.iter().flatten().flat_map(|shard| shard.iter().copied())
    }
}

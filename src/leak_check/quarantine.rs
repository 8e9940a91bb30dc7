//! Handing freed blocks back to glibc only some frees later. It would give the same address to the very next request,
//! and a pointer that the program kept to the old block would then hide the loss of the new one.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicUsize, Ordering::*};

/// A held block has this in its second word, where glibc puts its own key to detect a double free.
const HELD_KEY: usize = 0xd1b5_4a32_d192_ed03;

struct Ring<const SLOTS: usize> {
    slots: [AtomicUsize; SLOTS],
    turn: AtomicUsize,
}

/// Each ring holds at most 4 MiB.
static SMALL: Ring<4096> = Ring::new();
static LARGE: Ring<64> = Ring::new();
const LARGEST_SMALL: u64 = 1 << 10;
const LARGEST: u64 = 64 << 10;

impl<const SLOTS: usize> Ring<SLOTS> {
    const fn new() -> Self {
        Self { slots: [const { AtomicUsize::new(0) }; SLOTS], turn: AtomicUsize::new(0) }
    }

    /// Puts `block` in the place of the oldest one, and returns that. Two threads that get the same turn only shorten a
    /// block's stay.
    #[inline(always)]
    fn exchange(&self, block: usize) -> usize {
        let turn = self.turn.load(Relaxed);
        self.turn.store(turn.wrapping_add(1), Relaxed);
        self.slots[turn % SLOTS].swap(block, AcqRel)
    }
}

fn key_word(block: usize) -> *mut usize {
    (block as *mut usize).wrapping_add(1)
}

/// Puts `block` in quarantine. Returns the block to free in its place, or zero.
///
/// # Safety
/// The block must be glibc's, and the program must have given it up.
#[inline(always)]
pub unsafe fn hold(block: usize, size: u64) -> usize {
    if size > LARGEST {
        return block;
    }
    // SAFETY: the smallest block has three words.
    unsafe { key_word(block).write(HELD_KEY) };
    if size <= LARGEST_SMALL { SMALL.exchange(block) } else { LARGE.exchange(block) }
}

/// Returns whether `block` was being held, and now has to be freed. The program is freeing it twice, and glibc must get
/// to see that.
///
/// # Safety
/// glibc must have handed out the address.
#[inline(always)]
pub unsafe fn take_back(block: usize) -> bool {
    let take =
        |slot: &AtomicUsize| slot.load(Relaxed) == block && slot.compare_exchange(block, 0, AcqRel, Relaxed).is_ok();
    // SAFETY: as the caller promises.
    let has_key = unsafe { key_word(block).read_unaligned() } == HELD_KEY;
    has_key && SMALL.slots.iter().chain(&LARGE.slots).any(take)
}

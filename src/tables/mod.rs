//! What is recorded. The stack table is in shared memory, and the rest is private.
//!
//! Anything in shared memory may have been overwritten by a reader, so no address or length is ever taken from there.

pub mod backing;
pub mod blocks;
pub mod filter;
pub mod inherited;
pub mod ledger;
pub mod marks;
pub mod probe_table;
pub mod shared;
pub mod stacks;

/// Spreads a word's bits into the high ones, which is where the tables take their indexes from.
#[inline(always)]
pub const fn spread(word: u64) -> u64 {
    word.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[cfg(test)]
mod tests;

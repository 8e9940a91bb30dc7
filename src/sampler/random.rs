//! A thread's random numbers.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Rate;

const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// Where each thread's seed comes from.
static SEEDS: AtomicU64 = AtomicU64::new(0);

/// SplitMix64. Zero means that it has no seed yet.
#[derive(Default)]
pub struct Random(Cell<u64>);

impl Random {
    /// Starts the process's seeds afresh, and this generator with them.
    pub fn reseed_process(&self, entropy: u64) {
        SEEDS.fetch_xor(scramble(entropy), Relaxed);
        self.0.set(0);
    }

    #[cfg(test)]
    pub fn seeded(seed: u64) -> Self {
        Self(Cell::new(scramble(seed) | 1))
    }

    pub fn next(&self) -> u64 {
        if self.0.get() == 0 {
            self.0.set(scramble(SEEDS.fetch_add(GOLDEN_RATIO, Relaxed)));
        }
        self.0.set(self.0.get().wrapping_add(GOLDEN_RATIO));
        scramble(self.0.get())
    }

    /// An exponential variate with the rate's mean, rounded down: -ln(u) * 2^rate, for a uniform u.
    #[inline(never)]
    pub fn exponential(&self, rate: Rate) -> u64 {
        /// ln 2, with 32 bits of fraction.
        const LN_2: u128 = 0xb172_17f8;
        let minus_log2 = (64 << FRACTION_BITS) - log2(self.next() | 1);
        ((u128::from(minus_log2) * LN_2) << rate.0 >> (32 + FRACTION_BITS)) as u64
    }
}

fn scramble(word: u64) -> u64 {
    let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}

const FRACTION_BITS: u32 = 44;

/// log2 of a non-zero `value`, with [`FRACTION_BITS`] of fraction. Each squaring of the mantissa yields one bit.
fn log2(value: u64) -> u64 {
    let mut mantissa = value << value.leading_zeros();
    (0..FRACTION_BITS).fold(u64::from(value.ilog2()), |log, _| {
        let square = ((u128::from(mantissa) * u128::from(mantissa)) >> 64) as u64;
        let bit = square >> 63;
        mantissa = square << (1 - bit);
        log << 1 | bit
    })
}

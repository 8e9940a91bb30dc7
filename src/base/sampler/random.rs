//! A thread's random numbers.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Rate;

const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// Where each thread's seed comes from.
static SEEDS: AtomicU64 = AtomicU64::new(0);

/// A SplitMix64 generator. A state of zero means that it has no seed yet.
#[derive(Default)]
pub struct Random(Cell<u64>);

impl Random {
    /// Starts the process's seeds afresh, and this generator with them.
    pub fn reseed_process(&self, seed: u64) {
        SEEDS.store(scramble(seed), Relaxed);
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
        (minus_ln(self.next() | 1) << rate.0 >> POINT) as u64
    }
}

/// SplitMix64's finaliser, in which each bit of `word` changes half of the result's.
pub fn scramble(word: u64) -> u64 {
    let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}

/// Logarithms have this many bits of fraction.
const POINT: u32 = 62;

/// -ln(value / 2^64). With the value shifted up to m in [1/2, 1), -ln m is 2 atanh z for z = (1 - m) / (1 + m), which
/// is at most 1/3. So each term of the series z + z^3/3 + z^5/5 + ... adds three bits.
fn minus_ln(value: u64) -> u128 {
    const ONE: u64 = 1 << POINT;
    const LN_2: u64 = 0x2c5c_85fd_f473_de6b;
    const TERMS: u64 = 12;
    let mantissa = value << value.leading_zeros() >> (u64::BITS - POINT);
    let z = ((u128::from(ONE - mantissa) << POINT) / u128::from(ONE + mantissa)) as u64;
    let times = |a: u64, b: u64| ((u128::from(a) * u128::from(b)) >> POINT) as u64;
    let series = (0..TERMS).rev().fold(0, |sum, term| ONE / (2 * term + 1) + times(sum, times(z, z)));
    u128::from(value.leading_zeros()) * u128::from(LN_2) + u128::from(2 * times(z, series))
}

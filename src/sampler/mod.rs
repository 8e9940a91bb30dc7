//! Which allocations are recorded, and what each stands for. docs/estimator.md derives it.
//!
//! All arithmetic is on integers: a program may trap on floating-point exceptions, or test its flags.

mod gap;
pub mod policy;
mod random;
mod weight;

pub use gap::{ENDLESS, Gap, Suspended};
pub use random::Random;
pub use weight::Weight;

/// The base-2 logarithm of the mean number of bytes between samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rate(pub u8);

impl Rate {
    /// Every allocation is recorded, and stands for itself.
    pub const EXACT: Self = Self(0);
    /// What `auto` widens to: 512 KiB.
    pub const WIDE: Self = Self(19);
    pub const WIDEST: Self = Self(40);
}

#[cfg(test)]
mod tests;

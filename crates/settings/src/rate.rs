//! The sampling rate.

/// The base-2 logarithm of the mean number of bytes between samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rate(pub u8);

impl Rate {
    /// Every allocation is recorded, and stands for itself.
    pub const EXACT: Self = Self(0);
    /// The rate that `auto` widens to: 512 KiB.
    pub const WIDE: Self = Self(19);
    pub const WIDEST: Self = Self(40);
}

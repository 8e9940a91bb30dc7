//! The call that a thread is making to the next allocator. Calls that the allocator makes meanwhile are part of it, and are
//! not counted again.
//!
//! A signal handler may leave that call for good, so this is only a claim. Whoever finds it checks it against the stack.

/// The call's address on the stack, with flags in its low bits. Trampolines write this word too, without flags.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct OuterCall(usize);

const IS_SAMPLED: usize = 1;
const HOLDS_RECORD: usize = 2;

impl OuterCall {
    pub const NONE: Self = Self(0);

    /// A call `holds_record` if it has taken the record of the block that it reallocates.
    #[inline(always)]
    pub fn new(address: usize, is_sampled: bool, holds_record: bool) -> Self {
        Self(address | if is_sampled { IS_SAMPLED } else { 0 } | if holds_record { HOLDS_RECORD } else { 0 })
    }

    #[inline(always)]
    pub fn address(self) -> usize {
        self.0 & !7
    }

    pub fn holds_record(self) -> bool {
        self.0 & HOLDS_RECORD != 0
    }

    /// Whether a figure may be wrong if the call never returns.
    pub fn is_recorded(self) -> bool {
        self.0 & (IS_SAMPLED | HOLDS_RECORD) != 0
    }
}

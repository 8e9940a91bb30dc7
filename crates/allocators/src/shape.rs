//! What an allocator function does to the heap, and which of its arguments say so. Numbers are positions of arguments.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Returns a new block, or null.
    Allocate { size: Size },
    /// Returns 0 after storing a new block through a pointer.
    AllocateInto { pointer: u8, size: Size },
    /// Returns a block that replaces the old one. Null leaves the old one, unless the size was 0.
    Reallocate { block: u8, size: Size },
    /// Returns 0 after replacing the block that a pointer points to.
    ReallocateInto { pointer: u8, size: Size },
    /// Tries to change a block's size where it lies, and returns the size that it then has.
    Resize { block: u8, size: Size },
    /// Frees a block.
    Release { block: u8 },
}

/// How the arguments give the number of bytes that are asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    /// One argument is the size, as for `malloc`.
    Argument(u8),
    /// Two arguments are multiplied, as for `calloc`.
    Product(u8, u8),
    /// The block is a copy of a string, as for `strdup`.
    Text { text: u8 },
    /// The block is a copy of the start of a string, as for `strndup`.
    TextWithin { text: u8, limit: u8 },
}

impl Shape {
    pub const MALLOC: Self = Self::Allocate { size: Size::Argument(0) };
    pub const CALLOC: Self = Self::Allocate { size: Size::Product(0, 1) };
    pub const MEMALIGN: Self = Self::Allocate { size: Size::Argument(1) };
    pub const POSIX_MEMALIGN: Self = Self::AllocateInto { pointer: 0, size: Size::Argument(2) };
    pub const REALLOC: Self = Self::Reallocate { block: 0, size: Size::Argument(1) };
    pub const REALLOCARRAY: Self = Self::Reallocate { block: 0, size: Size::Product(1, 2) };
    pub const STRDUP: Self = Self::Allocate { size: Size::Text { text: 0 } };
    pub const STRNDUP: Self = Self::Allocate { size: Size::TextWithin { text: 0, limit: 1 } };
    pub const FREE: Self = Self::Release { block: 0 };

    /// The argument with the block that the call may free.
    #[inline(always)]
    pub fn block(self) -> Option<u8> {
        match self {
            Self::Reallocate { block, .. } | Self::Resize { block, .. } | Self::Release { block } => Some(block),
            Self::Allocate { .. } | Self::AllocateInto { .. } | Self::ReallocateInto { .. } => None,
        }
    }

    /// Returns `None` for a function that only frees.
    #[inline]
    pub fn size(self) -> Option<Size> {
        match self {
            Self::Allocate { size } | Self::AllocateInto { size, .. } | Self::ReallocateInto { size, .. } => Some(size),
            Self::Reallocate { size, .. } | Self::Resize { size, .. } => Some(size),
            Self::Release { .. } => None,
        }
    }
}

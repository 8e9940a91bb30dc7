//! An allocator function as data: its name, what its arguments mean, and where calls to it go.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// The first four integer arguments of a call, whether or not the function has that many.
pub type Arguments = [usize; 4];

/// Code that is jumped to with the caller's own arguments.
pub type Stub = unsafe extern "C" fn();

/// The stubs rely on the order of the first two fields.
#[repr(C)]
pub struct Entry {
    /// Where the exported symbol jumps to, for the entries that have a choice.
    dispatch: AtomicPtr<()>,
    /// The function that does the work.
    next: AtomicPtr<()>,
    pub name: &'static CStr,
    pub shape: Shape,
}

/// What a function does to the heap. Numbers are positions of arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// Returns a new block, or null.
    Allocate {
        size: Size,
    },
    /// Returns 0 after storing a new block through a pointer.
    AllocateInto {
        pointer: u8,
        size: Size,
    },
    /// Returns a block that replaces the old one. Null leaves the old one, unless the size was 0.
    Reallocate {
        block: u8,
        size: Size,
    },
    /// Tries to change a block's size where it lies, and returns the size that it then has.
    Resize {
        block: u8,
        size: Size,
    },
    Release {
        block: u8,
    },
}

impl Shape {
    /// The block that the call may end.
    #[inline(always)]
    pub fn block(self) -> Option<u8> {
        match self {
            Self::Reallocate { block, .. } | Self::Resize { block, .. } | Self::Release { block } => Some(block),
            Self::Allocate { .. } | Self::AllocateInto { .. } => None,
        }
    }

    pub fn size(self) -> Option<Size> {
        match self {
            Self::Allocate { size } | Self::AllocateInto { size, .. } => Some(size),
            Self::Reallocate { size, .. } | Self::Resize { size, .. } => Some(size),
            Self::Release { .. } => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Size {
    Argument(u8),
    Product(u8, u8),
    /// That of a copy of a string.
    Text {
        text: u8,
    },
    TextWithin {
        text: u8,
        limit: u8,
    },
}

impl Size {
    #[inline(always)]
    pub fn of(self, arguments: &Arguments) -> u64 {
        match self {
            Self::Argument(size) => argument(arguments, size) as u64,
            Self::Product(count, size) => argument(arguments, count).saturating_mul(argument(arguments, size)) as u64,
            Self::Text { text } => copy_size(argument(arguments, text), usize::MAX),
            Self::TextWithin { text, limit } => copy_size(argument(arguments, text), argument(arguments, limit)),
        }
    }
}

fn copy_size(text: usize, limit: usize) -> u64 {
    // SAFETY: the function that was called is about to read as much. Some accept a null pointer.
    if text == 0 { 0 } else { unsafe { libc::strnlen(text as *const _, limit) as u64 + 1 } }
}

#[inline(always)]
pub fn argument(arguments: &Arguments, position: u8) -> usize {
    arguments[usize::from(position) % arguments.len()]
}

impl Entry {
    /// Until the next allocator is known, every call goes to `slow`.
    pub const fn new(name: &'static CStr, shape: Shape, slow: Stub) -> Self {
        Self { dispatch: AtomicPtr::new(slow as *mut ()), next: AtomicPtr::new(slow as *mut ()), name, shape }
    }

    pub fn next(&self) -> usize {
        self.next.load(Relaxed) as usize
    }

    pub fn set_next(&self, function: usize) {
        self.next.store(function as *mut (), Relaxed);
    }

    pub fn dispatch_to(&self, code: usize) {
        self.dispatch.store(code as *mut (), Relaxed);
    }

    /// # Safety
    /// The next allocator must be known, and the arguments valid for its function.
    #[inline(always)]
    pub unsafe fn forward(&self, [first, second, third, fourth]: Arguments) -> usize {
        type Function = unsafe extern "C-unwind" fn(usize, usize, usize, usize) -> usize;
        // SAFETY: the ABI passes these in registers, so a function ignores those that it does not have.
        unsafe { std::mem::transmute::<usize, Function>(self.next())(first, second, third, fourth) }
    }
}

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
    Release {
        block: u8,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Size {
    Argument(u8),
    Product(u8, u8),
}

impl Size {
    #[inline(always)]
    pub fn of(self, arguments: &Arguments) -> u64 {
        match self {
            Self::Argument(size) => argument(arguments, size) as u64,
            Self::Product(count, size) => argument(arguments, count).saturating_mul(argument(arguments, size)) as u64,
        }
    }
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

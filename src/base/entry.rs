//! An allocator function as data: its name, what its arguments mean, and where calls to it go.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use heapprof_allocators::{Shape, Size};

use crate::arch::{self, Caller, Stub};
use crate::loader::Next;

/// The first four integer arguments of a call, whether or not the function has that many.
pub type Arguments = [usize; 4];

/// Any allocator function. The ABI passes these arguments in registers, so a function ignores those that it lacks.
type Function = unsafe extern "C-unwind" fn(usize, usize, usize, usize) -> usize;

/// What a slow stub jumps to. The arguments must be valid for the entry's function.
pub type SlowPath = unsafe extern "C-unwind" fn(usize, usize, usize, usize, &Entry, Caller) -> usize;

/// The word that a dispatching stub jumps through.
#[repr(transparent)]
pub struct Dispatch(AtomicPtr<()>);

impl Dispatch {
    pub const fn new(code: *const ()) -> Self {
        Self(AtomicPtr::new(code.cast_mut()))
    }

    /// # Safety
    /// The code at that address must do the job of the function whose stub this is.
    pub unsafe fn set(&self, code: usize) {
        self.0.store(code as *mut (), Relaxed);
    }
}

/// How a call came to us.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Hook,
    /// It came through `heapprof_malloc` or a sibling.
    Api,
}

#[repr(C)]
pub struct Entry {
    /// Where calls go first, for the entries whose stub has a choice.
    pub dispatch: Dispatch,
    /// The function that does the work.
    pub next: Next<Function>,
    pub shape: Shape,
    pub route: Route,
}

const _: () = assert!(std::mem::offset_of!(Entry, next) == arch::NEXT_OFFSET);

impl Entry {
    /// Every call goes to `first` until the entry is told otherwise.
    ///
    /// # Safety
    /// Both `first` and any function of this name must take arguments of this shape.
    pub const unsafe fn new(name: &'static CStr, shape: Shape, route: Route, first: Stub) -> Self {
        // SAFETY: as the caller promises.
        let next = unsafe { Next::new(name, first as *const ()) };
        Self { dispatch: Dispatch::new(first as *const ()), next, shape, route }
    }

    /// Lets calls go straight to the next function, for when they are counted further down or not at all.
    pub fn pass_through(&self) {
        // SAFETY: the next function is the one that does the job.
        unsafe { self.dispatch.set(self.next.address()) };
    }

    /// # Safety
    /// The next allocator must be known, and the arguments valid for its function.
    #[inline(always)]
    pub unsafe fn forward(&self, [first, second, third, fourth]: Arguments) -> usize {
        // SAFETY: an entry always has a function or a stand-in, and the caller vouches for the arguments.
        unsafe { self.next.get().unwrap_unchecked()(first, second, third, fourth) }
    }
}

#[inline(always)]
pub fn argument(arguments: &Arguments, position: u8) -> usize {
    arguments[usize::from(position) % arguments.len()]
}

/// The number of bytes that a call asks for.
///
/// # Safety
/// The arguments must be valid for a function with this `size`, since a string among them is read.
#[inline(always)]
pub unsafe fn requested_bytes(size: Size, arguments: &Arguments) -> u64 {
    let argument = |position| argument(arguments, position);
    // SAFETY: the function that was called is about to read as much. Some accept a null pointer.
    let copy_size = |text, limit| if text == 0 { 0 } else { unsafe { libc::strnlen(text as *const _, limit) + 1 } };
    let bytes = match size {
        Size::Argument(size) => argument(size),
        Size::Product(count, size) => argument(count).saturating_mul(argument(size)),
        Size::Text { text } => copy_size(argument(text), usize::MAX),
        Size::TextWithin { text, limit } => copy_size(argument(text), argument(limit)),
    };
    bytes as u64
}

//! Ends the command with a message and status 1 when memory runs out. Rust's own handler would abort, with a core dump.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{self, Write};

use rustix::process::{Resource, getrlimit};

#[global_allocator]
static ALLOCATOR: ExitWhenFull = ExitWhenFull;

struct ExitWhenFull;

// SAFETY: every call goes to the system's allocator unchanged, and its result comes back unchanged or not at all.
unsafe impl GlobalAlloc for ExitWhenFull {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as the caller promises.
        or_exit(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as the caller promises.
        or_exit(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as the caller promises.
        or_exit(unsafe { System.realloc(block, layout, size) }, size)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as the caller promises.
        unsafe { System.dealloc(block, layout) }
    }
}

#[inline]
fn or_exit(block: *mut u8, size: usize) -> *mut u8 {
    if block.is_null() { exit(size) } else { block }
}

/// Nothing here may allocate, or run an exit handler that could.
#[cold]
fn exit(size: usize) -> ! {
    let mut out = io::stderr().lock();
    _ = write!(out, "heapprof: out of memory: cannot allocate {size} bytes");
    for (resource, option) in [(Resource::As, 'v'), (Resource::Data, 'd')] {
        if let Some(limit) = getrlimit(resource).current {
            _ = write!(out, "; `ulimit -{option}` is {} KiB", limit >> 10);
        }
    }
    _ = writeln!(out);
    // SAFETY: `_exit` takes no pointers, and does not return.
    unsafe { libc::_exit(1) }
}

//! The ways out of a process that need a hook: `_exit` and `_Exit` run no handler, and `exit` may come from any thread.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::next;
use crate::{arch, lifecycle};

type Exit = unsafe extern "C-unwind" fn(c_int) -> !;

static NEXT_EXIT: AtomicUsize = AtomicUsize::new(0);
static NEXT_EXIT_AT_ONCE: AtomicUsize = AtomicUsize::new(0);

/// Takes the loader's lock, which a signal handler that calls `_exit` could not.
pub fn resolve() {
    NEXT_EXIT.store(next::function(c"exit").unwrap_or(0), Relaxed);
    NEXT_EXIT_AT_ONCE.store(next::function(c"_exit").unwrap_or(0), Relaxed);
}

#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C-unwind" fn exit(status: c_int) -> ! {
    lifecycle::start_if_needed();
    lifecycle::exit::begin();
    // SAFETY: the caller's contract is exit's own.
    unsafe { leave_through(&NEXT_EXIT, status) }
}

#[cfg_attr(not(test), unsafe(no_mangle))]
pub unsafe extern "C-unwind" fn _exit(status: c_int) -> ! {
    lifecycle::exit::finish();
    // SAFETY: _exit has no preconditions.
    unsafe { leave_through(&NEXT_EXIT_AT_ONCE, status) }
}

#[cfg_attr(not(test), unsafe(export_name = "_Exit"))]
unsafe extern "C-unwind" fn iso_exit(status: c_int) -> ! {
    lifecycle::exit::finish();
    // SAFETY: as in `_exit`, which is the same function in glibc.
    unsafe { leave_through(&NEXT_EXIT_AT_ONCE, status) }
}

unsafe fn leave_through(next: &AtomicUsize, status: c_int) -> ! {
    // SAFETY: `resolve` stored a function of this type, or nothing.
    if let Some(function) = unsafe { std::mem::transmute::<usize, Option<Exit>>(next.load(Relaxed)) } {
        // SAFETY: the caller's contract is that function's.
        unsafe { function(status) }
    }
    loop {
        // SAFETY: exit_group takes no pointers.
        unsafe { arch::syscall(libc::SYS_exit_group, [status as usize, 0, 0, 0, 0, 0]) };
    }
}

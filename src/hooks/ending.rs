//! The ways out of a process that need a hook: `_exit` and `_Exit` run no handler, and `exit` may come from any thread.
//! A leak check also needs the registers of whoever calls them.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::next;
use crate::arch::{self, Spilled, spilling_stub};
use crate::leak_check::departure::{self, Departure};
use crate::lifecycle;

type Exit = unsafe extern "C-unwind" fn(c_int) -> !;

static NEXT_EXIT: AtomicUsize = AtomicUsize::new(0);
static NEXT_QUICK_EXIT: AtomicUsize = AtomicUsize::new(0);
static NEXT_EXIT_AT_ONCE: AtomicUsize = AtomicUsize::new(0);

/// Takes the loader's lock, which a signal handler that calls `_exit` could not.
pub fn resolve() {
    NEXT_EXIT.store(next::function(c"exit").unwrap_or(0), Relaxed);
    NEXT_QUICK_EXIT.store(next::function(c"quick_exit").unwrap_or(0), Relaxed);
    NEXT_EXIT_AT_ONCE.store(next::function(c"_exit").unwrap_or(0), Relaxed);
}

spilling_stub!(exported_exit as "exit", exit);
spilling_stub!(exported_quick_exit as "quick_exit", quick_exit);
spilling_stub!(posix_exit as "_exit", exit_at_once);
// It is the same function in glibc.
spilling_stub!(iso_exit as "_Exit", exit_at_once);

/// Does what the program's own call to `_exit` would.
pub fn _exit(status: c_int) -> ! {
    spilling_stub!(spilling, exit_at_once);
    // SAFETY: the stub takes `_exit`'s argument, and that has no preconditions.
    unsafe { std::mem::transmute::<super::entry::Stub, Exit>(spilling)(status) }
}

pub unsafe extern "C-unwind" fn exit(status: c_int, _: usize, spilled: &Spilled) -> ! {
    begin(spilled);
    // SAFETY: the caller's contract is exit's own.
    unsafe { leave_through(&NEXT_EXIT, status) }
}

pub unsafe extern "C-unwind" fn quick_exit(status: c_int, _: usize, spilled: &Spilled) -> ! {
    begin(spilled);
    // SAFETY: the caller's contract is quick_exit's own.
    unsafe { leave_through(&NEXT_QUICK_EXIT, status) }
}

fn begin(spilled: &Spilled) {
    lifecycle::start_if_needed();
    lifecycle::exit::begin();
    departure::note_exit_call(spilled);
}

unsafe extern "C-unwind" fn exit_at_once(status: c_int, _: usize, spilled: &Spilled) -> ! {
    let status = lifecycle::exit::finish(status, Departure::Direct(spilled));
    // SAFETY: _exit has no preconditions.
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

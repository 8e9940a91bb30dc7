//! The slow paths that trampolines lead to.

use std::mem::MaybeUninit;

use super::intercept::{self, Allocation};
use super::preload;
use crate::arch::{Caller, framed_stubs, throwing_stub};
use crate::base::entry::{Arguments, Entry, requested_bytes};
use crate::base::thread;
use crate::redirect::SlowPaths;

pub static SLOW_PATHS: SlowPaths = SlowPaths { usual: intercept::any, throwing, framed: framed_stubs!(on_unwind) };

/// A personality routine that ends the suspension of the countdown when an exception passes. It asks the unwinder
/// nothing, so it suits a program that carries its own.
extern "C" fn on_unwind(_version: i32, actions: i32) -> i32 {
    const CLEANUP_PHASE: i32 = 2;
    const CONTINUE_UNWIND: i32 = 8;
    if actions & CLEANUP_PHASE != 0 {
        thread::current().gap.discard();
    }
    CONTINUE_UNWIND
}

/// The frame of [`throwing`].
#[repr(C, align(16))]
struct ThrowingCall<'call> {
    arguments: Arguments,
    allocation: MaybeUninit<Allocation<'call>>,
}

// This does what `intercept::any` does for a function that returns a new block.
throwing_stub!(throwing, ThrowingCall<'static>, begin, finish, on_unwind);

/// Begins the allocation, and returns the function to call.
unsafe extern "C" fn begin<'call>(call: &mut ThrowingCall<'call>, entry: &Entry, caller: Caller<'call>) -> usize {
    // SAFETY: the stub passes the function's own arguments.
    let size = entry.shape.size().map_or(0, |size| unsafe { requested_bytes(size, &call.arguments) });
    call.allocation.write(Allocation::begin(preload::session(), entry.route, size, caller));
    entry.next.address()
}

unsafe extern "C" fn finish(call: &ThrowingCall, block: usize) -> usize {
    // SAFETY: `begin` came first.
    unsafe { call.allocation.assume_init() }.finish(block);
    block
}

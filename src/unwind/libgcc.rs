//! `unwinder:libgcc`: the system's unwinder, through the `backtrace` crate.

#![allow(unsafe_code)]

use heapprof_format::table::layout::Frame;

use super::stack::CheckedStack;
use super::{cache, learn, modules};
use crate::arch::Caller;
use crate::arch::rule::Kind;
use crate::thread::{self, Guard};
use crate::{sys, unwind::StackMemory};

/// Fills `frames` from `caller` outwards, leaving out our own, and returns how many there are.
#[cold]
pub fn walk(caller: Caller, frames: &mut [Frame], guard: &Guard) -> usize {
    let mut memory = CheckedStack::around(caller.sp);
    let first = memory.read(caller.sp);
    let (mut depth, mut has_begun, mut was_interrupted) = (0, false, false);
    let visit = |frame: &backtrace::Frame| {
        has_begun |= Some(frame.ip() as usize) == first;
        let address = (frame.ip() as usize).wrapping_sub(usize::from(!was_interrupted));
        let Some((frame, rule)) = cache::get(address).or_else(|| learn(address, &mut memory, guard)) else {
            return false;
        };
        let Some(slot) = frames.get_mut(depth) else { return false };
        *slot = frame;
        depth += usize::from(has_begun && !modules::is_own(frame));
        was_interrupted = rule.kind() == Kind::Signal;
        true
    };
    // SAFETY: libgcc's unwinder does its own locking. The crate's lock would only add a thread-local.
    sys::keeping_errno(|| thread::current().own_work(|| unsafe { backtrace::trace_unsynchronized(visit) }));
    depth
}

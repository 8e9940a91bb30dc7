//! Keeping reallocations and the census apart. A block has no record while it is being reallocated, so the pointers in
//! it would be missed.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use super::threads;
use crate::base::outer_call::OuterCall;
use crate::base::{exclusive, thread};
use crate::sys::process;

#[derive(Default)]
pub struct ReallocBarrier {
    under_way: AtomicUsize,
    is_closed: AtomicBool,
}

/// A reallocation is under way while this lives.
pub struct Reallocating<'a>(&'a ReallocBarrier);

/// No reallocation begins while this lives.
pub(super) struct Closed<'a> {
    barrier: &'a ReallocBarrier,
    /// This is false if a reallocation that had begun did not end, as when its thread is in a signal handler.
    pub is_clear: bool,
}

impl ReallocBarrier {
    /// Begins a reallocation, after waiting while the barrier is closed.
    pub fn enter(&self) -> Reallocating<'_> {
        loop {
            self.under_way.fetch_add(1, SeqCst);
            let reallocating = Reallocating(self);
            // A call from inside the allocator is part of one that the check is waiting for.
            if !self.is_closed.load(SeqCst)
                || thread::current().outer_call.get() != OuterCall::NONE
                || exclusive::is_running()
            {
                return reallocating;
            }
            drop(reallocating);
            process::sleep(1_000_000);
        }
    }

    pub(super) fn close(&self) -> Closed<'_> {
        self.is_closed.store(true, SeqCst);
        Closed { barrier: self, is_clear: threads::wait_until(|| self.under_way.load(SeqCst) == 0) }
    }
}

impl Drop for Reallocating<'_> {
    fn drop(&mut self) {
        // A signal handler may have forked in between, and the child has a new barrier in this one's place.
        _ = self.0.under_way.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
    }
}

impl Drop for Closed<'_> {
    fn drop(&mut self) {
        self.barrier.is_closed.store(false, SeqCst);
    }
}

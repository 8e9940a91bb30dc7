//! The slow path of every allocator function: deciding what to record, around the call to the next allocator.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use heapprof_allocators::Shape;

use super::{bootstrap, preload};
use crate::arch::Caller;
use crate::base::entry::{Arguments, Entry, Route, argument, requested_bytes};
use crate::base::sampler::{Rate, Suspended};
use crate::base::thread;
use crate::session::{self, Session};
use crate::stacks::interpreter;
use crate::tables::filter::Hint;
use crate::tables::ledger::CounterId;
use crate::tables::policy;

/// Where the hooks count the bytes that go by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Counting {
    InStubs,
    /// This is for an allocator whose functions may call one another through our hooks, which would count a block
    /// twice.
    InSlowPath,
    /// With `scope:explicit` the hooks count nothing, and only watch for frees.
    ApiOnly,
}

static COUNTING: AtomicU8 = AtomicU8::new(Counting::InStubs as u8);

/// Sets where bytes are counted. If it is called more than once, the variant that [`Counting`] lists last wins.
pub fn set_counting(counting: Counting) {
    COUNTING.fetch_max(counting as u8, Relaxed);
}

/// The slow path for an entry of any shape.
///
/// # Safety
/// The arguments must be valid for the entry's function.
pub unsafe extern "C-unwind" fn any(
    first: usize,
    second: usize,
    third: usize,
    fourth: usize,
    entry: &Entry,
    caller: Caller,
) -> usize {
    // SAFETY: as the caller promises.
    unsafe { intercept(entry, entry.shape, entry.route, [first, second, third, fourth], caller) }
}

/// Forwards one call, and records what it allocates and frees. `shape` and `route` are the entry's. Given as constants,
/// they compile to code for that function alone.
///
/// # Safety
/// The arguments must be valid for the entry's function.
#[inline(always)]
pub unsafe fn intercept(entry: &Entry, shape: Shape, route: Route, arguments: Arguments, caller: Caller) -> usize {
    let session = preload::session();
    let old_block = shape.block().map_or(0, |block| argument(&arguments, block));
    let hint = if old_block == 0 { Hint::NONE } else { Hint::of(old_block) };
    if session.is_none() && preload::next_allocator().is_none() || hint.may_be_watched() && bootstrap::owns(old_block) {
        // SAFETY: as the caller promises.
        return unsafe { bootstrap::serve(entry, arguments) };
    }
    if let Some(session) = session.filter(|_| hint.may_be_watched()) {
        session.recorder.freeing_watched(old_block);
    }
    let recorder_of_old_block = session.filter(|_| hint.may_be_recorded()).map(|session| &session.recorder);
    // SAFETY: as the caller promises.
    let (forward, bytes) =
        (|| unsafe { entry.forward(arguments) }, |size| unsafe { requested_bytes(size, &arguments) });

    match shape {
        Shape::Release { .. } => {
            if let Some(recorder) = recorder_of_old_block {
                recorder.freeing(old_block);
            }
            forward()
        }
        Shape::Allocate { size } => {
            let allocation = Allocation::begin(session, route, bytes(size), caller);
            let block = forward();
            allocation.finish(block);
            block
        }
        Shape::AllocateInto { pointer, size } => {
            let allocation = Allocation::begin(session, route, bytes(size), caller);
            let status = forward();
            // SAFETY: on success the allocator has just written through the pointer.
            let stored = || unsafe { *(argument(&arguments, pointer) as *const usize) };
            allocation.finish(if status as i32 == 0 { stored() } else { 0 });
            status
        }
        Shape::Reallocate { size, .. } | Shape::Resize { size, .. } => {
            let size = bytes(size);
            let detached = recorder_of_old_block.and_then(|recorder| recorder.detach(old_block));
            let mut allocation = Allocation::begin(session, route, size, caller);
            let located = session.and_then(|session| allocation.locate_before_moving(session));
            let result = forward();
            let block = match shape {
                Shape::Resize { .. } if result as u64 >= size => old_block,
                Shape::Resize { .. } => 0,
                _ => result,
            };
            if let Some(old) = detached
                && let Some(Session { recorder, .. }) = session::current()
            {
                if block == 0 && size != 0 { recorder.reattach(old) } else { recorder.freed(old) }
            }
            allocation.finish_at(block, located);
            result
        }
    }
}

/// An allocation that the next allocator is serving.
#[derive(Clone, Copy)]
pub struct Allocation<'call> {
    size: u64,
    /// This is `None` unless the allocation is sampled.
    rate: Option<Rate>,
    caller: Caller<'call>,
    suspended: Suspended,
}

impl<'call> Allocation<'call> {
    #[inline(always)]
    pub fn begin(session: Option<&Session>, route: Route, size: u64, caller: Caller<'call>) -> Self {
        let rate = session.and_then(|session| spend(session, route, size));
        Self { size, rate, caller, suspended: thread::current().gap.suspend() }
    }

    /// An interpreter's frames are read before a reallocation, since their names may be in the very block that moves.
    #[inline(always)]
    fn locate_before_moving(&mut self, Session { recorder, .. }: &Session) -> Option<CounterId> {
        self.rate.filter(|_| interpreter::is_present())?;
        let located = policy::admits_sample(&recorder.tables.shared).then(|| recorder.locate(self.caller)).flatten();
        self.rate = located.and(self.rate);
        located
    }

    /// Records the allocation if it is sampled. `block` is zero if the allocation failed. Returns whether the allocator
    /// called one of our hooks.
    #[inline(always)]
    pub fn finish(self, block: usize) -> bool {
        self.finish_at(block, None)
    }

    #[inline(always)]
    fn finish_at(self, block: usize, located: Option<CounterId>) -> bool {
        let called_a_hook = thread::current().gap.resume(self.suspended);
        if let Some(rate) = self.rate
            && block != 0
            && let Some(session) = session::current()
            && policy::admits_sample(&session.recorder.tables.shared)
            && session.recorder.allocated(block, self.size, rate, self.caller, located)
        {
            session.on_threshold();
        }
        called_a_hook
    }
}

/// Takes an allocation off the thread's countdown. If it is sampled, returns the rate to weigh it by.
#[inline(always)]
fn spend(session: &Session, route: Route, size: u64) -> Option<Rate> {
    let (thread, tables) = (thread::current(), &session.recorder.tables);
    let is_explicit = || route == Route::Api && COUNTING.load(Relaxed) == Counting::ApiOnly as u8;
    if thread.gap.is_suspended() && !is_explicit() || thread.is_in_own_work() {
        return None;
    }
    let gap = match COUNTING.load(Relaxed) {
        counting if counting == Counting::InStubs as u8 => &thread.gap,
        counting if counting == Counting::InSlowPath as u8 || route == Route::Api => &thread.slow_gap,
        _ => {
            thread.gap.mute();
            return None;
        }
    };
    gap.spend(size, &thread.random, || tables.policy.next_rate(&tables.shared))
}

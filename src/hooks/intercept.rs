//! The slow path of every allocator function: deciding what to record, around the call to the next allocator.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::entry::{Arguments, Entry, Shape, argument};
use super::{bootstrap, next};
use crate::arch::Caller;
use crate::lifecycle::{self, Phase};
use crate::sampler::{Rate, Suspended, policy};
use crate::tables::filter::Mark;
use crate::tables::ledger::CounterId;
use crate::unwind::modules;
use crate::{interpreter, recorder, thread};

/// Where the hooks count the bytes that go by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Counting {
    InStubs,
    /// For an allocator whose functions may call one another through our hooks, which would count a block twice.
    InSlowPath,
    /// `scope:explicit`: the hooks count nothing, and only watch for frees.
    ApiOnly,
}

/// How a call came to us.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Hook,
    /// Through `heapprof_malloc` or a sibling.
    Api,
}

static COUNTING: AtomicU8 = AtomicU8::new(Counting::InStubs as u8);

/// Of several choices, the one that is listed last holds.
pub fn set_counting(counting: Counting) {
    COUNTING.fetch_max(counting as u8, Relaxed);
}

/// What `slow_stub` jumps to.
///
/// # Safety
/// The arguments must be valid for the entry's function, and `sp` and `bp` its caller's.
pub unsafe extern "C-unwind" fn any(
    first: usize,
    second: usize,
    third: usize,
    fourth: usize,
    entry: &Entry,
    sp: usize,
    bp: f64,
) -> usize {
    // SAFETY: as the caller promises.
    unsafe { intercept(entry, entry.shape, [first, second, third, fourth], Caller::from_stub(sp, bp)) }
}

/// `shape` is the entry's. Given as a constant, it compiles to code for that shape alone.
///
/// # Safety
/// As for [`any`].
#[inline(always)]
pub unsafe fn intercept(entry: &Entry, shape: Shape, arguments: Arguments, caller: Caller) -> usize {
    // SAFETY: as the caller promises.
    unsafe { intercept_from(Route::Hook, entry, shape, arguments, caller) }
}

/// # Safety
/// As for [`any`].
#[inline(always)]
pub unsafe fn intercept_from(route: Route, entry: &Entry, shape: Shape, arguments: Arguments, caller: Caller) -> usize {
    let is_recording = lifecycle::phase() == Phase::Recording;
    let old_block = shape.block().map_or(0, |block| argument(&arguments, block));
    let mark = if old_block == 0 { Mark::NONE } else { Mark::of(old_block) };
    if !is_recording && !next::is_known() || mark.may_be_watched() && bootstrap::owns(old_block) {
        // SAFETY: as the caller promises.
        return unsafe { bootstrap::serve(entry, arguments) };
    }
    if is_recording && mark.may_be_watched() {
        recorder::attempt(|guard| modules::note_free(old_block, guard));
    }
    let may_be_recorded = is_recording && mark.may_be_recorded();
    // SAFETY: as the caller promises.
    let forward = || unsafe { entry.forward(arguments) };

    match shape {
        Shape::Release { .. } => {
            if may_be_recorded {
                recorder::freeing(old_block);
            }
            forward()
        }
        Shape::Allocate { size } => {
            let allocation = Allocation::begin_from(route, size.of(&arguments), caller, is_recording);
            let block = forward();
            allocation.finish(block);
            block
        }
        Shape::AllocateInto { pointer, size } => {
            let allocation = Allocation::begin_from(route, size.of(&arguments), caller, is_recording);
            let status = forward();
            // SAFETY: on success the allocator has just written through the pointer.
            let stored = || unsafe { *(argument(&arguments, pointer) as *const usize) };
            allocation.finish(if status as i32 == 0 { stored() } else { 0 });
            status
        }
        Shape::Reallocate { size, .. } | Shape::Resize { size, .. } => {
            let size = size.of(&arguments);
            let detached = if may_be_recorded { recorder::detach(old_block) } else { None };
            let mut allocation = Allocation::begin_from(route, size, caller, is_recording);
            let located = allocation.locate_before_moving();
            let result = forward();
            let block = match shape {
                Shape::Resize { .. } if result as u64 >= size => old_block,
                Shape::Resize { .. } => 0,
                _ => result,
            };
            match detached {
                Some(old) if block == 0 && size != 0 => recorder::reattach(old),
                Some(old) => recorder::freed(old),
                None => {}
            }
            allocation.finish_at(block, located);
            result
        }
    }
}

/// An allocation that the next allocator is serving.
#[derive(Clone, Copy)]
pub struct Allocation {
    size: u64,
    /// Present if it is sampled.
    rate: Option<Rate>,
    caller: Caller,
    suspended: Suspended,
}

impl Allocation {
    #[inline(always)]
    pub fn begin(size: u64, caller: Caller, is_recording: bool) -> Self {
        Self::begin_from(Route::Hook, size, caller, is_recording)
    }

    #[inline(always)]
    fn begin_from(route: Route, size: u64, caller: Caller, is_recording: bool) -> Self {
        let thread = thread::current();
        let is_explicit = || route == Route::Api && COUNTING.load(Relaxed) == Counting::ApiOnly as u8;
        let rate = if is_recording && (!thread.gap.is_suspended() || is_explicit()) && !thread.is_in_own_work() {
            let gap = match COUNTING.load(Relaxed) {
                counting if counting == Counting::InStubs as u8 => Some(&thread.gap),
                counting if counting == Counting::InSlowPath as u8 || route == Route::Api => Some(&thread.slow_gap),
                _ => {
                    thread.gap.mute();
                    None
                }
            };
            gap.and_then(|gap| gap.spend(size, &thread.random, policy::next_rate))
        } else {
            None
        };
        Self { size, rate, caller, suspended: thread.gap.suspend() }
    }

    /// An interpreter's frames are read before a reallocation, since their names may be in the very block that moves.
    #[inline(always)]
    fn locate_before_moving(&mut self) -> Option<CounterId> {
        self.rate.filter(|_| interpreter::is_present())?;
        let located = policy::admits_sample().then(|| recorder::locate(self.caller)).flatten();
        self.rate = located.and(self.rate);
        located
    }

    /// `block` is zero if the allocation failed. Returns whether the allocator called one of our hooks.
    #[inline(always)]
    pub fn finish(self, block: usize) -> bool {
        self.finish_at(block, None)
    }

    #[inline(always)]
    fn finish_at(self, block: usize, located: Option<CounterId>) -> bool {
        let called_a_hook = thread::current().gap.resume(self.suspended);
        if let Some(rate) = self.rate
            && block != 0
            && policy::admits_sample()
        {
            recorder::allocated(block, self.size, rate, self.caller, located);
        }
        called_a_hook
    }
}

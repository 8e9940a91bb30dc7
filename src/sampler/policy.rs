//! The rate in force for the process, and whether sampling is switched on.

use std::sync::atomic::{AtomicI32, AtomicU8, AtomicU32, Ordering::Relaxed};

use heapprof_format::table::layout::Field;

use super::Rate;
use crate::sys::process;
use crate::tables::{filter, shared};

/// How many allocations `auto` records exactly.
const EXACT_ALLOCATIONS: i32 = 4096;

/// A process that has drawn this many gaps is no short one.
const LONG_RUN_GAPS: u32 = 256;

static GAPS_DRAWN: AtomicU32 = AtomicU32::new(0);
static RATE: AtomicU8 = AtomicU8::new(0);
static EXACT_LEFT: AtomicI32 = AtomicI32::new(0);

/// Starts a process's sampling at a fixed rate, or without one as `auto`.
pub fn start(rate: Option<Rate>, is_active: bool) {
    RATE.store(rate.unwrap_or(Rate::WIDE).0, Relaxed);
    EXACT_LEFT.store(if rate.is_none() { EXACT_ALLOCATIONS } else { 0 }, Relaxed);
    shared::header(Field::SamplePeriod).store(1 << rate.unwrap_or(Rate::EXACT).0, Relaxed);
    shared::header(Field::Active).store(is_active.into(), Relaxed);
}

/// The rate for the gap that a thread is about to draw.
#[inline(always)]
pub fn next_rate() -> Rate {
    let rate = Rate(RATE.load(Relaxed));
    if rate == Rate::EXACT || EXACT_LEFT.load(Relaxed) > 0 && EXACT_LEFT.fetch_sub(1, Relaxed) > 0 {
        return Rate::EXACT;
    }
    if shared::header(Field::Estimated).load(Relaxed) == 0 {
        mark_estimated();
    }
    if GAPS_DRAWN.load(Relaxed) < LONG_RUN_GAPS && GAPS_DRAWN.fetch_add(1, Relaxed) + 1 == LONG_RUN_GAPS {
        filter::make_resident();
    }
    rate
}

/// Says in the profile that allocations have gone by unsampled.
#[cold]
pub fn mark_estimated() {
    shared::header(Field::SamplePeriod).store(1 << RATE.load(Relaxed), Relaxed);
    shared::header(Field::Estimated).store(1, Relaxed);
}

/// Gaps are drawn and spent while sampling is off too: that is how a thread notices when another process turns it on.
#[inline(always)]
pub fn is_active() -> bool {
    shared::header(Field::Active).load(Relaxed) != 0 && window_end().is_none_or(|end| process::now() < end)
}

/// [`is_active`], for a sample that has fallen due. If it is turned away, the profile says so.
#[inline(always)]
pub fn admits_sample() -> bool {
    let is_active = is_active();
    if !is_active && shared::header(Field::Partial).load(Relaxed) == 0 {
        shared::header(Field::Partial).store(1, Relaxed);
    }
    is_active
}

/// Switches sampling until further notice. Returns whether it was on.
pub fn set_active(is_on: bool) -> bool {
    let has_lapsed = window_end().is_some_and(|end| process::now() >= end);
    let was_on = shared::header(Field::Active).swap(is_on.into(), Relaxed) != 0;
    shared::header(Field::ActiveUntil).store(0, Relaxed);
    was_on && !has_lapsed
}

/// When sampling goes off by itself, if it was turned on for a while only.
#[inline(always)]
pub fn window_end() -> Option<u64> {
    Some(shared::header(Field::ActiveUntil).load(Relaxed)).filter(|&end| end != 0)
}

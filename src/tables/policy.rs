//! The sampling rate in force for the process, and whether sampling is switched on. The switch is in the shared table,
//! so that `heapprof ctl` can reach it.

use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::Relaxed};

use heapprof_format::table::layout::Field;

use super::filter;
use super::shared::SharedTable;
use crate::base::sampler::Rate;
use crate::sys::process;

/// How many allocations `auto` records exactly.
const EXACT_ALLOCATIONS: i32 = 4096;

/// A process that has drawn this many gaps counts as long-running, and its filter is made resident.
const LONG_RUN_GAPS: u32 = 256;

pub struct Policy {
    /// The rate once the exact allocations are used up.
    rate: Rate,
    exact_left: AtomicI32,
    gaps_drawn: AtomicU32,
}

impl Policy {
    /// Samples at a fixed rate, or without one as `auto`.
    pub fn new(rate: Option<Rate>, table: &SharedTable) -> Self {
        table.header(Field::SamplePeriod).store(1 << rate.unwrap_or(Rate::EXACT).0, Relaxed);
        let exact_left = AtomicI32::new(if rate.is_none() { EXACT_ALLOCATIONS } else { 0 });
        Self { rate: rate.unwrap_or(Rate::WIDE), exact_left, gaps_drawn: AtomicU32::new(0) }
    }

    /// The rate for the gap that a thread is about to draw.
    #[inline(always)]
    pub fn next_rate(&self, table: &SharedTable) -> Rate {
        if self.rate == Rate::EXACT || self.exact_left.load(Relaxed) > 0 && self.exact_left.fetch_sub(1, Relaxed) > 0 {
            return Rate::EXACT;
        }
        if table.header(Field::Estimated).load(Relaxed) == 0 {
            self.note_estimated(table);
        }
        if self.gaps_drawn.load(Relaxed) < LONG_RUN_GAPS && self.gaps_drawn.fetch_add(1, Relaxed) + 1 == LONG_RUN_GAPS {
            filter::make_resident();
        }
        self.rate
    }

    /// Says in the profile that allocations have gone by unsampled.
    #[cold]
    pub fn note_estimated(&self, table: &SharedTable) {
        table.header(Field::SamplePeriod).store(1 << self.rate.0, Relaxed);
        table.header(Field::Estimated).store(1, Relaxed);
    }
}

/// Whether sampling is switched on. Gaps are drawn and spent while sampling is off too: that is how a thread notices
/// when another process turns it on.
#[inline(always)]
pub fn is_active(table: &SharedTable) -> bool {
    table.header(Field::Active).load(Relaxed) != 0 && window_end(table).is_none_or(|end| process::now() < end)
}

/// [`is_active`], for a sample that has fallen due. If it is turned away, the profile says so.
#[inline(always)]
pub fn admits_sample(table: &SharedTable) -> bool {
    let is_active = is_active(table);
    if !is_active && table.header(Field::Partial).load(Relaxed) == 0 {
        table.header(Field::Partial).store(1, Relaxed);
    }
    is_active
}

/// Switches sampling until further notice. Returns whether it was on.
pub fn set_active(table: &SharedTable, is_on: bool) -> bool {
    let has_lapsed = window_end(table).is_some_and(|end| process::now() >= end);
    let was_on = table.header(Field::Active).swap(is_on.into(), Relaxed) != 0;
    table.header(Field::ActiveUntil).store(0, Relaxed);
    was_on && !has_lapsed
}

/// When sampling goes off by itself, if it was turned on for a while only.
#[inline(always)]
pub fn window_end(table: &SharedTable) -> Option<u64> {
    Some(table.header(Field::ActiveUntil).load(Relaxed)).filter(|&end| end != 0)
}

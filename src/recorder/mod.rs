//! Recording a sampled allocation, and a free. Whatever cannot be recorded is counted as dropped.

pub mod workspace;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;

use heapprof_format::table::layout::Field;

use crate::arch::Caller;
use crate::dumps::growth;
use crate::lifecycle;
use crate::sampler::Rate;
use crate::stats::histogram;
use crate::tables::blocks::{self, Block};
use crate::tables::ledger::{self, CounterId};
use crate::tables::shared;
use crate::thread::Guard;

/// The counters of the stack of `caller`, for a block that does not exist yet.
#[cold]
pub fn locate(caller: Caller) -> Option<CounterId> {
    attempt(|guard| workspace::acquire(guard)?.counters_for(caller, guard))
}

/// Charges a block to the stack of `caller`, which may have been [`locate`]d already.
#[inline(always)]
pub fn allocated(address: usize, size: u64, rate: Rate, caller: Caller, located: Option<CounterId>) {
    let has_reached_mark = attempt(|guard| {
        let counters = match located {
            Some(counters) => counters,
            None => workspace::acquire(guard)?.counters_for(caller, guard)?,
        };
        let block = Block::new(address, size, rate, counters)?;
        let has_reached_mark = ledger::charge(counters, block.weight(), guard)?;
        histogram::count(size, rate);
        keep(block, guard).map(|()| has_reached_mark)
    });
    if has_reached_mark == Some(true) {
        growth::mark_reached();
    }
}

/// Takes a block's record away before its release: once it is freed, another thread may be handed the same address.
#[inline(always)]
pub fn freeing(address: usize) {
    attempt(|guard| blocks::remove(address, guard).ok()?.map_or(Some(()), |block| release(block, guard)));
}

/// Like [`freeing`], for a call that may fail. The block still counts until it is passed to [`freed`] or [`reattach`].
pub fn detach(address: usize) -> Option<Block> {
    attempt(|guard| blocks::remove(address, guard).ok()).flatten()
}

pub fn freed(block: Block) {
    attempt(|guard| release(block, guard));
}

pub fn reattach(block: Block) {
    attempt(|guard| keep(block, guard));
}

#[inline(always)]
fn keep(block: Block, guard: &Guard) -> Option<()> {
    match blocks::insert(block, guard) {
        Ok(stale) => stale.map_or(Some(()), |stale| release(stale, guard)),
        // Its free would go unnoticed, and it would pass for a leak.
        Err(blocks::Unavailable) => release(block, guard).and(None),
    }
}

#[inline(always)]
fn release(block: Block, guard: &Guard) -> Option<()> {
    ledger::release(block.counters(), block.weight(), guard)
}

/// Runs `job` under a guard, and counts a dropped sample if it has no result. A panic stops here.
#[inline(always)]
pub fn attempt<T>(job: impl FnOnce(&Guard) -> Option<T>) -> Option<T> {
    let result = catch_unwind(AssertUnwindSafe(|| job(&Guard::enter()))).unwrap_or_else(|_| lifecycle::give_up());
    if result.is_none() {
        shared::header(Field::DroppedSamples).fetch_add(1, Relaxed);
    }
    result
}

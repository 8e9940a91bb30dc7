//! Recording a sampled allocation, and a free. Whatever cannot be recorded is counted as dropped.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;

use heapprof_format::table::layout::Field;

use super::recorder::Recorder;
use crate::arch::Caller;
use crate::base::sampler::Rate;
use crate::base::thread::{self, Guard};
use crate::stacks::modules;
use crate::tables::blocks::{Block, Mark, Unavailable};
use crate::tables::ledger::CounterId;

impl Recorder {
    /// The counters of the stack of `caller`, for a block that does not exist yet.
    #[cold]
    pub fn locate(&self, caller: Caller) -> Option<CounterId> {
        self.attempt(|guard| self.workspaces.counters_for(caller, &self.tables, guard))
    }

    /// Charges a block to the stack of `caller`, which may have been located already. Returns whether that reached one
    /// of the ledger's thresholds.
    #[inline(always)]
    #[must_use]
    pub fn allocated(&self, address: usize, size: u64, rate: Rate, caller: Caller, located: Option<CounterId>) -> bool {
        let has_reached_threshold = self.attempt(|guard| {
            let counters = match located {
                Some(counters) => counters,
                None => self.workspaces.counters_for(caller, &self.tables, guard)?,
            };
            let block = Block::new(address, size, rate, counters)?;
            let block = if thread::current().ignoring_depth.get() > 0 { block.marked(Mark::Ignored) } else { block };
            let weight = block.weight();
            let has_reached_threshold = self.tables.ledger.charge(counters, weight, &self.tables.shared, guard)?;
            if let Some(histogram) = &self.tables.histogram {
                histogram.count(size, weight);
            }
            self.keep(block, guard).map(|()| has_reached_threshold)
        });
        has_reached_threshold == Some(true)
    }

    /// Takes a block's record away before its release: once it is freed, another thread may be handed the same address.
    #[inline(always)]
    pub fn freeing(&self, address: usize) {
        self.attempt(|guard| match self.tables.blocks.remove(address, guard).ok()? {
            Some(block) => self.release(block, guard),
            None => Some(()),
        });
    }

    /// Like [`Self::freeing`], for a call that may fail. The block still counts until it is passed to [`Self::freed`]
    /// or [`Self::reattach`].
    pub fn detach(&self, address: usize) -> Option<Block> {
        self.attempt(|guard| self.tables.blocks.remove(address, guard).ok()).flatten()
    }

    pub fn freed(&self, block: Block) {
        self.attempt(|guard| self.release(block, guard));
    }

    pub fn reattach(&self, block: Block) {
        self.attempt(|guard| self.keep(block, guard));
    }

    /// Takes away the record of a block that a fork child has inherited for its leak check.
    #[inline(always)]
    pub fn detach_inherited(&self, address: usize) -> Option<Block> {
        let blocks = Some(&self.tables.blocks).filter(|blocks| blocks.has_inherited())?;
        self.attempt(|guard| Some(blocks.remove_inherited(address, guard))).flatten()
    }

    pub fn reattach_inherited(&self, block: Block) {
        self.attempt(|guard| self.tables.blocks.restore_inherited(block, guard).ok());
    }

    /// Handles the release of a block that the filter watches, which may be the loader's block for a module.
    #[cold]
    pub fn freeing_watched(&self, address: usize) {
        self.attempt(|guard| modules::note_free(address, guard));
    }

    #[inline(always)]
    fn keep(&self, block: Block, guard: &Guard) -> Option<()> {
        match self.tables.blocks.insert(block, guard) {
            Ok(stale) => stale.map_or(Some(()), |stale| self.release(stale, guard)),
            // Without a record the block's free would go unnoticed, and it would pass for a leak.
            Err(Unavailable) => self.release(block, guard).and(None),
        }
    }

    #[inline(always)]
    fn release(&self, block: Block, guard: &Guard) -> Option<()> {
        self.tables.ledger.release(block.counters(), block.weight(), &self.tables.shared, guard)
    }

    /// Runs `job` as a section, and counts a dropped sample if it has no result. A panic stops here, once the panic
    /// hook has turned profiling off.
    #[inline(always)]
    fn attempt<T>(&self, job: impl FnOnce(&Guard) -> Option<T>) -> Option<T> {
        let result = thread::section(|guard| catch_unwind(AssertUnwindSafe(|| job(guard))).ok().flatten());
        if result.is_none() {
            self.count_dropped_sample();
        }
        result
    }

    pub(super) fn count_dropped_sample(&self) {
        self.tables.shared.header(Field::DroppedSamples).fetch_add(1, Relaxed);
    }
}

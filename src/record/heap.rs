//! Recording a sampled allocation, and a free. Whatever cannot be recorded is counted as dropped.
//!
//! The hot methods take a `Site`, which is any type that only one caller uses. That gives the caller a copy of its own,
//! and `catch_unwind` is inlined only into a sole caller. It saves about 60 instructions for each block.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;

use heapprof_format::table::layout::Field;

use super::recorder::Recorder;
use crate::arch::Caller;
use crate::base::sampler::{Rate, Weight};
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
    #[expect(clippy::extra_unused_type_parameters)]
    pub fn allocated<Site>(
        &self,
        address: usize,
        size: u64,
        rate: Rate,
        caller: Caller,
        located: Option<CounterId>,
    ) -> bool {
        let has_reached_threshold = self.attempt(
            #[inline(always)]
            |guard| {
                let counters = match located {
                    Some(counters) => counters,
                    None => self.workspaces.counters_for(caller, &self.tables, guard)?,
                };
                let block = Block::new(address, size, rate, counters)?;
                let weight = Weight::of(size, rate);
                let has_reached_threshold = self.tables.ledger.charge(counters, weight, &self.tables.shared, guard)?;
                if rate != Rate::EXACT {
                    self.tables.ledger.charge_variances(counters, size, weight, &self.tables.shared)?;
                }
                if let Some(histogram) = &self.tables.histogram {
                    histogram.count(size, weight);
                }
                let block = if thread::current().ignoring_depth.get() > 0 { ignored(block) } else { block };
                self.keep(block, guard).map(|()| has_reached_threshold)
            },
        );
        has_reached_threshold == Some(true)
    }

    /// Takes a block's record away before its release: once it is freed, another thread may be handed the same address.
    #[inline(always)]
    #[expect(clippy::extra_unused_type_parameters)]
    pub fn freeing<Site>(&self, address: usize) {
        self.attempt(
            #[inline(always)]
            |guard| match self.tables.blocks.remove(address, guard).ok()? {
                Some(block) => self.release(block, guard),
                None => Some(()),
            },
        );
    }

    /// Like [`Self::freeing`], for a call that may fail. The block still counts until it is passed to [`Self::freed`]
    /// or [`Self::reattach`].
    #[inline(always)]
    #[expect(clippy::extra_unused_type_parameters)]
    pub fn detach<Site>(&self, address: usize) -> Option<Block> {
        self.attempt(|guard| self.tables.blocks.remove(address, guard).ok()).flatten()
    }

    #[inline(always)]
    #[expect(clippy::extra_unused_type_parameters)]
    pub fn freed<Site>(&self, block: Block) {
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
        let (ledger, table, weight) = (&self.tables.ledger, &self.tables.shared, block.weight());
        if block.rate() != Rate::EXACT {
            ledger.release_variances(block.counters(), block.size(), weight, table);
        }
        ledger.release(block.counters(), weight, table, guard)
    }

    /// Runs `job` as a section, and counts a dropped sample if it has no result. A panic stops here, once the panic
    /// hook has turned profiling off.
    #[inline(always)]
    fn attempt<T>(&self, job: impl FnOnce(&Guard) -> Option<T>) -> Option<T> {
        let result = thread::section(
            #[inline(always)]
            |guard| {
                catch_unwind(AssertUnwindSafe(
                    #[inline(always)]
                    || job(guard),
                ))
                .ok()
                .flatten()
            },
        );
        if result.is_none() {
            self.count_dropped_sample();
        }
        result
    }

    pub(super) fn count_dropped_sample(&self) {
        self.tables.shared.header(Field::DroppedSamples).fetch_add(1, Relaxed);
    }
}

#[cold]
fn ignored(block: Block) -> Block {
    block.marked(Mark::Ignored)
}

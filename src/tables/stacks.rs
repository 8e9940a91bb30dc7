//! Finding the record of a stack that has been seen before.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Zeroable;
use heapprof_format::table::layout::{Frame, Kind, MAX_BYTES, RecordHead, RecordId, WORD};

use super::ledger::CounterId;
use super::probe_table::{ProbeTable, Slot, spread};
use super::shared::SharedTable;
use crate::base::lock::Lock;
use crate::base::thread::Guard;

/// There is an entry for every stack, so it holds only what the shared table cannot tell.
#[derive(Clone, Copy, Zeroable)]
struct Entry {
    hash: u32,
    /// The stack's record, or with [`IS_COUNTERS`] its heap counters, which name that record.
    target: u32,
}

const IS_COUNTERS: u32 = 1 << 31;
const _: () = assert!(MAX_BYTES / WORD as u64 <= IS_COUNTERS as u64);

impl Entry {
    #[inline(always)]
    fn counters(self) -> Option<u32> {
        self.target.checked_sub(IS_COUNTERS)
    }

    #[inline(always)]
    fn stack(self, table: &SharedTable) -> Option<RecordId> {
        self.counters().map_or(Some(RecordId(self.target)), |counters| CounterId(counters).stack(table))
    }

    /// The stack's counters, which `open` makes if there are none yet.
    #[inline(always)]
    fn counters_or(&mut self, open: impl FnOnce(RecordId) -> Option<u32>) -> Option<u32> {
        if self.counters().is_none() {
            self.target = open(RecordId(self.target))? | IS_COUNTERS;
        }
        self.counters()
    }
}

impl Slot for Entry {
    const VACANT: Self = Self { hash: 0, target: 0 };

    fn is_vacant(&self) -> bool {
        self.target == 0
    }

    fn hash(&self) -> u64 {
        u64::from(self.hash) << 32
    }
}

/// Frames, innermost first, with their hash.
#[derive(Clone, Copy)]
pub struct Stack<'a> {
    frames: &'a [Frame],
    hash: u32,
}

impl<'a> Stack<'a> {
    pub fn new(frames: &'a [Frame]) -> Self {
        let hash = frames.iter().fold(1, |hash: u64, frame| spread(hash.rotate_left(23) ^ frame.0));
        Self { frames, hash: (hash >> 32) as u32 }
    }

    #[inline(always)]
    fn is(&self, entry: &Entry, table: &SharedTable) -> bool {
        let same_frames = || {
            // The payload of a record that began one word earlier would begin with this one's head.
            let before = RecordId(entry.stack(table)?.0.checked_sub(1)?);
            let (head, stored) = table.payload(before, self.frames.len() + 1)?.split_first()?;
            let has_same_depth = RecordHead(head.load(Relaxed)).payload_words() == self.frames.len();
            Some(has_same_depth && stored.iter().zip(self.frames).all(|(word, frame)| word.load(Relaxed) == frame.0))
        };
        entry.hash == self.hash && same_frames() == Some(true)
    }
}

/// A map from stacks to their records and counters. The frames themselves are only in the shared table.
pub struct StackIndex(ProbeTable<Entry>);

impl StackIndex {
    pub const EMPTY: Self = Self(ProbeTable::EMPTY);

    /// The id of this index's counters for `stack`. If there are none, the stack is put in the table and `open` is given
    /// its record.
    #[inline(always)]
    pub fn get_or_add(
        &mut self,
        stack: Stack,
        all: &AllStacks,
        table: &SharedTable,
        guard: &Guard,
        open: impl FnOnce(RecordId) -> Option<u32>,
    ) -> Option<u32> {
        self.entry(stack, table, || all.record_of(stack, table, guard))?.counters_or(open)
    }

    /// Like [`AllStacks::record_of`], without its lock for a stack that this index has seen.
    pub fn record_of(&mut self, stack: Stack, all: &AllStacks, table: &SharedTable, guard: &Guard) -> Option<RecordId> {
        self.entry(stack, table, || all.record_of(stack, table, guard))?.stack(table)
    }

    #[inline(always)]
    fn entry(
        &mut self,
        stack: Stack,
        table: &SharedTable,
        add: impl FnOnce() -> Option<RecordId>,
    ) -> Option<&mut Entry> {
        let make = || add().map(|id| Entry { hash: stack.hash, target: id.0 });
        self.0.find_or_add(u64::from(stack.hash) << 32, |entry| stack.is(entry, table), make)
    }

    #[inline(always)]
    fn intern(&mut self, stack: Stack, table: &SharedTable, guard: &Guard) -> Option<&mut Entry> {
        self.entry(stack, table, || table.append(Kind::Stack, stack.frames.iter().map(|frame| frame.0), guard))
    }
}

/// The index of every stack in the table. Threads that sample at once keep indexes of their own, so they rarely meet
/// here.
pub struct AllStacks(Lock<StackIndex>);

impl AllStacks {
    pub fn new() -> Self {
        Self(Lock::new(StackIndex::EMPTY))
    }

    /// Gives the index's memory back. A stack that is sampled again then gets a second record, with counters of its own.
    pub fn forget_all(&self, guard: &Guard) {
        // The pages are unmapped after the lock is released, since that takes a while.
        let index = self.0.lock(guard).map(|mut index| std::mem::replace(&mut *index, StackIndex::EMPTY));
        drop(index);
    }

    /// Releases the index if this thread's section holds it. An entry that is half written matches no stack.
    ///
    /// # Safety
    /// That section must never go on.
    pub unsafe fn recover(&self) {
        // SAFETY: as the caller promises.
        unsafe { self.0.recover(|index| _ = index.0.mend(|one, other| one.target == other.target)) };
    }

    /// The record of `stack`, which is added if it is new.
    #[inline(always)]
    pub fn record_of(&self, stack: Stack, table: &SharedTable, guard: &Guard) -> Option<RecordId> {
        self.0.lock(guard)?.intern(stack, table, guard)?.stack(table)
    }

    /// Like [`StackIndex::get_or_add`], for the one user whose counters are kept in this index. Most
    /// programs have no other user, and so pay for one index only.
    #[inline(always)]
    pub fn get_or_add(
        &self,
        stack: Stack,
        table: &SharedTable,
        guard: &Guard,
        open: impl FnOnce(RecordId) -> Option<u32>,
    ) -> Option<u32> {
        self.0.lock(guard)?.intern(stack, table, guard)?.counters_or(open)
    }
}

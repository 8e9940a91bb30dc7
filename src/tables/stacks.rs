//! Finding the record of a stack that has been seen before.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Zeroable;
use heapprof_format::table::layout::{Frame, Kind, RecordId};

use super::probe_table::{ProbeTable, Slot, spread};
use super::shared::SharedTable;
use crate::base::lock::Lock;
use crate::base::thread::Guard;

#[derive(Clone, Copy, Zeroable)]
struct Entry {
    hash: u32,
    stack: u32,
    depth: u32,
    value: u32,
}

impl Slot for Entry {
    const VACANT: Self = Self { hash: 0, stack: 0, depth: 0, value: 0 };

    fn is_vacant(&self) -> bool {
        self.stack == 0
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
            let stored = table.payload(RecordId(entry.stack), self.frames.len())?;
            Some(stored.iter().zip(self.frames).all(|(word, frame)| word.load(Relaxed) == frame.0))
        };
        entry.hash == self.hash && entry.depth as usize == self.frames.len() && same_frames() == Some(true)
    }
}

/// A map from stacks to 32-bit values. The frames themselves are only in the shared table.
pub struct StackIndex(ProbeTable<Entry>);

impl StackIndex {
    pub const EMPTY: Self = Self(ProbeTable::EMPTY);

    /// The value for `stack`. If there is none, the stack is put in the table and `make` is given its record.
    #[inline(always)]
    pub fn get_or_add(
        &mut self,
        stack: Stack,
        all: &AllStacks,
        table: &SharedTable,
        guard: &Guard,
        make: impl FnOnce(RecordId) -> Option<u32>,
    ) -> Option<u32> {
        let entry = self.entry(stack, table, || {
            let id = all.record_of(stack, table, guard)?;
            Some((id, make(id)?))
        });
        entry.map(|entry| entry.value)
    }

    #[inline(always)]
    fn entry(
        &mut self,
        stack: Stack,
        table: &SharedTable,
        make: impl FnOnce() -> Option<(RecordId, u32)>,
    ) -> Option<&mut Entry> {
        let depth = stack.frames.len() as u32;
        let make = || make().map(|(id, value)| Entry { hash: stack.hash, stack: id.0, depth, value });
        self.0.find_or_add(u64::from(stack.hash) << 32, |entry| stack.is(entry, table), make)
    }

    #[inline(always)]
    fn intern(&mut self, stack: Stack, table: &SharedTable, guard: &Guard) -> Option<&mut Entry> {
        let words = stack.frames.iter().map(|frame| frame.0);
        self.entry(stack, table, || Some((table.append(Kind::Stack, words, guard)?, 0)))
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
        unsafe { self.0.recover(|index| _ = index.0.mend(|one, other| one.stack == other.stack)) };
    }

    /// The record of `stack`, which is added if it is new.
    #[inline(always)]
    pub fn record_of(&self, stack: Stack, table: &SharedTable, guard: &Guard) -> Option<RecordId> {
        Some(RecordId(self.0.lock(guard)?.intern(stack, table, guard)?.stack))
    }

    /// Like [`StackIndex::get_or_add`], for the one user whose values, never zero, are kept in this index. Most
    /// programs have no other user, and so pay for one index only.
    #[inline(always)]
    pub fn get_or_add(
        &self,
        stack: Stack,
        table: &SharedTable,
        guard: &Guard,
        make: impl FnOnce(RecordId) -> Option<u32>,
    ) -> Option<u32> {
        let mut all = self.0.lock(guard)?;
        let entry = all.intern(stack, table, guard)?;
        if entry.value == 0 {
            entry.value = make(RecordId(entry.stack))?;
        }
        Some(entry.value)
    }
}

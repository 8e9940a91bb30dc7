//! Finding the record of a stack that has been seen before.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;

use heapprof_format::table::layout::{Frame, Kind, RecordId};

use super::probe_table::{ProbeTable, Slot};
use super::{shared, spread};
use crate::lock::Lock;
use crate::sys::Zeroable;
use crate::thread::Guard;

/// Every stack in the table. Threads that sample at once keep indexes of their own, so they rarely meet here.
static ALL: Lock<StackIndex> = Lock::new(StackIndex::EMPTY);

#[derive(Clone, Copy)]
struct Entry {
    hash: u32,
    stack: u32,
    depth: u32,
    value: u32,
}

// SAFETY: its fields are integers.
unsafe impl Zeroable for Entry {}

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
    fn is(&self, entry: &Entry) -> bool {
        let same_frames = || {
            let stored = shared::payload(RecordId(entry.stack), self.frames.len())?;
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
        guard: &Guard,
        make: impl FnOnce(RecordId) -> Option<u32>,
    ) -> Option<u32> {
        let entry = self.entry(stack, || {
            let id = RecordId(ALL.lock(guard)?.intern(stack, guard)?.stack);
            Some((id, make(id)?))
        });
        entry.map(|entry| entry.value)
    }

    #[inline(always)]
    fn entry(&mut self, stack: Stack, make: impl FnOnce() -> Option<(RecordId, u32)>) -> Option<&mut Entry> {
        let depth = stack.frames.len() as u32;
        let make = || make().map(|(id, value)| Entry { hash: stack.hash, stack: id.0, depth, value });
        self.0.find_or_add(u64::from(stack.hash) << 32, |entry| stack.is(entry), make)
    }

    #[inline(always)]
    fn intern(&mut self, stack: Stack, guard: &Guard) -> Option<&mut Entry> {
        self.entry(stack, || Some((shared::append(Kind::Stack, stack.frames.iter().map(|frame| frame.0), guard)?, 0)))
    }
}

/// Like [`StackIndex::get_or_add`], for the one user whose values, never zero, are kept in the index of all stacks.
/// Most programs have no other, and so pay for one index only.
#[inline(always)]
pub fn get_or_add(stack: Stack, guard: &Guard, make: impl FnOnce(RecordId) -> Option<u32>) -> Option<u32> {
    let mut all = ALL.lock(guard)?;
    let entry = all.intern(stack, guard)?;
    if entry.value == 0 {
        entry.value = make(RecordId(entry.stack))?;
    }
    Some(entry.value)
}

/// # Safety
/// This must be the only thread of a fork child, and hold no lock.
pub unsafe fn reset_in_child() {
    // SAFETY: as the caller promises.
    *unsafe { ALL.take_in_child(|| StackIndex::EMPTY) }.0 = StackIndex::EMPTY;
}

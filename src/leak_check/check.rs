//! The leak check of one process: what it gathers while the program runs, and its steps at exit.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use heapprof_format::table::layout::Field;

use super::census::{self, Census, Completeness};
use super::exit_path::ExitPath;
use super::obstacle::Obstacle;
use super::realloc_barrier::ReallocBarrier;
use super::runtime::Runtime;
use super::{suppressions, verdict};
use crate::allocator::{Following, NextAllocator};
use crate::arch::Spilled;
use crate::loader::Module;
use crate::output::Log;
use crate::settings::{Scope, Settings};
use crate::tables::Tables;
use crate::tables::blocks::InheritedBlocks;
use crate::tables::shared::Snapshot;

pub struct LeakCheck {
    pub runtime: &'static Runtime,
    patterns: &'static [String],
    /// Whether calls of some allocator are recorded without passing through the leak check's own slow path.
    is_redirected: bool,
    has_unrecorded_blocks: AtomicBool,
    pub reallocations: ReallocBarrier,
    /// Where the latest call to `exit` or `quick_exit` spilled its caller's registers.
    exit_call: AtomicUsize,
    has_found_loss: AtomicBool,
    has_explained_status: AtomicBool,
}

impl LeakCheck {
    /// Returns the check that the settings ask for, and the lines to tell the user. It takes the loader's lock.
    pub fn new(
        settings: &Settings,
        modules: &[Module],
        next: &NextAllocator,
        following: Following,
    ) -> (Option<Self>, Vec<String>) {
        if !settings.checks_leaks {
            return (
                None,
                Vec::from_iter(settings.suppressions.as_ref().map(|_| "suppressions needs leak_check:true".into())),
            );
        }
        let runtime = Box::leak(Box::new(Runtime::find(modules, next)));
        let (patterns, faults) = settings.suppressions.as_deref().map(suppressions::load).unwrap_or_default();
        let has_unrecorded_blocks = settings.scope == Scope::Explicit;
        (Some(Self::with(runtime, patterns.leak(), following.is_redirected, has_unrecorded_blocks)), faults)
    }

    /// The check of a fork child, and the blocks that it inherits from its parent's `tables`.
    ///
    /// # Safety
    /// This must be the only thread of that child, and hold no lock.
    pub unsafe fn for_child(&self, tables: &mut Tables) -> (Self, InheritedBlocks) {
        // SAFETY: as the caller promises.
        let (blocks, is_whole) = unsafe { tables.blocks.bequeath() };
        let has_unrecorded_blocks = !is_whole || self.has_unrecorded_blocks(tables);
        let check = Self::with(self.runtime, self.patterns, self.is_redirected, has_unrecorded_blocks);
        // A child that an exit handler forks is inside the same call.
        check.exit_call.store(self.exit_call.load(Relaxed), Relaxed);
        (check, blocks)
    }

    fn with(
        runtime: &'static Runtime,
        patterns: &'static [String],
        is_redirected: bool,
        has_unrecorded_blocks: bool,
    ) -> Self {
        Self {
            runtime,
            patterns,
            is_redirected,
            has_unrecorded_blocks: AtomicBool::new(has_unrecorded_blocks),
            reallocations: ReallocBarrier::default(),
            exit_call: AtomicUsize::new(0),
            has_found_loss: AtomicBool::new(false),
            has_explained_status: AtomicBool::new(false),
        }
    }

    /// Notes that a block may exist without a record. The allocator's memory then counts as a root, so no leak is made
    /// up.
    pub fn note_unrecorded_block(&self) {
        self.has_unrecorded_blocks.store(true, Relaxed);
    }

    fn has_unrecorded_blocks(&self, tables: &Tables) -> bool {
        let is_set = |field| tables.shared.header(field).load(Relaxed) != 0;
        self.has_unrecorded_blocks.load(Relaxed) || is_set(Field::DroppedSamples) || is_set(Field::Estimated)
    }

    pub fn note_exit_call(&self, spilled: &Spilled) {
        self.exit_call.store(std::ptr::from_ref(spilled) as usize, Relaxed);
    }

    /// Stops the other threads, and reads the program's memory into a graph of blocks.
    pub fn take_census(&self, path: ExitPath, tables: &Tables) -> Result<Census, Obstacle> {
        let live_stack_start = path.live_stack_start(self.exit_call.load(Relaxed), self.runtime, &tables.shared);
        let completeness = || match self.is_redirected {
            true => Completeness::Redirected,
            false if self.has_unrecorded_blocks(tables) => Completeness::SomeUnrecorded,
            false => Completeness::AllRecorded,
        };
        census::take(live_stack_start, completeness, &self.reallocations, self.runtime, &tables.blocks)
    }

    /// Adds the check's sample types, or says why there are none. The samples must be named, and not merged yet.
    pub fn add_verdict(&self, census: Result<Census, Obstacle>, snapshot: &mut Snapshot, tables: &Tables) {
        self.has_found_loss.store(verdict::add(census, self.patterns, snapshot, &tables.shared), Relaxed);
    }

    /// The status with which `prof_leak_error` has the process exit, if the program asked for `status`.
    pub fn gate(&self, status: c_int, log: &Log) -> c_int {
        if status as u8 != 0 || !self.has_found_loss.load(Relaxed) {
            return status;
        }
        if !self.has_explained_status.swap(true, Relaxed) {
            log.say_briefly(format_args!("prof_leak_error: memory was lost, so the exit status is 1"));
        }
        1
    }
}

//! `leak_check`: sorting the blocks that are left at exit into lost and reachable. docs/leaks.md has the rules.
//!
//! With the other threads stopped, `census` reads memory once, in address order, into a graph of blocks. The threads
//! then go on, and `verdict` walks the graph and adds the figures to the profile.

pub mod calls;
mod census;
pub mod departure;
mod glibc_heap;
mod graph;
mod index;
pub mod mappings;
mod memory;
mod quarantine;
mod ranges;
mod runtime;
mod stacks;
mod suppressions;
mod threads;
mod verdict;

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub use census::take as take_census;
use heapprof_format::table::layout::Field;
pub use verdict::add as add_verdict;

use crate::lifecycle::family;
use crate::report::log;
use crate::settings::{self, Scope, Settings};
use crate::tables::{inherited, shared};

/// The slow stubs read this.
pub static IS_ON: AtomicBool = AtomicBool::new(false);

static HAS_UNRECORDED_BLOCKS: AtomicBool = AtomicBool::new(false);
static HAS_REDIRECTED_CALLS: AtomicBool = AtomicBool::new(false);
static HAS_FOUND_LOSS: AtomicBool = AtomicBool::new(false);

/// Why a check has no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    NoMemory,
    NoProc,
    UnreadableMemory,
    RunningThread(u32),
    UnseenCalls,
}

impl std::fmt::Display for Obstacle {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::NoMemory => write!(out, "there was not enough memory for it"),
            Self::NoProc => write!(out, "the process cannot read its own files in /proc"),
            Self::UnreadableMemory => write!(out, "neither process_vm_readv nor /proc/self/mem is allowed"),
            Self::UnseenCalls => write!(
                out,
                "a library calls glibc's allocator directly, as with RTLD_DEEPBIND, and may hold or have freed any block"
            ),
            Self::RunningThread(id) => write!(out, "thread {id} could not be stopped, and may hold any block"),
        }
    }
}

/// Takes the loader's lock, so it is for start-up only. Returns the lines to tell the user.
pub fn start(settings: &Settings) -> Vec<String> {
    if !settings.checks_leaks {
        return Vec::from_iter(settings.suppressions.as_ref().map(|_| "suppressions needs leak_check:true".into()));
    }
    runtime::prepare();
    if settings.scope == Scope::Explicit {
        note_unrecorded_block();
    }
    IS_ON.store(true, Relaxed);
    settings.suppressions.as_deref().map(suppressions::load).unwrap_or_default()
}

pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// Says that a block may exist without a record. The allocator's memory then counts as a root, so no leak is made up.
pub fn note_unrecorded_block() {
    HAS_UNRECORDED_BLOCKS.store(true, Relaxed);
}

/// Says that calls of some allocator are recorded without passing through [`calls`].
pub fn note_redirected_calls() {
    HAS_REDIRECTED_CALLS.store(true, Relaxed);
}

fn has_unrecorded_blocks() -> bool {
    let is_set = |field| shared::header(field).load(Relaxed) != 0;
    HAS_UNRECORDED_BLOCKS.load(Relaxed) || is_set(Field::DroppedSamples) || is_set(Field::Estimated)
}

/// Keeps the parent's blocks as inherited ones. It must come before the tables are reset.
///
/// # Safety
/// This must be the only thread of a fork child, and hold no lock.
#[allow(unsafe_code)]
pub unsafe fn reset_in_child() {
    if is_on() {
        calls::reset_in_child();
        // SAFETY: as the caller promises.
        if !unsafe { inherited::take_over_in_child() } || has_unrecorded_blocks() {
            note_unrecorded_block();
        }
    }
}

/// The status to exit with, once the report is made, if the program asked for `status`.
pub fn exit_status(status: c_int) -> c_int {
    static HAS_EXPLAINED: AtomicBool = AtomicBool::new(false);
    let is_gate = settings::get().is_some_and(|settings| settings.fails_on_leak) && family::is_first();
    if !is_gate || status as u8 != 0 || !HAS_FOUND_LOSS.load(Relaxed) {
        return status;
    }
    if !HAS_EXPLAINED.swap(true, Relaxed) {
        log::say_briefly(format_args!("prof_leak_error: memory was lost, so the exit status is 1"));
    }
    1
}

//! Our longer jobs: starting, forking and reporting. Only these may use `Vec` and the rest of the private heap.
//!
//! An errand runs alone, with signals blocked, on a stack of our own. If it panics or runs out of memory, only the
//! errand ends.

#![allow(unsafe_code)]

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::*};

use crate::sys::{self, process, signals};
use crate::{arch, thread};

/// Enough for the demangler's recursion limit. Untouched pages cost nothing.
const STACK_BYTES: usize = 1 << 20;

/// The thread that runs an errand, as the address of its state, or zero.
static RUNNER: AtomicUsize = AtomicUsize::new(0);
/// How many threads are waiting for their turn.
static WAITING: AtomicUsize = AtomicUsize::new(0);
static WAY_BACK: AtomicUsize = AtomicUsize::new(0);
/// Kept from one errand to the next, so that a program at its memory limit still has it at exit.
static STACK: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    OutOfMemory,
    Panicked,
    Busy,
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::OutOfMemory => "out of memory",
            Self::Panicked => "an internal error in heapprof",
            Self::Busy => "another thread has been writing a profile for too long",
        })
    }
}

/// Runs `job` as an errand, or as part of the one that this thread is already on.
pub fn run<T>(job: impl FnOnce() -> T) -> Result<T, Failure> {
    if is_running() { Ok(job()) } else { run_after(take_turn, job) }
}

/// Like [`run`], but fails at once where that would wait.
pub fn run_if_free<T>(job: impl FnOnce() -> T) -> Result<T, Failure> {
    run_after(try_turn, job)
}

/// Whether some thread is on an errand, or is waiting to be.
pub fn is_taken() -> bool {
    RUNNER.load(Relaxed) | WAITING.load(Relaxed) != 0
}

fn run_after<T>(turn: fn() -> Result<(), Failure>, job: impl FnOnce() -> T) -> Result<T, Failure> {
    let _blocked = signals::Blocked::all();
    turn()?;
    let (mut job, mut result) = (Some(job), Err(Failure::OutOfMemory));
    let mut contained = || {
        let outcome = job.take().and_then(|job| catch_unwind(AssertUnwindSafe(job)).ok());
        result = outcome.ok_or(Failure::Panicked);
    };
    sys::keeping_errno(|| thread::current().own_work(|| on_own_stack(&mut contained)));
    RUNNER.store(0, Release);
    result
}

fn this_thread() -> usize {
    arch::thread_state() as usize
}

/// Whether this thread is on an errand.
pub fn is_running() -> bool {
    RUNNER.load(Relaxed) == this_thread()
}

pub fn is_anybody_running() -> bool {
    RUNNER.load(Relaxed) != 0
}

fn take_turn() -> Result<(), Failure> {
    const MILLISECONDS_TO_WAIT: u32 = 60_000;
    WAITING.fetch_add(1, Relaxed);
    let has_turn = (0..MILLISECONDS_TO_WAIT).any(|_| try_turn().inspect_err(|_| process::sleep(1_000_000)).is_ok());
    WAITING.fetch_sub(1, Relaxed);
    if has_turn { Ok(()) } else { Err(Failure::Busy) }
}

fn try_turn() -> Result<(), Failure> {
    RUNNER.compare_exchange(0, this_thread(), Acquire, Relaxed).map(drop).map_err(|_| Failure::Busy)
}

fn on_own_stack(job: &mut dyn FnMut()) {
    let Some(stack) = Some(STACK.swap(0, Relaxed)).filter(|&stack| stack != 0).or_else(map_stack) else { return };
    // SAFETY: nobody else has the stack, and the job catches its own panics.
    let finished = unsafe { arch::run_on_stack(job, stack + STACK_BYTES, WAY_BACK.as_ptr()) };
    // An abandoned job is suspended for ever, so its frames must stay where they are.
    if finished {
        STACK.store(stack, Relaxed);
    }
}

fn map_stack() -> Option<usize> {
    // SAFETY: the mapping is new, and so is the page of it that becomes the guard.
    unsafe {
        let stack = sys::map_anonymous(None, STACK_BYTES).ok()?;
        _ = sys::call(libc::SYS_mprotect, [stack, arch::PAGE, libc::PROT_NONE as usize]);
        Some(stack)
    }
}

/// Ends this thread's errand for want of memory, where Rust would abort the program. Returns if there is none.
pub fn abandon() {
    if is_running() {
        // SAFETY: this thread is inside `call_on_stack`, which stored the way back.
        unsafe { arch::abandon_stack(WAY_BACK.load(Relaxed)) }
    }
}

/// In a fork child, forgets an errand that another thread of the parent was on.
pub fn reset_in_child() {
    RUNNER.store(0, Relaxed);
    WAITING.store(0, Relaxed);
}

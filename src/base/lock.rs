//! Short locks that give up rather than hang the program.
//!
//! They are taken in this order: the exclusive task; a workspace; the module history, the interpreter's buffers or the
//! stack index; the table's appender. No other lock is taken while a shard of the block table or a stripe of the ledger
//! is held. No lock is taken around `fork`, so a child may find any of them held by a thread that it does not have.

#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use spin::mutex::SpinMutex;
pub use spin::mutex::SpinMutexGuard as Held;

use super::thread::Guard;
use crate::sys::process;

const SPINS: u32 = 64;
const YIELDS: u32 = 16;
const NAP_NANOSECONDS: u32 = 200_000;
/// Together these sleeps last at least four seconds.
const NAPS: u32 = 20_000;

/// A spin lock whose wait can time out. It is aligned so that no two locks share a cache line, nor a pair that is
/// fetched together.
#[repr(align(128))]
pub struct Lock<T> {
    mutex: ManuallyDrop<SpinMutex<T>>,
    /// This is set once a wait has timed out, because the holder was suspended or left through `longjmp`. Later callers
    /// give up quickly.
    seems_abandoned: AtomicBool,
}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self { mutex: ManuallyDrop::new(SpinMutex::new(value)), seems_abandoned: AtomicBool::new(false) }
    }

    /// `N` locks on the private heap. Building them there, one by one, touches no page of the stack.
    pub fn array<const N: usize>(value: impl Fn(usize) -> T) -> Box<[Self; N]> {
        let locks: Box<[Self]> = (0..N).map(|index| Self::new(value(index))).collect();
        locks.try_into().unwrap_or_else(|_| unreachable!("there are N locks"))
    }

    #[inline(always)]
    pub fn try_lock(&self, _: &Guard) -> Option<Held<'_, T>> {
        self.mutex.try_lock()
    }

    /// Returns `None` if the holder may never let go. The caller counts that as a dropped sample.
    #[inline(always)]
    pub fn lock(&self, guard: &Guard) -> Option<Held<'_, T>> {
        self.mutex.try_lock().or_else(|| self.wait(guard))
    }

    #[cold]
    fn wait(&self, guard: &Guard) -> Option<Held<'_, T>> {
        let is_patient = !guard.is_nested() && !self.seems_abandoned.load(Relaxed);
        for attempt in 0..SPINS + YIELDS + if is_patient { NAPS } else { 0 } {
            match attempt {
                _ if attempt < SPINS => std::hint::spin_loop(),
                _ if attempt < SPINS + YIELDS => process::yield_processor(),
                // Yielding never lets a holder of lower real-time priority run.
                _ => process::sleep(NAP_NANOSECONDS),
            }
            if !self.mutex.is_locked()
                && let Some(held) = self.mutex.try_lock()
            {
                self.seems_abandoned.store(false, Relaxed);
                return Some(held);
            }
        }
        self.seems_abandoned.fetch_or(is_patient, Relaxed);
        None
    }

    /// Takes the lock in a fork child. The second result is false if a thread that did not come along held it, in which
    /// case the value may be half changed.
    ///
    /// # Safety
    /// This must be the process's only thread, and must not hold the lock.
    pub unsafe fn seize_after_fork(&self) -> (Held<'_, T>, bool) {
        if let Some(held) = self.mutex.try_lock() {
            return (held, true);
        }
        self.seems_abandoned.store(false, Relaxed);
        // SAFETY: the holder does not exist in this process.
        unsafe { self.mutex.force_unlock() };
        (self.mutex.lock(), false)
    }
}

impl<T> Drop for Lock<T> {
    /// A lock that is still held was held in the parent process. Its value may be half changed, and is leaked.
    fn drop(&mut self) {
        if !self.mutex.is_locked() {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.mutex) };
        }
    }
}

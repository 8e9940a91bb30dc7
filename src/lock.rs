//! Short locks that give up rather than hang the program.
//!
//! The order is: errand, workspace, then modules, interpreter or stack index, then the table's appender. A shard of the
//! block table and a stripe of the ledger are leaves. No lock is taken around `fork`: the child replaces them all.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use spin::mutex::SpinMutex;
pub use spin::mutex::SpinMutexGuard as Held;

use crate::sys::process;
use crate::thread::Guard;

const SPINS: u32 = 64;
const YIELDS: u32 = 16;
const NAP_NANOSECONDS: u32 = 200_000;
/// At least four seconds.
const NAPS: u32 = 20_000;

/// Aligned so that no two locks share a cache line, nor a pair that is fetched together.
#[repr(align(128))]
pub struct Lock<T> {
    mutex: SpinMutex<T>,
    /// Somebody waited in vain: the holder was suspended, or left through `longjmp`. Later callers do not wait long.
    seems_abandoned: AtomicBool,
}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self { mutex: SpinMutex::new(value), seems_abandoned: AtomicBool::new(false) }
    }

    #[inline(always)]
    pub fn try_lock(&self, _: &Guard) -> Option<Held<'_, T>> {
        self.mutex.try_lock()
    }

    /// Returns nothing if the holder may never let go. The caller counts that as a dropped sample.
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

    /// Takes the lock in a fork child. If a thread that did not come along held it, the value may be half changed:
    /// it is then forgotten in favour of `fresh()`, and the second result is false.
    ///
    /// # Safety
    /// This must be the process's only thread, and must not hold the lock.
    pub unsafe fn take_in_child(&self, fresh: impl FnOnce() -> T) -> (Held<'_, T>, bool) {
        // SAFETY: as the caller promises.
        let (mut held, is_intact) = unsafe { self.seize_in_child() };
        if !is_intact {
            std::mem::forget(std::mem::replace(&mut *held, fresh()));
        }
        (held, is_intact)
    }

    /// Like [`Self::take_in_child`], but a value that may be half changed stays as it is.
    ///
    /// # Safety
    /// As for that.
    pub unsafe fn seize_in_child(&self) -> (Held<'_, T>, bool) {
        if let Some(held) = self.mutex.try_lock() {
            return (held, true);
        }
        self.seems_abandoned.store(false, Relaxed);
        // SAFETY: the holder does not exist in this process.
        unsafe { self.mutex.force_unlock() };
        (self.mutex.lock(), false)
    }
}

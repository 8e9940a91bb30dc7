//! Whether this process is recording. Every slow path asks this first.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::*};

use crate::{arch, sys};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The process has not begun its profile: it is new, or a child.
    Unset = 0,
    Recording = 1,
    /// Calls are forwarded, and nothing else is done.
    Off = 2,
    /// One thread is beginning the profile.
    Starting = 3,
}

/// The kernel zeroes this page in every child, so even one from a raw `clone`, which runs no handler, is noticed.
#[repr(align(4096))]
struct WipedPage(AtomicU8);

static PHASE: WipedPage = WipedPage(AtomicU8::new(Phase::Unset as u8));

/// Unlike the phase, this outlives a fork: the descendants of a process that is not profiled are not profiled either.
static IS_OFF_FOR_GOOD: AtomicBool = AtomicBool::new(false);

pub fn get() -> Phase {
    let stored = PHASE.0.load(Acquire);
    let set = [Phase::Recording, Phase::Off, Phase::Starting];
    set.into_iter().find(|&phase| phase as u8 == stored).unwrap_or(Phase::Unset)
}

#[inline(always)]
pub fn is_recording() -> bool {
    PHASE.0.load(Acquire) == Phase::Recording as u8
}

pub fn is_off_for_good() -> bool {
    IS_OFF_FOR_GOOD.load(Relaxed)
}

/// Returns true for the one thread that is to begin the profile. It must then call [`turn_on`] or [`turn_off`].
pub fn claim_start() -> bool {
    PHASE.0.compare_exchange(Phase::Unset as u8, Phase::Starting as u8, Acquire, Relaxed).is_ok()
}

pub fn turn_on() {
    let page = [&raw const PHASE as usize, arch::PAGE, libc::MADV_WIPEONFORK as usize];
    // SAFETY: the page holds only the phase. A kernel that refuses leaves us with the fork handler alone.
    _ = unsafe { sys::call(libc::SYS_madvise, page) };
    PHASE.0.store(Phase::Recording as u8, Release);
}

/// Ends profiling here and in all later children. The program goes on.
#[cold]
pub fn turn_off() {
    IS_OFF_FOR_GOOD.store(true, Relaxed);
    PHASE.0.store(Phase::Off as u8, Release);
}

/// Does in a fork child what a kernel without `MADV_WIPEONFORK` has left undone.
pub fn unset() {
    PHASE.0.store(Phase::Unset as u8, Release);
}

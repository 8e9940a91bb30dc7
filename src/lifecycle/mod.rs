//! The profile's life: it starts at the first call, begins anew in a fork child, and is reported at exit.

#![allow(unsafe_code)]

pub mod environment;
pub mod exec;
pub mod exit;
pub mod family;
pub mod filters;
mod fork;
mod latecomers;
pub mod live_file;
mod start;

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::*};

use crate::report::log;
use crate::sys::{self, process, signals};
use crate::{arch, thread};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Recording = 1,
    /// Calls are forwarded, and nothing else is done.
    Off = 2,
    /// The call was made on behalf of our own start-up.
    Starting = 3,
}

/// The gate of a process that has not started its profile: a new one, or a child.
const UNSET: u8 = 0;

/// The kernel zeroes this page in every child, so even one from a raw `clone`, which runs no handler, is noticed.
#[repr(align(4096))]
struct WipedPage(AtomicU8);

static GATE: WipedPage = WipedPage(AtomicU8::new(UNSET));

/// These two outlive a fork.
static HAS_STARTED: AtomicBool = AtomicBool::new(false);
static IS_OFF_FOR_GOOD: AtomicBool = AtomicBool::new(false);

/// Starts the profile if this process has none yet.
#[inline(always)]
pub fn phase() -> Phase {
    if is_recording() { Phase::Recording } else { settle() }
}

/// Unlike [`phase`], this starts nothing.
#[inline(always)]
pub fn is_recording() -> bool {
    GATE.0.load(Acquire) == Phase::Recording as u8
}

/// False in a child that has not been adopted. Its errands and private heap are as its parent's threads left them.
fn is_settled() -> bool {
    GATE.0.load(Acquire) != UNSET
}

/// Starts a new process, but does not adopt a child.
pub fn start_if_needed() {
    if !HAS_STARTED.load(Acquire) {
        phase();
    }
}

#[cold]
fn settle() -> Phase {
    let thread = thread::current();
    loop {
        match GATE.0.load(Acquire) {
            UNSET => begin(),
            gate if gate == Phase::Recording as u8 => return Phase::Recording,
            gate if gate == Phase::Off as u8 => {
                thread.gap.mute();
                return Phase::Off;
            }
            _ if thread.is_in_own_work() => return Phase::Starting,
            _ => process::sleep(100_000),
        }
    }
}

fn begin() {
    filters::inherit();
    let _blocked = signals::Blocked::all();
    if GATE.0.compare_exchange(UNSET, Phase::Starting as u8, Acquire, Relaxed).is_err() {
        return;
    }
    let is_recording = sys::keeping_errno(|| {
        thread::current().own_work(|| match HAS_STARTED.swap(true, AcqRel) {
            false => start::start(),
            true => !IS_OFF_FOR_GOOD.load(Relaxed) && fork::adopt(),
        })
    });
    if is_recording {
        let page = [&raw const GATE as usize, arch::PAGE, libc::MADV_WIPEONFORK as usize];
        // SAFETY: the page holds only the gate. A kernel that refuses leaves us with the fork handler alone.
        _ = unsafe { sys::call(libc::SYS_madvise, page) };
    }
    IS_OFF_FOR_GOOD.store(!is_recording, Relaxed);
    GATE.0.store(if is_recording { Phase::Recording } else { Phase::Off } as u8, Release);
}

/// Stops profiling after a panic in a hook. The program goes on.
#[cold]
pub fn give_up<T>() -> Option<T> {
    GATE.0.store(Phase::Off as u8, Release);
    if !IS_OFF_FOR_GOOD.swap(true, Relaxed) {
        log::say_briefly(format_args!("Profiling has stopped, and there will be no summary"));
    }
    None
}

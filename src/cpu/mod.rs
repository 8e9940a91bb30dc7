//! CPU samples. Each thread has a timer on its own CPU clock, whose signal records the stack that it interrupts.

#![allow(unsafe_code)]

pub mod hooks;
mod kernel;
mod record;
pub mod report;
mod signal;
pub mod timers;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use heapprof_format::table::layout::Field;
pub use signal::keep_handler;
pub use timers::before_sandbox;

use crate::settings::Settings;
use crate::sys::process;
use crate::tables::shared;
use crate::thread::Guard;

/// The nanoseconds between samples. Zero if CPU time is not sampled.
static PERIOD: AtomicU64 = AtomicU64::new(0);
/// The process's CPU clock when its profile began. It goes on across `exec`.
static CLOCK_AT_START: AtomicU64 = AtomicU64::new(0);

fn period() -> u64 {
    PERIOD.load(Relaxed)
}

/// Starts sampling in a new process or a fork child, if the settings ask for it.
///
/// # Safety
/// This must be the process's only thread, and hold no lock.
pub unsafe fn start(settings: &Settings, guard: &Guard) {
    if !settings.samples_cpu {
        return;
    }
    let is_new = PERIOD.swap(1_000_000_000 / settings.cpu_hertz.max(1) as u64, Relaxed) == 0;
    shared::header(Field::CpuPeriod).store(period(), Relaxed);
    CLOCK_AT_START.store(process::read_clock(libc::CLOCK_PROCESS_CPUTIME_ID), Relaxed);
    if is_new {
        // Without the handler there must be no timer.
        _ = signal::install().map(|()| timers::prepare());
    } else {
        // SAFETY: as the caller promises.
        unsafe {
            record::reset_in_child();
            timers::reset_in_child();
        }
    }
    record::prepare(guard);
    if let Some(timer) = timers::reserve(0, 0, guard) {
        timer.start(process::read_clock(libc::CLOCK_THREAD_CPUTIME_ID), guard);
    }
}

//! Holding back the program's other threads while one writes the final report. Without us they would be gone by now. As
//! it is they run on among destroyed objects, so one that crashes or exits meanwhile is held until the process has
//! ended.
//!
//! Stopping them all would need a signal, which ends their sleeps early, or `ptrace`, which sandboxes punish.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};

use spin::mutex::SpinMutex;

use super::current::own;
use super::state::Session;
use crate::base::{exclusive, thread};
use crate::sys::{self, process, sandbox};

const CRASHES: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT];
const NAP_NANOSECONDS: u32 = 10_000_000;
const NAPS_FOR_REPORT: u32 = 12_000;
/// This is longer than the rest of an exit takes, unless that needs a lock of the waiting thread's.
const NAPS_AFTERWARDS: u32 = 100;

const NOBODY: usize = 0;
const DONE: usize = 1;

pub struct ExitBarrier {
    /// [`NOBODY`], [`DONE`], or the reporting thread's [`thread::id`].
    reporter: AtomicUsize,
    /// The thread that goes on from its report to end the process, or [`NOBODY`]. What another thread set out to do during
    /// the report may reach us only afterwards.
    leaver: AtomicUsize,
    has_succeeded: AtomicBool,
    /// The program's own actions for [`CRASHES`], while ours stand in their place.
    displaced: SpinMutex<[Option<libc::sigaction>; CRASHES.len()]>,
}

impl ExitBarrier {
    pub fn new() -> Self {
        Self {
            reporter: AtomicUsize::new(NOBODY),
            leaver: AtomicUsize::new(NOBODY),
            has_succeeded: AtomicBool::new(false),
            displaced: SpinMutex::new([None; _]),
        }
    }

    /// Whether another thread could still cut the report short.
    pub fn is_needed(&self) -> bool {
        process::has_made_threads() && self.reporter.load(Acquire) != DONE
    }

    pub fn has_report_begun(&self) -> bool {
        self.reporter.load(Acquire) != NOBODY
    }

    pub fn has_report_succeeded(&self) -> bool {
        self.has_succeeded.load(Acquire)
    }

    /// Runs `report` if this thread is the first to ask, and otherwise waits. Signals must be blocked. `report` returns
    /// whether it ran to its end. If the thread `is_leaving`, the others stay held until the process has ended.
    pub fn hold_during(&self, is_leaving: bool, report: impl FnOnce() -> bool) {
        if self.reporter.compare_exchange(NOBODY, thread::id(), AcqRel, Acquire).is_err() {
            return self.wait();
        }
        if self.is_needed() {
            self.catch_crashes();
        }
        self.has_succeeded.store(report(), Release);
        if is_leaving {
            self.leaver.store(thread::id(), Release);
        } else {
            self.restore_actions();
        }
        self.reporter.store(DONE, Release);
    }

    /// If another thread is reporting, gives it the time to finish and to end the process.
    pub fn wait(&self) {
        let is_another_reporting = || ![NOBODY, DONE, thread::id()].contains(&self.reporter.load(Acquire));
        let is_another_leaving = || ![NOBODY, thread::id()].contains(&self.leaver.load(Acquire));
        if (is_another_reporting() || is_another_leaving()) && !exclusive::is_running() {
            (0..NAPS_FOR_REPORT).take_while(|_| is_another_reporting()).for_each(|_| process::sleep(NAP_NANOSECONDS));
            (0..NAPS_AFTERWARDS).for_each(|_| process::sleep(NAP_NANOSECONDS));
            // The exit is stuck, so nobody need wait for it again.
            self.leaver.store(NOBODY, Release);
        }
    }

    fn catch_crashes(&self) {
        let mut action = default_action();
        (action.sa_sigaction, action.sa_flags) = (on_crash as *const () as usize, libc::SA_ONSTACK);
        self.for_each_crash(|signal, displaced| *displaced = exchange(signal, &action));
    }

    pub fn restore_actions(&self) {
        self.for_each_crash(|signal, displaced| _ = displaced.take().and_then(|action| exchange(signal, &action)));
    }

    /// Visits each crash signal with its displaced action. It takes them one at a time, since actions are large and
    /// this is the program's stack.
    fn for_each_crash(&self, mut visit: impl FnMut(c_int, &mut Option<libc::sigaction>)) {
        // The lock is only ever found taken in a child, whose parent was changing the actions.
        if let Some(mut all) = self.displaced.try_lock() {
            CRASHES.into_iter().zip(all.iter_mut()).for_each(|(signal, displaced)| visit(signal, displaced));
        }
    }
}

impl Drop for ExitBarrier {
    /// A child that is forked during the report gets the program's own actions back.
    fn drop(&mut self) {
        self.restore_actions();
    }
}

/// The handler for a crash during the report, or in what is left of the exit. If it returns, the crash happens again, under the program's own action. A
/// child may never get that back.
extern "C" fn on_crash(signal: c_int) {
    match own() {
        Some(Session { exit_barrier, .. }) => {
            exit_barrier.wait();
            if exit_barrier.reporter.load(Acquire) == DONE {
                exit_barrier.restore_actions();
            }
        }
        None => _ = exchange(signal, &default_action()),
    }
}

fn default_action() -> libc::sigaction {
    // SAFETY: zeros are that action, with an empty mask.
    unsafe { std::mem::zeroed() }
}

fn exchange(signal: c_int, action: &libc::sigaction) -> Option<libc::sigaction> {
    let mut old = *action;
    let arguments =
        [signal as usize, std::ptr::from_ref(action) as usize, &raw mut old as usize, size_of::<u64>(), 0, 0];
    sandbox::permit(libc::SYS_rt_sigaction, arguments).ok()?;
    // SAFETY: both are whole actions, and our handler stays loaded.
    (sys::keeping_errno(|| unsafe { libc::sigaction(signal, action, &mut old) }) == 0).then_some(old)
}

//! The program's other threads, while one writes the final report. Without us they would be gone by now. As it is they
//! run on among destroyed objects, so one that crashes or exits meanwhile is held until the process has ended.
//!
//! Stopping them all would need a signal, which ends their sleeps early, or `ptrace`, which sandboxes punish.

use std::ffi::c_int;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::*};

use spin::mutex::SpinMutex;

use super::exit;
use crate::sys::{self, process, sandbox};
use crate::{arch, errand};

const CRASHES: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT];
const NAP_NANOSECONDS: u32 = 10_000_000;
const NAPS_FOR_REPORT: u32 = 12_000;
/// Longer than the rest of an exit takes, unless that needs a lock of the waiting thread's.
const NAPS_AFTERWARDS: u32 = 100;

const NOBODY: usize = 0;
const DONE: usize = 1;
/// One of those two, or the reporting thread as the address of its state.
static REPORTER: AtomicUsize = AtomicUsize::new(NOBODY);
/// The program's own actions for [`CRASHES`], while ours stand in their place.
static DISPLACED: SpinMutex<[Option<libc::sigaction>; CRASHES.len()]> = SpinMutex::new([None; _]);

unsafe extern "C" {
    safe static __libc_single_threaded: AtomicU8;
}

/// Whether another thread could still cut the report short.
pub fn are_possible() -> bool {
    __libc_single_threaded.load(Relaxed) == 0 && REPORTER.load(Acquire) != DONE
}

/// Runs `report` if this thread is the first to ask, and otherwise [`wait`]s. Signals must be blocked.
pub fn hold_during(report: impl FnOnce()) {
    if REPORTER.compare_exchange(NOBODY, arch::thread_state() as usize, AcqRel, Acquire).is_err() {
        return wait();
    }
    if are_possible() {
        catch_crashes();
    }
    report();
    restore_actions();
    REPORTER.store(DONE, Release);
}

/// If another thread is reporting, gives it the time to finish and to end the process.
pub fn wait() {
    let is_late = || {
        let reporter = REPORTER.load(Acquire);
        reporter > DONE && reporter != arch::thread_state() as usize
    };
    if is_late() && !errand::is_running() {
        (0..NAPS_FOR_REPORT).take_while(|_| is_late()).for_each(|_| process::sleep(NAP_NANOSECONDS));
        (0..NAPS_AFTERWARDS).for_each(|_| process::sleep(NAP_NANOSECONDS));
    }
}

/// If this returns the crash happens again, under the program's own action. A child may never get that back.
extern "C" fn on_crash(signal: c_int) {
    if exit::has_own_profile() { wait() } else { _ = exchange(signal, &default_action()) }
}

fn default_action() -> libc::sigaction {
    // SAFETY: zeros are that action, with an empty mask.
    unsafe { std::mem::zeroed() }
}

fn catch_crashes() {
    let mut action = default_action();
    (action.sa_sigaction, action.sa_flags) = (on_crash as *const () as usize, libc::SA_ONSTACK);
    for_each_crash(|signal, displaced| *displaced = exchange(signal, &action));
}

fn restore_actions() {
    for_each_crash(|signal, displaced| _ = displaced.take().and_then(|action| exchange(signal, &action)));
}

/// One at a time, since actions are large and this is the program's stack.
fn for_each_crash(mut visit: impl FnMut(c_int, &mut Option<libc::sigaction>)) {
    // The lock is only ever found taken in a child, whose parent was changing the actions.
    if let Some(mut all) = DISPLACED.try_lock() {
        CRASHES.into_iter().zip(all.iter_mut()).for_each(|(signal, displaced)| visit(signal, displaced));
    }
}

fn exchange(signal: c_int, action: &libc::sigaction) -> Option<libc::sigaction> {
    let mut old = *action;
    let arguments =
        [signal as usize, std::ptr::from_ref(action) as usize, &raw mut old as usize, size_of::<u64>(), 0, 0];
    sandbox::permit(libc::SYS_rt_sigaction, arguments).ok()?;
    // SAFETY: both are whole actions, and our handler stays loaded.
    (sys::keeping_errno(|| unsafe { libc::sigaction(signal, action, &mut old) }) == 0).then_some(old)
}

pub fn reset_in_child() {
    restore_actions();
    REPORTER.store(NOBODY, Relaxed);
}

//! Ending the profile, after everything else that runs at exit.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use heapprof_format::table::layout::{Field, State};

use super::family;
use crate::arch::{Spilled, spilling_stub};
use crate::hooks::ending;
use crate::hooks::entry::Stub;
use crate::leak_check::departure::Departure;
use crate::report::{self, log};
use crate::sys::{Errno, Fd, process};
use crate::tables::shared;
use crate::thread::Guard;
use crate::{errand, leak_check, stats};

static HAS_FINISHED: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn on_exit(handler: Stub, argument: *mut c_void) -> c_int;
    fn __cxa_at_quick_exit(handler: Stub, module: *mut c_void) -> c_int;
    fn __cxa_thread_atexit_impl(
        handler: extern "C" fn(*mut c_void),
        argument: *mut c_void,
        module: *mut c_void,
    ) -> c_int;
}

pub fn register() {
    extern "C" fn first(_: *mut c_void) {
        begin();
    }
    // glibc lets a handler exit again. It then goes on where it was, flushing included, with the new status.
    extern "C-unwind" fn in_exit(status: c_int, _: usize, spilled: &Spilled) {
        stats::prepare_for_exit();
        let changed = finish(status, Departure::InHandler(spilled));
        if changed != status {
            // SAFETY: see above.
            unsafe { ending::exit(changed, 0, spilled) }
        }
    }
    extern "C-unwind" fn in_quick_exit(_: usize, status: c_int, spilled: &Spilled) {
        let changed = finish(status, Departure::InHandler(spilled));
        if changed != status {
            // SAFETY: see above.
            unsafe { ending::quick_exit(changed, 0, spilled) }
        }
    }
    spilling_stub!(last, in_exit);
    spilling_stub!(last_quickly, in_quick_exit);
    let none = std::ptr::null_mut();
    // SAFETY: the handlers stay loaded. The module is named by an address inside it.
    unsafe {
        // Unlike `atexit` from a library, this runs after every library's destructors.
        on_exit(last, none);
        __cxa_at_quick_exit(last_quickly, none);
        // A thread's destructors run before the program's exit handlers.
        __cxa_thread_atexit_impl(first, none, first as *mut c_void);
    }
}

/// False in a `vfork` child, which shares our memory, and in a raw clone that never allocated.
pub fn has_own_profile() -> bool {
    super::is_recording() && process::id() == Some(family::pid())
}

/// Called before the program's exit handlers, which may close stderr.
pub fn begin() {
    if has_own_profile() {
        log::keep_stderr();
    }
}

/// Reports, once. A second thread that gets here waits for the first, and so does not cut its files short.
/// Returns the status to exit with.
pub fn finish(status: c_int, departure: Departure) -> c_int {
    if !has_own_profile() {
        return status;
    }
    shared::header(Field::State).store(State::Exited as u64, Relaxed);
    let reported = errand::run(|| {
        if !HAS_FINISHED.swap(true, Relaxed) {
            free_a_descriptor();
            stats::at_exit();
            report::at_exit(departure);
        }
    });
    if let Err(failure) = reported {
        log::say_briefly(format_args!("Cannot write the profile or the leak summary: {failure}"));
    }
    leak_check::exit_status(status)
}

/// A program that leaks descriptors as well as memory may have none left for the report.
fn free_a_descriptor() {
    if Fd::open(c"/", libc::O_PATH, 0).err() == Some(Errno(libc::EMFILE)) {
        shared::close_descriptor(&Guard::enter());
        if let Ok(limit) = process::limit(libc::RLIMIT_NOFILE) {
            _ = process::set_limit(libc::RLIMIT_NOFILE, libc::rlimit { rlim_cur: limit.rlim_max, ..limit });
        }
    }
}

pub fn has_finished() -> bool {
    HAS_FINISHED.load(Relaxed)
}

pub fn reset_in_child() {
    HAS_FINISHED.store(false, Relaxed);
}

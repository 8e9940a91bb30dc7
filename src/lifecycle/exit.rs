//! Ending the profile, after everything else that runs at exit.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use heapprof_format::table::layout::{Field, State};

use super::{family, latecomers};
use crate::arch::{Spilled, spilling_stub};
use crate::hooks::ending;
use crate::hooks::entry::Stub;
use crate::leak_check::departure::Departure;
use crate::report::{self, log};
use crate::sys::{Errno, Fd, process, signals};
use crate::tables::shared;
use crate::thread::{self, Guard};
use crate::{errand, leak_check, stats};

/// A thread that takes our handler off libc's list puts it back. Spare copies keep the list from being empty meanwhile.
const EXIT_HANDLERS: usize = 4;

static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
static HAS_FINISHED: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn fcloseall() -> c_int;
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
    if IS_REGISTERED.swap(true, Relaxed) {
        return;
    }
    // Unlike `atexit` from a library, `on_exit` runs after every library's destructors.
    (0..EXIT_HANDLERS).for_each(|_| Way::Exit.register());
    Way::QuickExit.register();
    // SAFETY: the handler stays loaded, and its module is named by an address inside it.
    // A thread's destructors run before the program's exit handlers.
    unsafe { __cxa_thread_atexit_impl(first, std::ptr::null_mut(), first as *mut c_void) };
}

/// A way out that runs handlers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Exit,
    QuickExit,
}

impl Way {
    fn register(self) {
        extern "C-unwind" fn in_exit(status: c_int, _: usize, spilled: &Spilled) {
            Way::Exit.handle(status, spilled);
        }
        extern "C-unwind" fn in_quick_exit(_: usize, status: c_int, spilled: &Spilled) {
            Way::QuickExit.handle(status, spilled);
        }
        spilling_stub!(last, in_exit);
        spilling_stub!(last_quickly, in_quick_exit);
        // SAFETY: the handlers stay loaded. glibc lets a handler register another, in the slot that it has just left.
        unsafe {
            match self {
                Self::Exit => on_exit(last, std::ptr::null_mut()),
                Self::QuickExit => __cxa_at_quick_exit(last_quickly, std::ptr::null_mut()),
            }
        };
    }

    fn handle(self, status: c_int, spilled: &Spilled) {
        if is_borrowing_memory() {
            // A `vfork` child uses up its parent's handlers. Ours is put back, and the child leaves before it is due.
            self.register();
            if self == Self::Exit {
                flush_streams();
            }
            ending::_exit(status);
        }
        if has_own_profile() && latecomers::are_possible() {
            // Another thread that is inside `exit` would find no handler left, and end the process under the report.
            self.register();
        }
        let is_first_of_exit = self == Self::Exit && !has_finished();
        let follows_output = is_first_of_exit && has_own_profile() && log::would_precede_output();
        if is_first_of_exit {
            stats::prepare_for_exit();
        }
        let changed = finish_then(status, Departure::InHandler(spilled), follows_output.then_some(flush_streams));
        // SAFETY: glibc lets a handler exit again. It goes on where it was, flushing included, with the new status.
        unsafe {
            match self {
                _ if changed == status => {}
                Self::Exit => ending::exit(changed, 0, spilled),
                Self::QuickExit => ending::quick_exit(changed, 0, spilled),
            }
        }
    }
}

/// glibc's `fcloseall` is the very function that `exit` ends with. It closes nothing, and may be called twice.
fn flush_streams() {
    // SAFETY: the process is at the point where libc would call it.
    unsafe { fcloseall() };
}

/// False in a `vfork` child, which shares our memory, and in a raw clone that never allocated.
pub fn has_own_profile() -> bool {
    // A sandbox that hides the pid seldom allows such a child.
    super::is_recording() && process::id().map_or_else(|| !process::may_vfork(), |pid| pid == family::pid())
}

/// True in a `vfork` child.
pub fn is_borrowing_memory() -> bool {
    super::is_recording() && process::id().is_some_and(|pid| pid != family::pid())
}

/// Called before the program's exit handlers, which may close stderr.
pub fn begin() {
    if has_own_profile() {
        // A library's constructor may exit before ours has run.
        thread::current().own_work(register);
        latecomers::wait();
        log::keep_stderr();
    }
}

/// Reports, once. A second thread that gets here waits for the first, and so does not cut its files short.
/// Returns the status to exit with.
pub fn finish(status: c_int, departure: Departure) -> c_int {
    finish_then(status, departure, None)
}

/// If there is a `flush`, it comes after the files and before what we have to say.
fn finish_then(status: c_int, departure: Departure, flush: Option<fn()>) -> c_int {
    if !has_own_profile() {
        return status;
    }
    let blocked = signals::Blocked::all().discarding_timers();
    let mut held_text: &[u8] = &[];
    latecomers::hold_during(|| {
        shared::header(Field::State).store(State::Exited as u64, Relaxed);
        let reported = errand::run(|| {
            HAS_FINISHED.store(true, Relaxed);
            if flush.is_some() {
                log::hold();
            }
            free_a_descriptor();
            stats::at_exit();
            report::at_exit(departure);
        });
        held_text = log::take_held();
        if let Err(failure) = reported {
            log::say_briefly(format_args!("Cannot write the profile or the leak summary: {failure}"));
        }
    });
    match departure {
        // Without us the process would have ended before any signal that has come since.
        Departure::Direct(_) => std::mem::forget(blocked),
        Departure::InHandler(_) => drop(blocked),
    }
    if let Some(flush) = flush.filter(|_| !held_text.is_empty()) {
        flush();
        log::say_held(held_text);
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
    latecomers::reset_in_child();
}

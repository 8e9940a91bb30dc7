//! `pthread_create` and `thrd_create`, which give each new thread a timer. With `cpu` off they are one jump.

use std::ffi::{CStr, c_int};
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};

use super::timers::{self, Timer};
use super::{keep_handler, period};
use crate::arch::{dispatching_stub, prefixing_stub};
use crate::hooks::next;
use crate::lifecycle::{self, Phase};
use crate::thread::Guard;

#[repr(C)]
struct Hook {
    /// First, because the stub jumps through it.
    dispatch: AtomicPtr<()>,
    next: AtomicUsize,
    name: &'static CStr,
}

static POSIX: Hook = Hook::new(c"pthread_create", create_posix_thread as *mut ());
static ISO: Hook = Hook::new(c"thrd_create", create_iso_thread as *mut ());

dispatching_stub!(pthread_create as "pthread_create", POSIX);
dispatching_stub!(thrd_create as "thrd_create", ISO);
// It leaves no frame of ours, through which `pthread_exit` or a cancellation would have to unwind.
prefixing_stub!(run_thread, begin_thread);

/// Takes the loader's lock.
pub fn resolve() {
    for hook in [&POSIX, &ISO] {
        hook.next.store(next::function(hook.name).unwrap_or(0), Relaxed);
    }
}

unsafe extern "C" fn create_posix_thread(thread: usize, attributes: usize, routine: usize, argument: usize) -> c_int {
    // SAFETY: the caller's contract is pthread_create's own.
    unsafe { POSIX.create(routine, argument, |routine, argument| [thread, attributes, routine, argument]) }
}

unsafe extern "C" fn create_iso_thread(thread: usize, routine: usize, argument: usize) -> c_int {
    // SAFETY: the caller's contract is thrd_create's own.
    unsafe { ISO.create(routine, argument, |routine, argument| [thread, routine, argument, 0]) }
}

impl Hook {
    const fn new(name: &'static CStr, first: *mut ()) -> Self {
        Self { dispatch: AtomicPtr::new(first), next: AtomicUsize::new(0), name }
    }

    /// # Safety
    /// `arguments` must give valid ones for the next function, from a routine and its argument.
    unsafe fn create(&self, routine: usize, argument: usize, arguments: impl Fn(usize, usize) -> [usize; 4]) -> c_int {
        type Function = unsafe extern "C" fn(usize, usize, usize, usize) -> c_int;
        // Starting here means that no thread is older than the profile, not even one from a library's constructor.
        lifecycle::start_if_needed();
        // SAFETY: `resolve` stored a function that takes no more than these in registers, or nothing.
        let Some(next) = (unsafe { std::mem::transmute::<usize, Option<Function>>(self.next.load(Relaxed)) }) else {
            return libc::ENOSYS;
        };
        if period() == 0 {
            self.dispatch.store(next as *mut (), Relaxed);
        }
        let is_sampled = period() != 0 && lifecycle::phase() == Phase::Recording;
        let timer = is_sampled.then(|| timers::reserve(routine, argument, &Guard::enter())).flatten();
        let [first, second, third, fourth] = match timer {
            Some(timer) => arguments(run_thread as *const () as usize, &raw const *timer as usize),
            None => arguments(routine, argument),
        };
        // SAFETY: as the caller promises.
        let status = unsafe { next(first, second, third, fourth) };
        keep_handler();
        if let Some(timer) = timer.filter(|_| status != 0) {
            timer.give_back(&Guard::enter());
        }
        status
    }
}

/// Returned in two registers.
#[repr(C)]
struct Continuation {
    routine: usize,
    argument: usize,
}

extern "C" fn begin_thread(timer: &'static Timer) -> Continuation {
    let continuation = Continuation { routine: timer.routine.load(Relaxed), argument: timer.argument.load(Relaxed) };
    keep_handler();
    timer.start(0, &Guard::enter());
    continuation
}

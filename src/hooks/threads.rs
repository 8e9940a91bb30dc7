//! `pthread_create` and `thrd_create`, which give each new thread a timer. With `cpu` off they are one jump.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use super::declare::{Bind, function, hooks};
use super::preload;
use crate::arch::prefixing_stub;
use crate::base::entry::Dispatch;
use crate::loader::Next;
use crate::record::cpu::timers::Timer;
use crate::session::cpu_sampling;
use crate::settings;
use crate::sys::setxid;

/// The type of both functions. Neither takes more than four arguments, all in registers.
type Create = unsafe extern "C" fn(usize, usize, usize, usize) -> c_int;

hooks! {
    pub static HOOKS: [dyn Bind];
    pthread_create => function!(Create, dispatching_stub!(POSIX));
    thrd_create => function!(Create, dispatching_stub!(ISO));
}

static POSIX: Dispatch = Dispatch::new(create_posix_thread as *const ());
static ISO: Dispatch = Dispatch::new(create_iso_thread as *const ());

// This stub leaves no frame of ours, through which `pthread_exit` or a cancellation would have to unwind.
prefixing_stub!(run_thread, begin_thread);

unsafe extern "C" fn create_posix_thread(thread: usize, attributes: usize, routine: usize, argument: usize) -> c_int {
    // SAFETY: the caller's contract is pthread_create's own.
    unsafe {
        let call = |next: Create, Start { routine, argument }| next(thread, attributes, routine, argument);
        create(&pthread_create::HOOK, &POSIX, Start { routine, argument }, call)
    }
}

unsafe extern "C" fn create_iso_thread(thread: usize, routine: usize, argument: usize) -> c_int {
    // SAFETY: the caller's contract is thrd_create's own.
    unsafe {
        let call = |next: Create, Start { routine, argument }| next(thread, routine, argument, 0);
        create(&thrd_create::HOOK, &ISO, Start { routine, argument }, call)
    }
}

/// What a thread is to run. A function returns this in two registers.
#[derive(Clone, Copy)]
#[repr(C)]
struct Start {
    routine: usize,
    argument: usize,
}

/// # Safety
/// `dispatch` must be the word that the stub of `hook` jumps through.
unsafe fn create(
    hook: &Next<Create>,
    dispatch: &Dispatch,
    start: Start,
    call: impl FnOnce(Create, Start) -> c_int,
) -> c_int {
    // Starting here means that no thread is older than the profile, not even one from a library's constructor.
    preload::start_if_needed();
    let Some(next) = hook.get() else { return libc::ENOSYS };
    if !settings::get().is_some_and(|settings| settings.samples_cpu) {
        // SAFETY: as the caller promises.
        unsafe { dispatch.set(next as usize) };
        return call(next, start);
    }
    let timer =
        preload::session().and_then(|session| cpu_sampling::before_thread(session, start.routine, start.argument));
    let with_timer =
        |timer: &Timer| Start { routine: run_thread as *const () as usize, argument: &raw const *timer as usize };
    let status = call(next, timer.map_or(start, with_timer));
    setxid::keep_handler();
    if let Some(timer) = timer.filter(|_| status != 0) {
        cpu_sampling::on_thread_failure(timer);
    }
    status
}

extern "C" fn begin_thread(timer: &'static Timer) -> Start {
    let start = Start { routine: timer.routine.load(Relaxed), argument: timer.argument.load(Relaxed) };
    cpu_sampling::on_thread_start(timer);
    start
}

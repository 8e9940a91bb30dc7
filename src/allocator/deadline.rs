//! Running a function that might never return, in a process that is about to end.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU32, Ordering::Acquire};

use crate::sys::{self, process};

const STACK_BYTES: usize = 256 << 10;

/// The thread's id, which the kernel sets at its start and clears at its end.
static RUNNING: AtomicU32 = AtomicU32::new(0);

/// Runs `job` on a new thread, if one can be had, and waits for it for no longer than `nanoseconds`.
///
/// `pthread_create` allocates, so the thread is a raw one. It borrows the caller's signal mask and thread-locals.
pub fn run_within<T: Sync>(nanoseconds: u64, job: extern "C" fn(&'static T) -> c_int, argument: &'static T) {
    let flags = process::THREAD_FLAGS & !libc::CLONE_SETTLS;
    let permitted = process::permit_clone(flags);
    // SAFETY: nothing is replaced.
    let Ok(stack) = permitted.and_then(|()| unsafe { sys::map_anonymous(None, STACK_BYTES) }) else { return };
    let (top, none, id) = ((stack + STACK_BYTES) as *mut c_void, std::ptr::null_mut::<c_void>(), RUNNING.as_ptr());
    // SAFETY: the stack is the thread's for good, and its argument and the word for its id are static. A reference is
    // passed as a pointer is.
    unsafe {
        let job = std::mem::transmute::<extern "C" fn(&'static T) -> c_int, extern "C" fn(*mut c_void) -> c_int>(job);
        libc::clone(job, top, flags, std::ptr::from_ref(argument).cast_mut().cast(), id, none, id)
    };

    let end = process::uptime().saturating_add(nanoseconds);
    while let (thread @ 1.., now @ 1..) = (RUNNING.load(Acquire), process::uptime())
        && now < end
    {
        let time = process::timespec(end - now);
        let wait = [id as usize, libc::FUTEX_WAIT as usize, thread as usize, &raw const time as usize];
        // SAFETY: the kernel reads the word and the time.
        _ = unsafe { sys::call(libc::SYS_futex, wait) };
    }
}

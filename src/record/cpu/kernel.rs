//! The system calls for timers on CPU clocks.

use std::ffi::c_int;

use crate::sys::process::timespec;
use crate::sys::{Result, call};

/// The thread's name, padded with zeros.
pub fn thread_name() -> [u64; 2] {
    let mut name = [0; 2];
    // SAFETY: the kernel writes 16 bytes.
    _ = unsafe { call(libc::SYS_prctl, [libc::PR_GET_NAME as usize, name.as_mut_ptr() as usize]) };
    name
}

/// Makes a timer that sends `signal` to `thread`, which is the caller, when its clock reads `first` and then each
/// `period`.
pub fn start_timer(thread: u32, signal: i32, first: u64, period: u64) -> Result<i32> {
    let times = libc::itimerspec { it_interval: timespec(period), it_value: timespec(first) };
    let mut id = 0i32;
    // SAFETY: zeros are a valid `sigevent`, and the pointers are to locals of the right types.
    unsafe {
        let mut event: libc::sigevent = std::mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, signal);
        event.sigev_notify_thread_id = thread as i32;
        let clock = libc::CLOCK_THREAD_CPUTIME_ID as usize;
        call(libc::SYS_timer_create, [clock, &raw const event as usize, &raw mut id as usize])?;
        let arguments = [id as usize, libc::TIMER_ABSTIME as usize, &raw const times as usize];
        call(libc::SYS_timer_settime, arguments).inspect_err(|_| delete_timer(id)).map(|_| id)
    }
}

pub fn delete_timer(id: i32) {
    // SAFETY: timer_delete takes no pointers.
    _ = unsafe { call(libc::SYS_timer_delete, [id as usize]) };
}

/// How many more periods had passed when a timer's signal was delivered. The kernel looks at CPU timers only once a
/// tick.
pub fn overruns(information: &libc::siginfo_t) -> u64 {
    /// The start of a timer's `siginfo_t`.
    #[repr(C)]
    struct TimerInformation {
        signal_errno_and_code: [c_int; 3],
        padding_and_timer: [c_int; 2],
        overruns: c_int,
    }
    // SAFETY: a `siginfo_t` is larger than this, and any bytes are valid integers.
    unsafe { &*std::ptr::from_ref(information).cast::<TimerInformation>() }.overruns.max(0) as u64
}

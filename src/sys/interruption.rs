//! Letting a signal end the process once its report has taken long.
//!
//! A short report stays out of reach: without us the process would have ended, with its own status, before the signal
//! came. So the signals stay blocked, and a timer has the reporting thread let them through for a moment, now and then.

use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::setxid::{self, Sender};
use super::signals::{self, Blocked};
use super::{Result, call, process, sandbox};

const GRACE_NANOSECONDS: u64 = 500_000_000;
const PERIOD_NANOSECONDS: u64 = 50_000_000;

/// The signals that the program itself had blocked in the reporting thread.
static PROGRAMS_MASK: AtomicU64 = AtomicU64::new(0);

/// The timer runs while this lives.
pub struct Interruptible {
    timer: Option<c_int>,
    signal_stack: libc::stack_t,
}

impl Interruptible {
    /// Starts the timer. This must be called on the program's stack. It fails where a sandbox or a limit allows no timer,
    /// and on a signal stack.
    pub fn after_grace(blocked: &Blocked) -> Result<Self> {
        sandbox::permit(libc::SYS_rt_sigreturn, [0; 6])?;
        PROGRAMS_MASK.store(blocked.programs_mask(), Relaxed);
        // By now the program's signal stack may have been freed, or lie in a frame that has returned.
        let disabled = libc::stack_t { ss_sp: std::ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
        let mut state = Self { timer: None, signal_stack: exchange_signal_stack(&disabled)? };
        let (grace, period) = (process::timespec(GRACE_NANOSECONDS), process::timespec(PERIOD_NANOSECONDS));
        let (times, mut timer) = (libc::itimerspec { it_value: grace, it_interval: period }, 0);
        // SAFETY: the handler only makes system calls. Zeros are a valid `sigevent`, and the pointers are to locals of the
        // right types.
        unsafe {
            setxid::listen(Sender::ReportTimer, on_timer)?;
            let mut event: libc::sigevent = std::mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, setxid::SIGNAL);
            event.sigev_notify_thread_id = process::thread_id().unwrap_or(0) as c_int;
            event.sigev_value.sival_ptr = setxid::REPORT_TIMER_VALUE as _;
            let clock = libc::CLOCK_MONOTONIC as usize;
            call(libc::SYS_timer_create, [clock, &raw const event as usize, &raw mut timer as usize])?;
            state.timer = Some(timer);
            call(libc::SYS_timer_settime, [timer as usize, 0, &raw const times as usize])?;
        }
        Ok(state)
    }

    /// Has this thread take the timer's signal, until its mask is next restored.
    pub fn listen(&self) {
        signals::unblock(setxid::SIGNAL);
    }
}

impl Drop for Interruptible {
    fn drop(&mut self) {
        if let Some(timer) = self.timer {
            // SAFETY: timer_delete takes no pointers.
            _ = unsafe { call(libc::SYS_timer_delete, [timer as usize]) };
        }
        setxid::stop_listening(Sender::ReportTimer);
        _ = exchange_signal_stack(&self.signal_stack);
    }
}

/// Returning from here blocks the signals again.
extern "C" fn on_timer(_: c_int, _: &libc::siginfo_t, _: &libc::ucontext_t) {
    signals::let_fatal_requests_through(PROGRAMS_MASK.load(Relaxed));
}

fn exchange_signal_stack(new: &libc::stack_t) -> Result<libc::stack_t> {
    let mut old = *new;
    // SAFETY: the kernel reads one `stack_t`, and writes another.
    unsafe { call(libc::SYS_sigaltstack, [std::ptr::from_ref(new) as usize, &raw mut old as usize]) }.map(|_| old)
}

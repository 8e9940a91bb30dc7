//! Keeping the program's signal handlers out of our longer work, and our signals out of the program.

use super::{Errno, Result, call, process};

type Set = u64;

/// What a write of ours can raise.
const FROM_WRITING: Set = only(libc::SIGPIPE) | only(libc::SIGXFSZ);
/// What the time that we take can raise.
const FROM_TIMERS: Set = only(libc::SIGALRM) | only(libc::SIGVTALRM) | only(libc::SIGPROF) | only(libc::SIGXCPU);

/// While this lives, the thread takes no signal. Those that our writes raise meanwhile are discarded.
pub struct Blocked {
    previous_mask: Option<Set>,
    already_pending: Set,
    discarded: Set,
}

impl Blocked {
    pub fn all() -> Self {
        // The kernel kills a thread that blocks the signal of a sandbox's trap.
        let previous_mask = change_mask(libc::SIG_BLOCK, !only(libc::SIGSYS));
        Self { previous_mask, already_pending: pending(), discarded: FROM_WRITING }
    }

    /// For work at exit: without us, the process would have ended before its timers ran out.
    pub fn discarding_timers(mut self) -> Self {
        self.discarded |= FROM_TIMERS;
        self
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        let Some(previous_mask) = self.previous_mask else { return };
        let raised = pending() & !self.already_pending & self.discarded;
        for set in (1..=libc::SIGSYS).map(only).filter(|set| raised & set != 0) {
            let no_time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
            let arguments = [&raw const set as usize, 0, &raw const no_time as usize, size_of::<Set>()];
            // SAFETY: both pointers are to locals of the right types.
            _ = unsafe { call(libc::SYS_rt_sigtimedwait, arguments) };
        }
        change_mask(libc::SIG_SETMASK, previous_mask);
    }
}

/// For a thread of our own: it keeps only the signals by which libc cancels threads and changes their user, and SIGSYS.
pub fn block_the_programs() {
    const LIBC_SIGNALS: Set = only(32) | only(33);
    change_mask(libc::SIG_SETMASK, !(LIBC_SIGNALS | only(libc::SIGSYS)));
}

/// The address of the signal's handler, `SIG_DFL` or `SIG_IGN`.
pub fn handler_of(signal: i32) -> Result<usize> {
    let mut action = [0usize; 4];
    // SAFETY: the buffer is the kernel's `sigaction`, which begins with the handler.
    unsafe { call(libc::SYS_rt_sigaction, [signal as usize, 0, action.as_mut_ptr() as usize, size_of::<Set>()]) }?;
    Ok(action[0])
}

/// Takes a signal that this thread blocks. It may come back empty-handed before the time is up.
pub fn wait_for(signal: Option<i32>, nanoseconds: u64) -> Option<libc::siginfo_t> {
    const NAP_NANOSECONDS: u64 = 100_000_000;
    let (set, time) = (signal.map_or(0, only), process::timespec(nanoseconds));
    let mut received = std::mem::MaybeUninit::<libc::siginfo_t>::zeroed();
    let arguments =
        [&raw const set as usize, received.as_mut_ptr() as usize, &raw const time as usize, size_of::<Set>()];
    // SAFETY: the pointers are to locals of the right types.
    match unsafe { call(libc::SYS_rt_sigtimedwait, arguments) } {
        // SAFETY: the kernel has filled it.
        Ok(_) => return Some(unsafe { received.assume_init() }),
        Err(Errno(libc::EAGAIN | libc::EINTR)) => {}
        Err(_) => process::sleep(nanoseconds.min(NAP_NANOSECONDS) as u32),
    }
    None
}

const fn only(signal: i32) -> Set {
    1 << (signal - 1)
}

fn change_mask(how: i32, set: Set) -> Option<Set> {
    let mut previous: Set = 0;
    let arguments = [how as usize, &raw const set as usize, &raw mut previous as usize, size_of::<Set>()];
    // SAFETY: both pointers are to sets of the stated size.
    unsafe { call(libc::SYS_rt_sigprocmask, arguments) }.ok().map(|_| previous)
}

fn pending() -> Set {
    let mut set: Set = 0;
    // SAFETY: the pointer is to a set of the stated size.
    _ = unsafe { call(libc::SYS_rt_sigpending, [&raw mut set as usize, size_of::<Set>()]) };
    set
}

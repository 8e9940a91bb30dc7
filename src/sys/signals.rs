//! Keeping the program's signal handlers out of our longer work, and our signals out of the program.

use super::call;

type Set = u64;

/// What a write of ours can raise.
const FROM_WRITING: [i32; 2] = [libc::SIGPIPE, libc::SIGXFSZ];

/// While this lives, the thread takes no signal. Those that our writes raise meanwhile are discarded.
pub struct Blocked {
    previous_mask: Option<Set>,
    already_pending: Set,
}

impl Blocked {
    pub fn all() -> Self {
        // The kernel kills a thread that blocks the signal of a sandbox's trap.
        let previous_mask = change_mask(libc::SIG_BLOCK, !only(libc::SIGSYS));
        Self { previous_mask, already_pending: pending() }
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        let Some(previous_mask) = self.previous_mask else { return };
        let raised = pending() & !self.already_pending;
        for set in FROM_WRITING.map(only).into_iter().filter(|set| raised & set != 0) {
            let no_time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
            let arguments = [&raw const set as usize, 0, &raw const no_time as usize, size_of::<Set>()];
            // SAFETY: both pointers are to locals of the right types.
            _ = unsafe { call(libc::SYS_rt_sigtimedwait, arguments) };
        }
        change_mask(libc::SIG_SETMASK, previous_mask);
    }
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

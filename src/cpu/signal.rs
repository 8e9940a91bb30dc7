//! The timers' signal, and its handler.
//!
//! It is the one that glibc keeps for changing the user of every thread. A program cannot block, catch, ignore or wait
//! for that one through libc, so none of those functions needs a hook, and every other signal stays the program's.
//! glibc's own handler ignores a timer's signal, and ours passes on all others.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::*};

use super::{record, timers};
use crate::sys::{self, Result};
use crate::{arch, lifecycle};

pub const SIGNAL: c_int = 33;

type Handler = unsafe extern "C" fn(c_int, *const Information, usize);

/// The kernel's `struct sigaction`. libc's function refuses this signal.
#[repr(C)]
#[derive(Default)]
struct Action {
    handler: usize,
    flags: u64,
    restorer: usize,
    mask: u64,
}

/// The start of a timer's `siginfo_t`.
#[repr(C)]
struct Information {
    signal_and_errno: [c_int; 2],
    code: c_int,
    padding_and_timer: [c_int; 2],
    /// How many more periods had passed. The kernel looks at CPU timers only once a tick.
    overruns: c_int,
}

/// glibc's handler, or zero.
static DISPLACED: AtomicUsize = AtomicUsize::new(0);
/// glibc installs its handler when it makes its first thread, and that is still to come.
static MAY_BE_REPLACED: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    safe static __libc_single_threaded: AtomicU8;
}

pub fn install() -> Result<()> {
    const SA_RESTORER: u64 = 0x0400_0000;
    let (mut old, own) = (Action::default(), handle as Handler as usize);
    let new = Action {
        handler: own,
        // A runtime with tiny stacks, such as Go's, has an alternate one.
        flags: (libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK) as u64 | SA_RESTORER,
        restorer: arch::return_from_signal as *const () as usize,
        // The program's handlers must not run on our stack. But the kernel kills a thread that blocks a sandbox's trap.
        mask: !(1 << (libc::SIGSYS - 1)),
    };
    // SAFETY: the pointers are null or to whole actions, and the handler stays loaded.
    let exchange = |new, old| unsafe { sys::call(libc::SYS_rt_sigaction, [SIGNAL as usize, new, old, 8]) };
    exchange(0, &raw mut old as usize)?;
    if old.handler == own {
        return Ok(());
    }
    let is_function = old.handler != libc::SIG_DFL && old.handler != libc::SIG_IGN;
    if is_function {
        DISPLACED.store(old.handler, Release);
    }
    MAY_BE_REPLACED.store(!is_function, Relaxed);
    exchange(&raw const new as usize, 0).map(drop)
}

/// Puts the handler back in front of glibc's. It is called on heap samples too, since libc makes some threads itself.
#[inline(always)]
pub fn keep_handler() {
    if MAY_BE_REPLACED.load(Relaxed) && __libc_single_threaded.load(Relaxed) == 0 {
        _ = install();
    }
}

unsafe extern "C" fn handle(signal: c_int, information: *const Information, context: usize) {
    // SAFETY: the kernel passes a whole `siginfo_t`.
    let Information { code, overruns, .. } = unsafe { information.read() };
    if code != libc::SI_TIMER {
        // SAFETY: it is zero or a handler, and gets what the kernel would have given it.
        unsafe {
            if let Some(displaced) = std::mem::transmute::<usize, Option<Handler>>(DISPLACED.load(Acquire)) {
                displaced(signal, information, context);
            }
        }
    } else if let Some(timer) = timers::own().filter(|_| lifecycle::is_recording()) {
        let samples = 1 + overruns.max(0) as u64;
        timer.account_for(samples);
        record::interrupted(context, timer.thread(), samples);
    }
}

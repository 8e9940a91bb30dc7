//! Stopping threads with the signal by which glibc makes every thread change its user. glibc lets a program neither
//! block nor handle it, so no mask is in the way and no disposition of the program's changes.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::*};

use super::{Roll, wait_until};
use crate::arch::{self, Registers};
use crate::leak_check::Obstacle;
use crate::leak_check::memory::WORD;
use crate::sys::{self, process};

const SIGSETXID: usize = 33;

type Handle = unsafe extern "C" fn(c_int, &libc::siginfo_t, &libc::ucontext_t);

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Action {
    handler: usize,
    flags: usize,
    restorer: usize,
    mask: u64,
}

static GLIBC_HANDLER: AtomicUsize = AtomicUsize::new(0);
static IS_HOLDING: AtomicBool = AtomicBool::new(false);
/// The thread that is being asked, and its answer: the address of its `ucontext_t`.
static ASKED: AtomicU32 = AtomicU32::new(0);
static CONTEXT: AtomicUsize = AtomicUsize::new(0);

pub struct Handler {
    previous: Action,
}

fn exchange(action: Option<&Action>) -> sys::Result<Action> {
    let (new, mut old) = (action.map_or(0, |action| std::ptr::from_ref(action) as usize), Action::default());
    // SAFETY: both have the kernel's layout, and a new action is glibc's own or has our handler in it.
    unsafe { sys::call(libc::SYS_rt_sigaction, [SIGSETXID, new, &raw mut old as usize, size_of::<u64>()]) }.map(|_| old)
}

impl Handler {
    /// Nothing if glibc has no handler, which it has from its first thread on. A signal that came late would then kill.
    pub fn stop(roll: &mut Roll) -> Result<Option<Self>, Obstacle> {
        let Some(previous) = exchange(None).ok().filter(|action| action.handler > libc::SIG_IGN) else {
            return Ok(None);
        };
        GLIBC_HANDLER.store(previous.handler, Release);
        IS_HOLDING.store(true, Release);
        let handler = Self { previous };
        let mask = !(1 << (libc::SIGSYS - 1));
        if exchange(Some(&Action { handler: hold as Handle as usize, mask, ..previous })).is_ok() {
            let mut is_patient = true;
            // One thread that does not answer spoils the check, so there is no point in waiting for more.
            roll.stop_all(
                |roll, index| if is_patient { stop(roll, index).map(|answered| is_patient = answered) } else { Ok(()) },
            )?;
        }
        Ok(Some(handler))
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        // glibc's handler ignores a signal of ours that comes late.
        _ = exchange(Some(&self.previous));
        IS_HOLDING.store(false, Release);
    }
}

/// Returns false if the thread neither stopped nor ended.
fn stop(roll: &mut Roll, index: usize) -> Result<bool, Obstacle> {
    let id = roll.threads[index].id;
    CONTEXT.store(0, Release);
    ASKED.store(id, Release);
    // SAFETY: zeros are a valid `siginfo_t`, and the kernel only reads it.
    let sent = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        (info.si_signo, info.si_code, info.si_errno) = (SIGSETXID as c_int, libc::SI_QUEUE, id as c_int);
        let arguments = [roll.tasks.process_id as usize, id as usize, SIGSETXID, &raw const info as usize];
        sys::call(libc::SYS_rt_tgsigqueueinfo, arguments)
    };
    if sent.is_ok() {
        wait_until(|| ASKED.load(Acquire) == 0 || !roll.tasks.runs_the_program(id));
    }
    if ASKED.swap(0, AcqRel) != 0 || !wait_until(|| CONTEXT.load(Acquire) != 0) {
        return Ok(!roll.tasks.runs_the_program(id));
    }
    // SAFETY: the thread stays in the handler, below the frame that the kernel made for it.
    let (context, vectors) = unsafe {
        let context = &*(CONTEXT.load(Acquire) as *const libc::ucontext_t);
        let vectors = arch::vectors_of(context);
        (context, std::slice::from_raw_parts(vectors.start as *const usize, vectors.len() / WORD))
    };
    roll.note_stop(index, &Registers::of_context(context), vectors).map(|()| true)
}

unsafe extern "C" fn hold(signal: c_int, info: &libc::siginfo_t, context: &libc::ucontext_t) {
    /// Longer than the rest of an exit takes.
    const LINGER_SECONDS: u32 = 5;
    if info.si_code != libc::SI_QUEUE {
        // SAFETY: that is the handler that this one replaced.
        return unsafe { std::mem::transmute::<usize, Handle>(GLIBC_HANDLER.load(Acquire))(signal, info, context) };
    }
    if ASKED.compare_exchange(info.si_errno as u32, 0, AcqRel, Relaxed).is_ok() {
        CONTEXT.store(std::ptr::from_ref(context) as usize, Release);
    }
    while IS_HOLDING.load(Acquire) {
        process::sleep(2_000_000);
    }
    // The call cannot be restarted from here. To the program, a thread that lingers until the end is still in it.
    if Registers::of_context(context).was_interrupted() {
        while crate::errand::is_anybody_running() {
            process::sleep(10_000_000);
        }
        (0..2 * LINGER_SECONDS).for_each(|_| process::sleep(500_000_000));
    }
}

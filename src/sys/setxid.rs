//! The one owner of signal 33, SIGSETXID, which drives CPU samples, stops threads for a leak check, and times the
//! final report.
//!
//! glibc keeps this signal for changing the user of every thread. A program cannot block, catch, ignore or wait for it
//! through libc, so none of those functions needs a hook, and every other signal stays the program's. glibc's own
//! handler ignores what a timer or `sigqueue` sends, and ours passes everything else on to it.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::*};

use super::signals::{self, Handler};
use super::{Result, call, process};

pub const SIGNAL: c_int = 33;
/// What the signals of [`Sender::ReportTimer`] carry. Those of other timers carry zero.
pub const REPORT_TIMER_VALUE: usize = 1;

/// Who sent the signal.
#[derive(Clone, Copy)]
pub enum Sender {
    Timer,
    ReportTimer,
    Queue,
    Glibc,
}

/// The handler for each [`Sender`], or zero.
static HANDLERS: [AtomicUsize; 4] = [const { AtomicUsize::new(0) }; 4];
/// glibc installs its handler when it makes its first thread. This is set while that is still to come.
static MAY_BE_REPLACED: AtomicBool = AtomicBool::new(false);
/// The id of the thread that listens to [`Sender::ReportTimer`], or zero. It has this signal open for the timer alone. A
/// change of user waits, as if the signal were blocked, since the new user may have no right to write the report.
static REPORTER: AtomicU32 = AtomicU32::new(0);
/// glibc sends no second signal to a thread before that has answered the first.
static IS_CHANGE_OF_USER_WAITING: AtomicBool = AtomicBool::new(false);

/// Has `handler` take the signals of `sender` from now on.
///
/// # Safety
/// The handler must be sound wherever the signal may interrupt a thread.
pub unsafe fn listen(sender: Sender, handler: Handler) -> Result<()> {
    if let Sender::ReportTimer = sender {
        // A fork child may have inherited this from the middle of its parent's report.
        IS_CHANGE_OF_USER_WAITING.store(false, Relaxed);
        REPORTER.store(process::thread_id().unwrap_or(0), Relaxed);
    }
    HANDLERS[sender as usize].store(handler as usize, Release);
    install()
}

/// Has the signals of `sender` ignored from now on, such as one that comes late.
pub fn stop_listening(sender: Sender) {
    HANDLERS[sender as usize].store(0, Release);
    if let Sender::ReportTimer = sender {
        resume_change_of_user();
    }
}

/// Sends glibc's signal to the reporting thread again, if one was put off. It is the same as the one that glibc sent.
fn resume_change_of_user() {
    let reporter = REPORTER.swap(0, SeqCst);
    if IS_CHANGE_OF_USER_WAITING.swap(false, SeqCst)
        && let Some(process) = process::id()
    {
        // SAFETY: it takes no pointers.
        _ = unsafe { call(libc::SYS_tgkill, [process as usize, reporter as usize, SIGNAL as usize]) };
    }
}

fn is_reporter() -> bool {
    let reporter = REPORTER.load(Relaxed);
    reporter != 0 && process::thread_id() == Some(reporter)
}

/// Whether glibc or we have installed a handler.
pub fn is_handled() -> bool {
    signals::handler_of(SIGNAL).is_ok_and(is_function)
}

/// Puts our handler back in front of glibc's. It is called on heap samples too, since libc makes some threads itself.
#[inline(always)]
pub fn keep_handler() {
    if MAY_BE_REPLACED.load(Relaxed) && process::has_made_threads() {
        _ = install();
    }
}

fn is_function(handler: usize) -> bool {
    handler != libc::SIG_DFL && handler != libc::SIG_IGN
}

#[cold]
fn install() -> Result<()> {
    let installed = signals::handler_of(SIGNAL)?;
    if installed == dispatch as Handler as usize {
        return Ok(());
    }
    if is_function(installed) {
        HANDLERS[Sender::Glibc as usize].store(installed, Release);
    }
    MAY_BE_REPLACED.store(!is_function(installed), Relaxed);
    // SAFETY: it only calls handlers that were promised to be sound.
    unsafe { signals::install(SIGNAL, dispatch) }
}

unsafe extern "C" fn dispatch(signal: c_int, information: &libc::siginfo_t, context: &libc::ucontext_t) {
    let sender = match information.si_code {
        // SAFETY: a timer's signal has a value.
        libc::SI_TIMER if unsafe { information.si_value() }.sival_ptr as usize == REPORT_TIMER_VALUE => {
            Sender::ReportTimer
        }
        libc::SI_TIMER => Sender::Timer,
        libc::SI_QUEUE => Sender::Queue,
        _ if is_reporter() => return IS_CHANGE_OF_USER_WAITING.store(true, SeqCst),
        _ => Sender::Glibc,
    };
    // SAFETY: the word is zero or a handler, which gets what the kernel would have given it.
    unsafe {
        if let Some(handler) = std::mem::transmute::<usize, Option<Handler>>(HANDLERS[sender as usize].load(Acquire)) {
            handler(signal, information, context);
        }
    }
}

//! Each thread's timer, from before the thread is made until it ends.
//!
//! The kernel deletes the timers at `exec`, with any signal of theirs that is pending, and a fork child inherits none.

use std::ffi::c_void;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};

use spin::Once;

use super::kernel;
use crate::arch;
use crate::base::lock::Lock;
use crate::base::thread::{self, Guard};
use crate::sys::sandbox::{self, Filter};
use crate::sys::{self, process, setxid};

const MOST_THREADS: u64 = 1 << 16;
const NO_ID: i32 = -1;

/// One thread's timer. All zeros is a valid value.
pub struct Timer {
    /// The function that the thread is to run, or zero for a process's first thread.
    pub routine: AtomicUsize,
    pub argument: AtomicUsize,
    /// What the thread's clock reads when the first sample that has not been counted is due.
    pub(super) due: AtomicU64,
    id: AtomicI32,
    pub(super) thread: AtomicU32,
    next_free: AtomicUsize,
}

/// The room for the timers, and the key that leads a thread to its own. A fork child goes on using both.
static ALL: Once<(&'static [Timer], libc::pthread_key_t)> = Once::new();

/// Makes room for the timers. `on_thread_end` is given a thread's timer, however the thread ends.
pub fn prepare(on_thread_end: extern "C" fn(&'static Timer)) -> Option<()> {
    // Each timer takes one of the user's pending signals, and the program needs those for its own.
    let allowed = process::limit(libc::RLIMIT_SIGPENDING).map_or(u64::MAX, |limit| limit.rlim_cur / 2);
    let (count, mut key) = (allowed.min(MOST_THREADS) as usize, 0);
    // SAFETY: the mapping is new, is never unmapped, and holds that many timers. The key's values are timers, and its
    // destructor is never given a null pointer.
    unsafe {
        // The leak check must take this for the program's memory: it has the threads' arguments in glibc's place.
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let arguments = [0, count * size_of::<Timer>(), access as usize, flags as usize, usize::MAX, 0];
        let timers = sys::call(libc::SYS_mmap, arguments).ok()?;
        let destructor =
            std::mem::transmute::<extern "C" fn(&'static Timer), unsafe extern "C" fn(*mut c_void)>(on_thread_end);
        (libc::pthread_key_create(&mut key, Some(destructor)) == 0).then_some(())?;
        ALL.call_once(|| (std::slice::from_raw_parts(timers as *const Timer, count), key));
    }
    Some(())
}

/// The timers' mapping, which is not in the list of our own.
pub fn memory() -> Option<std::ops::Range<usize>> {
    let range = ALL.get()?.0.as_ptr_range();
    Some(range.start as usize..range.end as usize)
}

/// This thread's timer, while it runs.
pub(super) fn own() -> Option<&'static Timer> {
    // SAFETY: the key exists, and its values are timers. The function only reads the thread's descriptor.
    unsafe { libc::pthread_getspecific(ALL.get()?.1).cast::<Timer>().as_ref() }
}

/// Sets or clears this thread's timer. Returns whether that could be done.
pub(super) fn set_own(timer: Option<&'static Timer>) -> bool {
    let value = timer.map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: the key exists. Beyond the first few keys, libc allocates.
    let set = |key| unsafe { libc::pthread_setspecific(key, value.cast()) } == 0;
    ALL.get().is_some_and(|&(_, key)| thread::current().own_work(|| sys::keeping_errno(|| set(key))))
}

/// Which of the timers one process is using.
pub(super) struct Pool(Lock<Usage>);

struct Usage {
    /// The timers from here on have never been used.
    used: usize,
    /// The address of the first timer that has been given back, or zero.
    free: usize,
}

impl Pool {
    pub fn new() -> Self {
        Self(Lock::new(Usage { used: 0, free: 0 }))
    }

    pub fn take(&self, guard: &Guard) -> Option<&'static Timer> {
        let ((timers, _), mut usage) = (ALL.get()?, self.0.lock(guard)?);
        // SAFETY: only timers are put on the list.
        if let Some(timer) = unsafe { (usage.free as *const Timer).as_ref() } {
            usage.free = timer.next_free.load(Relaxed);
            return Some(timer);
        }
        let timer = timers.get(usage.used)?;
        timer.id.store(NO_ID, Relaxed);
        usage.used += 1;
        Some(timer)
    }

    pub fn give_back(&self, timer: &'static Timer, guard: &Guard) {
        timer.argument.store(0, Relaxed);
        if let Some(mut usage) = self.0.lock(guard) {
            timer.next_free.store(std::mem::replace(&mut usage.free, &raw const *timer as usize), Relaxed);
        }
    }

    /// Stops the timers of the threads that may come under `filter`, which is about to be installed.
    pub fn stop_before(&self, filter: &Filter, guard: &Guard) {
        let stop = |timer: &Timer| {
            let arguments = [timer.id.swap(NO_ID, Relaxed) as usize, 0, 0, 0, 0, 0];
            if arguments[0] != NO_ID as usize && filter.others_allow(libc::SYS_timer_delete, arguments) {
                // SAFETY: timer_delete takes no pointers. `sys::call` would already refuse it on the new filter's
                // behalf.
                unsafe { arch::syscall(libc::SYS_timer_delete, arguments) };
            }
        };
        match filter.may_reach_other_threads().then(|| self.0.lock(guard)).flatten().zip(ALL.get()) {
            Some((usage, (timers, _))) => timers.iter().take(usage.used).for_each(stop),
            None => own().into_iter().for_each(stop),
        }
    }
}

impl Timer {
    /// Makes this the calling thread's timer. It first fires when the thread's clock reads `first`.
    pub(super) fn start(&'static self, first: u64, period: u64) -> Option<()> {
        sandbox::permit(libc::SYS_rt_sigreturn, [0; 6]).ok()?;
        let thread = process::thread_id()?;
        self.due.store(first, Relaxed);
        self.thread.store(thread, Relaxed);
        set_own(Some(self)).then_some(())?;
        self.id.store(kernel::start_timer(thread, setxid::SIGNAL, first, period).ok()?, Relaxed);
        Some(())
    }

    pub(super) fn stop(&self) {
        match self.id.swap(NO_ID, Relaxed) {
            NO_ID => {}
            id => kernel::delete_timer(id),
        }
    }
}

//! Each thread's timer, from before the thread is made until it ends.
//!
//! The kernel deletes the timers at `exec`, with any signal of theirs that is pending, and a fork child inherits none.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};

use heapprof_format::table::layout::TextKey;
use spin::Once;

use super::{kernel, period, record, signal};
use crate::arch;
use crate::lifecycle::exit;
use crate::lock::Lock;
use crate::sys::sandbox::{self, Filter};
use crate::sys::{self, process};
use crate::tables::shared;
use crate::thread::{self, Guard};

const MOST_THREADS: u64 = 1 << 16;
const NO_ID: i32 = -1;

/// All zeros is valid.
pub struct Timer {
    /// The function that the thread is to run, or zero for a process's first thread.
    pub routine: AtomicUsize,
    pub argument: AtomicUsize,
    /// What the thread's clock reads when the first sample that has not been counted is due.
    due: AtomicU64,
    id: AtomicI32,
    thread: AtomicU32,
    next_free: AtomicUsize,
}

struct Pool {
    /// The timers from here on have never been used.
    used: usize,
    /// The address of the first timer that has been given back, or zero.
    free: usize,
}

/// The timers, and the key that leads a thread to its own. Its destructor runs however the thread ends.
static ALL: Once<(&'static [Timer], libc::pthread_key_t)> = Once::new();
static POOL: Lock<Pool> = Lock::new(Pool::EMPTY);
static HAS_MISSED_A_THREAD: AtomicBool = AtomicBool::new(false);

impl Pool {
    const EMPTY: Self = Self { used: 0, free: 0 };
}

pub fn prepare() -> Option<()> {
    // Each timer takes one of the user's pending signals, and the program needs those for its own.
    let allowed = process::limit(libc::RLIMIT_SIGPENDING).map_or(u64::MAX, |limit| limit.rlim_cur / 2);
    let (count, mut key) = (allowed.min(MOST_THREADS) as usize, 0);
    // SAFETY: the mapping is new, is never unmapped, and holds that many timers. The destructor stays loaded.
    unsafe {
        // The leak check must take this for the program's memory: it has the threads' arguments in glibc's place.
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let arguments = [0, count * size_of::<Timer>(), access as usize, flags as usize, usize::MAX, 0];
        let timers = sys::call(libc::SYS_mmap, arguments).ok()?;
        (libc::pthread_key_create(&mut key, Some(thread_ends)) == 0).then_some(())?;
        ALL.call_once(|| (std::slice::from_raw_parts(timers as *const Timer, count), key));
    }
    Some(())
}

/// The timers' mapping, which is not in the list of our own.
pub fn memory() -> Option<std::ops::Range<usize>> {
    let range = ALL.get()?.0.as_ptr_range();
    Some(range.start as usize..range.end as usize)
}

/// A timer for a thread that is about to be made. If there is none, the profile says so.
pub fn reserve(routine: usize, argument: usize, guard: &Guard) -> Option<&'static Timer> {
    let take = || {
        let ((timers, _), mut pool) = (ALL.get()?, POOL.lock(guard)?);
        // SAFETY: only timers are put on the list.
        let Some(timer) = (unsafe { (pool.free as *const Timer).as_ref() }) else {
            return timers.get(pool.used).inspect(|timer| {
                timer.id.store(NO_ID, Relaxed);
                pool.used += 1;
            });
        };
        pool.free = timer.next_free.load(Relaxed);
        Some(timer)
    };
    let timer = take().or_else(|| note_missed_thread(guard))?;
    timer.routine.store(routine, Relaxed);
    timer.argument.store(argument, Relaxed);
    Some(timer)
}

fn note_missed_thread<T>(guard: &Guard) -> Option<T> {
    if !HAS_MISSED_A_THREAD.swap(true, Relaxed) {
        let note = b"Some threads lack CPU samples: a sandbox or `ulimit -i` left no timer for them";
        shared::append_text(TextKey::Note, note, guard);
    }
    None
}

/// This thread's timer, while it runs.
pub fn own() -> Option<&'static Timer> {
    // SAFETY: the key exists, and its values are timers. The function only reads the thread's descriptor.
    unsafe { libc::pthread_getspecific(ALL.get()?.1).cast::<Timer>().as_ref() }
}

fn set_own(timer: *const Timer) -> bool {
    // SAFETY: the key exists. Beyond the first few keys, libc allocates.
    let set = |key| unsafe { libc::pthread_setspecific(key, timer.cast()) } == 0;
    ALL.get().is_some_and(|&(_, key)| thread::current().own_work(|| sys::keeping_errno(|| set(key))))
}

unsafe extern "C" fn thread_ends(timer: *mut c_void) {
    // In a child that is not profiled, the id may by now be one of the program's own timers.
    if exit::has_own_profile() {
        // SAFETY: the key's values are timers.
        unsafe { &*timer.cast::<Timer>() }.finish();
    }
}

/// Ends this thread's sampling, because the process is exiting.
pub fn finish_own() {
    if let Some(timer) = own() {
        set_own(std::ptr::null());
        timer.finish();
    }
}

/// Stops the timers if a filter that is about to be installed would not let their handler return.
pub fn before_sandbox(filter: &Filter) {
    let Some((timers, _)) = ALL.get().filter(|_| !filter.allows(libc::SYS_rt_sigreturn, [0; 6])) else { return };
    if !crate::lifecycle::is_recording() {
        return;
    }
    let stop = |timer: &Timer| {
        let arguments = [timer.id.swap(NO_ID, Relaxed) as usize, 0, 0, 0, 0, 0];
        if arguments[0] != NO_ID as usize && filter.others_allow(libc::SYS_timer_delete, arguments) {
            // SAFETY: timer_delete takes no pointers. `sys::call` would already refuse it on the new filter's behalf.
            unsafe { arch::syscall(libc::SYS_timer_delete, arguments) };
        }
    };
    let guard = Guard::enter();
    match filter.may_reach_other_threads().then(|| POOL.lock(&guard)).flatten() {
        Some(pool) => timers.iter().take(pool.used).for_each(stop),
        None => own().into_iter().for_each(stop),
    }
    note_missed_thread::<()>(&guard);
}

impl Timer {
    /// Starts sampling this thread, from when its clock read `since`.
    pub fn start(&'static self, since: u64, guard: &Guard) {
        // With a random phase, a thread that runs for a tenth of the period has a tenth of a chance of a sample.
        let first = since + 1 + thread::current().random.next() % period();
        self.due.store(first, Relaxed);
        let can_return = sandbox::permit(libc::SYS_rt_sigreturn, [0; 6]).is_ok();
        let started = kernel::thread_id().ok().filter(|_| can_return && set_own(self)).and_then(|thread| {
            self.thread.store(thread, Relaxed);
            kernel::start_timer(thread, signal::SIGNAL, first, period()).ok()
        });
        match started.or_else(|| note_missed_thread(guard)) {
            Some(id) => self.id.store(id, Relaxed),
            None => {
                set_own(std::ptr::null());
                self.give_back(guard);
            }
        }
    }

    pub fn thread(&self) -> u32 {
        self.thread.load(Relaxed)
    }

    pub fn account_for(&self, samples: u64) {
        self.due.fetch_add(samples * period(), Relaxed);
    }

    fn stop(&self) {
        match self.id.swap(NO_ID, Relaxed) {
            NO_ID => {}
            id => kernel::delete_timer(id),
        }
    }

    /// The handler must no longer find this timer. Samples that have come due since the kernel's last tick are all
    /// that a short thread has, so they count, though their stack is gone.
    fn finish(&'static self) {
        self.stop();
        let now = process::read_clock(libc::CLOCK_THREAD_CPUTIME_ID);
        if let Some(late) = now.checked_sub(self.due.load(Relaxed)) {
            record::without_stack(self.routine.load(Relaxed), self.thread(), 1 + late / period());
        }
        self.give_back(&Guard::enter());
    }

    pub fn give_back(&'static self, guard: &Guard) {
        self.argument.store(0, Relaxed);
        if let Some(mut pool) = POOL.lock(guard) {
            self.next_free.store(std::mem::replace(&mut pool.free, &raw const *self as usize), Relaxed);
        }
    }
}

/// # Safety
/// This must be the only thread of a fork child, and hold no lock.
pub unsafe fn reset_in_child() {
    set_own(std::ptr::null());
    HAS_MISSED_A_THREAD.store(false, Relaxed);
    // SAFETY: as the caller promises.
    *unsafe { POOL.take_in_child(|| Pool::EMPTY) }.0 = Pool::EMPTY;
}

//! The CPU sampling of one process: starting and ending each thread's timer, and counting what it delivers.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use heapprof_format::table::layout::{Field, TextKey};

use super::kernel;
use super::timers::{self, Pool, Timer};
use super::workspace::Workspaces;
use crate::base::thread::{self, Guard};
use crate::settings::Settings;
use crate::sys::process;
use crate::sys::sandbox::Filter;
use crate::tables::Tables;

pub struct CpuSampler {
    /// The nanoseconds between samples.
    pub period: u64,
    /// The process's CPU clock when its profile began. That clock goes on across `exec`.
    clock_at_start: u64,
    pool: Pool,
    workspaces: Workspaces,
    has_missed_a_thread: AtomicBool,
}

impl CpuSampler {
    pub fn new(settings: &Settings, tables: &Tables) -> Self {
        let period = 1_000_000_000 / settings.cpu_hertz.max(1) as u64;
        tables.shared.header(Field::CpuPeriod).store(period, Relaxed);
        Self {
            period,
            clock_at_start: process::read_clock(libc::CLOCK_PROCESS_CPUTIME_ID),
            pool: Pool::new(),
            workspaces: Workspaces::new(settings.deepest_stack, tables),
            has_missed_a_thread: AtomicBool::new(false),
        }
    }

    /// Starts sampling the thread that begins the profile.
    pub fn start_first_thread(&self, tables: &Tables) {
        // In a fork child the thread still has the timer that it had in the parent.
        timers::set_own(None);
        if let Some(timer) = self.reserve(0, 0, tables) {
            self.start_thread(timer, process::read_clock(libc::CLOCK_THREAD_CPUTIME_ID), tables);
        }
    }

    /// A timer for a thread that is about to be made. If there is none, the profile says so.
    pub fn reserve(&self, routine: usize, argument: usize, tables: &Tables) -> Option<&'static Timer> {
        let Some(timer) = self.pool.take(&Guard::enter()) else {
            self.note_missed_thread(tables);
            return None;
        };
        timer.routine.store(routine, Relaxed);
        timer.argument.store(argument, Relaxed);
        Some(timer)
    }

    /// Takes back the timer of a thread that could not be made.
    pub fn give_back(&self, timer: &'static Timer) {
        self.pool.give_back(timer, &Guard::enter());
    }

    /// Starts sampling this thread, from when its clock read `since`.
    pub fn start_thread(&self, timer: &'static Timer, since: u64, tables: &Tables) {
        // With a random phase, a thread that runs for a tenth of the period has a tenth of a chance of a sample.
        let first = since + 1 + thread::current().random.next() % self.period;
        if timer.start(first, self.period).is_none() {
            self.note_missed_thread(tables);
            timers::set_own(None);
            self.give_back(timer);
        }
    }

    /// Charges the stack that a timer's signal interrupted.
    pub fn sample(&self, information: &libc::siginfo_t, context: &libc::ucontext_t, tables: &Tables) {
        if let Some(timer) = timers::own() {
            let samples = 1 + kernel::overruns(information);
            timer.due.fetch_add(samples * self.period, Relaxed);
            self.workspaces.charge_interrupted(context, timer.thread.load(Relaxed), samples, tables);
        }
    }

    /// Ends this thread's sampling. The handler must no longer find its timer.
    ///
    /// Samples that have come due since the kernel's last tick are all that a short thread has, so they count, though
    /// their stack is gone.
    pub fn end_thread(&self, timer: &'static Timer, tables: &Tables) {
        timer.stop();
        let now = process::read_clock(libc::CLOCK_THREAD_CPUTIME_ID);
        if let Some(late) = now.checked_sub(timer.due.load(Relaxed)) {
            let (routine, thread) = (timer.routine.load(Relaxed), timer.thread.load(Relaxed));
            self.workspaces.charge_without_stack(routine, thread, 1 + late / self.period, tables);
        }
        self.give_back(timer);
    }

    /// Ends this thread's sampling at exit, before the reports use any time. Returns how many samples the process's own
    /// clock says that there should be.
    pub fn finish(&self, tables: &Tables) -> u64 {
        if let Some(timer) = timers::own() {
            timers::set_own(None);
            self.end_thread(timer, tables);
        }
        process::read_clock(libc::CLOCK_PROCESS_CPUTIME_ID).saturating_sub(self.clock_at_start) / self.period
    }

    /// Stops the timers if a seccomp filter that is about to be installed would not let their handler return.
    pub fn before_sandbox(&self, filter: &Filter, tables: &Tables) {
        if !filter.allows(libc::SYS_rt_sigreturn, [0; 6]) {
            self.pool.stop_before(filter, &Guard::enter());
            self.note_missed_thread(tables);
        }
    }

    fn note_missed_thread(&self, tables: &Tables) {
        if !self.has_missed_a_thread.swap(true, Relaxed) {
            let note = b"Some threads lack CPU samples: a sandbox or `ulimit -i` left no timer for them";
            tables.shared.append_text(TextKey::CpuNote, note, &Guard::enter());
        }
    }
}

//! Asking the next allocator how much it has mapped, and how much of that is free.
//!
//! The allocator takes its locks to answer, and glibc walks its free lists. So it is never asked from a hook, a signal
//! handler, an exclusive task or a raw clone, whose locks may be held by threads that did not come along.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use heapprof_allocators::Statistics;
use heapprof_format::table::layout::Field;
use spin::Once;

use super::deadline;
use super::next::NextAllocator;
use crate::base::thread;
use crate::loader::next;
use crate::process::Process;
use crate::stacks::callers;
use crate::sys::{self, process, signals};
use crate::tables::shared::SharedTable;

#[derive(Clone, Copy)]
pub struct Usage {
    pub mapped: u64,
    /// The bytes that the allocator holds, but has not handed out.
    pub free: u64,
}

impl Usage {
    /// Puts an answer in the table for the next snapshot, or takes it away.
    pub fn note(usage: Option<Self>, table: &SharedTable) {
        table.header(Field::AllocatorFreeBytes).store(usage.map_or(0, |usage| usage.free + 1), Relaxed);
    }
}

type Mallinfo = unsafe extern "C" fn() -> libc::mallinfo2;
type Mallctl = unsafe extern "C" fn(*const c_char, *mut u64, *mut usize, *const c_void, usize) -> c_int;
type Property = unsafe extern "C" fn(*const c_char, *mut u64) -> c_int;

/// The function that answers for an allocator.
#[derive(Clone, Copy)]
enum Query {
    Mallinfo2(Mallinfo),
    Mallctl(Mallctl),
    MallocExtension(Property),
}

impl Query {
    /// Looks up the function for this kind of statistics. This takes the loader's lock.
    fn find(statistics: Statistics) -> Option<Self> {
        // SAFETY: each function is given its own type.
        unsafe {
            match statistics {
                Statistics::Mallinfo2 => next::function(c"mallinfo2").map(Self::Mallinfo2),
                Statistics::Mallctl => next::function(c"mallctl").map(Self::Mallctl),
                Statistics::MallocExtension => {
                    next::function(c"MallocExtension_GetNumericProperty").map(Self::MallocExtension)
                }
            }
        }
    }

    fn ask(self) -> Option<Usage> {
        match self {
            Self::Mallinfo2(mallinfo) => {
                // SAFETY: the function has no preconditions.
                let info = unsafe { mallinfo() };
                Some(Usage { mapped: (info.arena + info.hblkhd) as u64, free: info.fordblks as u64 })
            }
            Self::Mallctl(mallctl) => ask_jemalloc(mallctl),
            Self::MallocExtension(get_property) => ask_tcmalloc(get_property),
        }
    }
}

fn ask_jemalloc(mallctl: Mallctl) -> Option<Usage> {
    let control = |name: &CStr, new: Option<&u64>| {
        let (mut value, mut length) = (0, size_of::<u64>());
        let (new, new_length) = new.map_or((std::ptr::null(), 0), |new| (std::ptr::from_ref(new).cast(), length));
        // SAFETY: all these controls have 64 bits.
        (unsafe { mallctl(name.as_ptr(), &mut value, &mut length, new, new_length) } == 0).then_some(value)
    };
    // The figures are those of the last write to the epoch.
    control(c"epoch", Some(&1))?;
    let taken = control(c"stats.allocated", None)? + control(c"stats.metadata", None)?;
    let (mapped, resident) = (control(c"stats.mapped", None)?, control(c"stats.resident", None)?);
    Some(Usage { mapped, free: resident.saturating_sub(taken) })
}

fn ask_tcmalloc(get_property: Property) -> Option<Usage> {
    let property = |name: &CStr| {
        let mut value = 0;
        // SAFETY: the name ends with a NUL, and a property has 64 bits.
        (unsafe { get_property(name.as_ptr(), &mut value) } != 0).then_some(value)
    };
    let mapped = property(c"generic.heap_size")?.saturating_sub(property(c"tcmalloc.pageheap_unmapped_bytes")?);
    Some(Usage { mapped, free: mapped.saturating_sub(property(c"generic.current_allocated_bytes")?) })
}

/// Asks the allocator for its usage, on behalf of one process.
pub struct UsageProbe {
    pub allocator_name: &'static str,
    query: Option<Query>,
    /// The process in which the allocator's locks are known to be in order, or zero.
    trusted_pid: AtomicU32,
    answer_at_exit: Once<Usage>,
}

impl UsageProbe {
    /// Finds out how to ask the next allocator, unless the program has its own, which leaves that one with little to
    /// tell. This takes the loader's lock.
    pub fn new(next: &NextAllocator, has_own_allocator: bool) -> Self {
        match next.family {
            _ if has_own_allocator => Self::untrusted("the program's own", None),
            Some(family) => Self::untrusted(family.name, family.statistics.and_then(Query::find)),
            None => Self::untrusted("unknown", None),
        }
    }

    pub fn for_child(&self) -> Self {
        Self::untrusted(self.allocator_name, self.query)
    }

    fn untrusted(allocator_name: &'static str, query: Option<Query>) -> Self {
        Self { allocator_name, query, trusted_pid: AtomicU32::new(0), answer_at_exit: Once::new() }
    }

    /// Allows the allocator to be asked. This is called in a new process, and in the child of a `fork` that ran the
    /// allocator's handlers.
    pub fn trust(&self, process: Process) {
        self.trusted_pid.store(process.pid, Relaxed);
    }

    /// Asks during a call to the API, which waits for the allocator no longer than a call to malloc might.
    pub fn ask_for_caller(&self, table: &SharedTable) -> Option<Usage> {
        is_outside_allocator(table).then(|| self.ask())?
    }

    /// Asks during `exit`, which must come to an end even if another thread was stopped for good inside the allocator.
    pub fn ask_at_exit(&'static self, patience_nanoseconds: u64, table: &SharedTable) {
        extern "C" fn answer(probe: &'static UsageProbe) -> c_int {
            _ = probe.query.and_then(Query::ask).map(|usage| probe.answer_at_exit.call_once(|| usage));
            0
        }
        if is_outside_allocator(table) {
            // Without threads glibc takes no locks, so the question must not be left open while exit goes on.
            self.with_signals_blocked(|| match process::has_made_threads() {
                true => deadline::run_within(patience_nanoseconds, answer, self),
                false => _ = answer(self),
            });
        }
    }

    pub fn answer_at_exit(&self) -> Option<Usage> {
        self.answer_at_exit.get().copied()
    }

    fn ask(&self) -> Option<Usage> {
        self.with_signals_blocked(|| self.query?.ask())?
    }

    /// Runs `job` with signals blocked, so that no handler of the program's can interrupt it and allocate. Returns
    /// `None` in a process that is not trusted.
    fn with_signals_blocked<T>(&self, job: impl FnOnce() -> T) -> Option<T> {
        let _blocked = signals::Blocked::all();
        let is_trusted = process::id() == Some(self.trusted_pid.load(Relaxed));
        is_trusted.then(|| sys::keeping_errno(|| thread::current().own_work(job)))
    }
}

/// Returns false if a signal may have interrupted the allocator on this thread.
fn is_outside_allocator(table: &SharedTable) -> bool {
    !thread::current().is_guarded() && callers::is_outside_signal_handlers(table)
}

/// Keeps the dump thread from holding the allocator's locks for more than a hundredth of the time.
#[derive(Default)]
pub struct Pace {
    not_before: u64,
}

impl Pace {
    pub fn ask(&mut self, probe: &UsageProbe) -> Option<Usage> {
        let began = Some(process::uptime()).filter(|&now| now >= self.not_before)?;
        let usage = probe.ask();
        self.not_before = began + process::uptime().saturating_sub(began) * 100;
        usage
    }
}

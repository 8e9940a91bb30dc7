//! Asking the next allocator how much it has mapped, and how much of that is free.
//!
//! It takes its locks to answer, and glibc walks its free lists. So it is never asked from a hook, a signal handler, an
//! errand or a raw clone, whose locks may be held by threads that did not come along.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use heapprof_format::table::layout::Field;
use spin::Once;

use super::deadline;
use crate::hooks::next;
use crate::lifecycle::family;
use crate::sys::{self, process, signals};
use crate::tables::shared;
use crate::{thread, unwind};

#[derive(Clone, Copy)]
pub struct Usage {
    pub mapped: u64,
    /// Held, but not handed out.
    pub free: u64,
}

type Mallinfo = unsafe extern "C" fn() -> libc::mallinfo2;
type Mallctl = unsafe extern "C" fn(*const c_char, *mut u64, *mut usize, *const c_void, usize) -> c_int;
type Property = unsafe extern "C" fn(*const c_char, *mut u64) -> c_int;

/// An allocator's name, and the function that answers for it.
struct Next {
    name: &'static str,
    query: Option<(usize, Reader)>,
}

type Reader = unsafe fn(usize) -> Option<Usage>;

static NEXT: Once<Next> = Once::new();
/// The program has an allocator of its own, so the next one knows little of the heap.
static IS_BYPASSED: AtomicBool = AtomicBool::new(false);
/// The process in which the allocator's locks are known to be in order.
static SOUND_IN: AtomicU32 = AtomicU32::new(0);
static AT_EXIT: Once<Usage> = Once::new();

/// `marker` is the function that the allocator was recognised by. Takes the loader's lock.
pub fn resolve(marker: Option<&CStr>) {
    let query = |name, reader: Reader| next::function(name).map(|function| (function, reader));
    let (name, query) = match marker.map(CStr::to_bytes) {
        Some(b"gnu_get_libc_version") => ("glibc", query(c"mallinfo2", read_glibc)),
        Some(b"mallctl") => ("jemalloc", query(c"mallctl", read_jemalloc)),
        Some(b"tc_malloc") => ("tcmalloc", query(c"MallocExtension_GetNumericProperty", read_tcmalloc)),
        Some(b"mi_malloc") => ("mimalloc", None),
        _ => ("unknown", None),
    };
    NEXT.call_once(|| Next { name, query });
}

pub fn note_bypassed() {
    IS_BYPASSED.store(true, Relaxed);
}

fn serving() -> Option<&'static Next> {
    if IS_BYPASSED.load(Relaxed) { Some(&Next { name: "the program's own", query: None }) } else { NEXT.get() }
}

pub fn name() -> &'static str {
    serving().map_or("unknown", |next| next.name)
}

/// For a new process, and for the child of a `fork` that ran the allocator's handlers.
pub fn trust_this_process() {
    SOUND_IN.store(family::pid(), Relaxed);
}

unsafe fn read_glibc(function: usize) -> Option<Usage> {
    // SAFETY: `resolve` pairs this reader with mallinfo2.
    let info = unsafe { std::mem::transmute::<usize, Mallinfo>(function)() };
    Some(Usage { mapped: (info.arena + info.hblkhd) as u64, free: info.fordblks as u64 })
}

unsafe fn read_jemalloc(function: usize) -> Option<Usage> {
    let control = |name: &CStr, new: Option<&u64>| {
        let (mut value, mut length) = (0, size_of::<u64>());
        let (new, new_length) = new.map_or((std::ptr::null(), 0), |new| (std::ptr::from_ref(new).cast(), length));
        // SAFETY: `resolve` pairs this reader with mallctl, and all these controls have 64 bits.
        let status = unsafe {
            std::mem::transmute::<usize, Mallctl>(function)(name.as_ptr(), &mut value, &mut length, new, new_length)
        };
        (status == 0).then_some(value)
    };
    // The figures are those of the last write to the epoch.
    control(c"epoch", Some(&1))?;
    let taken = control(c"stats.allocated", None)? + control(c"stats.metadata", None)?;
    let (mapped, resident) = (control(c"stats.mapped", None)?, control(c"stats.resident", None)?);
    Some(Usage { mapped, free: resident.saturating_sub(taken) })
}

unsafe fn read_tcmalloc(function: usize) -> Option<Usage> {
    let property = |name: &CStr| {
        let mut value = 0;
        // SAFETY: `resolve` pairs this reader with that function.
        (unsafe { std::mem::transmute::<usize, Property>(function)(name.as_ptr(), &mut value) } != 0).then_some(value)
    };
    let mapped = property(c"generic.heap_size")?.saturating_sub(property(c"tcmalloc.pageheap_unmapped_bytes")?);
    Some(Usage { mapped, free: mapped.saturating_sub(property(c"generic.current_allocated_bytes")?) })
}

fn read() -> Option<Usage> {
    let (function, reader) = serving()?.query?;
    // SAFETY: the two belong together.
    unsafe { reader(function) }
}

/// Runs `read` where no handler of the program can come between, and allocate.
fn undisturbed(read: impl FnOnce() -> Option<Usage>) -> Option<Usage> {
    let _blocked = signals::Blocked::all();
    let is_sound = process::id() == Some(SOUND_IN.load(Relaxed));
    is_sound.then(|| sys::keeping_errno(|| thread::current().own_work(read)))?
}

/// False if a signal may have interrupted the allocator on this thread.
fn is_outside_allocator() -> bool {
    !thread::current().is_guarded() && unwind::is_outside_signal_handlers()
}

/// For a call to the API, which waits for the allocator no longer than a call to malloc might.
pub fn ask_for_caller() -> Option<Usage> {
    is_outside_allocator().then(|| undisturbed(read))?
}

/// For `exit`, which must come to an end even if another thread was stopped for good inside the allocator.
pub fn ask_at_exit(patience_nanoseconds: u64) {
    unsafe extern "C" {
        safe static __libc_single_threaded: std::sync::atomic::AtomicU8;
    }
    extern "C" fn answer(_: *mut c_void) -> c_int {
        _ = read().map(|usage| AT_EXIT.call_once(|| usage));
        0
    }
    if is_outside_allocator() {
        undisturbed(|| {
            match __libc_single_threaded.load(Relaxed) {
                0 => deadline::run_within(patience_nanoseconds, answer),
                // glibc takes no locks then, so the question must not be left open while exit goes on.
                _ => _ = answer(std::ptr::null_mut()),
            }
            None
        });
    }
}

pub fn answer_at_exit() -> Option<Usage> {
    AT_EXIT.get().copied()
}

/// Keeps the helper thread from holding the allocator's locks for more than a hundredth of the time.
#[derive(Default)]
pub struct Pace {
    not_before: u64,
}

impl Pace {
    pub fn ask(&mut self) -> Option<Usage> {
        let began = Some(process::uptime()).filter(|&now| now >= self.not_before)?;
        let usage = undisturbed(read);
        self.not_before = began + process::uptime().saturating_sub(began) * 100;
        usage
    }
}

/// Puts an answer in the table for the next snapshot, or takes it away.
pub fn note(usage: Option<Usage>) {
    shared::header(Field::AllocatorFreeBytes).store(usage.map_or(0, |usage| usage.free + 1), Relaxed);
}

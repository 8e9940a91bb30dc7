//! Putting a CPU sample in the table. Whatever cannot be recorded is counted as dropped.

use std::hash::BuildHasher;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use heapprof_format::table::layout::{Field, Frame, Kind, RecordId, cpu, string_words};

use super::kernel;
use crate::arch::rule::Cursor;
use crate::lock::Lock;
use crate::sys::{Pages, Zeroable};
use crate::tables::probe_table::{ProbeTable, Slot};
use crate::tables::stacks::{Stack, StackIndex};
use crate::tables::{shared, spread};
use crate::thread::Guard;
use crate::unwind::modules::{self, Answer};
use crate::unwind::stack::CheckedStack;
use crate::{arch, lifecycle, settings, unwind};

/// Several times what reading a new frame's rules takes. Untouched pages cost nothing.
const STACK_BYTES: usize = 128 << 10;

/// The record, or zero, for samples that interrupt a slow path and need a lock that it holds. It belongs to no thread.
static OWN_TIME: AtomicU32 = AtomicU32::new(0);

/// A thread borrows the first that is free, for one sample.
static DESKS: [Lock<Desk>; 64] = [const { Lock::new(Desk::EMPTY) }; _];

struct Desk {
    /// The interrupted stack may have room for little more than the signal's own frame.
    stack: Pages<u8>,
    frames: Pages<Frame>,
    stacks: StackIndex,
    counters: ProbeTable<Counter>,
    unsampled: Option<Frame>,
}

#[derive(Clone, Copy)]
struct Counter {
    /// The record's fixed words.
    key: [u64; cpu::SAMPLES],
    record: u64,
}

// SAFETY: its fields are integers.
unsafe impl Zeroable for Counter {}

impl Slot for Counter {
    const VACANT: Self = Self { key: [0; _], record: 0 };

    fn is_vacant(&self) -> bool {
        self.record == 0
    }

    fn hash(&self) -> u64 {
        spread(rustc_hash::FxBuildHasher.hash_one(self.key))
    }
}

/// Makes the record for [`OWN_TIME`], in a new table.
pub fn prepare(guard: &Guard) {
    let add = || {
        let stack = record_of(&mut { StackIndex::EMPTY }, &[named_frame(b"[heapprof]", guard)?], guard)?;
        shared::append(Kind::Cpu, [stack.into(), 0, 0, 0].into_iter(), guard)
    };
    OWN_TIME.store(add().map_or(0, |record| record.0), Relaxed);
}

/// Charges the stack that a signal interrupted. `context` is the handler's `ucontext_t`, and signals are blocked.
pub fn interrupted(context: usize, thread: u32, samples: u64) {
    // This makes the guard below a nested one, which never waits long: the holder of a lock may have been stopped by
    // a garbage collector, which is now waiting for this thread to take its signal too.
    let outer = Guard::enter();
    let recorded = at_a_desk(|desk, guard| {
        if desk.stack.is_empty() {
            desk.stack = Pages::new(STACK_BYTES)?;
        }
        let (top, mut result) = (desk.stack.as_mut_ptr_range().end as usize, None);
        let mut job = || {
            let charge = AssertUnwindSafe(|| desk.charge_interrupted(context, thread, samples, guard));
            result = catch_unwind(charge).unwrap_or_else(|_| lifecycle::give_up());
        };
        // SAFETY: the stack is this desk's alone, and the job catches its own panics.
        unsafe { arch::run_on_stack(&mut job, top, &mut 0) };
        result
    });
    let own_time = Some(OWN_TIME.load(Relaxed)).filter(|&record| record != 0 && outer.is_nested());
    if recorded.or_else(|| add_to(RecordId(own_time?), samples)).is_none() {
        count_as_dropped(samples);
    }
}

/// Charges samples whose stack is not known to the function that their thread began with, if that is not zero.
pub fn without_stack(routine: usize, thread: u32, samples: u64) {
    let recorded = at_a_desk(|desk, guard| {
        desk.unsampled = desk.unsampled.or_else(|| named_frame(b"[unsampled]", guard));
        let unsampled = desk.unsampled?;
        let stack = match modules::look_up(routine, guard) {
            Answer::Code(routine, _) => record_of(&mut desk.stacks, &[unsampled, routine], guard),
            _ => record_of(&mut desk.stacks, &[unsampled], guard),
        };
        desk.count(stack?, thread, samples, guard)
    });
    if recorded.is_none() {
        count_as_dropped(samples);
    }
}

#[inline(always)]
fn at_a_desk(job: impl FnOnce(&mut Desk, &Guard) -> Option<()>) -> Option<()> {
    let guard = Guard::enter();
    let job = AssertUnwindSafe(|| job(&mut *DESKS.iter().find_map(|desk| desk.try_lock(&guard))?, &guard));
    catch_unwind(job).unwrap_or_else(|_| lifecycle::give_up())
}

fn count_as_dropped(samples: u64) {
    shared::header(Field::DroppedCpuSamples).fetch_add(samples, Relaxed);
}

fn add_to(record: RecordId, samples: u64) -> Option<()> {
    shared::payload(record, cpu::WORDS)?[cpu::SAMPLES].fetch_add(samples, Relaxed);
    Some(())
}

/// A frame that has a name and no code.
fn named_frame(name: &[u8], guard: &Guard) -> Option<Frame> {
    let function = shared::append(Kind::Function, string_words(name).chain(string_words(b"")), guard)?;
    Some(Frame::interpreted(function, 0))
}

impl Desk {
    const EMPTY: Self = Self {
        stack: Pages::EMPTY,
        frames: Pages::EMPTY,
        stacks: StackIndex::EMPTY,
        counters: ProbeTable::EMPTY,
        unsampled: None,
    };

    #[inline(never)]
    fn charge_interrupted(&mut self, context: usize, thread: u32, samples: u64, guard: &Guard) -> Option<()> {
        if self.frames.is_empty() {
            self.frames = Pages::new(settings::get()?.deepest_stack)?;
        }
        // The interrupted stack pointer may be anything, but the signal's own frame is certainly there.
        let mut memory = CheckedStack::around(context);
        let mut cursor = Cursor::interrupted(context, &mut memory)?;
        let depth = unwind::walk(&mut cursor, &mut memory, &mut self.frames, guard);
        let frames = Some(&self.frames[..depth]).filter(|frames| !frames.is_empty())?;
        let stack = record_of(&mut self.stacks, frames, guard)?;
        self.count(stack, thread, samples, guard)
    }

    fn count(&mut self, stack: u32, thread: u32, samples: u64, guard: &Guard) -> Option<()> {
        let [name, rest_of_name] = kernel::thread_name();
        let key = [u64::from(thread) << 32 | u64::from(stack), name, rest_of_name];
        let known = self.counters.find(Counter { key, record: 0 }.hash(), |counter| counter.key == key);
        let Some(Counter { record, .. }) = known else {
            self.counters.make_room().ok()?;
            let record = shared::append(Kind::Cpu, key.into_iter().chain([samples]), guard)?.0.into();
            return self.counters.insert(Counter { key, record }, |_| false).ok().map(drop);
        };
        add_to(RecordId(record as u32), samples)
    }
}

fn record_of(stacks: &mut StackIndex, frames: &[Frame], guard: &Guard) -> Option<u32> {
    stacks.get_or_add(Stack::new(frames), guard, |stack| Some(stack.0))
}

/// # Safety
/// This must be the only thread of a fork child, and hold no lock.
pub unsafe fn reset_in_child() {
    for desk in &DESKS {
        // SAFETY: as the caller promises.
        *unsafe { desk.take_in_child(|| Desk::EMPTY) }.0 = Desk::EMPTY;
    }
}

//! Putting a CPU sample in the table. Whatever cannot be recorded is counted as dropped.

use std::hash::BuildHasher;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Zeroable;
use heapprof_format::table::layout::{Field, Frame, Kind, RecordId, cpu, string_words};

use super::kernel;
use crate::arch;
use crate::arch::rule::Cursor;
use crate::base::lock::Lock;
use crate::base::thread::Guard;
use crate::stacks::modules::{self, Answer};
use crate::stacks::{self, CheckedStack};
use crate::sys::Pages;
use crate::tables::Tables;
use crate::tables::probe_table::{ProbeTable, Slot, spread};
use crate::tables::stacks::{Stack, StackIndex};

/// This is several times what reading a new frame's rules takes. Untouched pages cost nothing.
const STACK_BYTES: usize = 128 << 10;

pub struct Workspaces {
    /// A thread borrows the first that is free, for one sample.
    all: Box<[Lock<Workspace>; 64]>,
    deepest_stack: usize,
    /// The counter for samples that interrupt a slow path and need a lock that it holds. It belongs to no thread.
    own_time: Option<RecordId>,
}

struct Workspace {
    /// The handler moves here, since the interrupted stack may have room for little more than the signal's own frame.
    stack: Pages<u8>,
    frames: Pages<Frame>,
    stacks: StackIndex,
    counters: ProbeTable<Counter>,
    /// The frame that stands for an unknown stack, once it has been needed.
    unsampled: Option<Frame>,
}

#[derive(Clone, Copy, Zeroable)]
struct Counter {
    /// The record's fixed words.
    key: [u64; cpu::SAMPLES],
    record: u64,
}

impl Slot for Counter {
    const VACANT: Self = Self { key: [0; _], record: 0 };

    fn is_vacant(&self) -> bool {
        self.record == 0
    }

    fn hash(&self) -> u64 {
        spread(rustc_hash::FxBuildHasher.hash_one(self.key))
    }
}

impl Workspaces {
    pub fn new(deepest_stack: usize, tables: &Tables) -> Self {
        let guard = &Guard::enter();
        let own_time = named_frame(b"[heapprof]", tables, guard).and_then(|frame| {
            let stack = tables.stacks.record_of(Stack::new(&[frame]), &tables.shared, guard)?;
            tables.shared.append(Kind::Cpu, [stack.0.into(), 0, 0, 0].into_iter(), guard)
        });
        Self { all: Lock::array(|_| Workspace::EMPTY), deepest_stack, own_time }
    }

    /// Charges the stack that a signal interrupted. Signals must be blocked.
    pub fn charge_interrupted(&self, context: &libc::ucontext_t, thread: u32, samples: u64, tables: &Tables) {
        // This makes the guard below a nested one, which never waits long: the holder of a lock may have been stopped
        // by a garbage collector, which is now waiting for this thread to take its signal too.
        let outer = Guard::enter();
        let recorded = self.in_a_workspace(|workspace, guard| {
            if workspace.frames.is_empty() {
                (workspace.stack, workspace.frames) = (Pages::new(STACK_BYTES)?, Pages::new(self.deepest_stack)?);
            }
            let (top, mut result) = (workspace.stack.as_mut_ptr_range().end as usize, None);
            let mut job = || {
                let charge = AssertUnwindSafe(|| workspace.charge_interrupted(context, thread, samples, tables, guard));
                result = catch_unwind(charge).ok().flatten();
            };
            // SAFETY: the stack is this workspace's alone, and the job catches its own panics.
            unsafe { arch::run_on_stack(&mut job, top, &mut 0) };
            result
        });
        let own_time = self.own_time.filter(|_| outer.is_nested());
        if recorded.or_else(|| add_to(own_time?, samples, tables)).is_none() {
            count_as_dropped(samples, tables);
        }
    }

    /// Charges samples whose stack is not known to the function that their thread began with, if that is not zero.
    pub fn charge_without_stack(&self, routine: usize, thread: u32, samples: u64, tables: &Tables) {
        let recorded = self.in_a_workspace(|workspace, guard| {
            workspace.unsampled = workspace.unsampled.or_else(|| named_frame(b"[unsampled]", tables, guard));
            let unsampled = workspace.unsampled?;
            let stack = match modules::look_up(routine, &tables.shared, guard) {
                Answer::Code(routine, _) => record_of(&mut workspace.stacks, &[unsampled, routine], tables, guard),
                _ => record_of(&mut workspace.stacks, &[unsampled], tables, guard),
            };
            workspace.count(stack?, thread, samples, tables, guard)
        });
        if recorded.is_none() {
            count_as_dropped(samples, tables);
        }
    }

    #[inline(always)]
    fn in_a_workspace(&self, job: impl FnOnce(&mut Workspace, &Guard) -> Option<()>) -> Option<()> {
        let guard = &Guard::enter();
        let free = || self.all.iter().find_map(|workspace| workspace.try_lock(guard));
        catch_unwind(AssertUnwindSafe(|| job(&mut *free()?, guard))).ok().flatten()
    }
}

impl Workspace {
    const EMPTY: Self = Self {
        stack: Pages::EMPTY,
        frames: Pages::EMPTY,
        stacks: StackIndex::EMPTY,
        counters: ProbeTable::EMPTY,
        unsampled: None,
    };

    #[inline(never)]
    fn charge_interrupted(
        &mut self,
        context: &libc::ucontext_t,
        thread: u32,
        samples: u64,
        tables: &Tables,
        guard: &Guard,
    ) -> Option<()> {
        let context = std::ptr::from_ref(context) as usize;
        // SAFETY: the interrupted stack pointer may be anything, but the context is in the signal's own frame.
        let mut memory = unsafe { CheckedStack::around(context) };
        let mut cursor = Cursor::interrupted(context, &mut memory)?;
        let depth = stacks::walk(&mut cursor, &mut memory, &mut self.frames, &tables.shared, guard);
        let frames = Some(&self.frames[..depth]).filter(|frames| !frames.is_empty())?;
        let stack = record_of(&mut self.stacks, frames, tables, guard)?;
        self.count(stack, thread, samples, tables, guard)
    }

    fn count(&mut self, stack: u32, thread: u32, samples: u64, tables: &Tables, guard: &Guard) -> Option<()> {
        let [name, rest_of_name] = kernel::thread_name();
        let key = [u64::from(thread) << 32 | u64::from(stack), name, rest_of_name];
        let add = || {
            let record = tables.shared.append(Kind::Cpu, key.into_iter().chain([0]), guard)?;
            Some(Counter { key, record: record.0.into() })
        };
        let counter =
            self.counters.find_or_add(Counter { key, record: 0 }.hash(), |counter| counter.key == key, add)?;
        add_to(RecordId(counter.record as u32), samples, tables)
    }
}

fn record_of(index: &mut StackIndex, frames: &[Frame], tables: &Tables, guard: &Guard) -> Option<u32> {
    index.record_of(Stack::new(frames), &tables.stacks, &tables.shared, guard).map(|stack| stack.0)
}

/// A frame that has a name and no code.
fn named_frame(name: &[u8], tables: &Tables, guard: &Guard) -> Option<Frame> {
    let function = tables.shared.append(Kind::Function, string_words(name).chain(string_words(b"")), guard)?;
    Some(Frame::interpreted(function, 0))
}

fn add_to(counter: RecordId, samples: u64, tables: &Tables) -> Option<()> {
    tables.shared.payload(counter, cpu::WORDS)?[cpu::SAMPLES].fetch_add(samples, Relaxed);
    Some(())
}

fn count_as_dropped(samples: u64, tables: &Tables) {
    tables.shared.header(Field::DroppedCpuSamples).fetch_add(samples, Relaxed);
}

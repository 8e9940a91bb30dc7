//! The memory that a thread unwinds into, with its shortcuts from stacks to counters.
//!
//! A thread borrows a workspace for one sample, and asks for the same one next time. So there are only as many as
//! there are threads sampling at once, and nothing has to be done when a thread ends.

#![allow(unsafe_code)]

use heapprof_format::table::layout::Frame;

use crate::arch::Caller;
use crate::arch::rule::Cursor;
use crate::lock::{Held, Lock};
use crate::settings::{self, Unwinder};
use crate::sys::Pages;
use crate::tables::ledger::{self, CounterId, STRIPES};
use crate::tables::stacks::{self, Stack, StackIndex};
use crate::thread::{self, Guard};
use crate::unwind::stack::CheckedStack;
use crate::unwind::{self, Memo, StackMemory};
use crate::{cpu, interpreter};

/// A [`Memo`] pays once stacks repeat: when known ones have come this far ahead of new ones, which count fourfold.
const REPEATS_FOR_MEMO: u32 = 128;
/// At wider rates than this, few stacks matter and the memo is a small one.
const WIDEST_DENSE_RATE: u8 = 14;

static WORKSPACES: [Lock<Workspace>; STRIPES] = [const { Lock::new(Workspace::EMPTY) }; STRIPES];

pub struct Workspace {
    memo: Option<Memo>,
    walker: Walker,
}

struct Walker {
    frames: Pages<Frame>,
    /// Unused in the first workspace.
    counters: StackIndex,
    /// The workspace's index, which is also its stripe of the ledger.
    stripe: usize,
    repeats: u32,
}

#[inline(always)]
pub fn acquire(guard: &Guard) -> Option<Held<'static, Workspace>> {
    let index = usize::from(thread::current().workspace.get()) % STRIPES;
    WORKSPACES[index].try_lock(guard).or_else(|| acquire_another(index, guard))
}

#[cold]
fn acquire_another(busy: usize, guard: &Guard) -> Option<Held<'static, Workspace>> {
    let mut others = (1..STRIPES).map(|step| (busy + step) % STRIPES);
    let free = others.find_map(|index| Some((index, WORKSPACES[index].try_lock(guard)?)));
    let (index, mut workspace) = free.or_else(|| Some((busy, WORKSPACES[busy].lock(guard)?)))?;
    thread::current().workspace.set(index as u8);
    workspace.walker.stripe = index;
    Some(workspace)
}

impl Workspace {
    const EMPTY: Self = Self {
        memo: None,
        walker: Walker { frames: Pages::EMPTY, counters: StackIndex::EMPTY, stripe: 0, repeats: 0 },
    };

    /// The counters of the stack that `caller` is on.
    #[inline(always)]
    pub fn counters_for(&mut self, caller: Caller, guard: &Guard) -> Option<CounterId> {
        if let Some(memo) = &mut self.memo
            && let Some(counters) = memo.recall(caller)
        {
            return Some(CounterId(counters));
        }
        self.unwind(caller, guard).map(CounterId)
    }

    #[inline(never)]
    fn unwind(&mut self, caller: Caller, guard: &Guard) -> Option<u32> {
        let (settings, walker) = (settings::get()?, &mut self.walker);
        cpu::keep_handler();
        if walker.frames.is_empty() {
            walker.frames = Pages::new(settings.deepest_stack)?;
        }
        if settings.unwinder == Unwinder::Libgcc {
            let depth = unwind::libgcc::walk(caller, &mut walker.frames, guard);
            return walker.counters_of(caller, depth, guard);
        }
        if interpreter::is_present() {
            // One native stack now stands for many.
            (self.memo, walker.repeats) = (None, 0);
        }
        if self.memo.is_none() && walker.repeats >= REPEATS_FOR_MEMO {
            let is_dense = settings.rate.is_some_and(|rate| rate.0 <= WIDEST_DENSE_RATE);
            (self.memo, walker.repeats) = (Memo::new(if is_dense { Memo::LARGE } else { Memo::SMALL }), 0);
        }
        match &mut self.memo {
            Some(memo) => memo.remember(caller, |memory| walker.walk(caller, memory, guard)),
            None => walker.walk(caller, &mut CheckedStack::around(caller.sp), guard).map(|(counters, _)| counters),
        }
    }
}

impl Walker {
    /// Also returns whether the walk used the caller's frame pointer.
    #[inline(always)]
    fn walk(&mut self, caller: Caller, memory: &mut impl StackMemory, guard: &Guard) -> Option<(u32, bool)> {
        let mut cursor = Cursor::at(caller, memory)?;
        let depth = unwind::walk(&mut cursor, memory, &mut self.frames, guard);
        Some((self.counters_of(caller, depth, guard)?, cursor.used_entry_bp))
    }

    fn counters_of(&mut self, caller: Caller, mut depth: usize, guard: &Guard) -> Option<u32> {
        if interpreter::is_present() {
            depth = interpreter::add_frames(caller, &mut self.frames, depth, guard)?;
        }
        self.repeats = self.repeats.saturating_add(1);
        let open = |stack| {
            self.repeats = self.repeats.saturating_sub(5);
            ledger::open(stack, self.stripe, guard).map(|counters| counters.0)
        };
        let stack = Stack::new(self.frames.get(..depth)?);
        if self.stripe == 0 {
            stacks::get_or_add(stack, guard, open)
        } else {
            self.counters.get_or_add(stack, guard, open)
        }
    }
}

/// # Safety
/// This must be the only thread of a fork child, and hold no lock.
pub unsafe fn reset_in_child() {
    for workspace in &WORKSPACES {
        // SAFETY: as the caller promises.
        *unsafe { workspace.take_in_child(|| Workspace::EMPTY) }.0 = Workspace::EMPTY;
    }
    thread::current().workspace.set(0);
}

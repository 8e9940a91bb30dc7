//! Telling whether this thread is inside a signal handler.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::checked_stack::CheckedStack;
use super::walk::frame_at;
use crate::arch::rule::{Cursor, End, Kind};
use crate::arch::{self, Caller};
use crate::base::thread::Guard;
use crate::tables::shared::SharedTable;

/// A stack that is deeper than this has probably been followed into a loop.
const MOST_FRAMES: usize = 1 << 16;

/// Returns true only if the stack can be followed to its very end, and has no signal's frame.
pub fn is_outside_signal_handlers(table: &SharedTable) -> bool {
    let mut is_outside = false;
    arch::with_registers(&mut |caller, _| {
        let walk = AssertUnwindSafe(|| reaches_the_end(caller, table, &Guard::enter()));
        is_outside = catch_unwind(walk).is_ok_and(|end| end.is_some());
    });
    is_outside
}

fn reaches_the_end(caller: Caller, table: &SharedTable, guard: &Guard) -> Option<()> {
    let memory = &mut CheckedStack::of(caller);
    let mut cursor = Cursor::at(caller, memory)?;
    for _ in 0..MOST_FRAMES {
        let (_, rule) = frame_at(cursor.address, memory, table, guard)?;
        match (rule.kind(), cursor.step(rule, memory)) {
            // A guess may have stepped over the signal's frame.
            (Kind::Signal | Kind::FramePointer, _) | (_, Err(End::Lost | End::Needs(_))) => return None,
            (_, Err(End::Outermost)) => return Some(()),
            (_, Ok(())) => {}
        }
    }
    None
}

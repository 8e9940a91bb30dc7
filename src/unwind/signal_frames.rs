//! Telling whether this thread is inside a signal handler.

use super::stack::CheckedStack;
use super::{cache, learn};
use crate::arch::rule::{Cursor, End, Kind};
use crate::arch::{self, Caller};
use crate::thread::Guard;

/// A stack that is deeper than this has probably been followed into a loop.
const MOST_FRAMES: usize = 1 << 16;

/// True only if the stack can be followed to its very end, and has no signal's frame.
pub fn is_outside_signal_handlers() -> bool {
    let mut is_outside = false;
    arch::with_registers(&mut |caller, _| {
        is_outside =
            std::panic::catch_unwind(|| reaches_the_end(caller, &Guard::enter())).is_ok_and(|end| end.is_some());
    });
    is_outside
}

fn reaches_the_end(caller: Caller, guard: &Guard) -> Option<()> {
    let memory = &mut CheckedStack::around(caller.sp);
    let mut cursor = Cursor::at(caller, memory)?;
    for _ in 0..MOST_FRAMES {
        let (_, rule) = cache::get(cursor.address).or_else(|| learn(cursor.address, memory, guard))?;
        match (rule.kind(), cursor.step(rule, memory)) {
            // A guess may have stepped over the signal's frame.
            (Kind::Signal | Kind::FramePointer, _) | (_, Err(End::Lost | End::Needs(_))) => return None,
            (_, Err(End::Outermost)) => return Some(()),
            (_, Ok(())) => {}
        }
    }
    None
}

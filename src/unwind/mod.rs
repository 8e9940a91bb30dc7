//! Stacks from `.eh_frame`, without locks once a return address has been seen, and without ever faulting.
//!
//! Nothing here allocates or takes the loader's lock after start-up, so it may run in a signal handler.

mod cache;
pub mod dynamic;
mod eh_frame;
mod image;
pub mod libgcc;
pub mod loader;
mod memo;
pub mod modules;
mod other_register;
mod signal_frames;
pub mod stack;

use std::sync::atomic::Ordering::Relaxed;

use heapprof_format::table::layout::{Field, Frame, FrameContent};
pub use memo::Memo;
pub use signal_frames::is_outside_signal_handlers;

use crate::arch::rule::{Cursor, End, Rule};
use crate::tables::shared;
use crate::thread::Guard;

/// Reads words of a stack. An address that cannot be read ends the walk.
pub trait StackMemory {
    fn read(&mut self, address: usize) -> Option<usize>;

    /// Told when the words that were read do not alone decide the walk, as in code of no module, which may change.
    fn depends_on_more(&mut self) {}
}

/// Fills `frames` from `cursor` outwards, leaving out our own, and returns how many there are.
#[inline(always)]
pub fn walk(cursor: &mut Cursor, memory: &mut impl StackMemory, frames: &mut [Frame], guard: &Guard) -> usize {
    /// Frames of ours take no room, so they need a limit of their own.
    const OWN_FRAMES: usize = 64;
    let mut depth = 0;
    for _ in 0..frames.len() + OWN_FRAMES {
        let Some((frame, rule)) = cache::get(cursor.address).or_else(|| learn(cursor.address, memory, guard)) else {
            return cut_short(&frames[..depth]);
        };
        let Some(slot) = frames.get_mut(depth) else { break };
        *slot = frame;
        depth += usize::from(!modules::is_own(frame));
        let stepped = match cursor.step(rule, memory) {
            Err(End::Needs(register)) => {
                memory.depends_on_more();
                let Some(base) = other_register::value(register, cursor.sp(), guard) else {
                    return cut_short(&frames[..depth]);
                };
                cursor.step_from(base, rule, memory)
            }
            stepped => stepped,
        };
        match stepped {
            Ok(()) => {}
            Err(End::Outermost) => break,
            Err(End::Lost | End::Needs(_)) => return cut_short(&frames[..depth]),
        }
    }
    depth
}

/// The frame and the rule for an address that is not in the cache. Nothing if it cannot be code.
#[cold]
fn learn(address: usize, memory: &mut impl StackMemory, guard: &Guard) -> Option<(Frame, Rule)> {
    match modules::look_up(address, guard) {
        modules::Answer::Code(frame, rule) => {
            cache::put(frame, rule);
            Some((frame, rule))
        }
        modules::Answer::NoModule => {
            memory.depends_on_more();
            let could_be_code = (crate::arch::PAGE..1 << Frame::ADDRESS_BITS).contains(&address);
            could_be_code.then_some((Frame::native(address as u64, 0), Rule::FRAME_POINTER))
        }
        modules::Answer::Unusable => {
            memory.depends_on_more();
            None
        }
    }
}

/// Counts a stack that could not be followed, and returns its depth. Frame pointers that never lead back into a module
/// may have been any data, so only the first frame of such a tail is kept.
#[cold]
fn cut_short(frames: &[Frame]) -> usize {
    shared::header(Field::ShortStacks).fetch_add(1, Relaxed);
    let is_guess = |frame: &&Frame| matches!(frame.content(), FrameContent::Native { mapping: 0, .. });
    frames.len() - frames.iter().rev().take_while(is_guess).count().saturating_sub(1)
}

//! Finding the few used pages of a vast mapping, where the kernel cannot scan its page map.
//!
//! `smaps` passes over empty address space at no cost, but only counts the pages of whole mappings. So the mapping is
//! cut into pieces for a moment, by giving every other piece different advice, and the search goes on in the pieces that
//! have pages. The advice only steers read-ahead, and the kernel joins the pieces again when it is taken back.

#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::Zeroable;

use super::obstacle::Obstacle;
use super::ranges::push;
use super::smaps::{self, Mapping};
use crate::sys::{self, PageVec};

/// How many pieces exist at once. It is far below the kernel's limit on mappings.
const PIECES: usize = 1024;
const MAPPINGS_AT_ONCE: usize = PIECES / 8;
/// Cuts fall on multiples of this, so that they split no huge page.
const CUT_ALIGNMENT: usize = 2 << 20;

/// Whether asking about each of its pages would cost much more than reading those that are used.
pub fn is_sparse(mapping: &Mapping) -> bool {
    const SMALLEST: usize = 256 << 20;
    const PAGES_FOR_EACH_USED: usize = 512;
    mapping.range().len() > SMALLEST + mapping.used_bytes * PAGES_FOR_EACH_USED
}

/// Visits parts of the `pending` mappings that together have all their used pages. A part is still sparse only if the
/// kernel would not cut it.
pub fn narrow_down(
    mut pending: PageVec<Mapping>,
    mut visit: impl FnMut(&Mapping) -> Result<(), Obstacle>,
) -> Result<(), Obstacle> {
    let mut batch = [Mapping::zeroed(); MAPPINGS_AT_ONCE];
    while !pending.is_empty() {
        let rest = pending.len().saturating_sub(MAPPINGS_AT_ONCE);
        let batch = &mut batch[..pending.len() - rest];
        batch.copy_from_slice(&pending[rest..]);
        pending.truncate(rest);

        batch.iter().for_each(|mapping| cut(mapping, PIECES / batch.len()));
        let outcome = smaps::each_mapping(|piece| {
            // A piece at the edge may have joined its neighbour, and so reach beyond the mapping.
            for whole in batch.iter().filter(|_| piece.may_hold_pointers()) {
                let (start, end) = (piece.start.max(whole.start), piece.end.min(whole.end));
                let part = Mapping { start, end, advice: whole.advice, ..piece };
                if is_sparse(&part) && part.range() != whole.range() {
                    push(&mut pending, part)?;
                } else if start < end {
                    visit(&part)?;
                }
            }
            Ok(())
        });
        batch.iter().for_each(|mapping| advise(mapping.range(), mapping.advice));
        outcome?;
    }
    Ok(())
}

fn cut(mapping: &Mapping, pieces: usize) {
    let other_advice = if mapping.advice == libc::MADV_RANDOM { libc::MADV_NORMAL } else { libc::MADV_RANDOM };
    let piece_bytes = (mapping.range().len() / pieces).next_multiple_of(CUT_ALIGNMENT);
    for start in (mapping.start.next_multiple_of(CUT_ALIGNMENT)..mapping.end).step_by(2 * piece_bytes) {
        advise(start..mapping.end.min(start + piece_bytes), other_advice);
    }
}

fn advise(range: Range<usize>, advice: i32) {
    // SAFETY: advice on the order of accesses changes no contents.
    _ = unsafe { sys::call(libc::SYS_madvise, [range.start, range.len(), advice as usize]) };
}

//! Telling the memory of glibc's malloc from the program's. Its free chunks are full of stale pointers.
//!
//! A chunk begins two words before its block, and has its size in the second. The first is the last word of the block
//! before. Whatever does not look as it should is left to count as a root, which can only hide a leak.

#![allow(unsafe_code)]

use std::ops::Range;

use super::memory::{Memory, WORD};
use super::obstacle::Obstacle;
use super::ranges::Ranges;
use super::runtime::Runtime;
use crate::arch::PAGE;

const HEADER: usize = 2 * WORD;
const SMALLEST_CHUNK: usize = 4 * WORD;
const FLAGS: usize = 7;
const IS_MAPPED: usize = 2;
const IN_OTHER_ARENA: usize = 4;
/// The heaps of the other arenas lie at multiples of their greatest size.
const HEAP_BYTES: usize = 64 << 20;

/// Zeroes `part` of a new block, which still has the pointers of the blocks that were there before.
///
/// # Safety
/// Unless `part` is empty, the block must be glibc's, and `part` must lie in it and be free to change.
#[inline(always)]
pub unsafe fn clear(block: usize, part: Range<usize>) {
    // SAFETY: as the caller promises. A block's size is in the word before it, and its room is whole words.
    unsafe {
        if part.is_empty() || part.len() > HEAP_BYTES || *((block - WORD) as *const usize) & IS_MAPPED != 0 {
            return;
        }
        let first = part.start.div_ceil(WORD);
        let words =
            std::slice::from_raw_parts_mut((block as *mut usize).add(first), (part.end / WORD).saturating_sub(first));
        // Pages that are only read stay out of memory.
        for line in words.chunks_mut(8) {
            if line.iter().fold(0, |any, word| any | word) != 0 {
                line.fill(0);
            }
        }
    }
}

/// Where glibc's malloc keeps its chunks and its lists of free ones.
pub(super) struct GlibcHeap {
    /// The lists of `main_arena`, in libc's data. They point at chunks, and so into the blocks before those.
    main_lists: Range<usize>,
    /// The main heap, which `brk` gave. It is empty if glibc has not used it.
    program_break: Range<usize>,
    other_heaps: Ranges,
}

impl GlibcHeap {
    pub fn find(memory: &mut Memory, program_break: Range<usize>, runtime: &Runtime) -> Result<Self, Obstacle> {
        let main_lists = find_main_lists(memory, runtime)?;
        let (mut other_heaps, mut from) = (Ranges::EMPTY, 0);
        while let Some(start) = memory.next_written(from).map(|address| address.next_multiple_of(HEAP_BYTES)) {
            other_heaps.add(start..start + heap_bytes(memory, start).unwrap_or(0))?;
            from = start + PAGE;
        }
        Ok(Self { program_break: if main_lists.is_empty() { 0..0 } else { program_break }, main_lists, other_heaps })
    }

    /// Adds the main arena's lists, which are never roots. If every block has a record, it adds the other arenas' heaps
    /// too.
    pub fn exclude(&self, excluded: &mut Ranges, has_all_blocks: bool) -> Result<(), Obstacle> {
        self.other_heaps.iter().filter(|_| has_all_blocks).try_for_each(|heap| excluded.add(heap))?;
        excluded.add(self.main_lists.clone())
    }

    /// How many bytes the program may use of a block, as `malloc_usable_size` tells it. Returns `None` if the block is
    /// not glibc's.
    #[inline]
    pub fn room(&self, memory: &mut Memory, block: usize, size: usize) -> Option<usize> {
        let word = memory.word(block.checked_sub(WORD).filter(|_| block.is_multiple_of(HEADER))?)?;
        let bytes = word & !FLAGS;
        let room = match word & (IS_MAPPED | IN_OTHER_ARENA) {
            0 if self.program_break.contains(&block) => bytes.checked_sub(WORD),
            IN_OTHER_ARENA if self.other_heaps.contains(block) => bytes.checked_sub(WORD),
            IS_MAPPED if (block - HEADER).wrapping_add(bytes).is_multiple_of(PAGE) => bytes.checked_sub(HEADER),
            _ => None,
        }?;
        // An aligned block that has a mapping of its own keeps all that is left of it.
        let most_spare = if word & IS_MAPPED != 0 { (1 << block.trailing_zeros()) + HEAP_BYTES } else { 2 * PAGE };
        (size..size + most_spare).contains(&room).then_some(room)
    }

    /// The parts of the space between two blocks that are not chunks of the main heap. The program can call `sbrk` too.
    #[inline]
    pub fn outside_chunks(&self, memory: &mut Memory, gap: Range<usize>) -> [Range<usize>; 2] {
        let heap = &self.program_break;
        if gap.end <= heap.start || gap.start >= heap.end {
            return [gap, 0..0];
        }
        let mut chunk = if gap.start <= heap.start { heap.start } else { gap.start / HEADER * HEADER };
        let end = heap.end.min(gap.end - HEADER);
        while chunk < end {
            let bytes = memory.word(chunk + WORD).unwrap_or(0) & !1;
            if !bytes.is_multiple_of(HEADER) || !(SMALLEST_CHUNK..=end - chunk).contains(&bytes) {
                break;
            }
            chunk += bytes;
        }
        [gap.start..heap.start, if chunk + HEADER == gap.end { 0..0 } else { chunk.max(gap.start)..gap.end }]
    }
}

/// Whether a module other than ours has the address of one of glibc's own functions, and so goes around the hooks.
pub(super) fn is_called_directly(
    memory: &mut Memory,
    module_data: &Ranges,
    runtime: &Runtime,
) -> Result<bool, Obstacle> {
    let functions = runtime.core_functions;
    let mut is_found = false;
    for data in module_data.iter().filter(|_| functions.iter().all(|function| runtime.libc.contains(function))) {
        memory.scan(data, |start, words| {
            let is_foreign = |address| !runtime.own_module.contains(&address) && !runtime.libc.contains(&address);
            is_found |= (start..).step_by(WORD).zip(words).any(|(at, word)| functions.contains(word) && is_foreign(at));
            Ok(())
        })?;
    }
    Ok(is_found)
}

/// Finds the lists of `main_arena` by their pattern. An empty bin is two words that point two words before themselves,
/// and the last bin is never used. Before the bins come the top chunk and the last remainder, and before those, in most
/// versions, ten lists of small chunks.
fn find_main_lists(memory: &mut Memory, runtime: &Runtime) -> Result<Range<usize>, Obstacle> {
    const BINS: usize = 127;
    const FAST_BINS: usize = 10;
    let (mut end, mut previous) = (0, 0);
    memory.scan(runtime.libc.clone(), |start, words| {
        for (address, &word) in (start..).step_by(WORD).zip(words) {
            if word == previous && word == address - WORD - HEADER {
                end = address + WORD;
            }
            previous = word;
        }
        Ok(())
    })?;
    let Some(top) = end.checked_sub((2 * BINS + 2) * WORD) else { return Ok(0..0) };
    let is_fast_bin = |&bin: &usize| {
        let size_of_chunk = |chunk: usize| memory.peek(chunk.wrapping_add(WORD)).map(|[word]| word & !FLAGS);
        let head = memory.peek(top - (FAST_BINS - bin) * WORD);
        head.is_some_and(|[chunk]| chunk == 0 || size_of_chunk(chunk) == Some(SMALLEST_CHUNK + bin * HEADER))
    };
    Ok(top - (0..FAST_BINS).rev().take_while(is_fast_bin).count() * WORD..end)
}

/// Returns the greatest size so far of the heap at `start`, or `None` if there is no heap. A heap begins with its
/// arena, the heap before it, its size and its greatest size so far. The arena itself comes right after the header of
/// its first heap.
fn heap_bytes(memory: &Memory, start: usize) -> Option<usize> {
    let [arena, previous, bytes, most_bytes] = memory.peek(start)?;
    let has_arena = (4 * WORD..=8 * WORD).contains(&(arena % HEAP_BYTES));
    let is_linked =
        previous.is_multiple_of(HEAP_BYTES) && (previous == 0) == (arena / HEAP_BYTES == start / HEAP_BYTES);
    let has_size = (bytes | most_bytes).is_multiple_of(PAGE) && 0 < bytes && (bytes..=HEAP_BYTES).contains(&most_bytes);
    (has_arena && is_linked && has_size).then_some(most_bytes)
}

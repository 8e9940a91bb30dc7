//! Serving the calls that arrive while we are still looking for the next allocator, from a static arena.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use heapprof_allocators::Shape;

use super::{c_family, preload};
use crate::base::entry::{Arguments, Entry, argument, requested_bytes};
use crate::tables::filter;

const ARENA_BYTES: usize = 64 << 10;
/// Each block has its size in the word before it.
const ALIGNMENT: usize = 64;

#[repr(align(64))]
struct Arena(UnsafeCell<[u8; ARENA_BYTES]>);

// SAFETY: each part of it is handed out once.
unsafe impl Sync for Arena {}

static ARENA: Arena = Arena(UnsafeCell::new([0; ARENA_BYTES]));
static USED: AtomicUsize = AtomicUsize::new(0);

pub fn owns(block: usize) -> bool {
    block.wrapping_sub(ARENA.0.get() as usize) < ARENA_BYTES
}

/// Does what the entry's function would. Memory is never reused, so it is zeroed, and a release does nothing.
///
/// # Safety
/// The arguments must be valid for that function.
#[cold]
pub unsafe fn serve(entry: &Entry, arguments: Arguments) -> usize {
    // SAFETY: as the caller promises.
    let size = entry.shape.size().map_or(0, |size| unsafe { requested_bytes(size, &arguments) }) as usize;
    match entry.shape {
        Shape::Release { .. } | Shape::Resize { .. } => 0,
        Shape::Allocate { .. } => allocate(size),
        Shape::AllocateInto { .. } | Shape::ReallocateInto { .. } => libc::ENOMEM as usize,
        Shape::Reallocate { block, .. } => {
            let old = argument(&arguments, block);
            // SAFETY: malloc takes any size. The old block is ours, so it has its size before it.
            unsafe {
                let new = if preload::next_allocator().is_some() {
                    c_family::malloc::HOOK.forward([size, 0, 0, 0])
                } else {
                    allocate(size)
                };
                if new != 0 && owns(old) {
                    std::ptr::copy_nonoverlapping(old as *const u8, new as *mut u8, size.min(*size_word(old)));
                }
                new
            }
        }
    }
}

fn allocate(size: usize) -> usize {
    let room = ALIGNMENT + size.clamp(1, ARENA_BYTES).next_multiple_of(ALIGNMENT);
    let Ok(start) = USED.fetch_update(Relaxed, Relaxed, |used| Some(used + room).filter(|&end| end <= ARENA_BYTES))
    else {
        return 0;
    };
    let block = ARENA.0.get() as usize + start + ALIGNMENT;
    // SAFETY: the word is in the part of the arena that was just taken.
    unsafe { size_word(block).write(size) };
    filter::watch(block);
    block
}

fn size_word(block: usize) -> *mut usize {
    (block - size_of::<usize>()) as *mut usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_keeps_its_bytes_when_it_grows_and_is_known_to_free() {
        // SAFETY: each block is used within its size.
        unsafe {
            let old = serve(&c_family::calloc::HOOK, [3, 8, 0, 0]);
            *(old as *mut [u64; 3]) = [1, 2, 3];
            let new = serve(&c_family::realloc::HOOK, [old, 200, 0, 0]);
            assert_eq!(*(new as *const [u64; 4]), [1, 2, 3, 0]);
            assert!(new != old && owns(new) && filter::Hint::of(new).may_be_watched());
            assert_eq!(serve(&c_family::malloc::HOOK, [ARENA_BYTES, 0, 0, 0]), 0);
        }
    }
}

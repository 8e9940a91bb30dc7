//! Reading a stack without faulting. The thread's own stack has known bounds. About any other page, such as a fiber's
//! or the alternate signal stack's, the kernel is asked.

#![allow(unsafe_code)]

use std::ops::Range;

use spin::Once;

use super::{StackMemory, loader};
use crate::arch::{self, PAGE, RED_ZONE};
use crate::sys::{self, process};
use crate::thread;

struct Layout {
    /// The range that the kernel keeps for the main thread's stack.
    main_stack: Range<usize>,
    /// The size of glibc's `struct pthread`, or zero.
    descriptor_bytes: usize,
}

static LAYOUT: Once<Layout> = Once::new();

unsafe extern "C" {
    /// The stack pointer with which the process began. It points at `argc`.
    pub safe static __libc_stack_end: *const usize;
}

/// Takes the loader's lock, so it is for start-up only.
pub fn prepare() {
    /// Whatever the limit is, the kernel maps nothing else this near the main stack.
    const KERNEL_GAP: u64 = 120 << 20;
    let room = process::limit(libc::RLIMIT_STACK).map_or(0, |limit| limit.rlim_cur.min(KERNEL_GAP)) as usize;
    let top = __libc_stack_end as usize;
    let size = loader::symbol(libc::RTLD_DEFAULT, c"_thread_db_sizeof_pthread");
    // SAFETY: glibc publishes that 32-bit constant for debuggers.
    let descriptor_bytes = size.map_or(0, |address| unsafe { *(address as *const u32) } as usize);
    LAYOUT.call_once(|| Layout { main_stack: top.saturating_sub(room)..top, descriptor_bytes });
}

pub fn descriptor_bytes() -> Option<usize> {
    LAYOUT.get().map(|layout| layout.descriptor_bytes).filter(|&bytes| bytes > 0)
}

/// The end of the thread's own stack, if `sp` lies in that. Everything between the two can be read.
#[inline(always)]
pub fn own_top(sp: usize) -> Option<usize> {
    let (low, high) = thread::current().stack.get();
    if (low..high).contains(&sp) { Some(high) } else { find_own_top(sp) }
}

#[cold]
fn find_own_top(sp: usize) -> Option<usize> {
    let (layout, known) = (LAYOUT.get()?, &thread::current().stack);
    if layout.main_stack.contains(&sp) {
        known.set((layout.main_stack.start, layout.main_stack.end));
    } else if known.get().1 == 0 {
        let descriptor = arch::thread_control_block();
        // SAFETY: the descriptor has that size. Other threads may write parts of it, hence the volatile reads.
        let word = |index: usize| unsafe { (descriptor as *const usize).add(index).read_volatile() };
        known.set(described_stack(descriptor, layout.descriptor_bytes, word).unwrap_or((1, 1)));
    }
    let (low, high) = known.get();
    (low..high).contains(&sp).then_some(high)
}

/// `pthread_getattr_np` allocates and locks. But glibc puts a thread's descriptor at the top of its stack's block, and
/// in it the block's address and size, side by side. Their offset varies, so they are known by where they point.
pub fn described_stack(
    descriptor: usize,
    descriptor_bytes: usize,
    word: impl Fn(usize) -> usize,
) -> Option<(usize, usize)> {
    /// Smaller numbers include thread ids. One lies beside a pointer into the descriptor, and their sum can fit too.
    const LOWEST_MAPPING: usize = 64 << 10;
    let block_end = descriptor + descriptor_bytes..descriptor + descriptor_bytes + PAGE;
    (1..descriptor_bytes / 8).map(|index| (word(index - 1), word(index))).find_map(|(start, size)| {
        let fits = (LOWEST_MAPPING..descriptor).contains(&start) && size >= libc::PTHREAD_STACK_MIN;
        (fits && block_end.contains(&start.wrapping_add(size))).then_some((start, descriptor))
    })
}

/// The memory that one walk may read.
pub struct CheckedStack {
    /// Known to be readable: `low + 0..=span` are addresses of whole words.
    low: usize,
    span: usize,
    /// The last other page that the kernel vouched for.
    other_page: usize,
}

impl CheckedStack {
    /// `sp` must lie in a frame of this thread that is still there, such as our caller's.
    #[inline(always)]
    pub fn around(sp: usize) -> Self {
        let page = sp & !(PAGE - 1);
        let low = page.max(sp.saturating_sub(RED_ZONE));
        let end = own_top(sp).unwrap_or(0).max(page + PAGE);
        Self { low, span: end - low - 8, other_page: usize::MAX }
    }

    /// Whether every read so far stayed in the range that the walk began in.
    pub fn stayed_home(&self) -> bool {
        self.other_page == usize::MAX
    }

    #[cold]
    fn is_readable_elsewhere(&mut self, address: usize) -> bool {
        let page = address & !(PAGE - 1);
        let is_readable = address.is_multiple_of(8) && page != 0 && (page == self.other_page || sys::is_readable(page));
        if page != 0 {
            self.other_page = if is_readable { page } else { 0 };
        }
        is_readable
    }
}

impl StackMemory for CheckedStack {
    #[inline(always)]
    fn read(&mut self, address: usize) -> Option<usize> {
        let is_readable = address.wrapping_sub(self.low) <= self.span || self.is_readable_elsewhere(address);
        // SAFETY: the word is in this thread's stack, or in a page that the kernel has just read.
        is_readable.then(|| unsafe { (address as *const usize).read_unaligned() })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_thread_id_passes_for_the_start_of_a_stack() {
        let (start, size, descriptor_bytes) = (0x7f00_0000_0000, 8 << 20, 2368);
        let descriptor = start + size - descriptor_bytes;
        for id in 1..20_000 {
            let words = [id, descriptor + 736, 0, start, size];
            let word = |index: usize| words.get(index).copied().unwrap_or(0);
            assert_eq!(super::described_stack(descriptor, descriptor_bytes, word), Some((start, descriptor)));
        }
    }
}

//! What a check needs to know of glibc. It is looked up at the start, since that takes the loader's lock.

#![allow(unsafe_code)]

use std::ops::Range;

use crate::allocator::NextAllocator;
use crate::loader::glibc::ThreadLists;
use crate::loader::{Module, symbols};

type UsableSize = unsafe extern "C" fn(usize) -> usize;

pub struct Runtime {
    /// The code and the data of libc.
    pub libc: Range<usize>,
    pub own_module: Range<usize>,
    /// The addresses of the next malloc, calloc, realloc and free.
    pub core_functions: [usize; 4],
    /// glibc's own `malloc_usable_size`.
    usable_size: Option<UsableSize>,
    /// This is `None` before glibc 2.34, where whole stacks then count as roots.
    pub threads: Option<ThreadLists>,
}

impl Runtime {
    pub fn find(modules: &[Module], next: &NextAllocator) -> Self {
        let extent_around = |address: usize| {
            modules.iter().map(|module| module.image.extent()).find(|extent| extent.contains(&address)).unwrap_or(0..0)
        };
        let libc = extent_around(symbols::address(libc::RTLD_DEFAULT, c"gnu_get_libc_version").unwrap_or(0));
        // SAFETY: this is the function's type.
        let usable_size = unsafe { symbols::function::<UsableSize>(libc::RTLD_NEXT, c"malloc_usable_size") };
        Self {
            usable_size: usable_size.filter(|&function| libc.contains(&(function as usize))),
            libc,
            own_module: extent_around(Self::find as *const () as usize),
            core_functions: next.core_functions,
            threads: ThreadLists::find(),
        }
    }

    /// Whether the next allocator is glibc's own.
    pub fn has_glibc_malloc(&self) -> bool {
        self.core_functions.iter().all(|function| self.libc.contains(function))
    }

    /// How many bytes of a block the program may use, or zero if that is not known.
    ///
    /// # Safety
    /// The block must be glibc's, and live.
    #[inline(always)]
    pub unsafe fn usable_size(&self, block: usize) -> usize {
        // SAFETY: as the caller promises.
        self.usable_size.map_or(0, |usable_size| unsafe { usable_size(block) })
    }
}

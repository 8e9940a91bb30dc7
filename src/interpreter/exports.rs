//! A loaded module's exported symbols and thread-locals. `dlsym` and `__tls_get_addr` would lock and allocate.

use std::ffi::CStr;
use std::ops::Range;

use libc::Elf64_Sym;
use spin::Once;

use crate::arch;
use crate::unwind::dynamic::Dynamic;
use crate::unwind::loader::{self, Image};

/// Where the loader keeps the number of a module's thread-local block, in its `struct link_map`.
static MODULE_NUMBER_OFFSET: Once<Option<usize>> = Once::new();

/// Takes the loader's lock.
pub fn prepare() {
    let field = loader::symbol(libc::RTLD_DEFAULT, c"_thread_db_link_map_l_tls_modid");
    // SAFETY: glibc describes the field for debuggers, as its bits, its count and its offset.
    MODULE_NUMBER_OFFSET.call_once(|| field.map(|field| unsafe { (*(field as *const [u32; 3]))[2] } as usize));
}

/// A module's dynamic symbols. Valid for as long as it stays loaded.
pub struct Exports {
    image: Image,
    dynamic: Dynamic,
}

impl Exports {
    pub fn of(image: Image) -> Option<Self> {
        Some(Self { image, dynamic: Dynamic::of(image)? })
    }

    fn symbol(&self, name: &CStr) -> Option<&Elf64_Sym> {
        self.dynamic.definition(name.to_bytes())
    }

    /// Where a function or a variable lies.
    pub fn range(&self, name: &CStr) -> Option<Range<usize>> {
        let symbol = self.symbol(name)?;
        let start = self.image.bias.wrapping_add(symbol.st_value as usize);
        Some(start..start + symbol.st_size as usize)
    }

    pub fn address(&self, name: &CStr) -> Option<usize> {
        self.range(name).map(|range| range.start)
    }

    /// # Safety
    /// `F` must be a pointer to a function of the symbol's type.
    pub unsafe fn function<F>(&self, name: &CStr) -> Option<F> {
        // SAFETY: as the caller promises.
        self.address(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
    }

    /// A thread-local variable of one word.
    pub fn thread_local(&self, name: &CStr) -> Option<ThreadLocal> {
        let symbol = self.symbol(name)?;
        let field = loader::module_at(&raw const *symbol as usize)?.link_map() + (*MODULE_NUMBER_OFFSET.get()?)?;
        // SAFETY: a loaded module's link map is valid, and has a word there.
        let module_number = Some(unsafe { *(field as *const usize) }).filter(|&number| number != 0)?;
        Some(ThreadLocal { module_number, offset: symbol.st_value as usize })
    }
}

pub struct ThreadLocal {
    module_number: usize,
    offset: usize,
}

impl ThreadLocal {
    /// Nothing if this thread has never used the module's variables. In such a thread the word can also be one of an
    /// unloaded module that had the same number, so it must be checked before use.
    ///
    /// # Safety
    /// The loader must not be in the middle of growing this thread's vector of blocks.
    pub unsafe fn get(&self) -> Option<usize> {
        const UNALLOCATED: usize = usize::MAX;
        // SAFETY: a control block's second word points at the vector, which has its length in the entry before.
        unsafe {
            let vector = *(arch::thread_control_block() as *const *const [usize; 2]).add(1);
            let block = (self.module_number <= (*vector.sub(1))[0]).then(|| (*vector.add(self.module_number))[0])?;
            (block != 0 && block != UNALLOCATED).then(|| *((block + self.offset) as *const usize))
        }
    }
}

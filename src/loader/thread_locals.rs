//! Reading a module's exported thread-local variables. `__tls_get_addr` would lock and allocate.

use super::module::Module;
use super::{glibc, link_map};
use crate::arch;

/// A thread-local variable of one word.
pub struct ThreadLocal {
    module_number: usize,
    offset: usize,
}

impl ThreadLocal {
    pub fn exported_by(module: &Module, name: &str) -> Option<Self> {
        let symbol = module.export(name)?;
        let link_map = link_map::module_at(&raw const *symbol as usize)?.link_map();
        let field = link_map + glibc::layout()?.tls_module_number_offset?;
        // SAFETY: a loaded module's link map is valid, and has a word there.
        let module_number = Some(unsafe { *(field as *const usize) }).filter(|&number| number != 0)?;
        Some(Self { module_number, offset: symbol.st_value as usize })
    }

    /// Reads this thread's value. Returns `None` if this thread has never used the module's variables. In such a thread
    /// the word can also be one of an unloaded module that had the same number, so it must be checked before use.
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

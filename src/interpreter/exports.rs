//! A loaded module's exported symbols and thread-locals. `dlsym` and `__tls_get_addr` would lock and allocate.

use std::ffi::{CStr, c_char};
use std::ops::Range;

use libc::Elf64_Sym;
use spin::Once;

use crate::arch;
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
    hash_table: *const u32,
    symbols: *const Elf64_Sym,
    strings: *const c_char,
}

impl Exports {
    pub fn of(image: Image) -> Option<Self> {
        let dynamic = image.contents(image.of_type(libc::PT_DYNAMIC).next()?)?;
        let address = |wanted: usize| {
            let entries = dynamic.as_chunks::<8>().0.as_chunks::<2>().0.iter();
            let mut entries = entries.map(|entry| entry.map(usize::from_ne_bytes)).take_while(|&[tag, _]| tag != 0);
            let [_, value] = entries.find(|&[tag, _]| tag == wanted)?;
            // The loader has turned the entry into an address, unless the section is read-only.
            Some(image.bytes_from(value).or_else(|| image.bytes_from(value.wrapping_add(image.bias)))?.as_ptr())
        };
        const DT_STRTAB: usize = 5;
        const DT_SYMTAB: usize = 6;
        const DT_GNU_HASH: usize = 0x6fff_fef5;
        let (hash_table, symbols) = (address(DT_GNU_HASH)?.cast(), address(DT_SYMTAB)?.cast());
        Some(Self { image, hash_table, symbols, strings: address(DT_STRTAB)?.cast() })
    }

    fn symbol(&self, name: &CStr) -> Option<&Elf64_Sym> {
        let hash = object::elf::gnu_hash(name.to_bytes());
        // SAFETY: this is the search that the loader makes in the same tables. The hash table is a header, a Bloom
        // filter, the buckets, and then each symbol's hash, whose lowest bit marks the last of a bucket.
        unsafe {
            let [bucket_count, first_symbol, filter_words, _] = *self.hash_table.cast::<[u32; 4]>();
            let buckets = self.hash_table.add(4 + 2 * filter_words as usize);
            let start = Some(*buckets.add(hash.checked_rem(bucket_count)? as usize)).filter(|&start| start != 0)?;
            for index in start.. {
                let stored = *buckets.add((bucket_count + index - first_symbol) as usize);
                let symbol = &*self.symbols.add(index as usize);
                if stored | 1 == hash | 1 && CStr::from_ptr(self.strings.add(symbol.st_name as usize)) == name {
                    return (symbol.st_shndx != 0).then_some(symbol);
                }
                if stored & 1 != 0 {
                    break;
                }
            }
        }
        None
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
        let field = loader::module_at(self.symbols as usize)?.link_map() + (*MODULE_NUMBER_OFFSET.get()?)?;
        // SAFETY: a loaded module's link map is valid, and has a word there.
        let module_number = Some(unsafe { *(field as *const usize) }).filter(|&number| number != 0)?;
        Some(ThreadLocal { module_number, offset: self.symbol(name)?.st_value as usize })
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

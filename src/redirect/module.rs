//! A loaded module's dynamic symbols and relocations, read from memory. Unlike `dlsym`, this allocates nothing through
//! the program's malloc, and tells a definition from a canonical PLT entry.

use std::ffi::CStr;
use std::ops::Range;

use object::{LittleEndian as LE, Pod, elf, pod};

use crate::unwind::loader::Image;

pub type Symbol = elf::Sym64<LE>;

/// A word in which the loader puts a symbol's address.
pub struct Slot {
    pub address: usize,
    pub symbol: &'static Symbol,
}

pub struct Module {
    pub image: Image,
    /// The name of its file, or nothing for the executable.
    pub library: Option<String>,
    dynamic: &'static [[u64; 2]],
    /// These two run on to the end of their segment.
    symbols: &'static [Symbol],
    strings: &'static [u8],
}

const DT_PLTRELSZ: u64 = 2;
const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_RELA: u64 = 7;
const DT_RELASZ: u64 = 8;
const DT_JMPREL: u64 = 23;
const DT_GNU_HASH: u64 = 0x6fff_fef5;
const DT_RELACOUNT: u64 = 0x6fff_fff9;

pub fn items<T: Pod>(bytes: &[u8]) -> &[T] {
    pod::slice_from_bytes(bytes, bytes.len() / size_of::<T>()).map_or(&[], |(items, _)| items)
}

pub fn name_in<'a>(strings: &'a [u8], symbol: &Symbol) -> &'a [u8] {
    let text = strings.get(symbol.st_name.get(LE) as usize..).unwrap_or_default();
    CStr::from_bytes_until_nul(text).unwrap_or_default().to_bytes()
}

pub fn is_defined(symbol: &Symbol) -> bool {
    symbol.st_shndx.get(LE) != elf::SHN_UNDEF
}

impl Module {
    pub fn new(image: Image, path: &[u8]) -> Option<Self> {
        let file_name = || String::from_utf8_lossy(path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)).into();
        let library = (image.bias != Image::executable().bias).then(file_name);
        let dynamic = items::<u64>(image.contents(image.of_type(libc::PT_DYNAMIC).next()?)?).as_chunks().0;
        let mut module = Self { image, library, dynamic, symbols: &[], strings: &[] };
        (module.symbols, module.strings) = (module.table(DT_SYMTAB)?, module.table(DT_STRTAB)?);
        Some(module)
    }

    fn value(&self, wanted: u64) -> Option<usize> {
        let mut entries = self.dynamic.iter().take_while(|[tag, _]| *tag != 0);
        entries.find(|[tag, _]| *tag == wanted).map(|&[_, value]| value as usize)
    }

    /// The loader has turned the entry into an address, unless the section is read-only.
    fn table<T: Pod>(&self, tag: u64) -> Option<&'static [T]> {
        let value = self.value(tag)?;
        self.image.bytes_from(value).or_else(|| self.image.bytes_from(self.image.bias.wrapping_add(value))).map(items)
    }

    pub fn name_of(&self, symbol: &Symbol) -> &'static [u8] {
        name_in(self.strings, symbol)
    }

    /// Where a function of this module lies.
    pub fn extent(&self, symbol: &Symbol) -> Range<usize> {
        let start = self.image.bias.wrapping_add(symbol.st_value.get(LE) as usize);
        start..start.saturating_add(symbol.st_size.get(LE) as usize)
    }

    pub fn has_code_at(&self, address: usize) -> bool {
        self.image.code_segments().any(|segment| self.image.range(segment).contains(&address))
    }

    pub fn export(&self, name: &str) -> Option<&'static Symbol> {
        let is_it = |index: usize| {
            self.symbols.get(index).filter(|symbol| is_defined(symbol) && self.name_of(symbol) == name.as_bytes())
        };
        if let Some([buckets, first, bloom_words, _, rest @ ..]) = self.table::<u32>(DT_GNU_HASH) {
            let hash = elf::gnu_hash(name.as_bytes());
            let (heads, chains) = rest.get(*bloom_words as usize * 2..)?.split_at_checked(*buckets as usize)?;
            let head = *heads.get(hash.checked_rem(*buckets)? as usize)? as usize;
            let chain = chains.get(head.checked_sub(*first as usize)?..)?;
            let length = chain.iter().position(|link| link & 1 != 0)? + 1;
            return (0..length).filter(|&step| chain[step] | 1 == hash | 1).find_map(|step| is_it(head + step));
        }
        let [buckets, _, rest @ ..] = self.table::<u32>(DT_HASH)? else { return None };
        let (heads, chains) = rest.split_at_checked(*buckets as usize)?;
        let head = heads.get(elf::hash(name.as_bytes()).checked_rem(*buckets)? as usize);
        let chain = std::iter::successors(head, |&&index| chains.get(index as usize));
        chain.take_while(|&&index| index != 0).find_map(|&index| is_it(index as usize))
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        let relocations = |table, bytes, skipped: usize| {
            let all = self.table::<elf::Rela64<LE>>(table)?;
            all.get(skipped..self.value(bytes)? / size_of::<elf::Rela64<LE>>())
        };
        // Those that name no symbol come first, and can be very many.
        let of_data = relocations(DT_RELA, DT_RELASZ, self.value(DT_RELACOUNT).unwrap_or(0));
        relocations(DT_JMPREL, DT_PLTRELSZ, 0).into_iter().chain(of_data).flatten().filter_map(|relocation| {
            let index = Some(relocation.r_sym(LE, false) as usize).filter(|&index| index != 0)?;
            let address = self.image.bias.wrapping_add(relocation.r_offset.get(LE) as usize);
            Some(Slot { address, symbol: self.symbols.get(index)? })
        })
    }

    /// Whether it takes each of `names` from another module.
    pub fn imports(&self, names: &str) -> bool {
        let has_name = |symbol: &Symbol, name: &str| {
            let text = self.strings.get(symbol.st_name.get(LE) as usize..).unwrap_or_default();
            text.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(b"\0"))
        };
        names.split(' ').all(|name| self.slots().any(|slot| !is_defined(slot.symbol) && has_name(slot.symbol, name)))
    }

    /// Its segments that have all the flags of `with`, and none of `without`.
    pub fn segments(&self, with: u32, without: u32) -> impl Iterator<Item = &'static libc::Elf64_Phdr> {
        self.image.of_type(libc::PT_LOAD).filter(move |segment| segment.p_flags & (with | without) == with)
    }
}

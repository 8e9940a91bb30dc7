//! What a module exports and imports, read from memory.

use std::ops::Range;

pub use libc::Elf64_Sym as Symbol;
use object::{LittleEndian as LE, Pod, elf, pod};

use crate::unwind::dynamic::Dynamic;
use crate::unwind::loader::Image;

const DT_PLTRELSZ: usize = 2;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
const DT_RELACOUNT: usize = 0x6fff_fff9;

/// A word in which the loader puts a symbol's address.
pub struct Slot {
    pub address: usize,
    pub symbol: &'static Symbol,
}

pub struct Module {
    pub image: Image,
    /// The name of its file, or nothing for the executable.
    pub library: Option<String>,
    dynamic: Dynamic,
}

/// As many as `bytes` holds, or none if it is not aligned for them.
pub fn items<T: Pod>(bytes: &[u8]) -> &[T] {
    pod::slice_from_bytes(bytes, bytes.len() / size_of::<T>()).map_or(&[], |(items, _)| items)
}

impl Module {
    pub fn new(image: Image, path: &[u8]) -> Option<Self> {
        let file_name = || String::from_utf8_lossy(path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)).into();
        let library = (image.bias != Image::executable().bias).then(file_name);
        Some(Self { image, library, dynamic: Dynamic::of(image)? })
    }

    /// The name of one of this module's symbols.
    pub fn name_of(&self, symbol: &Symbol) -> &'static [u8] {
        // SAFETY: the offset is from the module's own table.
        unsafe { self.dynamic.string(symbol.st_name as usize) }
    }

    /// The place in memory of what a symbol describes.
    pub fn extent(&self, value: u64, size: u64) -> Range<usize> {
        let start = self.image.bias.wrapping_add(value as usize);
        start..start.saturating_add(size as usize)
    }

    pub fn has_code_at(&self, address: usize) -> bool {
        self.image.code_segments().any(|segment| self.image.range(segment).contains(&address))
    }

    pub fn export(&self, name: &str) -> Option<&'static Symbol> {
        self.dynamic.definition(name.as_bytes())
    }

    pub fn exported_extent(&self, name: &str) -> Option<Range<usize>> {
        self.export(name).map(|symbol| self.extent(symbol.st_value, symbol.st_size))
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        let value = |tag| self.dynamic.values(tag).next();
        let relocations = |table, bytes, skipped: usize| {
            items::<elf::Rela64<LE>>(self.image.bytes_from(self.dynamic.address(table)?)?.get(..value(bytes)?)?)
                .get(skipped..)
        };
        // Those that name no symbol come first, and can be very many.
        let of_data = relocations(DT_RELA, DT_RELASZ, value(DT_RELACOUNT).unwrap_or(0));
        relocations(DT_JMPREL, DT_PLTRELSZ, 0).into_iter().chain(of_data).flatten().filter_map(|relocation| {
            let index = Some(relocation.r_sym(LE, false)).filter(|&index| index != 0)?;
            let address = self.image.bias.wrapping_add(relocation.r_offset.get(LE) as usize);
            // SAFETY: the index is from the module's own table.
            Some(Slot { address, symbol: unsafe { self.dynamic.symbol_at(index) } })
        })
    }

    /// Whether it takes each of `names`, which spaces separate, from another module.
    pub fn imports(&self, names: &str) -> bool {
        let imported = || self.slots().filter(|slot| slot.symbol.st_shndx == 0).map(|slot| self.name_of(slot.symbol));
        names.split(' ').all(|name| imported().any(|found| found == name.as_bytes()))
    }

    /// Its segments that have all the flags of `with`, and none of `without`.
    pub fn segments(&self, with: u32, without: u32) -> impl Iterator<Item = &'static libc::Elf64_Phdr> {
        self.image.of_type(libc::PT_LOAD).filter(move |segment| segment.p_flags & (with | without) == with)
    }
}

//! One ELF file: its build id, its layout and its symbol tables.

use object::elf;
use object::read::elf::{ElfFile64, ProgramHeader, Sym};
use object::{LittleEndian, Object};

/// The bytes are not a 64-bit little-endian ELF file.
#[derive(Debug)]
pub struct NotElf;

pub struct Elf<'data>(pub(crate) ElfFile64<'data, LittleEndian>);

impl<'data> Elf<'data> {
    pub fn parse(bytes: &'data [u8]) -> Result<Self, NotElf> {
        ElfFile64::parse(bytes).map(Self).map_err(|_| NotElf)
    }

    /// Lower-case hexadecimal, or empty.
    pub fn build_id(&self) -> String {
        self.0.build_id().ok().flatten().unwrap_or_default().iter().map(|byte| format!("{byte:02x}")).collect()
    }

    pub fn has_dwarf(&self) -> bool {
        self.0.has_debug_symbols()
    }

    /// The address that symbols and DWARF use for the code at `file_offset`.
    pub fn address_of(&self, file_offset: u64) -> Option<u64> {
        // lld lets segments share a page of the file, so only executable ones may answer.
        let is_code = |segment: &&elf::ProgramHeader64<_>| {
            segment.p_type(LittleEndian) == elf::PT_LOAD && segment.p_flags(LittleEndian).contains(elf::PF_X)
        };
        self.0.elf_program_headers().iter().filter(is_code).find_map(|segment| {
            let into = file_offset.checked_sub(segment.p_offset(LittleEndian))?;
            (into < segment.p_filesz(LittleEndian)).then(|| segment.p_vaddr(LittleEndian).wrapping_add(into))
        })
    }

    /// The symbol that covers each of the sorted `addresses`, in one pass over `.symtab` and `.dynsym`.
    ///
    /// The nearest symbol below an address is not enough: in a stripped file it is usually another function's.
    pub fn symbols_at(&self, addresses: &[u64]) -> Vec<Option<&'data [u8]>> {
        let mut best = vec![None; addresses.len()];
        for table in [self.0.elf_symbol_table(), self.0.elf_dynamic_symbol_table()] {
            for symbol in table.iter() {
                let is_code = [elf::STT_FUNC, elf::STT_GNU_IFUNC, elf::STT_NOTYPE].contains(&symbol.st_type());
                if !is_code || symbol.is_undefined(LittleEndian) {
                    continue;
                }
                let (start, size) = (symbol.st_value(LittleEndian), symbol.st_size(LittleEndian));
                let first = addresses.partition_point(|&address| address < start);
                let covered = addresses[first..].iter().take_while(|&&address| address - start < size).count();
                if covered == 0 {
                    continue;
                }
                let Ok(name) = symbol.name(LittleEndian, table.strings()) else { continue };
                // Among aliases, the public one is what the programmer called.
                let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
                let candidate = (size, symbol.is_local(), underscores, name.len(), name);
                for best in best[first..first + covered].iter_mut().filter(|_| !name.is_empty()) {
                    *best = Some(best.map_or(candidate, |best| candidate.min(best)));
                }
            }
        }
        best.into_iter().map(|best| best.map(|(.., name)| name)).collect()
    }
}

//! One ELF file: its build id, its layout and its symbol tables.

use heapprof_format::Mapping;
use object::elf;
use object::read::elf::{ElfFile64, ProgramHeader, Sym};
use object::{LittleEndian, Object, ObjectSection};

use crate::libc_internals;

/// The bytes are not a 64-bit little-endian ELF file.
#[derive(Debug)]
pub struct NotElf;

pub struct Elf<'data> {
    pub(crate) file: ElfFile64<'data, LittleEndian>,
    /// The supplementary file that `dwz` moved shared DWARF to.
    pub(crate) supplement: Option<Box<Elf<'data>>>,
}

impl<'data> Elf<'data> {
    pub fn parse(bytes: &'data [u8]) -> Result<Self, NotElf> {
        ElfFile64::parse(bytes).map(|file| Self { file, supplement: None }).map_err(|_| NotElf)
    }

    /// The build id in lower-case hexadecimal, or empty if the file has none.
    pub fn build_id(&self) -> String {
        hexadecimal(self.file.build_id().ok().flatten().unwrap_or_default())
    }

    /// The name and CRC-32 of the separate debug file.
    pub fn debug_link(&self) -> Option<(&'data [u8], u32)> {
        self.file.gnu_debuglink().ok().flatten()
    }

    /// The path and build id of the supplementary DWARF file.
    pub fn supplement_link(&self) -> Option<(&'data [u8], String)> {
        self.file.gnu_debugaltlink().ok().flatten().map(|(path, build_id)| (path, hexadecimal(build_id)))
    }

    pub fn with_supplement(self, supplement: Option<Self>) -> Self {
        Self { supplement: supplement.map(Box::new), ..self }
    }

    /// Whether the code runs at the addresses that it was linked for, as that of a PIE or a library does not.
    pub fn has_fixed_addresses(&self) -> bool {
        self.file.kind() == object::ObjectKind::Executable
    }

    /// The code segments, as they would be mapped at the addresses that they were linked for.
    pub fn code_mappings(&self) -> impl Iterator<Item = Mapping> {
        self.code_segments().map(|segment| Mapping {
            start: segment.p_vaddr(LittleEndian),
            limit: segment.p_vaddr(LittleEndian).wrapping_add(segment.p_memsz(LittleEndian)),
            file_offset: segment.p_offset(LittleEndian),
            ..Mapping::default()
        })
    }

    /// Whether the file holds its code. A separate debug file keeps the segments' addresses but not their content.
    pub fn has_code(&self) -> bool {
        let text = self.file.section_by_name(".text");
        text.is_none_or(|text| text.file_range().is_some())
    }

    fn code_segments(&self) -> impl Iterator<Item = &'data elf::ProgramHeader64<LittleEndian>> {
        self.file.elf_program_headers().iter().filter(|segment| {
            segment.p_type(LittleEndian) == elf::PT_LOAD && segment.p_flags(LittleEndian).contains(elf::PF_X)
        })
    }

    /// The address that symbols and DWARF use for `address` of `mapping`. `has_code` is [`Self::has_code`].
    pub(crate) fn address_in(&self, mapping: &Mapping, address: u64, has_code: bool) -> Option<u64> {
        const PAGE: u64 = 4096;
        if has_code {
            return self.address_of(mapping.offset_of(address));
        }
        // A debug file's offsets mean nothing, so the segment is known by its size: it must be the only one that fits.
        let pages = |range: &Mapping| range.limit.div_ceil(PAGE).wrapping_sub(range.start / PAGE);
        let mut fitting = self.code_mappings().filter(|segment| pages(segment) == pages(mapping));
        let (Some(segment), None) = (fitting.next(), fitting.next()) else { return None };
        Some(address.wrapping_sub(mapping.start / PAGE * PAGE).wrapping_add(segment.start / PAGE * PAGE))
    }

    pub fn has_dwarf(&self) -> bool {
        self.file.has_debug_symbols()
    }

    /// The address that symbols and DWARF use for the code at `file_offset`.
    pub fn address_of(&self, file_offset: u64) -> Option<u64> {
        // lld lets segments share a page of the file, so only executable ones may answer.
        self.code_segments().find_map(|segment| {
            let into = file_offset.checked_sub(segment.p_offset(LittleEndian))?;
            (into < segment.p_filesz(LittleEndian)).then(|| segment.p_vaddr(LittleEndian).wrapping_add(into))
        })
    }

    /// The symbol that covers each of the sorted `addresses`, in one pass over `.symtab` and `.dynsym`.
    ///
    /// The nearest symbol below an address is not enough: in a stripped file it is usually another function's.
    pub fn symbols_at(&self, addresses: &[u64]) -> Vec<Option<&'data [u8]>> {
        let listed = self.listed_symbols_at(addresses);
        let internals = if listed.contains(&None) { libc_internals::find(&self.file) } else { Vec::new() };
        let internal_at = |address| {
            let (name, _) = internals.iter().find(|(_, range)| range.contains(address))?;
            Some(name.as_bytes())
        };
        let name = |(symbol, address): (Option<Candidate<'data>>, _)| match symbol {
            Some(symbol) => Some(symbol.name),
            None => internal_at(address),
        };
        listed.into_iter().zip(addresses).map(name).collect()
    }

    fn listed_symbols_at(&self, addresses: &[u64]) -> Vec<Option<Candidate<'data>>> {
        let mut best = vec![None; addresses.len()];
        for table in [self.file.elf_symbol_table(), self.file.elf_dynamic_symbol_table()] {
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
                let Ok(name @ [_, ..]) = symbol.name(LittleEndian, table.strings()) else { continue };
                let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
                let candidate = Candidate { size, is_local: symbol.is_local(), underscores, length: name.len(), name };
                for best in &mut best[first..first + covered] {
                    *best = Some(best.map_or(candidate, |best| candidate.min(best)));
                }
            }
        }
        best
    }
}

/// A symbol that covers an address. The least one wins, so the fields are in order of importance: the tightest fit
/// comes first, and among aliases the public one, which is what the programmer called.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate<'data> {
    size: u64,
    is_local: bool,
    underscores: usize,
    length: usize,
    name: &'data [u8],
}

fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

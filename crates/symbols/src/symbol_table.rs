//! Finding the symbol that covers an address, in ELF symbol tables.

use object::read::StringTable;
use object::read::elf::Sym;
use object::{LittleEndian, elf};

/// The entries of a `.symtab` or a `.dynsym`, and the strings that hold their names.
pub(crate) type SymbolTable<'data> = (&'data [elf::Sym64<LittleEndian>], StringTable<'data>);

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

/// The symbol that covers each of the sorted `addresses`, in one pass over the tables.
///
/// The nearest symbol below an address is not enough: in a stripped file it is usually another function's.
pub(crate) fn symbols_at<'data>(tables: &[SymbolTable<'data>], addresses: &[u64]) -> Vec<Option<&'data [u8]>> {
    let mut best: Vec<Option<Candidate>> = vec![None; addresses.len()];
    for &(symbols, strings) in tables {
        for symbol in symbols {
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
            let Ok(name @ [_, ..]) = symbol.name(LittleEndian, strings) else { continue };
            let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
            let candidate = Candidate { size, is_local: symbol.is_local(), underscores, length: name.len(), name };
            for best in &mut best[first..first + covered] {
                *best = Some(best.map_or(candidate, |best| candidate.min(best)));
            }
        }
    }
    best.into_iter().map(|best| Some(best?.name)).collect()
}

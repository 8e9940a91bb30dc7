//! Two unexported functions of a stripped glibc. Their public callers end by jumping to them, and so leave no frame of
//! their own: without these names, the time zone and the environment would pass for the program's leaks.

use std::ops::Range;

use object::{Object, ObjectSection, ObjectSymbol};

use crate::{EhFrameIndex, Elf};

/// Each is the only unexported function that the first of its callers jumps to and the second also goes to.
const INTERNALS: [(&str, [&str; 2]); 2] =
    [("__tz_convert", ["localtime", "gmtime"]), ("__add_to_environ", ["setenv", "putenv"])];

const JUMP: u8 = 0xe9;
const CALL: u8 = 0xe8;

/// The names and extents of those that are found. Any other file has none.
pub(crate) fn find(elf: &Elf) -> Vec<(&'static str, Range<u64>)> {
    if elf.0.architecture() != object::Architecture::X86_64 || elf.0.section_by_name(".gnu.warning.gets").is_none() {
        return Vec::new();
    }
    let locate = |&(name, [first, second]): &(&'static str, [&str; 2])| {
        let also = targets(elf, second, &[JUMP, CALL])?;
        let shared = targets(elf, first, &[JUMP])?.into_iter().filter(|target| also.contains(target));
        let mut functions = shared.filter_map(|target| function_starting_at(elf, target));
        Some((name, functions.next().filter(|_| functions.next().is_none())?))
    };
    INTERNALS.iter().filter_map(locate).collect()
}

/// Where the exported `function` may branch to with one of `opcodes`. Bytes that only look like a branch lead nowhere.
fn targets(elf: &Elf, function: &str, opcodes: &[u8]) -> Option<Vec<u64>> {
    let symbol = elf.0.dynamic_symbols().find(|symbol| symbol.name_bytes() == Ok(function.as_bytes()))?;
    let code =
        elf.0.section_by_index(symbol.section_index()?).ok()?.data_range(symbol.address(), symbol.size()).ok()??;
    let branches =
        (symbol.address() + 5..).zip(code.array_windows::<5>()).filter(|(_, [opcode, ..])| opcodes.contains(opcode));
    Some(
        branches.map(|(next, &[_, offset @ ..])| next.wrapping_add_signed(i32::from_le_bytes(offset).into())).collect(),
    )
}

/// `.eh_frame_hdr` lists where every function starts, exported or not.
fn function_starting_at(elf: &Elf, address: u64) -> Option<Range<u64>> {
    let section = elf.0.section_by_name(".eh_frame_hdr")?;
    let index = EhFrameIndex::parse(section.data().ok()?, section.address())?;
    let is_start = index.entry_at_or_before(address)?.function == address;
    is_start.then_some(address..index.function_after(address)?)
}

//! Finding two unexported functions in a stripped glibc.
//!
//! Their public callers end by jumping to them, and so leave no frame of their own. Without these names,
//! the time zone and the environment would pass for the program's leaks.

use std::ops::Range;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol};

use crate::EhFrameIndex;

/// An unexported function is known as the only one that two exported functions both branch to.
struct Internal {
    name: &'static str,
    /// An exported function that ends by jumping to it.
    tail_caller: &'static str,
    /// Another exported function, which calls it or jumps to it.
    other_caller: &'static str,
}

const INTERNALS: [Internal; 2] = [
    Internal { name: "__tz_convert", tail_caller: "localtime", other_caller: "gmtime" },
    Internal { name: "__add_to_environ", tail_caller: "setenv", other_caller: "putenv" },
];

// The x86-64 opcodes of `jmp rel32` and `call rel32`.
const JUMP: u8 = 0xe9;
const CALL: u8 = 0xe8;

/// The name and the addresses of each function that is found. The list is empty for any file but glibc.
pub(crate) fn find(file: &ElfFile64<LittleEndian>) -> Vec<(&'static str, Range<u64>)> {
    // Only glibc has this section, which makes the linker warn of `gets`.
    if file.architecture() != object::Architecture::X86_64 || file.section_by_name(".gnu.warning.gets").is_none() {
        return Vec::new();
    }
    INTERNALS.iter().filter_map(|internal| Some((internal.name, locate(file, internal)?))).collect()
}

fn locate(file: &ElfFile64<LittleEndian>, internal: &Internal) -> Option<Range<u64>> {
    let other_targets = branch_targets(file, internal.other_caller, &[JUMP, CALL])?;
    let mut shared_targets = branch_targets(file, internal.tail_caller, &[JUMP])?;
    shared_targets.retain(|target| other_targets.contains(target));
    let mut functions = shared_targets.into_iter().filter_map(|target| function_starting_at(file, target));
    let (Some(only), None) = (functions.next(), functions.next()) else { return None };
    Some(only)
}

/// Where the exported `function` may branch to with one of `opcodes`.
///
/// The code is not disassembled. Bytes that only look like a branch give a target at which no function starts.
fn branch_targets(file: &ElfFile64<LittleEndian>, function: &str, opcodes: &[u8]) -> Option<Vec<u64>> {
    const BRANCH_BYTES: usize = 5;
    let symbol = file.dynamic_symbols().find(|symbol| symbol.name_bytes() == Ok(function.as_bytes()))?;
    let section = file.section_by_index(symbol.section_index()?).ok()?;
    let code = section.data_range(symbol.address(), symbol.size()).ok()??;
    let mut targets = Vec::new();
    for (start, &[opcode, offset @ ..]) in code.array_windows::<BRANCH_BYTES>().enumerate() {
        if opcodes.contains(&opcode) {
            let next_instruction = symbol.address().wrapping_add((start + BRANCH_BYTES) as u64);
            targets.push(next_instruction.wrapping_add_signed(i32::from_le_bytes(offset).into()));
        }
    }
    Some(targets)
}

/// `.eh_frame_hdr` lists where every function starts, exported or not.
fn function_starting_at(file: &ElfFile64<LittleEndian>, address: u64) -> Option<Range<u64>> {
    let section = file.section_by_name(".eh_frame_hdr")?;
    let index = EhFrameIndex::parse(section.data().ok()?, section.address())?;
    let is_start = index.entry_at_or_before(address)?.function == address;
    is_start.then_some(address..index.function_after(address)?)
}

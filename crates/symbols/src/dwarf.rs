//! Source lines and inlined frames from DWARF.

use std::borrow::Cow;
use std::convert::Infallible;

use addr2line::{Context, LookupContinuation, LookupResult};
use gimli::{Dwarf, EndianSlice, LittleEndian, SectionId};
use object::{CompressedData, Object, ObjectSection};
use typed_arena::Arena;

use crate::Elf;
use crate::split_dwarf::{SplitFiles, SplitUnits};

pub(crate) type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// One function at an address, inlined or not.
pub(crate) struct SourceFrame {
    /// The linkage name where there is one. It is empty when DWARF has lines but no function here.
    pub symbol: String,
    pub file: String,
    pub line: u32,
}

/// The DWARF that describes an address is partly in a `.dwo`, a `.dwp` or a supplementary file, which was not found.
#[derive(Debug)]
pub struct DwarfIsElsewhere;

/// No compressed section grows by more than this. zstd's best is 128 KiB from 4 bytes, and zlib's is far less.
const HIGHEST_RATIO: u64 = 32 << 10;

/// Reads sections, and keeps those that had to be inflated.
#[derive(Default)]
pub(crate) struct Sections(Arena<Vec<u8>>);

impl Sections {
    pub fn contents<'a, 'data: 'a>(&'a self, section: impl ObjectSection<'data>) -> Reader<'a> {
        // The size in a damaged header would be asked of the allocator, and end the whole report.
        let is_possible = |stored: &CompressedData| {
            stored.uncompressed_size <= HIGHEST_RATIO.saturating_mul(stored.data.len() as u64)
        };
        let stored = section.compressed_data().ok().filter(is_possible);
        let bytes = match stored.and_then(|stored| stored.decompress().ok()).unwrap_or_default() {
            Cow::Borrowed(bytes) => bytes,
            Cow::Owned(bytes) => self.0.alloc(bytes),
        };
        Reader::new(bytes, LittleEndian)
    }

    /// The section with this name. It is empty if the file has none.
    pub fn named<'a, 'data: 'a>(&'a self, elf: &Elf<'data>, name: Option<&str>) -> Reader<'a> {
        let section = name.and_then(|name| elf.file.section_by_name(name));
        section.map_or(Reader::new(&[], LittleEndian), |section| self.contents(section))
    }

    /// The file's DWARF, from the sections that `name_of` gives.
    pub fn dwarf<'a, 'data: 'a>(
        &'a self,
        elf: &Elf<'data>,
        name_of: fn(SectionId) -> Option<&'static str>,
    ) -> Dwarf<Reader<'a>> {
        use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes};
        // These are large, may need inflating, and say nothing about lines.
        let is_needed =
            |id| !matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes);
        let Ok(dwarf) = Dwarf::load(|id| Ok::<_, Infallible>(self.named(elf, name_of(id).filter(|_| is_needed(id)))));
        dwarf
    }
}

/// The frames at each address, innermost first. Where DWARF is missing or broken, there are none.
pub(crate) fn frames_at(
    elf: &Elf,
    split_files: &SplitFiles,
    addresses: &[u64],
) -> Vec<Result<Vec<SourceFrame>, DwarfIsElsewhere>> {
    let sections = Sections::default();
    let mut dwarf = sections.dwarf(elf, |id| Some(id.name()));
    if let Some(supplement) = &elf.supplement {
        dwarf.set_sup(sections.dwarf(supplement, |id| Some(id.name())));
    }
    let lacks_supplement = elf.supplement.is_none() && elf.supplement_link().is_some();
    let split_units = SplitUnits::new(split_files, &sections);
    let context = Context::from_dwarf(dwarf).ok();

    let frames_at = |address: u64| {
        let Some(context) = &context else { return Ok(Vec::new()) };
        let frames = look_up(context, &split_units, address);
        // Without the functions, the line may be that of an inlined one, and would be put down to its caller.
        let is_incomplete = match frames.as_deref() {
            Some([only]) if only.symbol.is_empty() && is_in_split_unit(context, address) => true,
            Some([inlined @ .., _]) => lacks_supplement && inlined.iter().any(|frame| frame.symbol.is_empty()),
            Some([]) => false,
            None => lacks_supplement,
        };
        if is_incomplete { Err(DwarfIsElsewhere) } else { Ok(frames.unwrap_or_default()) }
    };
    addresses.iter().copied().map(frames_at).collect()
}

/// Returns `None` if the DWARF cannot be parsed.
fn look_up<'a>(
    context: &Context<Reader<'a>>,
    split_units: &SplitUnits<'a, '_>,
    address: u64,
) -> Option<Vec<SourceFrame>> {
    let mut lookup = context.find_frames(address);
    let mut frames = loop {
        match lookup {
            LookupResult::Load { load, continuation } => lookup = continuation.resume(split_units.load(&load)),
            LookupResult::Output(frames) => break frames.ok()?,
        }
    };
    let mut found = Vec::new();
    while let Some(frame) = frames.next().ok()? {
        let symbol = frame.function.as_ref().and_then(|function| function.raw_name().ok());
        let (file, line) = frame.location.map_or((None, None), |location| (location.file, location.line));
        found.push(SourceFrame {
            symbol: symbol.unwrap_or_default().into_owned(),
            file: file.unwrap_or_default().to_owned(),
            line: line.unwrap_or(0),
        });
    }
    Some(found)
}

fn is_in_split_unit(context: &Context<Reader>, address: u64) -> bool {
    context.find_dwarf_and_unit(address).skip_all_loads().is_some_and(|unit| unit.dwo_id.is_some())
}

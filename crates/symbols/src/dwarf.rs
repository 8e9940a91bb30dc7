//! Source lines and inlined frames from DWARF.

use std::borrow::Cow;
use std::convert::Infallible;

use addr2line::{Context, LookupContinuation, LookupResult};
use gimli::{Dwarf, EndianSlice, LittleEndian, SectionId, UnitOffset, UnitRef};
use object::{CompressedData, Object, ObjectSection};
use typed_arena::Arena;

use crate::Elf;
use crate::split_dwarf::SplitUnits;

pub(crate) type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// One function at an address, inlined or not.
pub(crate) struct SourceFrame {
    /// The linkage name where there is one. It is empty when DWARF has lines but no function here.
    pub symbol: String,
    pub file: String,
    pub line: u32,
    /// The entry of the function, or of this inlined copy of it.
    pub entry: Option<UnitOffset>,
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

/// One module's DWARF, searched by address.
pub(crate) struct Lookup<'a, 'files> {
    context: Context<Reader<'a>>,
    split_units: SplitUnits<'a, 'files>,
}

impl<'a, 'files> Lookup<'a, 'files> {
    /// Returns `None` if the list of units cannot be parsed.
    pub fn new(dwarf: Dwarf<Reader<'a>>, split_units: SplitUnits<'a, 'files>) -> Option<Self> {
        Some(Self { context: Context::from_dwarf(dwarf).ok()?, split_units })
    }

    /// Returns `None` if the DWARF cannot be parsed.
    pub fn frames_at(&self, address: u64) -> Option<Vec<SourceFrame>> {
        let mut frames = self.complete(self.context.find_frames(address)).ok()?;
        let mut found = Vec::new();
        while let Some(frame) = frames.next().ok()? {
            let symbol = frame.function.as_ref().and_then(|function| function.raw_name().ok());
            let (file, line) = frame.location.map_or((None, None), |location| (location.file, location.line));
            found.push(SourceFrame {
                symbol: symbol.unwrap_or_default().into_owned(),
                file: file.unwrap_or_default().to_owned(),
                line: line.unwrap_or(0),
                entry: frame.dw_die_offset,
            });
        }
        Some(found)
    }

    /// The unit that holds the entries of the frames at `address`.
    pub fn unit_at(&self, address: u64) -> Option<UnitRef<'_, Reader<'a>>> {
        self.complete(self.context.find_dwarf_and_unit(address))
    }

    pub fn is_in_split_unit(&self, address: u64) -> bool {
        self.context.find_dwarf_and_unit(address).skip_all_loads().is_some_and(|unit| unit.dwo_id.is_some())
    }

    /// Loads the split units that a search asks for, until it has its result.
    fn complete<Search: LookupContinuation<Buf = Reader<'a>>>(&self, mut step: LookupResult<Search>) -> Search::Output {
        loop {
            match step {
                LookupResult::Load { load, continuation } => step = continuation.resume(self.split_units.load(&load)),
                LookupResult::Output(result) => return result,
            }
        }
    }
}

//! Source lines and inlined frames from DWARF.

use std::borrow::Cow;

use gimli::{DwarfSections, EndianSlice, LittleEndian, SectionId};
use object::{Object, ObjectSection};

use crate::Elf;

/// One function at an address, inlined or not.
pub(crate) struct SourceFrame {
    /// The linkage name where there is one. It is empty when DWARF has lines but no function here.
    pub symbol: String,
    pub file: String,
    pub line: u32,
}

/// The frames at each address, innermost first. Where DWARF is missing or broken, there are none.
pub(crate) fn frames_at(elf: &Elf, addresses: &[u64]) -> Vec<Vec<SourceFrame>> {
    let (own, shared) = (sections(elf), elf.supplement.as_deref().map(sections));
    let dwarf = own.borrow_with_sup(shared.as_ref(), |bytes| EndianSlice::new(bytes, LittleEndian));
    let context = addr2line::Context::from_dwarf(dwarf).ok();
    let frames = |address: u64| {
        let mut found = Vec::new();
        let mut frames = context.as_ref()?.find_frames(address).skip_all_loads().ok()?;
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
    };
    addresses.iter().map(|&address| frames(address).unwrap_or_default()).collect()
}

fn sections<'data>(elf: &Elf<'data>) -> DwarfSections<Cow<'data, [u8]>> {
    let Ok(sections) = DwarfSections::load(|id| Ok::<_, std::convert::Infallible>(section(elf, id)));
    sections
}

fn section<'data>(elf: &Elf<'data>, id: SectionId) -> Cow<'data, [u8]> {
    use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugTypes};
    // These are large, may need inflating, and say nothing about lines.
    if matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugTypes) {
        return Cow::default();
    }
    elf.file.section_by_name(id.name()).and_then(|section| section.uncompressed_data().ok()).unwrap_or_default()
}

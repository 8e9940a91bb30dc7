//! The frames at a module's addresses, as far as its DWARF can be trusted to give them.

use crate::Elf;
use crate::dwarf::{DwarfIsElsewhere, Lookup, Sections, SourceFrame};
use crate::rust_names::AnonymousFunctions;
use crate::split_dwarf::{SplitFiles, SplitUnits};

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
    let Some(lookup) = Lookup::new(dwarf, split_units) else {
        return addresses.iter().map(|_| Ok(Vec::new())).collect();
    };
    let mut anonymous = AnonymousFunctions::new(&lookup);

    let frames_at = |address: u64| {
        let frames = lookup.frames_at(address);
        // Without the functions, the line may be that of an inlined one, and would be put down to its caller.
        let is_incomplete = match frames.as_deref() {
            Some([only]) if only.symbol.is_empty() && lookup.is_in_split_unit(address) => true,
            Some([inlined @ .., _]) => lacks_supplement && inlined.iter().any(|frame| frame.symbol.is_empty()),
            Some([]) => false,
            None => lacks_supplement,
        };
        if is_incomplete {
            return Err(DwarfIsElsewhere);
        }
        let mut frames = frames.unwrap_or_default();
        anonymous.name_all(&mut frames, address);
        Ok(frames)
    };
    addresses.iter().copied().map(frames_at).collect()
}

//! Saying in the summary why some of its frames have no names.

use std::collections::BTreeMap;

use heapprof_format::{LocationId, Mapping, MappingId, Profile};

use crate::runtime_blocks::is_runtime_library;

/// Why a module's file could not be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unusable {
    Gone,
    AnotherBuild,
    /// The file cannot be opened or is no ELF file. This holds the system's words, as in "Permission denied".
    Unreadable(String),
}

/// The mappings whose files could not be used.
pub type UnusableFiles = BTreeMap<MappingId, Unusable>;

/// Whether the mapping is of a file. `[vdso]` and the like are not.
pub fn is_file(mapping: &Mapping) -> bool {
    !mapping.path.is_empty() && !mapping.path.starts_with('[') && !mapping.path.starts_with("linux-vdso")
}

/// Returns one sentence for each module in which some of `locations` have no name.
pub(crate) fn explain(profile: &Profile, locations: &[LocationId], unusable: &UnusableFiles) -> Vec<String> {
    let mut sentences = Vec::new();
    let unnamed = locations.iter().map(|&id| &profile[id]).filter(|location| location.lines.is_empty());
    for id in unnamed.filter_map(|location| location.mapping).filter(|&id| is_file(&profile[id])) {
        let (name, path) = (profile[id].file_name(), &profile[id].path);
        let cause = match unusable.get(&id) {
            Some(Unusable::Gone) if path.starts_with("/memfd:") => "it was loaded from a memfd that is closed".into(),
            Some(Unusable::Gone) => format!("{path} is gone"),
            Some(Unusable::AnotherBuild) => format!("{path} is now another build"),
            Some(Unusable::Unreadable(why)) => format!("cannot read {path}: {why}"),
            // Distributions always strip the runtime, and its frames only lead to or from the program's own.
            None if is_runtime_library(&profile[id]) => continue,
            None => "it is stripped".into(),
        };
        let sentence = format!("Names are missing in {name}: {cause}");
        if !sentences.contains(&sentence) {
            sentences.push(sentence);
        }
    }
    sentences
}

//! Naming frames from the modules' own files. Separate debug files are left to the command.

use std::ffi::CString;

use heapprof_format::{LocationId, Mapping, Profile};
use heapprof_symbols::{Elf, Namer, locations_by_mapping};

use crate::base::exclusive;
use crate::sys;

/// Gives every location that it can a function from `.symtab` or `.dynsym`.
pub fn add_symbols(profile: &mut Profile) {
    let all = (0..profile.locations.len() as u32).map(LocationId).collect();
    let unread = with_each_file(profile, all, |namer, locations, file| namer.add_symbols(locations, file, file));
    if unread.iter().any(|mapping| mapping.file_name().starts_with("libc.so")) {
        let note = "libc's file could not be read, so blocks that it keeps for itself may be counted as the program's";
        profile.coverage.notes.push(note.into());
    }
}

/// Gives `locations` their lines and inlined frames.
pub fn add_lines(profile: &mut Profile, locations: Vec<LocationId>) {
    with_each_file(profile, locations, |namer, locations, file| namer.add_lines(locations, file, file));
}

/// Calls `name` with each module's file and the locations in it. Returns the mappings whose files are gone, or are no
/// longer the ones that were loaded.
fn with_each_file(
    profile: &mut Profile,
    locations: Vec<LocationId>,
    mut name: impl FnMut(&mut Namer, &[LocationId], &Elf),
) -> Vec<Mapping> {
    let groups = locations_by_mapping(profile, locations.into_iter());
    let (mut namer, mut unread) = (Namer::new(profile), Vec::new());
    for (index, locations) in groups.iter().enumerate().filter(|(_, locations)| !locations.is_empty()) {
        let mapping = namer.profile().mappings[index].clone();
        // The kernel still has the executable after it was replaced or deleted.
        let paths = [mapping.path.as_str()].into_iter().chain((index == 0).then_some("/proc/self/exe"));
        let named = paths.into_iter().find_map(|path| {
            exclusive::owning(sys::map_file(&CString::new(path).ok()?).ok()?, |bytes| {
                let elf = Elf::parse(bytes).ok().filter(|elf| elf.build_id() == mapping.build_id)?;
                name(&mut namer, locations, &elf);
                Some(())
            })
        });
        unread.extend(named.is_none().then_some(mapping));
    }
    unread
}

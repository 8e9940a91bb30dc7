//! Writing names into a profile's locations.

use heapprof_format::{Function, FunctionIndex, Line, LocationId, Profile};
use rustc_hash::FxHashMap;

use crate::allocator_frames::is_rust_allocator;
use crate::dwarf::{self, SourceFrame};
use crate::{Elf, demangle};

/// Groups `locations` by mapping, without repeats. The result has one entry for each of the profile's mappings.
pub fn locations_by_mapping(profile: &Profile, locations: impl Iterator<Item = LocationId>) -> Vec<Vec<LocationId>> {
    let mut groups = vec![Vec::new(); profile.mappings.len()];
    for id in locations {
        if let Some(mapping) = profile[id].mapping {
            groups[mapping.index()].push(id);
        }
    }
    for group in &mut groups {
        group.sort_unstable();
        group.dedup();
    }
    groups
}

/// Names the locations of one profile, a mapping at a time.
///
/// In both steps `code` is the file that was mapped, and `source` is either that or its separate debug file.
pub struct Namer<'a> {
    profile: &'a mut Profile,
    functions: FunctionIndex,
}

impl<'a> Namer<'a> {
    pub fn new(profile: &'a mut Profile) -> Self {
        Self { functions: FunctionIndex::of(profile), profile }
    }

    pub fn profile(&self) -> &Profile {
        self.profile
    }

    /// Gives a function from the symbol tables to each of `locations` that has none.
    pub fn add_symbols(&mut self, locations: &[LocationId], code: &Elf, source: &Elf) {
        let unnamed = locations.iter().copied().filter(|&id| self.profile[id].lines.is_empty());
        let (addresses, locations) = self.sorted_addresses(unnamed, code);
        let mut seen = FxHashMap::default();
        for (id, symbol) in locations.into_iter().zip(source.symbols_at(&addresses)) {
            let Some(symbol) = symbol else { continue };
            let function = *seen.entry(symbol).or_insert_with(|| {
                let system_name = String::from_utf8_lossy(symbol).into_owned();
                let function = Function { name: demangle(&system_name), system_name, file: String::new() };
                self.functions.intern(self.profile, function)
            });
            self.profile[id].lines = vec![Line { function, number: 0 }];
        }
    }

    /// Gives files, lines and inlined frames to those of `locations` that DWARF covers. Add the symbols first.
    pub fn add_lines(&mut self, locations: &[LocationId], code: &Elf, source: &Elf) {
        if !source.has_dwarf() || locations.is_empty() {
            return;
        }
        let (addresses, locations) = self.sorted_addresses(locations.iter().copied(), code);
        let mut names = FxHashMap::<String, String>::default();
        for (id, mut frames) in locations.into_iter().zip(dwarf::frames_at(source, &addresses)) {
            if let (Some(outermost), Some(function)) = (frames.last_mut(), self.profile.outer_function(id)) {
                prefer_fuller_symbol(outermost, &function.system_name);
            }
            frames.retain(|frame| !frame.symbol.is_empty());
            if frames.is_empty() {
                continue;
            }
            drop_rust_allocator_frames(&mut frames);
            let line = |frame: SourceFrame| {
                let name = names.entry(frame.symbol.clone()).or_insert_with_key(|symbol| demangle(symbol)).clone();
                let function = Function { name, system_name: frame.symbol, file: frame.file };
                Line { function: self.functions.intern(self.profile, function), number: frame.line }
            };
            self.profile[id].lines = frames.into_iter().map(line).collect();
        }
    }

    /// The addresses that `code` has for `locations`, sorted, and the locations in the same order.
    fn sorted_addresses(&self, locations: impl Iterator<Item = LocationId>, code: &Elf) -> (Vec<u64>, Vec<LocationId>) {
        let has_code = code.has_code();
        let with_address = |id| {
            let mapping = self.profile.mapping_of(id)?;
            Some((code.address_in(mapping, self.profile[id].address, has_code)?, id))
        };
        let mut pairs: Vec<_> = locations.filter_map(with_address).collect();
        pairs.sort_unstable();
        pairs.into_iter().unzip()
    }
}

/// DWARF leaves out the scope of a function with internal linkage, which its `symbol` from the symbol table has.
fn prefer_fuller_symbol(frame: &mut SourceFrame, symbol: &str) {
    if frame.symbol.is_empty() || is_mangled(symbol) && !is_mangled(&frame.symbol) {
        frame.symbol = symbol.into();
    }
}

/// Rust's inlined layers over the allocator would fill a printed stack before the program's own line.
/// The outermost frame always stays.
fn drop_rust_allocator_frames(frames: &mut Vec<SourceFrame>) {
    let inlined = &frames[..frames.len().saturating_sub(1)];
    let count = inlined.iter().take_while(|frame| is_rust_allocator(&demangle(&frame.symbol))).count();
    frames.drain(..count);
}

fn is_mangled(symbol: &str) -> bool {
    symbol.starts_with("_Z") || symbol.starts_with("_R")
}

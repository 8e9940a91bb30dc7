//! Writing names into a profile's locations.

use heapprof_format::{Function, FunctionIndex, Line, LocationId, Profile};
use rustc_hash::FxHashMap;

use crate::allocator_frames::is_rust_allocator;
use crate::demangle::is_mangled;
use crate::dwarf::{DwarfIsElsewhere, SourceFrame};
use crate::{Elf, LoadedModule, SplitFiles, demangle, source_frames};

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
        let (addresses, locations) = self.addresses_in(code, self.unnamed(locations));
        self.set_symbols(locations, source.symbols_at(&addresses));
    }

    /// Like [`Self::add_symbols`], for a module whose file cannot be reached.
    pub fn add_exported_symbols(&mut self, locations: &[LocationId], module: &LoadedModule) {
        let with_address = |id: LocationId| (self.profile[id].address.wrapping_sub(module.bias), id);
        let (addresses, locations) = sort_by_address(self.unnamed(locations).map(with_address));
        self.set_symbols(locations, module.symbols_at(&addresses));
    }

    fn unnamed(&self, locations: &[LocationId]) -> impl Iterator<Item = LocationId> {
        locations.iter().copied().filter(|&id| self.profile[id].lines.is_empty())
    }

    fn set_symbols(&mut self, locations: Vec<LocationId>, symbols: Vec<Option<&[u8]>>) {
        let mut seen = FxHashMap::default();
        for (id, symbol) in locations.into_iter().zip(symbols) {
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
    ///
    /// Fails if a missing file left some of them without lines. The others still get theirs.
    pub fn add_lines(
        &mut self,
        locations: &[LocationId],
        code: &Elf,
        source: &Elf,
        split_files: &SplitFiles,
    ) -> Result<(), DwarfIsElsewhere> {
        let mut outcome = Ok(());
        if !source.has_dwarf() || locations.is_empty() {
            return outcome;
        }
        let (addresses, locations) = self.addresses_in(code, locations.iter().copied());
        let mut names = FxHashMap::<String, String>::default();
        for (id, frames) in locations.into_iter().zip(source_frames::frames_at(source, split_files, &addresses)) {
            let mut frames = frames.map_err(|error| outcome = Err(error)).unwrap_or_default();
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
        outcome
    }

    /// The addresses that `code` has for `locations`, sorted, and the locations in the same order.
    fn addresses_in(&self, code: &Elf, locations: impl Iterator<Item = LocationId>) -> (Vec<u64>, Vec<LocationId>) {
        let has_code = code.has_code();
        let with_address = |id| {
            let mapping = self.profile.mapping_of(id)?;
            Some((code.address_in(mapping, self.profile[id].address, has_code)?, id))
        };
        sort_by_address(locations.filter_map(with_address))
    }
}

fn sort_by_address(pairs: impl Iterator<Item = (u64, LocationId)>) -> (Vec<u64>, Vec<LocationId>) {
    let mut pairs: Vec<_> = pairs.collect();
    pairs.sort_unstable();
    pairs.into_iter().unzip()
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

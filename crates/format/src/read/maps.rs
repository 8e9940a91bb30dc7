//! The list of mappings that ends jemalloc's and gperftools' files.

use super::error::ReadError;
use super::text::{self, TextLine, first_word, hexadecimal};
use crate::procfs::MapsLine;
use crate::{Mapping, MappingId, Profile};

/// Whether the list begins after this line.
pub(super) fn is_heading(line: &str) -> bool {
    let line = line.trim_start();
    line.starts_with("MAPPED_LIBRARIES:") || line.starts_with("--- Memory map:")
}

/// Reads the list, and puts each of the profile's locations in its mapping.
pub(super) fn read<'a>(lines: impl Iterator<Item = TextLine<'a>>, profile: &mut Profile) -> Result<(), ReadError> {
    let mut variable = None;
    let mut unfinished = None;
    for line in lines.filter(|line| !text::is_comment(line.text)) {
        unfinished = line.unfinished.then_some(line);
        match parse(line.text) {
            Some((mapping, executable)) if executable && !mapping.path.is_empty() => {
                profile.mappings.push(expand(mapping, variable));
            }
            Some(_) => {}
            // `build=/some/folder` defines `$build` for the paths below it.
            None if line.text.contains('=') => variable = line.text.trim().split_once('='),
            None if line.unfinished => return Err(line.expected("a mapping")),
            // Other readers skip these too: programs append their own notes here.
            None => {}
        }
    }
    // A profile lists the executable first, but the file lists mappings by address.
    let is_program = |mapping: &Mapping| !mapping.path.starts_with('[') && !mapping.file_name().contains(".so");
    if let Some(program) = profile.mappings.iter().position(is_program) {
        profile.mappings[..=program].rotate_right(1);
    }
    place_locations(profile);
    match unfinished {
        Some(line) if profile.locations.iter().any(|location| location.mapping.is_none()) => {
            Err(line.error("the file is cut short, in its list of mappings"))
        }
        _ => Ok(()),
    }
}

/// Reads a line of `/proc/PID/maps`, or the brief `start-limit: path`. The flag says whether it may hold code.
fn parse(line: &str) -> Option<(Mapping, bool)> {
    let (first, rest) = first_word(line);
    if let Some(range) = first.strip_suffix(':') {
        let (start, limit) = range.split_once('-')?;
        let (start, limit) = (hexadecimal(start)?, hexadecimal(limit)?);
        return Some((Mapping { start, limit, path: rest.into(), ..Mapping::default() }, true));
    }
    let line = MapsLine::parse(line.as_bytes())?;
    let mapping = Mapping {
        start: line.range.start,
        limit: line.range.end,
        file_offset: line.offset,
        path: String::from_utf8_lossy(line.path).into_owned(),
        build_id: String::new(),
    };
    Some((mapping, line.is_executable()))
}

/// Replaces a leading `$name` in the path by the variable's value.
fn expand(mapping: Mapping, variable: Option<(&str, &str)>) -> Mapping {
    const PATH_MAX: usize = 4096;
    let Some((name, value)) = variable.filter(|(_, value)| value.len() < PATH_MAX) else { return mapping };
    match mapping.path.strip_prefix('$').and_then(|path| path.strip_prefix(name)) {
        Some(rest) => Mapping { path: format!("{value}{rest}"), ..mapping },
        None => mapping,
    }
}

/// Gives each location the mapping that holds its address.
fn place_locations(profile: &mut Profile) {
    let range = |(mapping, id): (&Mapping, u32)| (mapping.start, mapping.limit, MappingId(id));
    let mut ranges: Vec<_> = profile.mappings.iter().zip(0..).map(range).collect();
    ranges.sort_unstable();
    for location in &mut profile.locations {
        let starting_below = ranges.partition_point(|&(start, ..)| start <= location.address);
        location.mapping = match ranges[..starting_below].last() {
            Some(&(_, limit, id)) if location.address < limit => Some(id),
            _ => None,
        };
    }
}

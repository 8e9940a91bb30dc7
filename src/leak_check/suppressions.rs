//! LeakSanitizer's suppression files: a `leak:PATTERN` on each line, for a function, a source file or a module.

use std::ffi::CString;

use heapprof_format::table::PackedColumn;
use heapprof_format::units::printable;
use heapprof_format::{LocationId, Profile, Samples, text};

use crate::base::exclusive;
use crate::process::tree;
use crate::record::names;
use crate::sys::{Errno, Fd, Result};

const LARGEST_FILE: usize = 16 << 20;
const MOST_FAULTS_SHOWN: usize = 10;

/// Reads the file now: by exit the program may be in a sandbox. Returns the patterns, and a line for each fault.
pub fn load(path: &[u8]) -> (Vec<String>, Vec<String>) {
    let path = tree::resolve(path);
    let name = tree::shorten(&path);
    let (patterns, bad_lines) = match read(path) {
        Ok(bytes) => parse(&text::decode(&bytes)),
        Err(error) => {
            return (
                Vec::new(),
                vec![format!("Cannot read the suppressions in {name}: {error}; nothing is suppressed")],
            );
        }
    };
    let describe = |(number, line): &(usize, String)| {
        let line: String = line.chars().take(80).collect();
        format!("{name}:{number}: \"{}\" is ignored; write a suppression as leak:PATTERN", printable(&line))
    };
    let mut messages: Vec<_> = bad_lines.iter().take(MOST_FAULTS_SHOWN).map(describe).collect();
    if bad_lines.len() > MOST_FAULTS_SHOWN {
        messages.push(format!("{name}: {} lines are ignored in all", bad_lines.len()));
    }
    (patterns, messages)
}

fn read(path: Vec<u8>) -> Result<Vec<u8>> {
    let file = Fd::open(&CString::new(path).unwrap_or_default(), libc::O_RDONLY | libc::O_NONBLOCK, 0)?;
    exclusive::owning(file, |file| {
        let (mut bytes, mut buffer) = (Vec::new(), [0; 4096]);
        while bytes.len() <= LARGEST_FILE {
            match file.read(&mut buffer)? {
                0 => return Ok(bytes),
                length => bytes.extend(&buffer[..length]),
            }
        }
        Err(Errno(libc::EFBIG))
    })
}

/// Returns the patterns, and the other lines with their numbers. An empty pattern is refused: it would hide everything.
fn parse(text: &str) -> (Vec<String>, Vec<(usize, String)>) {
    let (mut patterns, mut bad_lines) = (Vec::new(), Vec::new());
    let lines = text.lines().flat_map(|line| line.split('\r'));
    // Files that were joined with `cat` have a byte order mark in the middle.
    for (number, line) in (1..).zip(lines.map(|line| line.trim_start_matches('\u{feff}').trim())) {
        match line.strip_prefix("leak:").map(str::trim_start) {
            _ if line.is_empty() || line.starts_with('#') => {}
            None | Some("") => bad_lines.push((number, line.to_owned())),
            Some(pattern) => patterns.push(pattern.to_owned()),
        }
    }
    (patterns, bad_lines)
}

/// A pattern matches anywhere in a name. `*` is any text, a first `^` is the name's start, and `$` is its end.
fn matches(pattern: &str, name: &str) -> bool {
    let (pattern, is_at_start) = pattern.strip_prefix('^').map_or((pattern, false), |rest| (rest, true));
    let (pattern, is_at_end) = pattern.split_once('$').map_or((pattern, false), |(before, _)| (before, true));
    let (mut pieces, mut rest) = (pattern.split('*'), Some(name).filter(|name| !name.is_empty()));
    if is_at_start {
        rest = rest.zip(pieces.next()).and_then(|(rest, first)| rest.strip_prefix(first));
    }
    if is_at_end {
        let last = pieces.next_back();
        rest = rest.and_then(|rest| last.map_or(rest.is_empty().then_some(rest), |last| rest.strip_suffix(last)));
    }
    pieces.fold(rest, |rest, piece| Some(rest?.split_once(piece)?.1)).is_some()
}

/// Returns a function from a sample to the first pattern that matches its innermost matching frame. Only the frames of the samples
/// in `is_wanted` are looked at.
pub fn match_samples<S: Samples>(
    patterns: &[String],
    profile: &Profile,
    samples: &S,
    is_wanted: &[bool],
) -> impl Fn(usize) -> Option<usize> + use<S> {
    // Each number is a pattern's index plus one, so that a sample without a match takes no room.
    let mut matched = PackedColumn::default();
    if !patterns.is_empty() {
        let wanted = || (0..is_wanted.len()).filter(|&sample| is_wanted[sample]);
        let found = match_locations(patterns, profile, wanted().flat_map(|sample| samples.stack(sample)));
        for sample in wanted() {
            let pattern = samples.stack(sample).find_map(|location| found[location.index()]);
            matched.set(sample, pattern.map_or(0, |pattern| pattern as u64 + 1));
        }
    }
    move |sample| (matched.get(sample) as usize).checked_sub(1)
}

/// Returns for each location of the profile the first pattern that matches it, if it is one of `wanted`.
fn match_locations(
    patterns: &[String],
    profile: &Profile,
    wanted: impl Iterator<Item = LocationId>,
) -> Vec<Option<usize>> {
    let mut is_wanted = vec![false; profile.locations.len()];
    wanted.for_each(|location| is_wanted[location.index()] = true);
    let locations: Vec<_> = (0..is_wanted.len() as u32).map(LocationId).filter(|id| is_wanted[id.index()]).collect();
    // Source lines are added to a copy, so that the profile that is written does not depend on the suppressions.
    let mut named = Profile {
        locations: profile.locations.clone(),
        functions: profile.functions.clone(),
        mappings: profile.mappings.clone(),
        ..Profile::default()
    };
    names::add_lines(&mut named, locations.clone());

    let mut found = vec![None; profile.locations.len()];
    for location in locations {
        found[location.index()] = match_location(patterns, &named, location);
    }
    found
}

fn match_location(patterns: &[String], profile: &Profile, location: LocationId) -> Option<usize> {
    let first_match = |name: &str| patterns.iter().position(|pattern| matches(pattern, name));
    let module = profile.mapping_of(location).map(|mapping| mapping.path.as_str());
    let module = module.unwrap_or(if profile[location].address == 0 { "" } else { "<unknown module>" });
    first_match(module).or_else(|| {
        profile[location].lines.iter().map(|line| &profile[line.function]).find_map(|function| {
            // LeakSanitizer's names have their parameters, and the summary's do not. Users copy from either.
            let signature = || first_match(&heapprof_symbols::signature(&function.system_name)?);
            first_match(&function.name).or_else(signature).or_else(|| first_match(&function.file))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_have_wildcards_and_anchors() {
        for pattern in ["cache", "^load", "cache$", "^load_cache$", "l*_*e", "^*cache", "load*$", "*", "^l*e$", "a*a"] {
            assert!(matches(pattern, "load_cache") && !matches(pattern, ""), "{pattern}");
        }
        for pattern in ["Cache", "^cache", "load$", "^load$", "cache*load", "^$", "^load_c*cache$", "load.cache"] {
            assert!(!matches(pattern, "load_cache"), "{pattern}");
        }
    }

    #[test]
    fn a_file_reads_the_same_in_any_encoding_and_names_its_bad_lines() {
        let text = "\u{feff}# why\r\n\r\n  leak:one \r\nrace:two\nleak:\rleak: a b\t";
        let wide: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &wide] {
            let (patterns, bad_lines) = parse(&heapprof_format::text::decode(bytes));
            assert_eq!(patterns, ["one", "a b"]);
            assert_eq!(bad_lines, [(4, "race:two".into()), (5, "leak:".into())]);
        }
    }
}

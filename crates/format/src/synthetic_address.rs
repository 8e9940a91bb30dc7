//! The addresses that profile.proto gives to frames that have only a name, such as an interpreter's.
//!
//! The model gives them all address zero. Grafana's Alloy tells stacks apart by their addresses alone, and would take
//! one method for another.

use std::hash::Hasher;
use std::ops::Range;

use twox_hash::XxHash64;

use crate::{Location, Profile};

/// No process or kernel has code here, even with 57-bit addresses, and a reader with signed integers sees no negative.
const RANGE: Range<u64> = 1 << 62..(1 << 62) + (1 << 60);

/// The address to write for `location`. A synthetic one depends on the name, the file and the line alone, so it is the
/// same in every profile of every process. Readers do not symbolize it, since it has lines and no mapping.
pub(crate) fn stored_address(profile: &Profile, location: &Location) -> u64 {
    if location.address != 0 || location.mapping.is_some() || location.lines.is_empty() {
        return location.address;
    }
    let mut hasher = XxHash64::with_seed(0);
    for line in &location.lines {
        let function = &profile[line.function];
        for text in [&function.name, &function.file] {
            hasher.write(&(text.len() as u64).to_le_bytes());
            hasher.write(text.as_bytes());
        }
        hasher.write(&line.number.to_le_bytes());
    }
    RANGE.start + hasher.finish() % (RANGE.end - RANGE.start)
}

/// Undoes [`stored_address`]. It goes by the range, because a tool that passed the file on may have changed the names.
pub(crate) fn model_address(stored: u64, has_lines: bool) -> u64 {
    if has_lines && RANGE.contains(&stored) { 0 } else { stored }
}

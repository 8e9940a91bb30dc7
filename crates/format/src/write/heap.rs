//! gperftools' text format, the one that jeprof, google-pprof and Go's pprof all read.

use std::fmt::Write;

use crate::units::printable;
use crate::{Mapping, Profile, Sample, types};

/// The `.heap` text of a heap profile. It has room for native frames only.
pub fn heap(profile: &Profile) -> Vec<u8> {
    let columns = [types::INUSE_OBJECTS, types::INUSE_SPACE, types::ALLOC_OBJECTS, types::ALLOC_SPACE]
        .map(|name| profile.column(name));
    let mut text = String::from("heap profile: ");
    push_counts(&mut text, columns.map(|column| column.map_or(0, |column| profile.total(column))));
    text.push_str(" heapprofile\n");

    let addresses = Addresses::of(profile);
    for sample in &profile.samples {
        push_counts(&mut text, columns.map(|column| column.map_or(0, |column| sample.values[column])));
        push_stack(&mut text, &addresses, sample);
    }
    text.push_str("\nMAPPED_LIBRARIES:\n");
    addresses.push_mappings(&mut text);
    text.into_bytes()
}

fn push_counts(text: &mut String, [objects, bytes, all_objects, all_bytes]: [i64; 4]) {
    _ = write!(text, "{objects:6}: {bytes:8} [{all_objects:6}: {all_bytes:8}] @");
}

fn push_stack(text: &mut String, addresses: &Addresses, sample: &Sample) {
    let before = text.len();
    for address in addresses.return_addresses(sample) {
        _ = write!(text, " {address:#x}");
    }
    if text.len() == before {
        // The readers skip a line without an address, and its bytes with it.
        text.push_str(" 0x1");
    }
    text.push('\n');
}

/// Addresses for the formats that tell mappings apart by address alone.
///
/// A library that took the place of an unloaded one is moved to a free range, so that neither gets the other's names.
pub(super) struct Addresses<'a> {
    profile: &'a Profile,
    shifts: Vec<u64>,
}

impl<'a> Addresses<'a> {
    pub(super) fn of(profile: &'a Profile) -> Self {
        /// Above every user address, and below what the readers take for the kernel.
        const FREE_RANGE: u64 = 1 << 48;
        let mut by_start: Vec<_> = profile.mappings.iter().enumerate().collect();
        by_start.sort_by_key(|(_, mapping)| mapping.start);
        let mut shifts = vec![0; by_start.len()];
        let (mut taken_to, mut free) = (0, FREE_RANGE);
        for (index, mapping) in by_start {
            if mapping.start < taken_to {
                shifts[index] = free.wrapping_sub(mapping.start & !0xfff);
                free = (mapping.limit.wrapping_add(shifts[index]) | 0xfff).wrapping_add(0x1001);
            } else {
                taken_to = mapping.limit;
            }
        }
        Self { profile, shifts }
    }

    pub(super) fn return_addresses(&self, sample: &Sample) -> impl Iterator<Item = u64> {
        let native = sample.stack.iter().map(|&id| &self.profile[id]).filter(|location| location.address != 0);
        native.map(|location| {
            let shift = location.mapping.map_or(0, |mapping| self.shifts[mapping.index()]);
            location.address.wrapping_add(shift).wrapping_add(1)
        })
    }

    /// Appends the mappings as `/proc/PID/maps` would list them.
    pub(super) fn push_mappings(&self, text: &mut String) {
        for (Mapping { start, limit, file_offset, path, .. }, &shift) in self.profile.mappings.iter().zip(&self.shifts)
        {
            let (start, limit, path) = (start.wrapping_add(shift), limit.wrapping_add(shift), printable(path));
            _ = writeln!(text, "{start:08x}-{limit:08x} r-xp {file_offset:08x} 00:00 0 {path}");
        }
    }
}

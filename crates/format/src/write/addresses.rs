//! Addresses for the formats that tell mappings apart by address alone.
//!
//! A library that took the place of an unloaded one is moved to a free range, so that neither gets the other's names.

use std::fmt::Write;

use crate::units::printable;
use crate::{LocationId, Mapping, Profile};

pub(super) struct Addresses<'a> {
    profile: &'a Profile,
    /// What is added to the addresses of each mapping.
    shifts: Vec<u64>,
}

impl<'a> Addresses<'a> {
    pub(super) fn of(profile: &'a Profile) -> Self {
        /// This lies above every user address, and below what the readers take for the kernel.
        const FREE_RANGE: u64 = 1 << 48;
        const PAGE: u64 = 4096;
        let mut by_start: Vec<_> = profile.mappings.iter().enumerate().collect();
        by_start.sort_by_key(|(_, mapping)| mapping.start);
        let mut shifts = vec![0; by_start.len()];
        let (mut taken_to, mut free) = (0, FREE_RANGE);
        for (index, mapping) in by_start {
            if mapping.start < taken_to {
                shifts[index] = free.wrapping_sub(mapping.start / PAGE * PAGE);
                // An empty page stays between this mapping and the next one that is moved.
                let last_page = mapping.limit.wrapping_add(shifts[index]) / PAGE * PAGE;
                free = last_page.wrapping_add(2 * PAGE);
            } else {
                taken_to = mapping.limit;
            }
        }
        Self { profile, shifts }
    }

    /// Returns `None` for an interpreter's frame, which these formats have no room for.
    pub(super) fn return_address(&self, id: LocationId) -> Option<u64> {
        let location = &self.profile[id];
        let shift = location.mapping.map_or(0, |mapping| self.shifts[mapping.index()]);
        (location.address != 0).then(|| location.address.wrapping_add(shift).wrapping_add(1))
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

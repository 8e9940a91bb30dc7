//! Writing gperftools' text format, the one that jeprof, google-pprof and Go's pprof all read.

use std::fmt::Write;

use super::addresses::Addresses;
use crate::{Profile, Sample, types};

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

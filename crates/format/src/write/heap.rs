//! Writing gperftools' text format, the one that jeprof, google-pprof and Go's pprof all read.

use std::fmt::Write;
use std::io;

use super::addresses::Addresses;
use crate::{Profile, Samples, types};

/// Writes the `.heap` text of a heap profile. It has room for native frames only.
pub(super) fn write_heap(profile: &Profile, samples: &impl Samples, out: &mut dyn io::Write) -> io::Result<()> {
    let columns = [types::INUSE_OBJECTS, types::INUSE_SPACE, types::ALLOC_OBJECTS, types::ALLOC_SPACE]
        .map(|name| profile.column(name));
    let mut text = String::from("heap profile: ");
    push_counts(&mut text, columns.map(|column| column.map_or(0, |column| samples.total(column))));
    text.push_str(" heapprofile\n");

    let addresses = Addresses::of(profile);
    for index in 0..samples.sample_count() {
        push_counts(&mut text, columns.map(|column| column.map_or(0, |column| samples.value(index, column))));
        push_stack(&mut text, addresses.return_addresses(samples.stack(index)));
        out.write_all(text.as_bytes())?;
        text.clear();
    }
    text.push_str("\nMAPPED_LIBRARIES:\n");
    addresses.push_mappings(&mut text);
    out.write_all(text.as_bytes())
}

fn push_counts(text: &mut String, [objects, bytes, all_objects, all_bytes]: [i64; 4]) {
    _ = write!(text, "{objects:6}: {bytes:8} [{all_objects:6}: {all_bytes:8}] @");
}

fn push_stack(text: &mut String, addresses: impl Iterator<Item = u64>) {
    let before = text.len();
    for address in addresses {
        _ = write!(text, " {address:#x}");
    }
    if text.len() == before {
        // The readers skip a line without an address, and its bytes with it.
        text.push_str(" 0x1");
    }
    text.push('\n');
}

//! Writing gperftools' text format, the one that jeprof, google-pprof and Go's pprof all read.

use std::fmt::Write;
use std::io;

use super::addresses::Addresses;
use crate::{LocationId, Profile, Samples, period_mark, types};

/// Writes the `.heap` text of a heap profile. It has room for native frames only.
pub(super) fn write_heap(profile: &Profile, samples: &impl Samples, out: &mut dyn io::Write) -> io::Result<()> {
    let columns = [types::INUSE_OBJECTS, types::INUSE_SPACE, types::ALLOC_OBJECTS, types::ALLOC_SPACE]
        .map(|name| profile.column(name));
    let mut text = String::from("heap profile: ");
    push_counts(&mut text, columns.map(|column| column.map_or(0, |column| samples.total(column))));
    text.push_str(" heapprofile\n");

    let addresses = Addresses::of(profile);
    // Formatting is slow, and a location is in many stacks.
    let frame_text = |id| addresses.return_address(LocationId(id)).map(|address| format!(" {address:#x}"));
    let frame_texts: Vec<_> = (0..profile.locations.len() as u32).map(frame_text).collect();
    for index in 0..samples.sample_count() {
        push_counts(&mut text, columns.map(|column| column.map_or(0, |column| samples.value(index, column))));
        push_stack(&mut text, samples.stack(index).filter_map(|id| frame_texts[id.index()].as_deref()));
        out.write_all(text.as_bytes())?;
        text.clear();
    }
    text.push_str("\nMAPPED_LIBRARIES:\n");
    addresses.push_mappings(&mut text);
    text.extend(period_mark::line(profile));
    out.write_all(text.as_bytes())
}

fn push_counts(text: &mut String, [objects, bytes, all_objects, all_bytes]: [i64; 4]) {
    _ = write!(text, "{objects:6}: {bytes:8} [{all_objects:6}: {all_bytes:8}] @");
}

fn push_stack<'a>(text: &mut String, frames: impl Iterator<Item = &'a str>) {
    let before = text.len();
    text.extend(frames);
    if text.len() == before {
        // The readers skip a line without an address, and its bytes with it.
        text.push_str(" 0x1");
    }
    text.push('\n');
}

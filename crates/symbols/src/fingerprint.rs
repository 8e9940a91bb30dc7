//! Telling two builds of a module apart when they have no build id.

use std::hash::Hasher;

/// How much of the end of `.eh_frame_hdr` counts. A function that grows moves those after it, so the last ones suffice.
const INDEX_BYTES: usize = 4096;

/// A hash of the module's program headers, and of the index of where its functions start. Both are the same in the file
/// and in memory, and `strip` changes neither. This allocates nothing.
pub fn fingerprint(program_headers: &[u8], eh_frame_hdr: &[u8]) -> u64 {
    let mut hasher = rustc_hash::FxHasher::default();
    hasher.write(program_headers);
    hasher.write(&eh_frame_hdr[eh_frame_hdr.len().saturating_sub(INDEX_BYTES)..]);
    hasher.finish()
}

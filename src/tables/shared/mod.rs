//! The stack table in shared memory, and the ways to reach its words.
//!
//! `heapprof_format::table::layout` says what the words mean.

#![allow(unsafe_code)]

mod appender;
mod placement;

use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::*};

use heapprof_format::table::layout::{self, Field, HEADER_BYTES, RecordId, WORD};
use heapprof_format::table::{self, Header, Snapshot, TableError};

pub use self::appender::{append, append_aligned, append_text};
pub use self::placement::{close_descriptor, detach_in_child, move_to, reset_in_child, share};

const FIRST_WORDS: usize = layout::FIRST_CHUNK_BYTES as usize / WORD;

#[repr(align(4096))]
struct FirstChunk([AtomicU64; FIRST_WORDS]);

/// The first chunk when nothing can be mapped, and before anything is. So there always is a header.
static SPARE: FirstChunk = FirstChunk([const { AtomicU64::new(0) }; FIRST_WORDS]);
const SPARE_ADDRESS: *mut AtomicU64 = SPARE.0.as_ptr().cast_mut();

static CHUNKS: [AtomicPtr<AtomicU64>; layout::CHUNKS] = {
    let mut chunks = [const { AtomicPtr::new(std::ptr::null_mut()) }; layout::CHUNKS];
    chunks[0] = AtomicPtr::new(SPARE_ADDRESS);
    chunks
};

/// Our own copy of [`Field::Used`]. Every byte below it is mapped, and backed.
static USED: AtomicU64 = AtomicU64::new(HEADER_BYTES as u64);

#[inline(always)]
pub fn header(field: Field) -> &'static AtomicU64 {
    // SAFETY: the first chunk is always mapped, and begins with the header.
    unsafe { &*CHUNKS[0].load(Relaxed).add(field as usize) }
}

/// The first `length` words of a record's payload, or nothing if they lie outside the table.
#[inline(always)]
pub fn payload(id: RecordId, length: usize) -> Option<&'static [AtomicU64]> {
    words((u64::from(id.0) + 1) * WORD as u64, length, USED.load(Acquire))
}

/// The table's 64 bytes at `index` times that. They never straddle two chunks, so this is quicker than [`payload`].
#[inline(always)]
pub fn cache_line(index: u32) -> Option<&'static [AtomicU64; 8]> {
    let offset = u64::from(index) * 64;
    if offset + 64 > USED.load(Acquire) {
        return None;
    }
    // A chunk ends at a power of two and, but for the first, begins at half of it.
    let high_bit = (offset | (layout::FIRST_CHUNK_BYTES - 1)).ilog2();
    let within = offset & (((1 << high_bit) - 1) | (layout::FIRST_CHUNK_BYTES - 1));
    let start = CHUNKS.get((high_bit + 1 - layout::FIRST_CHUNK_BYTES.ilog2()) as usize)?.load(Relaxed);
    // SAFETY: every byte below `USED` is mapped.
    Some(unsafe { &*start.byte_add(within as usize).cast() })
}

/// `usable` is an offset below which the table may be touched.
#[inline(always)]
fn words(offset: u64, length: usize, usable: u64) -> Option<&'static [AtomicU64]> {
    if length == 0 {
        return Some(&[]);
    }
    let chunk = layout::chunk_of(offset);
    let (start, range) = (CHUNKS.get(chunk)?.load(Relaxed), layout::chunk_range(chunk));
    (offset + (length * WORD) as u64 <= usable.min(range.end)).then(|| {
        // SAFETY: the words lie in one chunk, which stays mapped until a fork child, alone, replaces the table.
        unsafe { std::slice::from_raw_parts(start.add((offset - range.start) as usize / WORD), length) }
    })
}

/// The header of an empty table.
pub fn empty_header() -> [(Field, u64); 3] {
    [(Field::Used, HEADER_BYTES as u64), (Field::Version, layout::VERSION), (Field::Magic, layout::MAGIC)]
}

fn note_address(chunk: usize) {
    let offset = Field::ChunkAddresses.byte_offset() + (chunk * WORD) as u64;
    if let Some([word]) = words(offset, 1, HEADER_BYTES as u64) {
        word.store(CHUNKS[chunk].load(Relaxed) as u64, Relaxed);
    }
}

/// The table as it is now. It takes no lock, so it works whatever this thread was interrupted in.
pub fn snapshot() -> Result<Snapshot, TableError> {
    let used = USED.load(Acquire);
    let copy = |offset, buffer: &mut [u8]| {
        let source = words(offset, buffer.len() / WORD, used).ok_or(std::io::ErrorKind::UnexpectedEof)?;
        for (bytes, word) in buffer.as_chunks_mut::<WORD>().0.iter_mut().zip(source) {
            *bytes = word.load(Relaxed).to_le_bytes();
        }
        Ok(())
    };
    let mut bytes = [0; HEADER_BYTES];
    copy(0, &mut bytes)?;
    for (field, value) in empty_header().into_iter().chain([(Field::Used, used), (Field::SpilledFrom, 0)]) {
        bytes[field.byte_offset() as usize..][..WORD].copy_from_slice(&value.to_le_bytes());
    }
    table::read(Header::parse(&bytes)?, |extent, buffer| copy(extent.offset, buffer))
}

//! The stack table in shared memory: mapping it, appending to it and reaching its words.
//!
//! `heapprof_format::table::layout` says what the words mean.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::*};

use heapprof_format::table::layout::{self, Field, HEADER_BYTES, Kind, RecordHead, RecordId, TextKey, WORD};
use heapprof_format::table::{self, Header, Snapshot, TableError};

use super::backing::Backing;
use crate::lock::Lock;
use crate::sys;
use crate::thread::Guard;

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
static APPENDER: Lock<Appender> = Lock::new(Appender::UNBACKED);

struct Appender {
    backing: Option<Backing>,
    /// The file could not grow, and the table goes on in private memory.
    has_spilled: bool,
    /// The bytes below this may be touched. It is a multiple of the page size.
    usable: u64,
    /// Words that follow the last record, and may be touched.
    unused: &'static [AtomicU64],
}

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

/// The table's 64 bytes at `index` times that. They cannot straddle two chunks, which makes this quicker than [`payload`].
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

/// Moves the empty table into `backing`. If that fails the table works all the same, but others cannot find it.
pub fn share(mut backing: Backing, guard: &Guard) -> sys::Result<()> {
    let first = layout::chunk_range(0);
    let mapped = backing.reserve(first.end).and_then(|()| backing.map(first)).inspect_err(|_| backing.close())?;
    CHUNKS[0].store(mapped as *mut AtomicU64, Relaxed);
    note_address(0);
    for (field, value) in empty_header() {
        header(field).store(value, Release);
    }
    if let Some(mut appender) = APPENDER.lock(guard) {
        appender.backing = Some(backing);
    }
    Ok(())
}

/// Moves the table, while it is in use, into the new file `backing`. Every word keeps its address.
pub fn move_to(mut backing: Backing, guard: &Guard) -> sys::Result<()> {
    let busy = sys::Errno(libc::EBUSY);
    let moved = APPENDER.lock(guard).ok_or(busy).and_then(|appender| {
        backing.reserve(appender.usable)?;
        let copy = || backing.with_file(|file| copy_and_remap(file, appender.usable));
        super::ledger::hold_still(guard, copy).ok_or(busy)?.map(|()| appender)
    });
    let mut appender = moved.inspect_err(|_| backing.close())?;
    appender.backing.replace(backing).iter_mut().for_each(Backing::close);
    appender.has_spilled = false;
    header(Field::SpilledFrom).store(0, Release);
    Ok(())
}

/// It goes backwards, so that the file's header covers no record before that is there.
fn copy_and_remap(file: &sys::Fd, usable: u64) -> sys::Result<()> {
    (0..=layout::chunk_of(usable - 1)).rev().try_for_each(|chunk| {
        let range = layout::chunk_range(chunk);
        let bytes = (range.end - range.start) as usize;
        let old = words(range.start, (usable.min(range.end) - range.start) as usize / WORD, usable).unwrap_or(&[]);
        let new = sys::map_shared(file, range.start, bytes)?;
        // SAFETY: the file has blocks for these words. What replaces the chunk has the same contents.
        unsafe {
            let copy = std::slice::from_raw_parts(new as *const AtomicU64, old.len());
            copy.iter().zip(old).rev().for_each(|(to, from)| to.store(from.load(Relaxed), Release));
            sys::unmap(new, bytes);
            sys::map_shared_over(CHUNKS[chunk].load(Relaxed) as usize, file, range.start, bytes).map(drop)
        }
    })
}

/// Gives up the table's descriptor, for a process that has no other to spare.
pub fn close_descriptor(guard: &Guard) {
    if let Some(mut appender) = APPENDER.try_lock(guard) {
        appender.backing.iter_mut().for_each(Backing::close);
    }
}

fn note_address(chunk: usize) {
    let offset = Field::ChunkAddresses.byte_offset() + (chunk * WORD) as u64;
    if let Some([word]) = words(offset, 1, HEADER_BYTES as u64) {
        word.store(CHUNKS[chunk].load(Relaxed) as u64, Relaxed);
    }
}

pub fn append(kind: Kind, payload: impl Iterator<Item = u64> + Clone, guard: &Guard) -> Option<RecordId> {
    append_aligned(kind, payload, 1, guard)
}

pub fn append_text(key: TextKey, text: &[u8], guard: &Guard) -> Option<RecordId> {
    append(Kind::Text, [key as u64].into_iter().chain(layout::string_words(text)), guard)
}

/// Appends a record at a multiple of `alignment` words. Nothing if the table is full, or cannot grow.
#[inline(always)]
pub fn append_aligned(
    kind: Kind,
    payload: impl Iterator<Item = u64> + Clone,
    alignment: u64,
    guard: &Guard,
) -> Option<RecordId> {
    let length = payload.clone().count();
    let head = RecordHead::new(kind, length, payload.clone());
    let mut appender = APPENDER.lock(guard)?;
    let (offset, record) = appender.take(length + 1, alignment)?;
    let (first, rest) = record.split_first()?;
    first.store(head.0, Relaxed);
    rest.iter().zip(payload).for_each(|(word, value)| word.store(value, Relaxed));
    publish(offset + size_of_val(record) as u64);
    Some(RecordId((offset / WORD as u64) as u32))
}

fn pad(gap: &[AtomicU64]) {
    if let [head, rest @ ..] = gap {
        head.store(RecordHead::new(Kind::Padding, rest.len(), std::iter::empty()).0, Relaxed);
    }
}

fn publish(used: u64) {
    USED.store(used, Release);
    header(Field::Used).store(used, Release);
}

impl Appender {
    const UNBACKED: Self = Self { backing: None, has_spilled: false, usable: layout::FIRST_CHUNK_BYTES, unused: &[] };

    /// The offset and the words for the next record, after any padding.
    #[inline(always)]
    fn take(&mut self, length: usize, alignment: u64) -> Option<(u64, &'static [AtomicU64])> {
        let gap_at = |used: u64| ((used / WORD as u64).wrapping_neg() % alignment) as usize;
        if gap_at(USED.load(Relaxed)) + length > self.unused.len() {
            self.make_room(length + alignment as usize)?;
        }
        let used = USED.load(Relaxed);
        let gap = self.unused.split_off(..gap_at(used))?;
        pad(gap);
        Some((used + size_of_val(gap) as u64, self.unused.split_off(..length)?))
    }

    /// Makes at least `length` words unused, in the next chunk if this one has too few.
    #[cold]
    fn make_room(&mut self, length: usize) -> Option<()> {
        let bytes = Some((length * WORD) as u64).filter(|&bytes| bytes <= layout::FIRST_CHUNK_BYTES)?;
        let end_of_chunk = |offset| layout::chunk_range(layout::chunk_of(offset)).end;
        let used = USED.load(Relaxed);
        let start = if used + bytes <= end_of_chunk(used) { used } else { end_of_chunk(used) };
        while self.usable < start + bytes {
            self.grow()?;
        }
        pad(words(used, (start - used) as usize / WORD, self.usable)?);
        publish(start);
        self.unused = words(start, (self.usable.min(end_of_chunk(start)) - start) as usize / WORD, self.usable)?;
        Some(())
    }

    #[cold]
    fn grow(&mut self) -> Option<()> {
        let chunk = layout::chunk_of(self.usable);
        let (address, range) = (CHUNKS.get(chunk)?, layout::chunk_range(chunk));
        let is_mapped = self.usable > range.start;
        let goal = (self.usable + self.usable / 8).next_multiple_of(layout::FIRST_CHUNK_BYTES).min(range.end);
        let in_file = self.backing.as_mut().filter(|_| !self.has_spilled).and_then(|backing| {
            backing.reserve(goal).ok()?;
            if is_mapped { Some(address.load(Relaxed) as usize) } else { backing.map(range.clone()).ok() }
        });
        let (start, usable) = match in_file {
            Some(start) => (start, goal),
            None => (self.spill(is_mapped.then(|| address.load(Relaxed) as usize), &range)?, range.end),
        };
        address.store(start as *mut AtomicU64, Relaxed);
        note_address(chunk);
        self.usable = usable;
        Some(())
    }

    /// Continues a chunk in private memory, when the file cannot grow. Returns the chunk's address.
    fn spill(&mut self, start: Option<usize>, range: &std::ops::Range<u64>) -> Option<usize> {
        let rest = start.map(|start| start + (self.usable - range.start) as usize);
        // SAFETY: what this replaces is the part of our chunk that has never been touched.
        let mapped = unsafe { sys::map_anonymous(rest, (range.end - self.usable) as usize) }.ok()?;
        if !std::mem::replace(&mut self.has_spilled, true) {
            // A record that straddles the end of the file would look corrupt, so the file ends before it.
            header(Field::SpilledFrom).store(USED.load(Relaxed), Release);
        }
        Some(start.unwrap_or(mapped))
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

/// The chunks that have a mapping of their own: address and length.
fn mappings() -> impl Iterator<Item = (usize, usize)> {
    let chunks = CHUNKS.iter().map(|chunk| chunk.load(Relaxed)).enumerate();
    chunks.filter(|&(_, start)| !start.is_null() && start != SPARE_ADDRESS).map(|(chunk, start)| {
        let range = layout::chunk_range(chunk);
        (start as usize, (range.end - range.start) as usize)
    })
}

/// Makes a fork child's writes go nowhere, for when a slow path that the fork interrupted is going to resume.
pub fn detach_in_child() {
    for (address, bytes) in mappings() {
        // SAFETY: the mapping is ours, and any value is valid for its words.
        _ = unsafe { sys::map_anonymous(Some(address), bytes) };
    }
}

/// Lets go of the parent's table, and leaves an empty one that is not shared yet.
///
/// # Safety
/// This must be the only thread of a fork child, and in no slow path.
pub unsafe fn reset_in_child() {
    // SAFETY: as the caller promises.
    let (mut appender, _) = unsafe { APPENDER.take_in_child(|| Appender::UNBACKED) };
    appender.backing.iter_mut().for_each(Backing::close);
    *appender = Appender::UNBACKED;
    for (address, bytes) in mappings() {
        // SAFETY: nobody holds a reference into the table.
        unsafe { sys::unmap(address, bytes) };
    }
    CHUNKS[1..].iter().for_each(|chunk| chunk.store(std::ptr::null_mut(), Relaxed));
    if CHUNKS[0].swap(SPARE_ADDRESS, Relaxed) == SPARE_ADDRESS {
        SPARE.0[..HEADER_BYTES / WORD].iter().for_each(|word| word.store(0, Relaxed));
    }
    USED.store(HEADER_BYTES as u64, Relaxed);
}

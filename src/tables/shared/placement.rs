//! Where the table lives: putting it in a file, moving it to another, and letting go of it in a fork child.

use std::sync::atomic::{AtomicU64, Ordering::*};

use heapprof_format::table::layout::{self, Field, HEADER_BYTES, WORD};

use super::appender::{APPENDER, Appender};
use super::{CHUNKS, SPARE, SPARE_ADDRESS, USED, empty_header, header, note_address, words};
use crate::sys;
use crate::tables::backing::Backing;
use crate::tables::ledger;
use crate::thread::Guard;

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
        ledger::hold_still(guard, copy).ok_or(busy)?.map(|()| appender)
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

//! What a leak check adds to the slow path of the C allocator's functions.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};

use super::{glibc_heap, quarantine, runtime, threads};
use crate::hooks::bootstrap;
use crate::hooks::entry::{Arguments, Entry, Shape, argument};
use crate::sampler::policy;
use crate::sys::process;
use crate::tables::filter::Mark;
use crate::tables::inherited;
use crate::thread::{self, Guard};
use crate::{errand, lifecycle, recorder};

/// A block has no record while it is being reallocated, so the pointers in it would be missed.
static REALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static IS_BARRED: AtomicBool = AtomicBool::new(false);

type SlowPath = unsafe extern "C-unwind" fn(usize, usize, usize, usize, &Entry, usize, f64) -> usize;

/// What `wiping_stub` calls. The bits of the last argument are the address of a [`SlowPath`], which takes the others.
///
/// # Safety
/// As for that function.
pub unsafe extern "C-unwind" fn intercept(
    first: usize,
    second: usize,
    third: usize,
    fourth: usize,
    entry: &Entry,
    sp: usize,
    bp: f64,
    slow_path: f64,
) -> usize {
    let arguments: Arguments = [first, second, third, fourth];
    // SAFETY: as the caller promises.
    let call = || unsafe {
        std::mem::transmute::<u64, SlowPath>(slow_path.to_bits())(first, second, third, fourth, entry, sp, bp)
    };
    if lifecycle::phase() != lifecycle::Phase::Recording {
        return call();
    }
    let glibc = runtime::get().filter(|runtime| runtime.libc.contains(&entry.next()));
    // SAFETY: it is given only blocks that are live, and they are glibc's.
    let room = |block| glibc.filter(|_| block != 0).map_or(0, |glibc| unsafe { (glibc.usable_size)(block) });
    let prepare = |block: usize, kept: usize| {
        if !policy::is_active() {
            super::note_unrecorded_block();
        }
        // SAFETY: the block is new, and the program has no claim on what it holds past `kept`.
        unsafe { glibc_heap::clear(block, kept..room(block)) };
    };

    match entry.shape {
        Shape::Resize { .. } => call(),
        Shape::Release { block } => {
            let block = argument(&arguments, block);
            // SAFETY: the entry's function is glibc's free, and the block is as the caller promises.
            if !(glibc.is_some() && unsafe { free_later(entry, block) }) {
                call();
            }
            0
        }
        Shape::Allocate { .. } => {
            let block = call();
            prepare(block, 0);
            block
        }
        Shape::AllocateInto { pointer, .. } => {
            let status = call();
            if status as i32 == 0 {
                // SAFETY: the allocator has just written through the pointer.
                prepare(unsafe { *(argument(&arguments, pointer) as *const usize) }, 0);
            }
            status
        }
        Shape::Reallocate { block, size } => {
            let (old, size) = (argument(&arguments, block), size.of(&arguments) as usize);
            let kept = if bootstrap::owns(old) { size } else { room(old).min(size) };
            let _reallocating = Reallocating::begin();
            let inherited = inherited::remove(old, &Guard::enter());
            let block = call();
            if inherited.is_some_and(|old| block == 0 && size != 0 && !inherited::restore(old, &Guard::enter())) {
                super::note_unrecorded_block();
            }
            prepare(block, kept);
            block
        }
    }
}

/// Returns false if the block still has to be freed in the usual way.
///
/// # Safety
/// The entry's function must be glibc's free, and `block` valid for it.
#[inline(always)]
unsafe fn free_later(entry: &Entry, block: usize) -> bool {
    if block == 0 || Mark::of(block).may_be_watched() {
        return false;
    }
    let inherited = inherited::remove(block, &Guard::enter());
    let record = recorder::detach(block).inspect(|&record| recorder::freed(record)).or(inherited);
    // SAFETY: as the caller promises. What comes out of the quarantine was freed by the program, and not yet by us.
    unsafe {
        match record {
            Some(record) => _ = entry.forward([quarantine::hold(block, record.size()), 0, 0, 0]),
            None if quarantine::take_back(block) => _ = entry.forward([block, 0, 0, 0]),
            None => {}
        }
    }
    record.is_some()
}

struct Reallocating;

impl Reallocating {
    fn begin() -> Self {
        loop {
            REALLOCATIONS.fetch_add(1, SeqCst);
            let reallocating = Self;
            // A call from inside the allocator is part of one that the check is waiting for.
            if !IS_BARRED.load(SeqCst) || thread::current().gap.is_suspended() || errand::is_running() {
                return reallocating;
            }
            drop(reallocating);
            process::sleep(1_000_000);
        }
    }
}

impl Drop for Reallocating {
    fn drop(&mut self) {
        // A signal handler may have forked in between, which resets the count.
        _ = REALLOCATIONS.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
    }
}

/// While this lives, no reallocation begins.
pub struct Bar {
    /// False if one that had begun did not end, as when its thread is in a signal handler.
    pub is_clear: bool,
}

impl Bar {
    pub fn lower() -> Self {
        IS_BARRED.store(true, SeqCst);
        Self { is_clear: threads::wait_until(|| REALLOCATIONS.load(SeqCst) == 0) }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        IS_BARRED.store(false, SeqCst);
    }
}

/// A block that another thread of the parent was reallocating is not one that the child may use.
pub fn reset_in_child() {
    REALLOCATIONS.store(0, Relaxed);
    IS_BARRED.store(false, Relaxed);
}

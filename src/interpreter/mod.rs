//! An interpreter's frames, merged into the native stack. All of it is slow path, and none of it is for CPU samples:
//! a signal can find an interpreter halfway through pushing a frame, and an allocation cannot.

#![allow(unsafe_code)]

mod exports;
mod functions;
mod merge;
mod ruby;

use std::ops::{ControlFlow, Range};
use std::sync::atomic::{AtomicBool, Ordering::*};

use heapprof_format::table::layout::{Frame, TextKey};
use spin::Once;

use self::functions::Functions;
use self::merge::Entry;
use self::ruby::Ruby;
use crate::arch::Caller;
use crate::lock::Lock;
use crate::settings;
use crate::sys::Pages;
use crate::tables::shared;
use crate::thread::Guard;
use crate::unwind::loader::Image;

/// What each language provides.
trait Interpreter: Sized {
    /// Nothing if the module is no such interpreter. The error is a note for the reader of the profile.
    fn recognise(image: Image) -> Option<Result<Self, &'static str>>;

    /// The code of the native function that runs interpreted frames.
    fn evaluator(&self) -> Range<usize>;

    /// Visits this thread's calls, innermost first, or none if they cannot be read safely now. The thread is entering
    /// the allocator from `caller`, or has just been given a new block.
    fn walk(&self, caller: Caller, visit: impl FnMut(Call) -> ControlFlow<()>);
}

/// One interpreted frame. Its texts are the interpreter's, and valid only during the visit.
struct Call<'a> {
    /// In pieces, to be joined.
    name: [&'a [u8]; 4],
    file: &'a [u8],
    line: u32,
    /// It is the outermost of the frames that one call of the evaluator runs.
    was_called_natively: bool,
}

struct Scratch {
    functions: Functions,
    interpreted: Pages<Entry>,
    native: Pages<Frame>,
}

/// Only a process's first interpreter is followed.
static FOUND: Once<(Image, Ruby)> = Once::new();
static HAS_FOUND_ONE: AtomicBool = AtomicBool::new(false);
static IS_PRESENT: AtomicBool = AtomicBool::new(false);
/// One is enough, since interpreters mostly run one thread at a time.
static SCRATCH: Lock<Scratch> = Lock::new(Scratch::EMPTY);

/// Takes the loader's lock, so it is for start-up only. It comes before any [`notice`].
pub fn prepare() {
    exports::prepare();
}

/// Told of each module: at start-up, or when one of its frames is first seen.
pub fn notice(image: Image, guard: &Guard) {
    if !settings::get().is_some_and(|settings| settings.adds_interpreter_frames) {
        return;
    }
    match Ruby::recognise(image).filter(|_| !HAS_FOUND_ONE.swap(true, Relaxed)) {
        Some(Ok(ruby)) => {
            FOUND.call_once(|| (image, ruby));
            IS_PRESENT.store(true, Release);
        }
        Some(Err(note)) => _ = shared::append_text(TextKey::Note, note.as_bytes(), guard),
        None => {}
    }
}

/// Told of each module that has been unloaded.
pub fn forget(image: Image) {
    if FOUND.get().is_some_and(|(found, _)| *found == image) {
        IS_PRESENT.store(false, Relaxed);
    }
}

/// If so, a native stack alone no longer says which stack a sample has.
#[inline(always)]
pub fn is_present() -> bool {
    IS_PRESENT.load(Acquire)
}

/// Merges this thread's interpreted frames into the `depth` native ones in `frames`, and returns the new depth.
#[inline(never)]
pub fn add_frames(caller: Caller, frames: &mut [Frame], depth: usize, guard: &Guard) -> Option<usize> {
    let ((_, interpreter), mut scratch) = (FOUND.get()?, SCRATCH.lock(guard)?);
    let Scratch { functions, interpreted, native } = &mut *scratch;
    if native.is_empty() {
        (*interpreted, *native) = (Pages::new(frames.len())?, Pages::new(frames.len())?);
    }
    let (mut count, mut is_complete) = (0, true);
    interpreter.walk(caller, |call| {
        let Some(slot) = interpreted.get_mut(count) else { return ControlFlow::Break(()) };
        let Some(function) = functions.record_of(&call, guard) else {
            is_complete = false;
            return ControlFlow::Break(());
        };
        *slot = Entry { frame: Frame::interpreted(function, call.line), ends_run: call.was_called_natively };
        count += 1;
        ControlFlow::Continue(())
    });
    let native = native.get_mut(..depth)?;
    native.copy_from_slice(frames.get(..depth)?);
    is_complete.then(|| merge::merge(native, &interpreted[..count], interpreter.evaluator(), frames))
}

impl Scratch {
    const EMPTY: Self = Self { functions: Functions::EMPTY, interpreted: Pages::EMPTY, native: Pages::EMPTY };
}

/// Forgets the functions' records, which are in the parent's table.
///
/// # Safety
/// This must be the only thread of a fork child, and hold no lock.
pub unsafe fn reset_in_child() {
    if HAS_FOUND_ONE.load(Relaxed) {
        // SAFETY: as the caller promises.
        *unsafe { SCRATCH.take_in_child(|| Scratch::EMPTY) }.0 = Scratch::EMPTY;
    }
}

//! An interpreter's frames, merged into the native stack. All of it is slow path, and none of it is for CPU samples:
//! a signal can find an interpreter halfway through pushing a frame, and an allocation cannot.

#![allow(unsafe_code)]

mod functions;
mod language;
mod merge;
mod ruby;

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering::*};

use heapprof_format::table::layout::{Frame, TextKey};
use spin::Once;

use self::functions::Functions;
use self::language::{Interpreter, Recognise, Recognition};
use self::merge::InterpretedFrame;
use crate::arch::Caller;
use crate::base::lock::Lock;
use crate::base::thread::Guard;
use crate::loader::{Image, ImageAddress, Module};
use crate::sys::{Pages, signals};
use crate::tables::shared::SharedTable;

/// Every language whose frames we can read.
const LANGUAGES: [Recognise; 1] = [ruby::recognise];

/// Only a process's first interpreter is followed, so the search ends when one is found.
static IS_SEARCHING: AtomicBool = AtomicBool::new(false);
static FOUND: Once<(ImageAddress, &'static dyn Interpreter)> = Once::new();
static IS_PRESENT: AtomicBool = AtomicBool::new(false);

/// Starts to look for an interpreter in each module that is seen from now on.
pub fn start_search() {
    IS_SEARCHING.store(true, Relaxed);
}

/// Checks whether a module is an interpreter. It is called for one module at a time: at start-up, or when one of its
/// frames is first seen.
pub(super) fn notice(image: Image, table: &SharedTable, guard: &Guard) {
    let Some(module) = IS_SEARCHING.load(Relaxed).then(|| Module::new(image, b"")).flatten() else { return };
    for recognise in LANGUAGES {
        match recognise(&module) {
            Recognition::Other => continue,
            Recognition::Supported(interpreter) => {
                FOUND.call_once(|| (image.address(), interpreter));
                IS_PRESENT.store(true, Release);
            }
            Recognition::Unsupported(note) => _ = table.append_text(TextKey::Note, note.as_bytes(), guard),
        }
        return IS_SEARCHING.store(false, Relaxed);
    }
}

/// Stops using the interpreter if its module is the one that has been unloaded.
pub(super) fn forget(image: ImageAddress) {
    if FOUND.get().is_some_and(|(found, _)| *found == image) {
        IS_PRESENT.store(false, Relaxed);
    }
}

/// While this is true, a native stack alone does not say which stack a sample has.
#[inline(always)]
pub fn is_present() -> bool {
    IS_PRESENT.load(Acquire)
}

/// Adds interpreted frames to the stacks of one profile. One lock is enough, since interpreters mostly run one thread
/// at a time.
pub struct FrameMerger(Lock<Buffers>);

struct Buffers {
    functions: Functions,
    interpreted: Pages<InterpretedFrame>,
    native: Pages<Frame>,
}

impl FrameMerger {
    pub fn new() -> Self {
        Self(Lock::new(Buffers { functions: Functions::EMPTY, interpreted: Pages::EMPTY, native: Pages::EMPTY }))
    }

    /// Releases the buffers if this thread's section holds them. Functions get new records as they are seen again.
    ///
    /// # Safety
    /// That section must never go on.
    pub unsafe fn recover(&self) {
        // SAFETY: as the caller promises.
        unsafe { self.0.recover(|buffers| buffers.functions = Functions::EMPTY) };
    }

    /// Merges this thread's interpreted frames into the `depth` native ones in `frames`, and returns the new depth.
    #[inline(never)]
    pub fn add_frames(
        &self,
        caller: Caller,
        frames: &mut [Frame],
        depth: usize,
        table: &SharedTable,
        guard: &Guard,
    ) -> Option<usize> {
        let ((_, interpreter), mut buffers) = (FOUND.get()?, self.0.lock(guard)?);
        let Buffers { functions, interpreted, native } = &mut *buffers;
        if native.is_empty() {
            signals::deferring(|| {
                (*interpreted, *native) = (Pages::new(frames.len())?, Pages::new(frames.len())?);
                Some(())
            })?;
        }
        let (mut count, mut is_complete) = (0, true);
        interpreter.walk(caller, &mut |call| {
            let Some(slot) = interpreted.get_mut(count) else { return ControlFlow::Break(()) };
            let Some(function) = functions.record_of(&call, table, guard) else {
                is_complete = false;
                return ControlFlow::Break(());
            };
            *slot =
                InterpretedFrame { frame: Frame::interpreted(function, call.line), ends_run: call.was_called_natively };
            count += 1;
            ControlFlow::Continue(())
        });
        let native = native.get_mut(..depth)?;
        native.copy_from_slice(frames.get(..depth)?);
        is_complete.then(|| merge::merge(native, &interpreted[..count], interpreter.evaluator(), frames))
    }
}

//! What the support for one language provides.

use std::ops::{ControlFlow, Range};

use crate::arch::Caller;
use crate::loader::Module;

/// Looks at a module that has just been seen for the first time. It runs in a slow path, so it has no heap: a language
/// keeps its interpreter in a static of its own. Once it has found one, it is not called again.
pub type Recognise = fn(&Module) -> Recognition;

pub enum Recognition {
    /// The module is not this language's interpreter.
    Other,
    Supported(&'static dyn Interpreter),
    /// The module is this language's interpreter, but its frames cannot be read. This holds a note for the reader of
    /// the profile.
    Unsupported(&'static str),
}

/// An interpreter that is loaded. It is no longer used once its module has been unloaded.
pub trait Interpreter: Sync {
    /// The code of the native function that runs interpreted frames.
    fn evaluator(&self) -> Range<usize>;

    /// Visits this thread's calls, innermost first, or none if they cannot be read safely now. The thread is entering
    /// the allocator from `caller`, or has just been given a new block.
    fn walk(&self, caller: Caller, visit: &mut dyn FnMut(Call) -> ControlFlow<()>);
}

/// One interpreted frame. Its texts are the interpreter's, and valid only during the visit.
pub struct Call<'a> {
    /// The function's name, in pieces that are to be joined.
    pub name: [&'a [u8]; 4],
    pub file: &'a [u8],
    pub line: u32,
    /// Whether it is the outermost of the frames that one call of the evaluator runs.
    pub was_called_natively: bool,
}

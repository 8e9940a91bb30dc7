//! Turning a profile into the bytes of a file.

mod heap;
mod pprof;

pub use heap::heap;
pub use pprof::pprof;

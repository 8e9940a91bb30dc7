//! Turning a profile into the bytes of a file.

mod addresses;
mod cpu_binary;
mod heap;
mod pprof;

pub use cpu_binary::cpu_binary;
pub use heap::heap;
pub use pprof::pprof;

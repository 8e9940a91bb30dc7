//! The functions that the library exports in place of libc's and the C++ runtime's.

pub mod bootstrap;
pub mod c_family;
mod daemon;
pub mod ending;
pub mod entry;
mod exec;
pub mod intercept;
mod memory_lock;
pub mod next;
mod operators;
mod raw_calls;

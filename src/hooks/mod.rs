//! The functions that the library exports in place of libc's and the C++ runtime's.

mod bootstrap;
mod c_family;
mod ending;
pub mod entry;
mod exec;
pub mod intercept;
pub mod next;
mod operators;
mod raw_calls;

//! The functions that the library exports in place of libc's and the C++ runtime's.

pub mod bootstrap;
pub mod c_family;
pub mod ending;
pub mod entry;
mod exec;
pub mod intercept;
pub mod next;
mod operators;
mod raw_calls;

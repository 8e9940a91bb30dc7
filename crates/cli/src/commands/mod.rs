//! One module for each command, with its `Arguments` and its `run`.

pub mod top;

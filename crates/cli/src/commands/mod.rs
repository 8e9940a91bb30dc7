//! One module for each command, with its `Arguments` and its `run`.

pub mod ctl;
pub mod stat;
pub mod top;

//! Reading and switching a profiled process from outside, through `/proc`. The process never notices.

mod process;
mod sampling;
mod table;

pub use process::{Process, children_of};
pub use sampling::{Sampling, deadline_after};

/// What to tell someone who asks a table for CPU time that it does not have.
pub const NO_CPU: &str = "CPU time is not sampled: start the program with `heapprof run --cpu`, or with cpu:true in \
                          PROFILE_CONF";

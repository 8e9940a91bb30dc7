//! Reads a profiled process's table and switches its sampling from outside, through `/proc`. The process never notices.

mod process;
mod sampling;
mod table;

pub use process::{Process, children_of};
pub use sampling::{Sampling, deadline_after};

/// The message for someone who asks for CPU time from a table that has none.
pub const NO_CPU: &str = "CPU time is not sampled: start the program with `heapprof run --cpu`, or with cpu:true in \
                          PROFILE_CONF";

//! Reading and switching a profiled process from outside, through `/proc`. The process never notices.

mod process;
mod sampling;
mod table;

pub use process::{Process, children_of};
pub use sampling::{Sampling, deadline_after};

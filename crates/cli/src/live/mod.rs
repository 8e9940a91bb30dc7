//! Reading and switching a profiled process from outside, through `/proc`. The process never notices.

mod process;
mod table;

pub use process::Process;

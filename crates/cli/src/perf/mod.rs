//! The kernel's counters, under the names that `perf` gives them.

mod count;
mod event;
mod tracepoints;

pub use count::{Count, Counters, Reading, Scope};
pub use event::{DEFAULT_EVENTS, Event, events_named};

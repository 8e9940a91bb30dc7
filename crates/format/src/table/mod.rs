//! The stack table: what a profiled program keeps in shared memory, and what a `.live` file holds.

mod cpu_counters;
mod definitions;
mod error;
mod header;
mod heap_counters;
pub mod layout;
mod payload;
mod read;
mod records;
mod snapshot;

pub use error::TableError;
pub use header::{Extent, Header};
pub use read::{read, read_file};
pub use snapshot::Snapshot;

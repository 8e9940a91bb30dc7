//! The stack table: what a profiled program keeps in shared memory, and what a `.live` file holds.

pub mod layout;
mod read;
mod records;

pub use read::{Extent, Header, Snapshot, TableError, read, read_file};

//! Why a table could not be read.

use std::io;

use super::layout::VERSION;

#[derive(Debug, thiserror::Error)]
pub enum TableError {
    #[error("not a heapprof table")]
    NotATable,
    #[error("the table has version {0}, and this heapprof reads up to {VERSION}: use a newer heapprof")]
    NewerVersion(u64),
    #[error("the table is cut short: it ends at byte {found} of {expected}")]
    Cut { found: u64, expected: u64 },
    #[error("the table is corrupt at byte {offset}: {cause}")]
    Corrupt { offset: u64, cause: &'static str },
    #[error("cannot read the table: {0}")]
    Io(#[from] io::Error),
}

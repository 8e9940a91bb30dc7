//! Reading the table in place. It runs in an exclusive task.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use heapprof_format::table::layout::{Field, HEADER_BYTES, WORD};
use heapprof_format::table::{self, Header, Image, TableError, View};

use super::{EMPTY_HEADER, SharedTable};

/// What the table held at one moment. The counters are copied, and the stacks stay where they are.
pub type Snapshot<'a> = View<UsedPart<'a>>;

/// The records that the table had when a snapshot began.
#[derive(Clone, Copy)]
pub struct UsedPart<'a> {
    table: &'a SharedTable,
    bytes: u64,
}

impl Image for UsedPart<'_> {
    fn words(self, start: usize, length: usize) -> Option<impl Iterator<Item = u64> + Clone> {
        let words = self.table.words((start * WORD) as u64, length, self.bytes)?;
        Some(words.iter().map(|word| word.load(Relaxed)))
    }
}

impl SharedTable {
    /// The table as it is now. It takes no lock, so it works whatever this thread was interrupted in.
    pub fn snapshot(&self) -> Result<Snapshot<'_>, TableError> {
        let used = UsedPart { table: self, bytes: self.used.load(Acquire) };
        let words = used.words(0, HEADER_BYTES / WORD).ok_or(TableError::NotATable)?;
        let mut header: Vec<_> = words.map(u64::to_le_bytes).collect();
        // A reader may have overwritten these, and we know better.
        for (field, value) in EMPTY_HEADER.into_iter().chain([(Field::Used, used.bytes), (Field::SpilledFrom, 0)]) {
            header[field as usize] = value.to_le_bytes();
        }
        table::read_in_place(Header::parse(header.as_flattened())?, used)
    }
}

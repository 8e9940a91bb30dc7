//! Reaching a table's words where they lie: in a copy, or in the memory of the program itself.

use super::payload::Word;

/// The used part of a table, with its header. Its words may change between two readings.
pub trait Image: Copy {
    /// The `length` words from the index `start` on, or `None` if they are not all in the table.
    fn words(self, start: usize, length: usize) -> Option<impl Iterator<Item = u64> + Clone>;
}

impl Image for &[Word] {
    fn words(self, start: usize, length: usize) -> Option<impl Iterator<Item = u64> + Clone> {
        Some(self.get(start..)?.get(..length)?.iter().map(|&word| u64::from_le_bytes(word)))
    }
}

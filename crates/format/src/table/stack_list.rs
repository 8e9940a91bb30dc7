//! Where a table's stacks lie. Their frames are left in the table.

use super::image::Image;
use super::layout::{Frame, RecordId};
use super::packed_column::PackedColumn;
use super::payload::Corruption;

/// The stack records, in the order of their ids. Each depth is noted while its record is checked, so nothing that is
/// written to the table later can pass for a length.
pub(super) struct StackList<I> {
    image: I,
    is_version_1: bool,
    count: usize,
    ids: PackedColumn,
    depths: PackedColumn,
}

impl<I: Image> StackList<I> {
    pub fn new(image: I, is_version_1: bool) -> Self {
        Self { image, is_version_1, count: 0, ids: PackedColumn::default(), depths: PackedColumn::default() }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn push(&mut self, id: RecordId, depth: usize) {
        self.ids.set(self.count, id.0.into());
        self.depths.set(self.count, depth as u64);
        self.count += 1;
    }

    pub fn index_of(&self, id: RecordId) -> Option<usize> {
        let id = u64::from(id.0);
        let (mut low, mut high) = (0, self.count.checked_sub(1)?);
        // While a table is read, most counters directly follow their stack.
        if self.ids.get(high) == id {
            return Some(high);
        }
        while low < high {
            let middle = low.midpoint(high);
            if self.ids.get(middle) < id {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        (self.ids.get(low) == id).then_some(low)
    }

    /// The index of the stack that counters belong to. Its id is the low half of `word`.
    pub fn index_for_counters(&self, word: u64) -> Result<usize, Corruption> {
        self.index_of(RecordId(word as u32)).ok_or("counters belong to no stack")
    }

    pub fn frames(&self, index: usize) -> impl Iterator<Item = Frame> {
        let words = self.image.words(self.ids.get(index) as usize + 1, self.depths.get(index) as usize);
        let frame = |word| if self.is_version_1 { Frame::from_version_1(word) } else { Frame(word) };
        words.into_iter().flatten().map(frame)
    }

    /// Removes each stack that has `false` at its index.
    pub fn keep_only(&mut self, is_kept: &[bool]) {
        self.ids.keep_only(is_kept);
        self.depths.keep_only(is_kept);
        self.count = is_kept.iter().filter(|&&is_kept| is_kept).count();
    }
}

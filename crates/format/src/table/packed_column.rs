//! One number for each of very many rows, in as few bytes as the numbers need.

/// How many rows share a width. One large number makes only its own page wide.
const PAGE_ROWS: usize = 256;
const WIDEST: usize = size_of::<u64>();

/// A row that was never set holds zero, and a page of zeros takes no room.
#[derive(Default)]
pub struct PackedColumn {
    pages: Vec<Page>,
}

#[derive(Default)]
struct Page {
    /// The bytes of each number.
    width: usize,
    /// Little-endian numbers, then padding that lets the last one be read as a whole word.
    bytes: Box<[u8]>,
}

impl PackedColumn {
    pub fn get(&self, row: usize) -> u64 {
        self.pages.get(row / PAGE_ROWS).map_or(0, |page| page.get(row % PAGE_ROWS))
    }

    pub fn set(&mut self, row: usize, number: u64) {
        if self.pages.len() <= row / PAGE_ROWS {
            self.pages.resize_with(row / PAGE_ROWS + 1, Page::default);
        }
        let page = &mut self.pages[row / PAGE_ROWS];
        let width = WIDEST - number.leading_zeros() as usize / 8;
        if width > page.width {
            *page = page.widened(width);
        }
        page.set(row % PAGE_ROWS, number);
    }

    pub(super) fn is_unset(&self) -> bool {
        self.pages.is_empty()
    }

    /// The sum stops at the largest value that a sample can have.
    pub fn add(&mut self, row: usize, amount: u64) {
        self.set(row, self.get(row).saturating_add(amount).min(i64::MAX as u64));
    }

    /// Removes each row that has `false` at its index.
    pub(super) fn keep_only(&mut self, is_kept: &[bool]) {
        *self = (0..is_kept.len()).filter(|&row| is_kept[row]).map(|row| self.get(row)).collect();
    }
}

impl FromIterator<u64> for PackedColumn {
    fn from_iter<I: IntoIterator<Item = u64>>(numbers: I) -> Self {
        let mut column = Self::default();
        numbers.into_iter().enumerate().for_each(|(row, number)| column.set(row, number));
        column
    }
}

impl Page {
    fn get(&self, row: usize) -> u64 {
        let word = self.bytes[row * self.width..].first_chunk();
        word.map_or(0, |&word| u64::from_le_bytes(word) & self.mask())
    }

    fn set(&mut self, row: usize, number: u64) {
        let mask = self.mask();
        if let Some(word) = self.bytes[row * self.width..].first_chunk_mut() {
            *word = (u64::from_le_bytes(*word) & !mask | number).to_le_bytes();
        }
    }

    fn mask(&self) -> u64 {
        u64::MAX.unbounded_shr(8 * (WIDEST - self.width) as u32)
    }

    fn widened(&self, width: usize) -> Self {
        let mut wider = Self { width, bytes: vec![0; PAGE_ROWS * width + WIDEST].into() };
        if self.width > 0 {
            (0..PAGE_ROWS).for_each(|row| wider.set(row, self.get(row)));
        }
        wider
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(heapprof_testkit::seeded(64))]

        #[test]
        fn behaves_as_an_array(changes in prop::collection::vec((0..700usize, any::<u64>(), 0..=64u32), 0..1500)) {
            let (mut column, mut array) = (PackedColumn::default(), [0; 1100]);
            for (row, bits, shift) in changes {
                array[row] = bits.unbounded_shr(shift);
                column.set(row, array[row]);
            }
            prop_assert_eq!(std::array::from_fn(|row| column.get(row)), array);
        }
    }
}

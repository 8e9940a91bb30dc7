//! The statistics' table of blocks by size.

use heapprof_format::table::layout::heap::OBJECT_FRACTION_BITS;
use heapprof_format::units::bytes;

use crate::base::thread::Guard;
use crate::tables::Tables;
use crate::tables::histogram::{CLASSES, class_of};

/// A table with a row for each class that has anything. `about` goes before each figure.
pub fn lines(tables: &Tables, about: &str) -> Vec<String> {
    let mut in_use = [[0u64; 2]; CLASSES];
    let visited = tables.blocks.each(&Guard::enter(), |block| {
        let ([objects, bytes], weight) = (&mut in_use[class_of(block.size())], block.weight());
        (*objects, *bytes) = (objects.wrapping_add(weight.objects), bytes.wrapping_add(weight.bytes));
    });
    if visited.is_err() {
        return vec!["No histogram: the table of blocks is locked".into()];
    }
    let columns = if tables.histogram.is_some() { 4 } else { 2 };
    let row = |size: String, cells: [String; 4]| {
        cells.iter().take(columns).fold(format!("{size:>11}"), |row, cell| format!("{row} {cell:>17}"))
    };
    let heading = ["objects in use", "bytes in use", "objects allocated", "bytes allocated"].map(String::from);
    let rows = in_use.iter().enumerate().filter_map(|(class, &[objects, held])| {
        let all = tables.histogram.as_ref().map(|histogram| histogram.total(class));
        let (all_objects, all_bytes) = all.map_or((0, 0), |all| (all.objects, all.bytes));
        let whole = |objects: u64| (objects >> (OBJECT_FRACTION_BITS - 1)).div_ceil(2);
        let figures = [whole(objects), held, whole(all_objects), all_bytes];
        let size = bytes(1 << class).replace(".0", "");
        (figures != [0; 4]).then(|| row(size, figures.map(|figure| format!("{about}{figure}"))))
    });
    [row("Size up to".into(), heading)].into_iter().chain(rows).collect()
}

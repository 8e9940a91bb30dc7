//! The heap profile of a table, from its [`Kind::Heap`](super::layout::Kind::Heap) records.

use super::definitions::{Definitions, LocationCollector};
use super::header::Header;
use super::heap_samples::HeapSamples;
use super::image::Image;
use super::layout::{Field, heap};
use super::packed_column::PackedColumn;
use super::payload::{Corruption, Payload};
use super::stack_list::StackList;
use super::variance_columns::VarianceColumns;
use crate::{Coverage, Profile, ProfileKind, SampleType, types};

/// The sums of each stack's records. The rows are in the order of the [`StackList`].
#[derive(Default)]
pub(super) struct HeapCounters {
    /// Allocated objects, allocated bytes, live objects, live bytes and peak bytes.
    counts: [PackedColumn; 5],
    variances: VarianceColumns,
}

impl HeapCounters {
    pub fn add(
        &mut self,
        header: &Header,
        stacks: &StackList<impl Image>,
        mut payload: Payload,
    ) -> Result<(), Corruption> {
        let words: [u64; heap::WORDS] = payload.take()?;
        let (live_objects, live_bytes) = (words[heap::INUSE_OBJECTS], words[heap::INUSE_BYTES]);
        let changed_since_peak = words[heap::PEAK_EPOCH] >= header.get(Field::PeakEpoch);
        let peak_bytes = if changed_since_peak { words[heap::PEAK_BYTES] } else { live_bytes };
        // The words of a running program are copied a moment apart, so the totals can lag behind the live figures.
        let all_objects = words[heap::ALLOC_OBJECTS].max(live_objects);
        let all_bytes = words[heap::ALLOC_BYTES].max(live_bytes);
        let counts = [all_objects, all_bytes, live_objects, live_bytes, peak_bytes];

        let stack_index = stacks.index_for_counters(words[heap::STACK])?;
        for (column, count) in self.counts.iter_mut().zip(counts) {
            let sum = column.get(stack_index).checked_add(count).filter(|&sum| sum < 1 << 63);
            column.set(stack_index, sum.ok_or("a counter is impossibly large")?);
        }
        if keeps_variances(header)
            && let Ok(variances) = payload.take()
        {
            self.variances.add(stack_index, variances);
        }
        Ok(())
    }

    /// The profile, and apart from it a sample for each stack that has allocated.
    pub fn finish<I: Image>(
        self,
        header: &Header,
        definitions: &Definitions,
        mut stacks: StackList<I>,
    ) -> (Profile, HeapSamples<I>) {
        let Self { counts: mut columns, mut variances } = self;
        let [all_objects, _, live_objects, ..] = &mut columns;
        let has_allocated: Vec<_> = (0..stacks.count()).map(|index| all_objects.get(index) > 0).collect();
        for objects in [all_objects, live_objects] {
            *objects = (0..stacks.count()).map(|index| rounded(objects.get(index))).collect();
        }
        if has_allocated.contains(&false) {
            stacks.keep_only(&has_allocated);
            columns.iter_mut().for_each(|column| column.keep_only(&has_allocated));
            variances.keep_only(&has_allocated);
        }
        variances.unit_bits = header.get(Field::VarianceUnit) as u8;

        let mut collector = LocationCollector::default();
        for index in 0..stacks.count() {
            stacks.frames(index).for_each(|frame| _ = collector.location(definitions, frame));
        }
        let (with_locations, locations) = collector.finish(definitions);
        let profile = Profile {
            kind: ProfileKind::Heap,
            sample_types: vec![
                SampleType::new(types::ALLOC_OBJECTS, "count"),
                SampleType::new(types::ALLOC_SPACE, "bytes"),
                SampleType::new(types::INUSE_OBJECTS, "count"),
                SampleType::new(types::INUSE_SPACE, "bytes"),
                SampleType::new(types::PEAK_SPACE, "bytes"),
            ],
            default_type: Some(types::INUSE_SPACE.into()),
            period: Some((SampleType::new("space", "bytes"), header.get(Field::SamplePeriod) as i64)),
            has_variances: keeps_variances(header),
            coverage: Coverage {
                estimated: header.get(Field::Estimated) != 0,
                partial: header.get(Field::Partial) != 0,
                dropped_samples: header.get(Field::DroppedSamples),
                ..definitions.coverage.clone()
            },
            ..with_locations
        };
        (profile, HeapSamples::new(stacks, locations, columns.into(), variances))
    }
}

fn keeps_variances(header: &Header) -> bool {
    header.get(Field::OptionalCounters) & heap::KEEPS_VARIANCES != 0
}

/// The whole number nearest to a count of objects, which the table keeps in fixed point.
fn rounded(objects: u64) -> u64 {
    let halves = objects >> (heap::OBJECT_FRACTION_BITS - 1);
    halves.div_ceil(2)
}

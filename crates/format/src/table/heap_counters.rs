//! The heap profile of a table, from its [`Kind::Heap`](super::layout::Kind::Heap) records.

use super::definitions::{Definitions, SampleCollector};
use super::header::Header;
use super::layout::{Field, RecordId, heap};
use super::payload::{Corruption, Payload};
use crate::{Coverage, Profile, ProfileKind, SampleType, types};

/// A stack's allocated objects, allocated bytes, live objects, live bytes and peak bytes.
type Counts = [u64; 5];

/// The sums of each stack's records, in the order of [`Definitions::stacks`].
#[derive(Default)]
pub(super) struct HeapCounters(Vec<Counts>);

impl HeapCounters {
    pub fn add(&mut self, header: &Header, definitions: &Definitions, mut payload: Payload) -> Result<(), Corruption> {
        let words: [u64; heap::WORDS] = payload.take()?;
        let (live_objects, live_bytes) = (words[heap::INUSE_OBJECTS], words[heap::INUSE_BYTES]);
        let changed_since_peak = words[heap::PEAK_EPOCH] >= header.get(Field::PeakEpoch);
        let peak_bytes = if changed_since_peak { words[heap::PEAK_BYTES] } else { live_bytes };
        // The words of a running program are copied a moment apart, so the totals can lag behind the live figures.
        let all_objects = words[heap::ALLOC_OBJECTS].max(live_objects);
        let all_bytes = words[heap::ALLOC_BYTES].max(live_bytes);
        let counts = [all_objects, all_bytes, live_objects, live_bytes, peak_bytes];

        let stack_index = definitions.stack_index(words[heap::STACK])?;
        self.0.resize(definitions.stacks.len(), Counts::default());
        for (sum, count) in self.0[stack_index].iter_mut().zip(counts) {
            *sum = sum.checked_add(count).filter(|&sum| sum < 1 << 63).ok_or("a counter is impossibly large")?;
        }
        Ok(())
    }

    /// The profile, and the record of each sample's stack.
    pub fn finish(self, header: &Header, definitions: &Definitions) -> (Profile, Vec<RecordId>) {
        let (mut samples, mut stack_ids) = (SampleCollector::default(), Vec::new());
        for (stack_index, [all_objects, all_bytes, live_objects, live_bytes, peak_bytes]) in
            self.0.into_iter().enumerate()
        {
            if all_objects > 0 {
                let values = [rounded(all_objects), all_bytes, rounded(live_objects), live_bytes, peak_bytes];
                samples.add(definitions, stack_index, values.map(u64::cast_signed).into(), Vec::new());
                stack_ids.push(definitions.stacks[stack_index].0);
            }
        }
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
            coverage: Coverage {
                estimated: header.get(Field::Estimated) != 0,
                partial: header.get(Field::Partial) != 0,
                dropped_samples: header.get(Field::DroppedSamples),
                ..definitions.coverage.clone()
            },
            ..samples.finish(definitions)
        };
        (profile, stack_ids)
    }
}

/// The whole number nearest to a count of objects, which the table keeps in fixed point.
fn rounded(objects: u64) -> u64 {
    let halves = objects >> (heap::OBJECT_FRACTION_BITS - 1);
    halves.div_ceil(2)
}

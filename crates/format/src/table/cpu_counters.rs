//! The CPU profile of a table, from its [`Kind::Cpu`](super::layout::Kind::Cpu) records.

use super::definitions::{Definitions, LocationCollector};
use super::header::Header;
use super::image::Image;
use super::layout::{Field, cpu};
use super::payload::{Corruption, Payload};
use super::stack_list::StackList;
use crate::{Coverage, Label, LabelValue, Profile, ProfileKind, Sample, SampleType, types};

/// One sample for each record, labelled with its thread.
#[derive(Default)]
pub(super) struct CpuCounters {
    locations: LocationCollector,
    samples: Vec<Sample>,
}

impl CpuCounters {
    pub fn add(
        &mut self,
        header: &Header,
        definitions: &Definitions,
        stacks: &StackList<impl Image>,
        mut payload: Payload,
    ) -> Result<(), Corruption> {
        const TOO_LARGE: Corruption = "a counter is impossibly large";
        let words: [u64; cpu::WORDS] = payload.take()?;
        let stack_index = stacks.index_for_counters(words[cpu::STACK_AND_THREAD])?;
        let samples = words[cpu::SAMPLES];
        if samples == 0 {
            return Ok(());
        }
        let nanoseconds = samples.checked_mul(header.get(Field::CpuPeriod)).ok_or(TOO_LARGE)?;
        let signed = |value: u64| i64::try_from(value).map_err(|_| TOO_LARGE);
        let values = vec![signed(samples)?, signed(nanoseconds)?];
        let stack = stacks.frames(stack_index).filter_map(|frame| self.locations.location(definitions, frame));
        self.samples.push(Sample { stack: stack.collect(), values, labels: thread_labels(words), ..Sample::default() });
        Ok(())
    }

    /// Returns `None` if the program does not sample CPU time.
    pub fn finish(self, header: &Header, definitions: &Definitions) -> Option<Profile> {
        let period = header.nonzero(Field::CpuPeriod)?;
        let time = SampleType::new(types::CPU, "nanoseconds");
        Some(Profile {
            kind: ProfileKind::Cpu,
            sample_types: vec![SampleType::new(types::SAMPLES, "count"), time.clone()],
            period: Some((time, period as i64)),
            coverage: Coverage {
                dropped_samples: header.get(Field::DroppedCpuSamples),
                notes: definitions.cpu_notes.clone(),
                ..Coverage::default()
            },
            samples: self.samples,
            ..self.locations.finish(definitions).0
        })
    }
}

fn thread_labels(words: [u64; cpu::WORDS]) -> Vec<Label> {
    let name = [words[cpu::THREAD_NAME], words[cpu::THREAD_NAME + 1]].map(u64::to_le_bytes);
    let name = String::from_utf8_lossy(name.as_flattened()).trim_end_matches('\0').to_owned();
    let thread_id = words[cpu::STACK_AND_THREAD] >> 32;
    vec![
        Label { key: "thread".into(), value: LabelValue::Text(name) },
        Label { key: "tid".into(), value: LabelValue::Number(thread_id as i64) },
    ]
}

//! The CPU profile of a table, from its [`Kind::Cpu`](super::layout::Kind::Cpu) records.

use super::definitions::{Definitions, SampleCollector};
use super::header::Header;
use super::layout::{Field, cpu};
use super::payload::{Corruption, Payload};
use crate::{Coverage, Label, LabelValue, Profile, ProfileKind, SampleType, types};

/// One sample for each record, labelled with its thread.
#[derive(Default)]
pub(super) struct CpuCounters(SampleCollector);

impl CpuCounters {
    pub fn add(&mut self, header: &Header, definitions: &Definitions, mut payload: Payload) -> Result<(), Corruption> {
        const TOO_LARGE: Corruption = "a counter is impossibly large";
        let words: [u64; cpu::WORDS] = payload.take()?;
        let stack_index = definitions.stack_index(words[cpu::STACK_AND_THREAD])?;
        let samples = words[cpu::SAMPLES];
        if samples == 0 {
            return Ok(());
        }
        let nanoseconds = samples.checked_mul(header.get(Field::CpuPeriod)).ok_or(TOO_LARGE)?;
        let signed = |value: u64| i64::try_from(value).map_err(|_| TOO_LARGE);
        self.0.add(definitions, stack_index, vec![signed(samples)?, signed(nanoseconds)?], thread_labels(words));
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
            ..self.0.finish(definitions)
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

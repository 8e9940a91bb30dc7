//! Each process's own part of a report on several.

use anyhow::Result;
use heapprof_format::{Estimate, SampleType};

use super::column::Readings;
use super::{Pool, Selection, StackId, Stacks};

/// One process's latest dump.
pub struct ProcessFigures {
    /// The process as reports name it, such as `app (pid 7693)`.
    pub name: String,
    pub dumps: usize,
    by_type: Vec<Readings>,
}

impl ProcessFigures {
    /// Returns the figures of each process in their order, or none if there is only one process.
    pub fn add_all(selection: &Selection, pool: &mut Pool, types: &[SampleType]) -> Result<Vec<Self>> {
        let several = if selection.processes.len() > 1 { &selection.processes[..] } else { &[] };
        let mut all = Vec::new();
        for series in several {
            let latest = &series[series.len() - 1];
            let by_type = pool.add(latest, &*latest.profile()?, types);
            all.push(Self { name: latest.process.clone(), dumps: series.len(), by_type });
        }
        Ok(all)
    }

    /// Yields the estimates under the sample type with this index. A stack may come more than once.
    pub fn estimates(&self, sample_type: usize, stacks: &Stacks) -> impl Iterator<Item = (StackId, Estimate)> {
        stacks.kept(self.by_type[sample_type].all())
    }
}

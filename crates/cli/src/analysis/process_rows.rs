//! One row of figures for each process of a report.

use heapprof_format::SampleType;
use serde_json::{Value, json};

use super::Measure;
use crate::profiles::source::{Dump, ProcessState, Series, state_and_title};
use crate::profiles::total::Total;

/// One process at its latest dump. The figures are of the whole process: filters do not apply to them.
#[derive(Clone, Debug)]
pub struct ProcessRow {
    pub pid: Option<u32>,
    /// What `ps` shows. Failing that, it is the command, the executable or the source.
    pub title: String,
    pub state: ProcessState,
    /// The total of the report's sample type, or `None` if the heap could not be followed.
    pub size: Option<i64>,
    pub size_variance: Option<f64>,
    pub is_estimated: bool,
    pub resident: Option<i64>,
    /// How much `size` has changed since the process's dump in the base, or without a base since its first dump.
    pub change: Option<i64>,
    pub change_variance: Option<f64>,
    /// The report's largest functions, where it has such, each with how much of its flat value is in this process.
    pub parts_of_largest: Vec<(String, u64)>,
}

impl ProcessRow {
    /// Returns a row for each of `processes`, in their order.
    pub fn of_all(processes: &[Series], base: &[Series], kind: &SampleType) -> Vec<Self> {
        processes.iter().filter_map(|series| Self::of(series, base, kind)).collect()
    }

    fn of(series: &[Dump], base: &[Series], kind: &SampleType) -> Option<Self> {
        let (latest, before) = series.split_last()?;
        let is_same_process = |dump: &&Dump| {
            dump.recorded_identity().is_some_and(|identity| Some(identity) == latest.recorded_identity())
        };
        let earlier = match base {
            [] => before.first(),
            _ => base.iter().filter_map(|series| series.last()).find(is_same_process),
        };
        let (size, earlier_size) = (latest.total_of(kind), earlier.and_then(|dump| dump.total_of(kind)));
        let (estimate, earlier_estimate) = (latest.estimate_of(kind), earlier.and_then(|dump| dump.estimate_of(kind)));
        let (state, title) = state_and_title(latest, before);
        Some(Self {
            pid: latest.pid(),
            title,
            state,
            size,
            size_variance: estimate.and_then(Total::variance),
            is_estimated: latest.is_estimated,
            resident: latest.origin.resident_bytes.and_then(|bytes| bytes.try_into().ok()),
            change: size.zip(earlier_size).map(|(now, then)| now.saturating_sub(then)),
            change_variance: estimate.zip(earlier_estimate).and_then(|(now, then)| now.variance_since(then)),
            parts_of_largest: Vec::new(),
        })
    }

    /// The row as an item of the `processes` list in a report's JSON. What is not known is null.
    pub fn as_json(&self, measure: &Measure) -> Value {
        json!({
            "pid": self.pid,
            "title": self.title,
            "state": self.state.name(),
            "size": self.size.map(|size| measure.number(size)),
            "error": measure.error(self.size_variance),
            "change": self.change.map(|change| measure.number(change)),
            "change_error": measure.error(self.change_variance),
            "resident": self.resident,
        })
    }
}
